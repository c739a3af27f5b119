//! From the `mcpServers` JSON of MCP clients to declarations in config.toml.

use std::collections::BTreeMap;
use std::path::Path;

use carina_schemas::{Error, Result};
use serde::Deserialize;
use serde_json::Value;
use toml_edit::{Array, InlineTable, Table, value};

use super::Name;
use crate::web;

/// The clients' spellings of a variable, and ours.
const VARIABLES: [(&str, &str); 4] = [
    ("${workspaceFolder}", "${workspace}"),
    ("${CLAUDE_PROJECT_DIR}", "${workspace}"),
    ("${userHome}", "${HOME}"),
    ("${env:", "${"),
];

#[derive(Default, Deserialize)]
#[serde(default)]
struct Entry {
    #[serde(rename = "type")]
    kind: String,
    command: Option<String>,
    args: Vec<String>,
    cwd: Option<String>,
    env: BTreeMap<String, Value>,
    #[serde(alias = "httpUrl", alias = "serverUrl")]
    url: Option<String>,
    headers: BTreeMap<String, Value>,
    disabled: bool,
}

pub struct Imported {
    pub name: String,
    /// Its declaration, or why it has none.
    pub table: Result<Table, String>,
    /// What the operator still has to see to.
    pub advice: Vec<String>,
}

/// The servers of a client's settings. Those kept for `workspace` alone count too.
pub fn servers(settings: &Value, workspace: &Path) -> Result<Vec<Imported>> {
    let own = &settings["projects"][&*workspace.to_string_lossy()];
    let lists = [
        &settings["mcpServers"],
        &settings["servers"],
        &settings["mcp"]["servers"],
        &own["mcpServers"],
    ];
    let entries: BTreeMap<_, _> =
        lists.into_iter().filter_map(Value::as_object).flatten().collect();
    if entries.is_empty() {
        return Err(Error::new(
            "not_found",
            "the file has no servers under `mcpServers` or `servers`",
        ));
    }
    let import = |(name, entry): (&String, &Value)| {
        let name = name.replace(|c: char| !c.is_ascii_alphanumeric() && c != '_', "-");
        let mut advice = Vec::new();
        let entry = Name::try_from(name.clone())
            .and_then(|_| Entry::deserialize(entry).map_err(|cause| cause.to_string()));
        Imported {
            table: entry.and_then(|entry| entry.declare(workspace, &mut advice)),
            name,
            advice,
        }
    };
    Ok(entries.into_iter().map(import).collect())
}

impl Entry {
    /// Nothing is granted but the host of a URL: the file may come from anybody's repository.
    fn declare(self, workspace: &Path, advice: &mut Vec<String>) -> Result<Table, String> {
        if self.disabled {
            return Err("it is disabled".into());
        }
        let mut table = Table::new();
        match (&self.command, &self.url) {
            (Some(command), _) if Path::new(command).ends_with("carina-broker") => {
                return Err("it is the broker itself".into());
            }
            (Some(command), _) => {
                // A server does not start in the workspace.
                let args = self.args.iter().map(|word| match word.strip_prefix('.') {
                    Some(rest) if rest.is_empty() || rest.starts_with('/') => {
                        format!("${{workspace}}{rest}")
                    }
                    _ if !word.starts_with('/')
                        && word.contains(['.', '/'])
                        && workspace.join(word).exists() =>
                    {
                        format!("${{workspace}}/{word}")
                    }
                    _ => respell(word),
                });
                let args: Vec<_> = args.collect();
                let is_path = |word: &&String| {
                    ["/", "~/", "${workspace}", "${HOME}"]
                        .iter()
                        .any(|start| word.starts_with(start))
                };
                advice.extend(
                    args.iter()
                        .filter(is_path)
                        .map(|path| format!("add {path:?} to its `read` or `write`")),
                );
                if ["npx", "uvx", "bunx", "pnpx", "pipx"]
                    .iter()
                    .any(|fetcher| Path::new(command).ends_with(fetcher))
                {
                    advice.push("add its package registry to its `hosts`".into());
                }
                table["command"] = value(respell(command));
                table.extend((!args.is_empty()).then(|| ("args", value(Array::from_iter(args)))));
                table.extend(self.cwd.map(|cwd| ("cwd", value(respell(&cwd)))));
                table.extend(inline(self.env).map(|env| ("env", value(env))));
            }
            (None, Some(_)) if self.kind == "sse" => {
                return Err("it uses HTTP+SSE, which Streamable HTTP has replaced".into());
            }
            (None, Some(url)) => {
                table["url"] = value(respell(url));
                table.extend(inline(self.headers).map(|headers| ("headers", value(headers))));
                let origin: Vec<_> = url.splitn(4, ['/', '?']).take(3).collect();
                match web::parse_url(&origin.join("/")).map(|url| web::host_and_port(&url)) {
                    Ok((host, port)) => {
                        table["hosts"] = value(Array::from_iter([format!("{host}:{port}")]))
                    }
                    Err(_) => advice.push("add its host to its `hosts`".into()),
                }
            }
            (None, None) => return Err("it has neither a command nor a URL".into()),
        }
        if table.to_string().contains("${input:") {
            advice.push("replace each ${input:...} by the ${NAME} of a variable".into());
        }
        Ok(table)
    }
}

fn respell(text: &str) -> String {
    VARIABLES.iter().fold(text.to_owned(), |text, (theirs, ours)| text.replace(theirs, ours))
}

fn inline(members: BTreeMap<String, Value>) -> Option<InlineTable> {
    let text = |member: Value| member.as_str().map_or_else(|| member.to_string(), respell);
    let members = members.into_iter().filter(|(_, member)| !member.is_null());
    Some(InlineTable::from_iter(members.map(|(name, member)| (name, text(member)))))
        .filter(|table| !table.is_empty())
}
