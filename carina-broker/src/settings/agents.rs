//! `[agents.NAME]` in config.toml: a command that can be given a task.

use std::collections::BTreeMap;
use std::num::NonZeroU64;
use std::path::{Component, Path, PathBuf};

use carina_policy::Access;
use carina_schemas::{Context, Error, Result};
use serde::Deserialize;

use crate::protocol::Hello;

const HALF_AN_HOUR: NonZeroU64 = NonZeroU64::new(30 * 60 * 1000).unwrap();

#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct AgentDeclaration {
    pub command: Vec<String>,
    /// Tells a model what the agent is good for.
    pub description: Option<String>,
    pub profile: Option<String>,
    pub tools: Option<Vec<String>>,
    #[serde(default)]
    pub hosts: Vec<String>,
    #[serde(default)]
    pub secrets: Vec<String>,
    #[serde(default)]
    pub env: BTreeMap<String, String>,
    #[serde(default)]
    read: Vec<PathBuf>,
    #[serde(default)]
    settings: Vec<PathBuf>,
    #[serde(default = "half_an_hour")]
    pub timeout_ms: NonZeroU64,
}

fn half_an_hour() -> NonZeroU64 {
    HALF_AN_HOUR
}

impl AgentDeclaration {
    /// What can be told without looking at the machine.
    pub(super) fn check(&self, name: &str) -> Result<(), String> {
        if !crate::stamps::is_plain_name(name) {
            return Err("a name has up to 64 letters, digits, `-` and `_`".into());
        }
        if self.command.is_empty() {
            return Err("command is empty".into());
        }
        let known = |tool: &&String| crate::tools::ALL.iter().any(|known| known.name == *tool);
        if let Some(tool) = self.tools.iter().flatten().find(|tool| !known(tool)) {
            return Err(format!("no tool is named {tool}; `carina-broker tools` lists them"));
        }
        // The text is not repeated: it may be `NAME=value`, and the value a secret.
        if self
            .secrets
            .iter()
            .chain(self.env.keys())
            .any(|name| name.is_empty() || name.contains('='))
        {
            return Err("secrets and env take the names of variables".into());
        }
        if let Some(path) =
            self.read.iter().find(|path| !path.is_absolute() && !path.starts_with("~"))
        {
            return Err(format!("{} must start with / or ~/", path.display()));
        }
        let hosts = self.hosts.iter().try_for_each(|host| Access::host(host).map(drop));
        hosts.and(self.settings_below_home().map(drop)).map_err(|error| error.to_string())
    }

    /// The openings in its sandbox. A program that is named by its path can be read.
    pub fn access(&self, hello: &Hello) -> Result<Vec<Access>> {
        let program = self.command.first().map(PathBuf::from).filter(|path| path.is_absolute());
        let readable = self.read.iter().chain(&program).map(|path| {
            let path = hello.expand(path);
            path.metadata().context(path.display()).map(|_| Access::ReadOutside(path))
        });
        let secrets = self.secrets.iter().map(|name| match hello.environment.contains_key(name) {
            true => Ok(Access::Secret(name.clone())),
            false => {
                Err(Error::new("not_found", format!("the agent needs {name}, which is not set"))
                    .with_hint("set it where carina-broker is started"))
            }
        });
        self.hosts.iter().map(|host| Access::host(host)).chain(readable).chain(secrets).collect()
    }

    pub fn settings_below_home(&self) -> Result<Vec<PathBuf>> {
        let below_home = |path: &PathBuf| {
            let plain = |rest: &&Path| {
                *rest != "" && rest.components().all(|step| matches!(step, Component::Normal(_)))
            };
            path.strip_prefix("~").ok().filter(plain).map(Path::to_owned).ok_or_else(|| {
                Error::new(
                    "invalid_settings",
                    format!("settings: {} must lie below ~/", path.display()),
                )
            })
        };
        self.settings.iter().map(below_home).collect()
    }
}
