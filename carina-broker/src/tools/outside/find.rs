//! `mcp_find`: the few tools of all servers that best fit a query.

use std::num::NonZeroUsize;
use std::sync::Arc;

use carina_policy::{Capability, Grant, Need};
use carina_schemas::{Error, Result};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::pipeline::Call;
use crate::servers::Server;
use crate::servers::catalog::{self, Catalog};
use crate::settings::Settings;
use crate::threads::each_at_once;
use crate::tools::{Bound, Rendered, TEXT_BUDGET, Tool, files, invalid};
use crate::wording::abridged;

const DEFAULT_TOOLS: usize = 5;
const MAX_QUERY_BYTES: usize = 4096;
const MAX_DESCRIPTION_BYTES: usize = 4000;
/// A model meets it in every search. Calling the server gives all of it.
const MAX_ERROR_BYTES: usize = 250;
const MAX_SCHEMA_BYTES: usize = TEXT_BUDGET - MAX_DESCRIPTION_BYTES - 1000;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Find {
    query: String,
    limit: Option<NonZeroUsize>,
}

#[derive(Serialize, JsonSchema)]
pub struct Output {
    /// Best first. Tools that the profile denies are left out.
    tools: Vec<Found>,
    /// How many tools share a word with the query.
    matched: usize,
    /// The servers that were searched.
    servers: Vec<Searched>,
}

#[derive(Serialize, JsonSchema)]
struct Found {
    mcp_server: String,
    mcp_tool: String,
    description: String,
    input_schema: Value,
}

#[derive(Serialize, JsonSchema)]
struct Searched {
    name: String,
    tools: usize,
    /// Why its tools could not be listed.
    #[serde(skip_serializing_if = "Option::is_none")]
    error: Option<Error>,
}

impl Tool for Find {
    const NAME: &str = "mcp_find";
    const DESCRIPTION: &str = "Find outside servers' tools by keywords, with their schemas.";
    const CAPABILITIES: &[Capability] = &[Capability::McpCall];
    const READ_ONLY: bool = true;
    type Args = Self;
    type Output = Output;

    fn unavailable(settings: &Settings) -> Option<Error> {
        super::no_servers(settings)
    }

    fn on_offer(settings: &Settings) -> Option<String> {
        Some(format!("Servers: {}.", usable_servers(settings).join(", ")))
    }

    fn intent(args: &Self) -> Value {
        json!({"query": files::logged(&args.query), "limit": args.limit})
    }

    fn prepare(args: Self, call: &Call) -> Result<(Self, Vec<Need>)> {
        if args.query.len() > MAX_QUERY_BYTES {
            return Err(invalid(format!("a query has at most {MAX_QUERY_BYTES} bytes")));
        }
        Ok((args, usable_servers(&call.settings).into_iter().map(Need::Server).collect()))
    }

    fn execute(self, grant: &Grant, call: &Call) -> Result<Output> {
        let names: Vec<_> = grant
            .needs()
            .iter()
            .filter_map(|need| if let Need::Server(name) = need { Some(name) } else { None })
            .collect();
        let listed = list(&names, call)?;
        let catalogs: Vec<_> = listed.iter().flatten().cloned().collect();
        let mut ranked = catalog::rank(&catalogs, &self.query);
        ranked.retain(|(server, tool)| {
            !call.policy().denies(&super::need(server, catalog::name_of(tool), String::new()))
        });
        let mut bound = Bound::new(self.limit, DEFAULT_TOOLS, call);
        let tools = ranked
            .iter()
            .take(bound.items)
            .map(|(server, tool)| Found {
                mcp_server: (*server).to_owned(),
                mcp_tool: catalog::name_of(tool).to_owned(),
                description: abridged(
                    tool["description"].as_str().unwrap_or_default().to_owned(),
                    MAX_DESCRIPTION_BYTES,
                ),
                input_schema: tool["inputSchema"].clone(),
            })
            .take_while(|found| bound.admits(found.render().len()))
            .collect();
        let servers = names.into_iter().zip(listed).map(|(name, listed)| Searched {
            name: name.clone(),
            tools: listed.as_ref().map_or(0, |catalog| catalog.tools.len()),
            error: listed.err(),
        });
        Ok(Output { tools, matched: ranked.len(), servers: servers.collect() })
    }

    fn outcome(output: &Output) -> Value {
        json!({"tools": output.tools.len()})
    }

    fn render(Output { tools, matched, servers }: Output) -> Rendered {
        let mut text: String = tools.iter().map(Found::render).collect();
        if tools.is_empty() {
            let sizes: Vec<_> = servers
                .iter()
                .map(|server| format!("{} ({} tools)", server.name, server.tools))
                .collect();
            text += &format!(
                "No tool matches. A server's name matches all of its tools: {}\n",
                sizes.join(", ")
            );
        } else if matched > tools.len() {
            text += &format!("[the best {} of {matched}: raise limit for more]\n", tools.len());
        }
        let errors = servers.iter().filter_map(|server| server.error.as_ref());
        text.extend(errors.map(|error| {
            let hint = error.hint.as_ref().map(|hint| format!(" ({hint})")).unwrap_or_default();
            format!("[not searched: {}{hint}]\n", abridged(error.message.clone(), MAX_ERROR_BYTES))
        }));
        text.into()
    }
}

fn usable_servers(settings: &Settings) -> Vec<String> {
    let names = settings.config.mcp_servers.keys().map(ToString::to_string);
    names.filter(|name| !settings.policy.denies(&Need::Server(name.clone()))).collect()
}

/// The servers that have to be asked are asked at the same time.
fn list(names: &[&String], call: &Call) -> Result<Vec<Result<Arc<Catalog>>>> {
    let servers = names.iter().map(|name| Server::named(name, call)).collect::<Result<Vec<_>>>()?;
    let known = Vec::from_iter(servers.iter().map(|server| Server::known_tools(server, call)));
    let unknown = servers.iter().zip(&known).filter(|(_, tools)| tools.is_none());
    let mut fetched = each_at_once(unknown, |(server, _)| server.fetch_tools(call)).into_iter();
    let listed = known.into_iter().filter_map(|tools| tools.or_else(|| fetched.next())).collect();
    call.cancel().check().map(|()| listed)
}

impl Found {
    fn render(&self) -> String {
        let mut schema = self.input_schema.clone();
        schema.as_object_mut().map(|keywords| keywords.remove("$schema"));
        let schema = abridged(schema.to_string(), MAX_SCHEMA_BYTES);
        format!(
            "mcp_server: {}, mcp_tool: {}\n{}\nargs: {schema}\n\n",
            self.mcp_server,
            self.mcp_tool,
            self.description.trim()
        )
    }
}
