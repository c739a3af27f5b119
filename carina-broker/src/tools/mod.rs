//! The tools. Each is one implementation of [`Tool`], and one line of [`ALL`]; the MCP listing,
//! `carina-broker tools`, the JSON Schemas and `docs/tools.md` all come from those.

mod ask_user;
mod best_of_n;
pub mod bound;
pub mod change;
pub mod code;
pub mod command;
mod declaration;
mod diff;
mod files;
mod list;
pub mod memory;
mod outside;
mod pattern;
mod plugin;
mod read;
pub mod search;
mod spawn;
pub mod workflow;

use carina_schemas::{Error, Result};
use serde::{Deserialize, Serialize};

use crate::settings::Settings;
use crate::wording::unknown;
use bound::Bound;
pub use declaration::{Action, Declaration, Product, Question, Rendered, Tool, takes};
pub use files::Secrets;

/// What a model gets by default, in bytes. Dense code takes about three to a token.
const TEXT_BUDGET: usize = 28_000;
/// How many unreadable paths a result names. Its summary counts them all.
const MAX_ERRORS: usize = 10;

pub static ALL: &[Declaration] = &[
    Declaration::of::<list::List>(),
    Declaration::of::<read::Read>(),
    Declaration::of::<search::Search>(),
    Declaration::of::<diff::Diff>(),
    Declaration::of::<change::Edit>(),
    Declaration::of::<change::Patch>(),
    Declaration::of::<change::Replace>(),
    Declaration::of::<change::Undo>(),
    Declaration::of::<command::Run>(),
    Declaration::of::<command::JobTool>(),
    Declaration::of::<command::Terminal>(),
    Declaration::of::<memory::Memory>(),
    Declaration::of::<code::Search>(),
    Declaration::of::<code::Symbols>(),
    Declaration::of::<code::Def>(),
    Declaration::of::<code::Refs>(),
    Declaration::of::<code::Impact>(),
    Declaration::of::<code::Map>(),
    Declaration::of::<spawn::Spawn>(),
    Declaration::of::<workflow::Workflow>(),
    Declaration::of::<best_of_n::BestOfN>(),
    Declaration::of::<outside::Find>(),
    Declaration::of::<outside::Mcp>(),
    Declaration::of::<plugin::PluginCall>(),
    Declaration::of::<ask_user::AskUser>(),
];

/// Calls that the command line makes, and that no list offers.
static UNLISTED: &[Declaration] =
    &[Declaration::of::<code::Status>(), Declaration::of::<search::TextStatus>()];

/// By its name, or by its name over MCP.
pub fn find(name: &str) -> Result<&'static Declaration> {
    ALL.iter()
        .chain(UNLISTED)
        .find(|tool| tool.name == name)
        .or_else(|| ALL.iter().find(|tool| tool.mcp_name() == name))
        .ok_or_else(|| unknown("unknown_tool", name, ALL.iter().map(|tool| tool.name), ""))
}

/// What a session can expect of a tool.
#[derive(Serialize, Deserialize)]
pub struct Offer {
    pub description: String,
    /// Why no call of it could run, if that is so.
    pub refusal: Option<Error>,
}

/// In the order of [`ALL`].
pub fn offers(settings: &Settings) -> Vec<Offer> {
    ALL.iter().map(|tool| tool.offer(settings)).collect()
}

/// The error for arguments that are well-formed one by one, but wrong as given.
fn invalid(message: impl Into<String>) -> Error {
    Error::new("invalid_arguments", message)
}
