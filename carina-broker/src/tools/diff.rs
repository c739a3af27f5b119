//! `diff`: two files or folders of the workspace, through carina-diff.

use std::path::PathBuf;

use carina_policy::{Capability, Grant, Need};
use carina_schemas::diff::Record;
use carina_schemas::{Error, Result};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{Rendered, TEXT_BUDGET, Tool, files};
use crate::launch::Launch;
use crate::pipeline::Call;

const MAX_DIFF_BYTES: usize = 16 << 20;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Args {
    a: String,
    b: String,
    /// Unchanged lines around each change
    context: Option<u16>,
}

#[derive(Serialize, JsonSchema)]
pub struct Output {
    /// A git-style patch that turns `a` into `b`. Empty if they are the same.
    diff: String,
    /// Whether it was cut.
    truncated: bool,
}

pub struct Diff {
    sides: [PathBuf; 2],
    context: u16,
}

impl Tool for Diff {
    const NAME: &str = "diff";
    const DESCRIPTION: &str = "Compare two files or two folders.";
    const CAPABILITIES: &[Capability] = &[Capability::FileRead];
    const READ_ONLY: bool = true;
    type Args = Args;
    type Output = Output;

    fn intent(args: &Args) -> Value {
        json!({"a": files::logged(&args.a), "b": files::logged(&args.b)})
    }

    fn prepare(args: Args, call: &Call) -> Result<(Self, Vec<Need>)> {
        let ((a, to_read_a), (b, to_read_b)) =
            (files::to_walk(call, Some(&args.a))?, files::to_walk(call, Some(&args.b))?);
        // To carina-diff, `-` is stdin and an empty path is nothing.
        let sides = [a, b].map(|path| {
            if path == *"" || path == *"-" { PathBuf::from(".").join(path) } else { path }
        });
        Ok((Self { sides, context: args.context.unwrap_or(3) }, vec![to_read_a, to_read_b]))
    }

    fn execute(self, _: &Grant, call: &Call) -> Result<Output> {
        let start = |flags: &[&str]| {
            let mut diff = Launch::reader(call, "carina-diff")?;
            diff.option("context", self.context.to_string())
                .command
                .args(flags)
                .arg("--")
                .args(&self.sides);
            diff.spawn()
        };
        let limit = if call.request().text { TEXT_BUDGET } else { MAX_DIFF_BYTES };
        let (mut text, exit_code) =
            start(&["--format=text", "--no-binary"])?.text(limit, call.cancel())?;
        match exit_code {
            Some(0 | 1) => {}
            None => text.truncate(memchr::memrchr(b'\n', &text).map_or(0, |at| at + 1)),
            // Text has no place for an error's code, so the failure is asked for as a record.
            Some(_) => {
                let mut records = start(&["--stat"])?;
                loop {
                    match records.record(call.cancel())? {
                        Record::Error(error) => return Err(error),
                        Record::Summary { .. } => {
                            return Err(Error::new(
                                "io_error",
                                "the files changed while they were compared",
                            ));
                        }
                        _ => {}
                    }
                }
            }
        }
        Ok(Output {
            diff: String::from_utf8_lossy(&text).into_owned(),
            truncated: exit_code.is_none(),
        })
    }

    fn outcome(output: &Output) -> Value {
        json!({"bytes": output.diff.len(), "truncated": output.truncated})
    }

    fn render(Output { diff, truncated }: Output) -> Rendered {
        match (truncated, diff.is_empty()) {
            (true, _) => diff + "[there is more: compare smaller folders or single files, or lower context]\n",
            (false, true) => "[no differences]".to_owned(),
            (false, false) => diff,
        }
        .into()
    }
}
