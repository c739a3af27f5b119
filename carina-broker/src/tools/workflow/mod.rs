//! `workflow`: a graph of calls from `.carina/workflows/NAME.json`. It grants nothing: each step is
//! decided and logged as if its session had made that call.

mod callee;
mod plan;
mod schedule;
mod shell;
mod step;
mod store;
mod template;

use std::fmt::Write;
use std::path::{Path, PathBuf};

use carina_policy::{Capability, Grant, Need};
use carina_schemas::call::Pending;
use carina_schemas::{Error, Result};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{Rendered, TEXT_BUDGET, Tool, bound, files};
use crate::pipeline::Call;
use crate::settings::Source;
use crate::stamps;
use schedule::Schedule;
use step::Report;
use store::Store;
use template::Outputs;

const FOLDER: &str = ".carina/workflows";

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Workflow {
    workflow: String,
    task: Option<String>,
    /// Start over, instead of resuming an unfinished run
    #[serde(default)]
    fresh: bool,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Output {
    /// The same in each call that resumes the run.
    pub run_id: String,
    /// In the order of the file. The call fails if one of them failed or was denied.
    pub steps: Vec<Report>,
}

impl Tool for Workflow {
    const NAME: &str = "workflow";
    const DESCRIPTION: &str = "Run the steps of .carina/workflows/NAME.json.";
    const CAPABILITIES: &[Capability] = &[];
    type Args = Self;
    type Output = Output;

    fn intent(args: &Self) -> Value {
        json!({"workflow": files::logged(&args.workflow), "task": args.task.as_ref().map(stamps::digest), "fresh": args.fresh})
    }

    fn prepare(args: Self, call: &Call) -> Result<(Self, Vec<Need>)> {
        if !stamps::is_plain_name(&args.workflow) {
            return Err(unknown(&args.workflow, call));
        }
        // A mistake in the file is quoted, so a link must not lead to one that is hidden.
        let resolved = call.workspace().root.resolve(&args.path())?;
        let need =
            (resolved != args.path()).then(|| files::to_read(call, &resolved)).transpose()?;
        Ok((args, need.into_iter().collect()))
    }

    fn execute(self, grant: &Grant, call: &Call) -> Result<Output> {
        let path = match grant.needs() {
            [Need::Read { path, .. }] => path.clone(),
            _ => self.path(),
        };
        let source = Source::read(path.clone(), call.workspace().open_file(&path))?;
        let text = source.ok_or_else(|| unknown(&self.workflow, call))?.text;
        let steps = plan::parse(&self.path().to_string_lossy(), &text, self.task.is_some(), call)?;
        let store = Store::open(&text, self.task.as_deref(), self.fresh, call)?;
        let outputs =
            Outputs(self.task.map(|task| (plan::TASK.into(), task.into())).into_iter().collect());
        let steps = Schedule::new(&steps, outputs, &store, call).run()?;
        if steps.iter().all(|step| step.status.is_final()) {
            store.forget()?;
        }
        Ok(Output { run_id: store.run_id.clone(), steps })
    }

    fn outcome(output: &Output) -> Value {
        let logged =
            |step: &Report| json!({"id": step.id, "status": step.status, "call_id": step.call_id});
        json!({"run_id": output.run_id, "steps": output.steps.iter().map(logged).collect::<Vec<_>>()})
    }

    fn failure(output: &Output) -> Option<Error> {
        let failed = output.steps.iter().find(|step| step.error.is_some())?;
        let mut error = Error::new("step_failed", format!("step {}", failed.headline()));
        error.hint = failed.error.as_ref()?.hint.clone();
        Some(error)
    }

    fn held(output: &Output) -> Option<Pending> {
        output.steps.iter().find_map(|step| step.pending.clone())
    }

    fn render(output: Output) -> Rendered {
        let (mut text, share) = (String::new(), TEXT_BUDGET / output.steps.len());
        for step in &output.steps {
            let _ = writeln!(text, "[{}]", step.headline());
            text.extend(
                Some(step.text())
                    .filter(|said| !said.is_empty())
                    .map(|said| bound::ends(&said, share) + "\n"),
            );
        }
        text.into()
    }
}

impl Workflow {
    fn path(&self) -> PathBuf {
        Path::new(FOLDER).join(format!("{}.json", self.workflow))
    }
}

fn unknown(name: &str, call: &Call) -> Error {
    let folder =
        call.workspace().root.resolve(FOLDER.as_ref()).ok().filter(|folder| folder == FOLDER);
    let files = folder.and_then(|folder| call.workspace().root.path().join(folder).read_dir().ok());
    let names = files.into_iter().flatten().filter_map(|file| {
        Some(file.ok()?.file_name().to_str()?.strip_suffix(".json")?.to_owned())
    });
    let mut names: Vec<_> = names.filter(|name| stamps::is_plain_name(name)).take(100).collect();
    names.sort();
    crate::wording::unknown(
        "unknown_workflow",
        name,
        names,
        &format!("write one as {FOLDER}/NAME.json"),
    )
}
