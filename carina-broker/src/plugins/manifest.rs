//! `plugin.toml`. `docs/plugins.md` describes each key.

use std::num::NonZeroU64;

use carina_policy::{Capability, Declared, Profile};
use carina_schemas::{Error, Result};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::servers::Name;
use crate::wording::abridged;

pub const FILE_NAME: &str = "plugin.toml";
const FORMAT_VERSION: u32 = 1;
const MAX_SUMMARY_BYTES: usize = 200;
/// The tools that a manifest can bound. The others reach the session's jobs, terminals and history,
/// or start something with rights of its own.
const TOOLS: &str = "list read search diff edit patch run mcp_find mcp \
    code.search code.symbols code.def code.refs code.impact code.map";

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Manifest {
    format: Option<u32>,
    pub name: Name,
    #[serde(default)]
    pub version: String,
    #[serde(default)]
    pub description: String,
    pub command: Vec<String>,
    #[serde(default = "any_object")]
    pub schema: Value,
    #[serde(default)]
    pub capabilities: Declared,
    pub timeout_ms: Option<NonZeroU64>,
}

fn any_object() -> Value {
    json!({"type": "object"})
}

impl Manifest {
    pub fn parse(origin: &str, text: &str) -> Result<Self> {
        let manifest: Self = carina_policy::parse_toml(origin, text)?;
        let mistake = if manifest.format.is_some_and(|format| format != FORMAT_VERSION) {
            format!("this release reads format {FORMAT_VERSION}")
        } else if manifest.command.is_empty() {
            "`command` is empty".into()
        } else if manifest.declares(Capability::CodeIndex)
            && !manifest.declares(Capability::FileRead)
        {
            "CodeIndex shows only files that FileRead covers: declare that too".into()
        } else {
            return Ok(manifest);
        };
        Err(Error::new("invalid_settings", format!("{origin}: {mistake}")))
    }

    fn declares(&self, capability: Capability) -> bool {
        self.capabilities.list().iter().any(|(declared, _)| *declared == capability)
    }

    /// The most that the plugin can do, in any session.
    pub fn profile(&self) -> Profile {
        let memory = self.declares(Capability::MemoryWrite).then_some("memory");
        let tools = TOOLS.split(' ').chain(memory).map(str::to_owned).collect();
        self.capabilities.profile(format!("the plugin {}", self.name), tools)
    }

    /// One line for each capability.
    pub fn rights(&self) -> String {
        let line = |(capability, scope): (Capability, Option<Vec<String>>)| {
            let scope =
                scope.map_or("all that the session allows".into(), |scope| format!("{scope:?}"));
            format!("  {capability:?}: {scope}\n")
        };
        let lines: String = self.capabilities.list().into_iter().map(line).collect();
        if lines.is_empty() { "  no capability\n".into() } else { lines }
    }

    /// Such as `name(path, limit?): What it does.`, for a model.
    pub fn usage(&self) -> String {
        let is_required = |name: &str| {
            self.schema["required"].as_array().is_some_and(|all| all.contains(&name.into()))
        };
        let names = self.schema["properties"]
            .as_object()
            .into_iter()
            .flat_map(|properties| properties.keys());
        let names: Vec<_> = names
            .map(|name| if is_required(name) { name.clone() } else { format!("{name}?") })
            .collect();
        let summary = self.description.lines().next().unwrap_or_default();
        abridged(format!("{}({}): {summary}", self.name, names.join(", ")), MAX_SUMMARY_BYTES)
    }
}
