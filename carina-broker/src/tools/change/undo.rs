//! `undo`: reverses a transaction, as a transaction.

use carina_patch_native::Journal;
use carina_policy::{Capability, Grant, Held, Need};
use carina_schemas::{Error, Result};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Changed, patcher};
use crate::pipeline::Call;
use crate::tools::{Question, Rendered, Tool, files};

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Args {
    patch_id: Option<String>,
    #[serde(default)]
    dry_run: bool,
}

pub struct Undo {
    patch_id: String,
    dry_run: bool,
}

impl Tool for Undo {
    const NAME: &str = "undo";
    const DESCRIPTION: &str = "Reverse a change, by default your latest edit or patch. Later edits are kept, or it refuses.";
    const CAPABILITIES: &[Capability] = &[Capability::PatchApply];
    type Args = Args;
    type Output = Changed;

    fn intent(args: &Args) -> Value {
        json!({"patch_id": args.patch_id.as_deref().map(files::logged), "dry_run": args.dry_run})
    }

    fn prepare(args: Args, call: &Call) -> Result<(Self, Vec<Need>)> {
        let journal = Journal::of(&call.workspace().root)?;
        let patch_id = args.patch_id.map_or_else(|| latest(&journal, call.session.id()), Ok)?;
        let needs = super::to_write(call, journal.paths(&patch_id)?, args.dry_run)?;
        Ok((Self { patch_id, dry_run: args.dry_run }, needs))
    }

    fn question(&mut self, _: &Held, call: &Call) -> Result<Question> {
        patcher::preview_rollback(call, &self.patch_id)?.question()
    }

    fn execute(self, grant: &Grant, call: &Call) -> Result<Changed> {
        if self.dry_run {
            patcher::preview_rollback(call, &self.patch_id)
        } else {
            patcher::roll_back(grant, call, &self.patch_id)
        }
    }

    fn outcome(output: &Changed) -> Value {
        output.logged()
    }

    fn render(output: Changed) -> Rendered {
        output.render()
    }
}

/// Undos are passed over, so that calling again goes further back.
fn latest(journal: &Journal, session_id: &str) -> Result<String> {
    for transaction in journal.list()? {
        let transaction = transaction?;
        if transaction.label.as_deref() == Some(session_id)
            && transaction.reverts.is_none()
            && !transaction.rolled_back
        {
            return Ok(transaction.patch_id);
        }
    }
    Err(Error::new("nothing_to_undo", "this session has no edit or patch left to undo")
        .with_hint("name another change by its patch_id"))
}
