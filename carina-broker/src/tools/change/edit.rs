//! `edit`: one replacement in one file.

use carina_policy::{Capability, Grant, Held, Need};
use carina_schemas::Result;
use carina_schemas::patch::{self, Entry};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use super::Changed;
use super::planned::Planned;
use crate::pipeline::Call;
use crate::stamps::digest;
use crate::tools::{Question, Rendered, Tool, files};

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Args {
    path: String,
    #[schemars(skip)]
    path_base64: Option<String>,
    old: String,
    new: String,
    /// Replace every occurrence
    #[serde(default)]
    all: bool,
}

pub struct Edit(Planned);

impl Tool for Edit {
    const NAME: &str = "edit";
    const DESCRIPTION: &str =
        "Replace the text old, which must occur once, with new. Line endings are kept.";
    const CAPABILITIES: &[Capability] = &[Capability::PatchApply];
    type Args = Args;
    type Output = Changed;

    fn intent(args: &Args) -> Value {
        json!({"path": files::logged(&args.path), "old": digest(&args.old), "new": digest(&args.new), "all": args.all})
    }

    fn prepare(
        Args { path, path_base64, old, new, all }: Args,
        call: &Call,
    ) -> Result<(Self, Vec<Need>)> {
        let edits = vec![patch::Edit { old, new, all, ..patch::Edit::default() }];
        let (planned, needs) = Planned::new(
            vec![Entry { path, path_base64, edits, ..Entry::default() }],
            false,
            call,
        )?;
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
