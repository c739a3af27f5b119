//! Which plugins the operator has installed, for all workspaces.

use std::collections::BTreeMap;
use std::fs::File;
use std::path::{Path, PathBuf};

use carina_schemas::{Context, Result};
use carina_workspace::state;
use serde::{Deserialize, Serialize};

use crate::wording::unknown;

const FORMAT_VERSION: u32 = 1;

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Registry {
    version: u32,
    pub plugins: BTreeMap<String, Installed>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Installed {
    pub path: PathBuf,
    pub sha256: String,
    /// Kept here, so that listing the tools reads no plugin.
    pub usage: String,
}

impl Registry {
    pub fn load(state_home: &Path) -> Result<Self> {
        state::load(&file(state_home), FORMAT_VERSION).map(Option::unwrap_or_default)
    }

    pub fn get(&self, name: &str) -> Result<&Installed> {
        self.plugins.get(name).ok_or_else(|| {
            unknown(
                "unknown_plugin",
                name,
                self.plugins.keys(),
                "the operator installs one with `carina-broker plugin install`",
            )
        })
    }

    /// Installs `name`, or with `None` removes it.
    pub fn set(state_home: &Path, name: &str, installed: Option<Installed>) -> Result<()> {
        state::create_private(state_home)?;
        let lock = File::open(state_home).context(state_home.display())?;
        lock.lock().context(state_home.display())?;
        let mut registry = Self { version: FORMAT_VERSION, ..Self::load(state_home)? };
        registry.plugins.remove(name);
        registry.plugins.extend(installed.map(|installed| (name.to_owned(), installed)));
        state::save(&file(state_home), &registry)
    }
}

fn file(state_home: &Path) -> PathBuf {
    state_home.join("plugins.json")
}
