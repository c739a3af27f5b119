//! `replace`: every match of a pattern in a folder, as one transaction.

use carina_policy::{Capability, Grant, Held, Need, Verdict};
use carina_schemas::patch::Plan;
use carina_schemas::{Error, Result};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use super::Changed;
use super::planned::Planned;
use crate::pipeline::Call;
use crate::settings::Settings;
use crate::stamps::digest;
use crate::tools::files::{self, Globs};
use crate::tools::pattern::Pattern;
use crate::tools::{Question, Rendered, Tool, invalid};

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Args {
    pattern: String,
    /// With regex, ${1} is a group
    new: String,
    #[serde(default)]
    regex: bool,
    #[serde(default)]
    ignore_case: bool,
    #[serde(default)]
    word: bool,
    path: Option<String>,
    glob: Option<Globs>,
    #[serde(default)]
    dry_run: bool,
}

pub struct Replace(Planned);

impl Tool for Replace {
    const NAME: &str = "replace";
    const DESCRIPTION: &str = "Replace all that search would match, e.g. to rename across files.";
    const CAPABILITIES: &[Capability] = &[Capability::FileRead, Capability::PatchApply];
    type Args = Args;
    type Output = Changed;

    /// Only a search can tell which files the call changes, so that comes before the decision.
    fn unavailable(settings: &Settings) -> Option<Error> {
        let judgement = settings.policy.explain(&Need::Browse { path: "".into() });
        (judgement.verdict != Verdict::Allowed).then(|| judgement.refusal("search unasked"))
    }

    fn intent(args: &Args) -> Value {
        json!({
            "pattern": files::logged(&args.pattern),
            "new": digest(&args.new),
            "path": args.path.as_deref().map(files::logged),
            "dry_run": args.dry_run,
        })
    }

    fn prepare(args: Args, call: &Call) -> Result<(Self, Vec<Need>)> {
        if args.pattern.is_empty() {
            return Err(invalid("pattern is empty, which would match everywhere"));
        }
        let (start, to_search) = files::to_walk(call, args.path.as_deref())?;
        let mut plan = Plan::default();
        if !call.policy().denies(&to_search) {
            let Args { ref pattern, regex, ignore_case, word, .. } = args;
            let mut grep = Pattern { text: pattern, regex, ignore_case, word }.grep(call)?;
            grep.option("replace", &args.new);
            for glob in Globs::list(args.glob) {
                grep.option("glob", glob);
            }
            grep.command.arg("--").arg(std::path::Path::new(".").join(start));
            plan = grep.spawn()?.record(call.cancel())?;
            if plan.files.is_empty() {
                return Err(Error::new(
                    "no_match",
                    "the pattern matches nothing that would change",
                )
                .with_hint("it is literal unless regex is set; try it with `search`"));
            }
        }
        let (planned, mut needs) = Planned::new(plan.files, args.dry_run, call)?;
        needs.push(to_search);
        Ok((Self(planned), needs))
    }

    fn question(&mut self, _: &Held, call: &Call) -> Result<Question> {
        self.0.question(call)
    }

    fn execute(self, grant: &Grant, call: &Call) -> Result<Changed> {
        self.0.execute(grant, call)
    }

    fn outcome(output: &Changed) -> Value {
        output.logged()
    }

    fn render(output: Changed) -> Rendered {
        output.render()
    }
}
