//! Every patch format, detected and parsed into one plan. No file's content is read here.

mod blocks;
mod envelope;
mod git_header;
mod hunk;
mod names;
mod reader;
mod unified;

use std::path::Path;

use carina_schemas::patch::{Entry, Plan};
use carina_schemas::text::to_wire;
use carina_schemas::{Error, Result};
use carina_workspace::encoding::{UTF8_MARK, is_utf16};
use memchr::memmem;
use serde_json::error::Category;

use crate::limits;
use reader::Reader;

#[derive(Clone, Copy)]
enum Format {
    Unified,
    Envelope,
    Blocks,
}

/// Whether `input` means to be a JSON plan.
pub fn is_plan(input: &[u8]) -> bool {
    json_in(input).is_some()
}

/// The JSON that `input` is, without any Markdown fence around it.
fn json_in(input: &[u8]) -> Option<&[u8]> {
    let mut reader = Reader::new(without_mark(input).trim_ascii());
    let fenced = reader.take_after("```").is_some();
    let json = reader.rest().strip_suffix(if fenced { &b"```"[..] } else { b"" })?;
    json.trim_ascii_start().starts_with(b"{").then_some(json)
}

/// `strip` is `-p`. Without it, `exists` helps to tell a prefix from a folder.
pub fn parse(input: &[u8], strip: Option<usize>, exists: &dyn Fn(&Path) -> bool) -> Result<Plan> {
    limits::check_size("the patch", input.len(), limits::PATCH_BYTES)?;
    let input = without_mark(input);
    let plan = if let Some(json) = json_in(input) {
        serde_json::from_slice(json).map_err(|cause| {
            let code =
                if cause.classify() == Category::Data { "invalid_plan" } else { "invalid_patch" };
            Error::new(code, format!("the JSON plan is not valid: {cause}"))
        })?
    } else {
        Plan { files: parse_text(input, strip, exists)?, label: None }
    };
    if plan.files.len() > limits::ENTRIES {
        return Err(Error::new(
            "too_large",
            format!("the patch has over {} entries", limits::ENTRIES),
        ));
    }
    Ok(plan)
}

fn parse_text(
    input: &[u8],
    strip: Option<usize>,
    exists: &dyn Fn(&Path) -> bool,
) -> Result<Vec<Entry>> {
    let (format, crlf) = detect(input).ok_or_else(|| unrecognised(input))?;
    // No tool writes a CR after a header, so the whole patch was saved with CRLF.
    let converted = crlf.then(|| without_one_cr(input));
    let reader = Reader::new(converted.as_deref().unwrap_or(input));
    let entries = match format {
        Format::Unified => unified::parse(reader, strip, exists),
        Format::Envelope => envelope::parse(reader),
        Format::Blocks => blocks::parse(reader),
    }?;
    if entries.is_empty() { Err(unrecognised(input)) } else { Ok(entries) }
}

/// The format whose opening line comes first, and whether that line ends in CRLF.
fn detect(input: &[u8]) -> Option<(Format, bool)> {
    let mut reader = Reader::new(input);
    while let Some(line) = reader.peek() {
        let format = if unified::starts_file(&reader) || unified::starts_message(line) {
            Format::Unified
        } else if envelope::opens(line) {
            Format::Envelope
        } else if blocks::opener(line).is_some() {
            Format::Blocks
        } else {
            reader.next();
            continue;
        };
        return Some((format, line.ends_with(b"\r")));
    }
    None
}

fn unrecognised(input: &[u8]) -> Error {
    let invalid = |problem| Error::new("invalid_patch", problem);
    if is_utf16(input) {
        invalid("the patch is UTF-16").with_hint("save it as UTF-8")
    } else if input.trim_ascii().is_empty() {
        invalid("the patch is empty").with_hint("give it on standard input")
    } else if input.contains(&b'\r') && !input.contains(&b'\n') {
        invalid("the lines of the patch end in a bare CR").with_hint("save it with LF or CRLF")
    } else if memmem::find(input, b"\x1b[").is_some() {
        invalid("the patch has colour codes in it").with_hint("make it with --color=never")
    } else {
        invalid("no change to a named file was found in the patch").with_hint(
            "send a unified diff with its `---` and `+++` lines, a `*** Begin Patch` envelope, \
             SEARCH/REPLACE blocks, or a JSON plan with nothing before it",
        )
    }
}

fn without_mark(input: &[u8]) -> &[u8] {
    input.strip_prefix(UTF8_MARK).unwrap_or(input)
}

fn without_one_cr(input: &[u8]) -> Vec<u8> {
    let mut plain = Vec::with_capacity(input.len());
    for line in Reader::new(input) {
        plain.extend_from_slice(line.strip_suffix(b"\r").unwrap_or(line));
        plain.push(b'\n');
    }
    plain
}

/// Makes `content` the whole content of the file.
fn set_content(entry: &mut Entry, content: &[u8]) {
    match to_wire(content) {
        (_, Some(exact)) => entry.new_content_base64 = Some(exact),
        (text, None) => entry.new_content = Some(text.into_owned()),
    }
}
