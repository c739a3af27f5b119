//! Which settings files inside the workspace the operator trusts, each in one exact content.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use carina_schemas::{Error, Result};
use carina_workspace::state;
use serde::{Deserialize, Serialize};

use super::Source;
use crate::stamps::sha256;
use crate::workspace::Workspace;

const FORMAT_VERSION: u32 = 1;

#[derive(Default, Serialize, Deserialize)]
pub struct Trusted {
    version: u32,
    /// The hash of each file's text, by its path.
    files: BTreeMap<String, String>,
    #[serde(skip)]
    state_dir: PathBuf,
}

impl Trusted {
    pub fn load(workspace: &Workspace) -> Result<Self> {
        let stored: Option<Self> =
            state::load(&workspace.state.join("trusted.json"), FORMAT_VERSION)?;
        Ok(Self {
            version: FORMAT_VERSION,
            state_dir: workspace.state.clone(),
            ..stored.unwrap_or_default()
        })
    }

    pub fn contains(&self, source: &Source) -> bool {
        self.files.get(&key(source)) == Some(&sha256(&source.text))
    }

    pub fn add(&mut self, source: &Source) -> Result<()> {
        self.files.insert(key(source), sha256(&source.text));
        self.save()
    }

    /// Returns the hash that was trusted. The file may be gone.
    pub fn remove(&mut self, path: &Path) -> Result<Option<String>> {
        let hash = self.files.remove(&*path.to_string_lossy());
        self.save().map(|()| hash)
    }

    /// Trusts a file the first time that the operator names it, and refuses any other content later.
    pub(super) fn pin(&mut self, source: &Source) -> Result<()> {
        if !self.files.contains_key(&key(source)) {
            return self.add(source);
        }
        if self.contains(source) {
            return Ok(());
        }
        let path = source.path.display();
        Err(Error::new(
            "untrusted_settings",
            format!("{path} has changed, and it lies inside the workspace"),
        )
        .with_hint(format!("the operator can check it and run `carina-broker trust {path}`")))
    }

    fn save(&self) -> Result<()> {
        state::create_private(&self.state_dir)?;
        state::save(&self.state_dir.join("trusted.json"), self)
    }
}

fn key(source: &Source) -> String {
    source.path.to_string_lossy().into_owned()
}
