//! Reports: JSON Lines when piped, and a readable form on a terminal.

use std::io::{self, IsTerminal, Write};

use carina_schemas::call::{Pending, PendingKind};
use carina_schemas::event::Event;
use carina_schemas::text::{one_line, printable};
use carina_schemas::{Context, JsonLines, Result};
use serde::Serialize;
use serde_json::Value;

pub fn on_terminal() -> bool {
    io::stdout().is_terminal()
}

/// Prints `record`, or what `readable` makes of it. That may hold anybody's text.
pub fn report(record: &impl Serialize, readable: impl FnOnce() -> String) -> Result<()> {
    if on_terminal() { line(&readable()) } else { json(record) }
}

pub fn json(record: &impl Serialize) -> Result<()> {
    let mut lines = JsonLines(Vec::new());
    lines.write(record)?;
    // JSON leaves some of the characters that steer a terminal as they are.
    text(&String::from_utf8_lossy(&lines.0))
}

pub fn line(words: &str) -> Result<()> {
    text(&format!("{}\n", words.trim_end()))
}

pub fn text(words: &str) -> Result<()> {
    let shown = if on_terminal() { printable(words) } else { words.into() };
    let mut stdout = io::stdout().lock();
    stdout.write_all(shown.as_bytes()).and_then(|()| stdout.flush()).context("output")
}

/// On a terminal, says that a list is empty. A pipe just gets no lines.
pub fn if_empty<T>(list: &[T], words: &str) -> Result<()> {
    if list.is_empty() && on_terminal() { line(words) } else { Ok(()) }
}

/// Such as `5 min`.
pub fn span(seconds: i64) -> String {
    match seconds.max(0) {
        seconds @ ..120 => format!("{seconds} s"),
        seconds @ ..7200 => format!("{} min", seconds / 60),
        seconds @ ..172_800 => format!("{} h", seconds / 3600),
        seconds => format!("{} days", seconds / 86_400),
    }
}

/// A held call. Each line of its detail is set off, so that none can pass for one of ours.
pub fn pending(pending: &Pending) -> String {
    let Pending { decision_id, session_id, tool, .. } = pending;
    let left = span(pending.expires_at - crate::stamps::unix_seconds());
    let mut text = format!("{decision_id}  {tool}  (session {session_id}, expires in {left})\n");
    text.extend(pending.detail.split_terminator('\n').map(|line| format!("  | {line}\n")));
    let item = |label: &str, words: &str| format!("  {label} {}\n", one_line(words));
    if pending.kind == PendingKind::Approval {
        text.extend(pending.reasons.iter().map(|reason| item("asks to", reason)));
        text.extend(pending.remembers.iter().map(|rule| item("if remembered, may", rule)));
    }
    text.extend(pending.options.iter().map(|option| {
        let description =
            option.description.as_ref().map(|words| format!(" ({words})")).unwrap_or_default();
        item("option", &format!("{}: {}{description}", option.value, option.label))
    }));
    text
}

/// Tells on stderr that a call waits.
pub fn waiting(pending: &Pending) {
    let message = format!("waiting for the operator to settle {}", pending.decision_id);
    carina_schemas::cli::complain(
        super::NAME,
        &carina_schemas::Error::new("approval_required", message),
    );
}

/// One event on one line.
pub fn event(event: &Event) -> String {
    let time = event.timestamp.get(11..19).unwrap_or_default();
    let kind = format!("{:?}", event.kind);
    let members = event.payload.as_object().into_iter().flatten();
    let details = members
        .filter(|(name, _)| !["call_id", "tool", "duration_ms", "detail"].contains(&name.as_str()));
    let details: Vec<_> = details.map(|(name, value)| member(name, value)).collect();
    let call = event.call_id().unwrap_or_default();
    let text = format!(
        "{time} {call:13} {:16} {:8} {}",
        kind.trim_start_matches("ToolCall"),
        event.tool().unwrap_or_default(),
        details.join(" ")
    );
    one_line(&text)
}

fn member(name: &str, value: &Value) -> String {
    match value {
        Value::Object(content)
            if content.len() == 2 && content.contains_key("sha256") && name != "outcome" =>
        {
            format!("{name}=({} bytes)", content.get("bytes").unwrap_or(&Value::Null))
        }
        Value::Object(members) => {
            members.iter().map(|(name, value)| member(name, value)).collect::<Vec<_>>().join(" ")
        }
        Value::String(hash) if name == "sha256" => {
            format!("{name}={}", hash.get(..12).unwrap_or(hash))
        }
        Value::Array(items) if items.len() > 8 || items.iter().any(Value::is_object) => {
            format!("{name}=({})", items.len())
        }
        other => format!("{name}={other}"),
    }
}
