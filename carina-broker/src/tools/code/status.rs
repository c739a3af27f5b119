//! The call behind `index status` and `index wait`. It is governed like a tool, but not offered.

use std::time::Duration;

use carina_index::Coverage;
use carina_policy::{Capability, Grant, Need};
use carina_schemas::Result;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::service;
use crate::pipeline::Call;
use crate::protocol::Update;
use crate::tools::{Rendered, Tool};

const PROGRESS_INTERVAL: Duration = Duration::from_millis(200);

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Status {
    #[serde(default)]
    pub wait: bool,
}

impl Tool for Status {
    const NAME: &str = "index.status";
    const DESCRIPTION: &str = "How much of the workspace the code index covers.";
    const CAPABILITIES: &[Capability] = super::CAPABILITIES;
    const READ_ONLY: bool = true;
    type Args = Self;
    type Output = Coverage;

    fn intent(args: &Self) -> Value {
        json!(args)
    }

    fn prepare(args: Self, call: &Call) -> Result<(Self, Vec<Need>)> {
        Ok((args, super::scope(call, None)?.1))
    }

    fn execute(self, _: &Grant, call: &Call) -> Result<Coverage> {
        let patience = if self.wait { PROGRESS_INTERVAL } else { Duration::ZERO };
        service::with_index(call, |index, viewer| {
            loop {
                let view = index.view_within(viewer, self.wait, patience)?;
                if !self.wait || (view.coverage().complete && view.is_ranked()) {
                    return Ok(Coverage { edges: view.edges(), ..view.coverage().clone() });
                }
                if call.request().progress {
                    call.notify(Update::Progress(json!(view.coverage()).to_string()), &[]);
                }
                call.cancel().check()?;
            }
        })
    }

    fn outcome(output: &Coverage) -> Value {
        json!({"indexed_files": output.indexed_files, "complete": output.complete})
    }

    fn render(output: Coverage) -> Rendered {
        let Coverage { indexed_files, symbols, chunks, .. } = output;
        let edges = output.edges.map(|edges| format!(" {edges} edges,")).unwrap_or_default();
        let text =
            format!("{indexed_files} indexed files, {symbols} symbols,{edges} {chunks} chunks\n");
        super::with_notes(text, "", false, &output).into()
    }
}
