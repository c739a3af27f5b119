//! `memory`: notes that outlive a session, about the project or about its user.

mod screen;
mod store;

use carina_policy::{Capability, Grant, Held, Need};
use carina_schemas::Result;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

pub use store::{Store, Target};

use super::{Question, Rendered, Tool, invalid};
use crate::pipeline::Call;
use crate::stamps::digest;

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum Action {
    Add,
    Replace,
    Remove,
    List,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Args {
    action: Action,
    /// memory (this project, the default) or user (all projects)
    #[serde(default)]
    target: Target,
    content: Option<String>,
    /// Part of the one entry to replace or remove
    old_text: Option<String>,
}

#[derive(Serialize, JsonSchema)]
pub struct Output {
    /// The target's entries after the call, oldest first.
    entries: Vec<String>,
    #[serde(skip)]
    changed: bool,
}

pub struct Memory {
    store: Store,
    /// With neither of these, the call only lists.
    old_text: Option<String>,
    content: Option<String>,
}

impl Tool for Memory {
    const NAME: &str = "memory";
    const DESCRIPTION: &str =
        "Short facts kept across sessions. List them before you start; a change may need approval.";
    const CAPABILITIES: &[Capability] = &[];
    type Args = Args;
    type Output = Output;

    fn intent(args: &Args) -> Value {
        let [content, old_text] =
            [&args.content, &args.old_text].map(|text| text.as_ref().map(digest));
        json!({"action": args.action, "target": args.target, "content": content, "old_text": old_text})
    }

    fn prepare(
        Args { action, target, content, old_text }: Args,
        call: &Call,
    ) -> Result<(Self, Vec<Need>)> {
        let [content, old_text] = [content, old_text].map(|text| {
            Some(text?.replace("\r\n", "\n").trim().to_owned()).filter(|text| !text.is_empty())
        });
        let (takes, usage) = match action {
            Action::Add => ((true, false), "add takes content"),
            Action::Replace => ((true, true), "replace takes old_text and content"),
            Action::Remove => ((false, true), "remove takes old_text"),
            Action::List => ((false, false), "list takes no text"),
        };
        if (content.is_some(), old_text.is_some()) != takes {
            return Err(invalid(format!("{usage}, and only that")));
        }
        if let Some(content) = &content {
            store::check_length(content)?;
            let secrets = [
                crate::redact::secret_values(&call.caller().environment),
                call.session.secrets.lock().clone(),
            ];
            screen::check(content, &secrets.concat())?;
        }
        let write = (action != Action::List).then(|| Need::Use {
            capability: Capability::MemoryWrite,
            subject: target.to_string(),
        });
        Ok((
            Self { store: Store::new(call.workspace(), target), old_text, content },
            write.into_iter().collect(),
        ))
    }

    fn question(&mut self, _: &Held, _: &Call) -> Result<Question> {
        let old = self.store.preview(self.old_text.as_deref(), self.content.as_deref())?;
        let detail = as_diff(old.as_deref(), self.content.as_deref());
        self.old_text = old;
        Ok(Question::approval(detail))
    }

    fn execute(self, _: &Grant, call: &Call) -> Result<Output> {
        let changed = self.old_text.is_some() || self.content.is_some();
        let entries = match changed {
            true => self.store.change(
                self.old_text.as_deref(),
                self.content.as_deref(),
                call.session.id(),
            )?,
            false => self.store.load()?.entries,
        };
        Ok(Output { entries, changed })
    }

    fn outcome(output: &Output) -> Value {
        json!({"entries": output.entries.len()})
    }

    fn render(Output { entries, changed }: Output) -> Rendered {
        match (changed, &entries[..]) {
            (true, _) => format!("Saved; {} entries.", entries.len()),
            (false, []) => "No entries.".to_owned(),
            (false, _) => {
                entries.iter().map(|entry| format!("- {}\n", entry.replace('\n', "\n  "))).collect()
            }
        }
        .into()
    }
}

pub fn as_diff(old: Option<&str>, new: Option<&str>) -> String {
    let sides = [('-', old), ('+', new)].into_iter();
    sides
        .flat_map(|(mark, text)| {
            text.unwrap_or_default().lines().map(move |line| format!("{mark}{line}\n"))
        })
        .collect()
}
