//! `code.*`: questions about the workspace's source, answered from its index.

mod impact;
mod map;
mod navigate;
mod search;
mod service;
mod status;

use std::num::NonZeroU32;

use carina_index::{Coverage, Position, Subject};
use carina_policy::{Capability, Need};
use carina_schemas::Result;
use serde_json::{Value, json};

use super::{files, invalid};
use crate::pipeline::Call;
pub use impact::Impact;
pub use map::Map;
pub use navigate::{Def, Refs, Symbols};
pub use search::Search;
pub use service::{index_dir, model_file};
pub use status::Status;

const CAPABILITIES: &[Capability] = &[Capability::CodeIndex, Capability::FileRead];
const MAX_TEXT_BYTES: usize = 4096;

/// Resolves a file or folder, by default the whole workspace, and says what asking about it needs.
fn scope(call: &Call, given: Option<&str>) -> Result<(String, Vec<Need>)> {
    let (path, need) = files::to_walk(call, given)?;
    let index = Need::Use { capability: Capability::CodeIndex, subject: "the workspace".into() };
    Ok((path.to_string_lossy().into_owned(), vec![index, need]))
}

fn subject(
    call: &Call,
    name: Option<String>,
    path: Option<&str>,
    at: (Option<NonZeroU32>, Option<NonZeroU32>),
) -> Result<(Subject, Vec<Need>)> {
    let (place, needs) = scope(call, path)?;
    let subject = match (name, path, at) {
        (Some(name), _, (None, None)) => Subject::Name(checked("name", name)?, place),
        (None, Some(_), (Some(line), Some(column))) => {
            Subject::At(place, Position { line: line.get(), column: column.get() })
        }
        _ => return Err(invalid("give either name, or path with line and column")),
    };
    Ok((subject, needs))
}

fn checked(argument: &str, text: String) -> Result<String> {
    if text.trim().is_empty() || text.len() > MAX_TEXT_BYTES {
        return Err(invalid(format!("{argument} must be from 1 to {MAX_TEXT_BYTES} bytes long")));
    }
    Ok(text)
}

/// The arguments as the log gets them.
fn intent(args: &impl serde::Serialize) -> Value {
    let mut intent = json!(args);
    for value in intent.as_object_mut().into_iter().flat_map(|members| members.values_mut()) {
        if let Value::String(text) = value {
            text.truncate(files::logged(text).len());
        }
    }
    intent
}

/// Cuts `items`, of which one more than the bound was asked for, and tells whether any were cut.
fn cut<T>(items: &mut Vec<T>, mut bound: super::Bound, size: impl Fn(&T) -> usize) -> bool {
    let kept = items.iter().take(bound.items).take_while(|item| bound.admits(size(item))).count();
    items.drain(kept..).count() > 0
}

/// What a model must know before it trusts `text`.
fn with_notes(mut text: String, empty: &str, truncated: bool, coverage: &Coverage) -> String {
    if text.is_empty() {
        text = format!("[{empty}]\n");
    }
    if truncated {
        text += "[there are more: raise limit]\n";
    }
    if !coverage.complete {
        text += &format!("[partial: {} files are not indexed yet]\n", coverage.pending_files);
    }
    if let Some(first) = coverage.skipped.first() {
        let (count, first) = (coverage.skipped_files, files::shown(first));
        text += &format!("[{count} files too large or unreadable to index, such as {first}]\n");
    }
    text
}
