//! A target's entries and their history, in one file that is replaced whole.

use std::fmt::{self, Display};
use std::fs::File;
use std::path::PathBuf;

use carina_schemas::{Context, Error, Result};
use carina_workspace::state;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::stamps;
use crate::workspace::Workspace;

const FORMAT_VERSION: u32 = 1;
const MAX_ENTRY_BYTES: usize = 2000;
/// All of a target goes into a model's context.
const MAX_TOTAL_BYTES: usize = 20_000;
const CHANGES_KEPT: usize = 500;

#[derive(Clone, Copy, Default, Serialize, Deserialize, JsonSchema, clap::ValueEnum)]
#[serde(rename_all = "snake_case")]
pub enum Target {
    #[default]
    Memory,
    User,
}

impl Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Memory => "the project's memory",
            Self::User => "the user's memory",
        })
    }
}

#[derive(Default, Serialize, Deserialize)]
pub struct Document {
    version: u32,
    pub entries: Vec<String>,
    /// Oldest first.
    pub history: Vec<Change>,
}

#[derive(Serialize, Deserialize)]
pub struct Change {
    /// Unix seconds.
    pub at: i64,
    pub session_id: String,
    pub old: Option<String>,
    pub new: Option<String>,
}

pub struct Store {
    dir: PathBuf,
}

pub fn check_length(content: &str) -> Result<()> {
    if content.len() <= MAX_ENTRY_BYTES {
        return Ok(());
    }
    Err(Error::new("too_large", format!("an entry has at most {MAX_ENTRY_BYTES} bytes"))
        .with_hint("keep one fact to an entry"))
}

impl Store {
    pub fn new(workspace: &Workspace, target: Target) -> Self {
        let owner = match target {
            Target::Memory => &workspace.state,
            Target::User => &workspace.state_home,
        };
        Self { dir: owner.join("memory") }
    }

    pub fn load(&self) -> Result<Document> {
        Ok(state::load(&self.path(), FORMAT_VERSION)?.unwrap_or_default())
    }

    /// The entry that the change would take away.
    pub fn preview(&self, old_text: Option<&str>, content: Option<&str>) -> Result<Option<String>> {
        self.load()?.apply(old_text, content)
    }

    /// Returns the entries as they then are.
    pub fn change(
        &self,
        old_text: Option<&str>,
        content: Option<&str>,
        session_id: &str,
    ) -> Result<Vec<String>> {
        state::create_private(&self.dir)?;
        // The daemons of all workspaces share the user's memory.
        let lock = File::open(&self.dir).context(self.dir.display())?;
        lock.lock().context(self.dir.display())?;
        let mut document = Document { version: FORMAT_VERSION, ..self.load()? };
        let before = document.entries.clone();
        let old = document.apply(old_text, content)?;
        if document.entries != before {
            let (at, session_id, new) =
                (stamps::unix_seconds(), session_id.to_owned(), content.map(str::to_owned));
            document.history.push(Change { at, session_id, old, new });
            document.history.drain(..document.history.len().saturating_sub(CHANGES_KEPT));
            state::save(&self.path(), &document)?;
        }
        Ok(document.entries)
    }

    fn path(&self) -> PathBuf {
        self.dir.join("memory.json")
    }
}

impl Document {
    fn apply(&mut self, old_text: Option<&str>, content: Option<&str>) -> Result<Option<String>> {
        let place = old_text.map(|text| self.find(text)).transpose()?;
        let old = place.map(|place| self.entries.remove(place));
        if let Some(content) =
            content.filter(|content| !self.entries.iter().any(|entry| entry == content))
        {
            self.entries.insert(place.unwrap_or(self.entries.len()), content.to_owned());
            if self.entries.iter().map(String::len).sum::<usize>() > MAX_TOTAL_BYTES {
                return Err(Error::new(
                    "memory_full",
                    format!("the entries would take over {MAX_TOTAL_BYTES} bytes"),
                )
                .with_hint("list them, then merge some with replace or drop some with remove"));
            }
        }
        Ok(old)
    }

    fn find(&self, text: &str) -> Result<usize> {
        let whole = self.entries.iter().position(|entry| entry == text);
        let holding: Vec<_> =
            (0..self.entries.len()).filter(|&at| self.entries[at].contains(text)).collect();
        match (whole, &holding[..]) {
            (Some(only), _) | (None, &[only]) => Ok(only),
            (None, []) => {
                Err(Error::new("no_match", "no entry contains old_text")
                    .with_hint("list the entries"))
            }
            (None, several) => Err(Error::new(
                "ambiguous_match",
                format!("{} entries contain old_text", several.len()),
            )
            .with_hint("quote more of the one that you mean")),
        }
    }
}
