//! `--replace`: a plan for the patch tool, in which every byte outside a match stays as it is.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, BufWriter, Read};
use std::ops::{ControlFlow, Range};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use carina_scan::content::{SNIFF_LENGTH, is_binary};
use carina_scan::{Entry, Event, Kind, Origin, Outlet, Output, Source, Visitor, Walk};
use carina_schemas::patch::{self, Plan};
use carina_schemas::text::{to_base64, to_wire};
use carina_schemas::{Error, JsonLines, Result};
use carina_workspace::encoding::Encoding;
use grep_searcher::{Searcher, Sink, SinkMatch};
use memchr::{memchr, memrchr};
use sha2::{Digest, Sha256};

use crate::Args;
use crate::pattern::Pattern;
use crate::search::{MEMORY_LIMIT, failure};
use crate::template::Template;

/// Prints the whole plan or none of it: half a rename must not reach the patch tool.
pub fn print_plan(
    args: &Args,
    pattern: &Pattern,
    template: &str,
    walk: &Walk,
    sources: &[Source],
) -> Result<u8> {
    let template = Template::parse(template, pattern, args.regex)?;
    let new_replacer = || Replacer {
        args,
        template: &template,
        pattern: pattern.clone(),
        searcher: pattern.searcher().line_number(false).bom_sniffing(false).build(),
        content: Vec::new(),
    };
    let mut plan = Ok(Plan::default());
    let mut seen = HashSet::new();
    walk.run(sources, new_replacer, |Changes(changes)| {
        for change in changes {
            match (change, &mut plan) {
                // Paths that overlap, or a link, can lead to one file twice.
                (Ok((real, file)), Ok(plan)) => {
                    plan.files.extend(seen.insert(real).then_some(file))
                }
                (Err(error), Ok(_)) => plan = Err(error),
                (_, Err(_)) => {}
            }
        }
        if plan.is_ok() { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
    });
    let plan = plan?;
    let mut output = JsonLines(BufWriter::new(io::stdout().lock()));
    output.write(&plan)?;
    output.flush()?;
    Ok(u8::from(plan.files.is_empty()))
}

/// A file's real path, and its entry in the plan.
type Change = (PathBuf, patch::Entry);

#[derive(Default)]
struct Changes(Vec<Result<Change>>);

impl Output for Changes {
    fn weight(&self) -> usize {
        // It is all kept anyway.
        0
    }
}

struct Replacer<'a> {
    args: &'a Args,
    template: &'a Template,
    pattern: Pattern,
    searcher: Searcher,
    content: Vec<u8>,
}

impl Visitor for Replacer<'_> {
    type Output = Changes;

    fn visit(&mut self, event: Event<'_>, outlet: &mut Outlet<'_, Changes>) {
        let change = match event {
            Event::Entry(entry) if entry.kind == Kind::File => self.change(entry),
            Event::Entry(entry) if entry.origin == Origin::Named => {
                Err(refusal("not_a_file", entry.path, "only a regular file can be changed"))
            }
            Event::Entry(_) | Event::Folder { .. } => Ok(None),
            Event::Failed(error) => Err(error),
        };
        outlet.output.0.extend(change.transpose());
    }
}

impl Replacer<'_> {
    fn change(&mut self, entry: Entry<'_>) -> Result<Option<Change>> {
        let (path, origin) = (entry.path, entry.origin);
        let failed = |cause| failure(path, cause);
        let Some(file) = entry.open().map_err(failed)? else { return Ok(None) };
        if !self.read_text(&file).map_err(failed)? {
            let error = refusal("binary_file", path, "a binary file is changed only with --text");
            return if origin == Origin::Named { Err(error) } else { Ok(None) };
        }
        let Self { template, pattern, searcher, content, .. } = self;
        let encoding = Encoding::of(content);
        let text = encoding.decode(content);
        let Some(replaced) = replace(&text, pattern, template, searcher).map_err(failed)? else {
            return Ok(None);
        };
        encoding
            .check_intact(&text, content)
            .map_err(|it| refusal("invalid_encoding", path, &it.message))?;

        let (new_content, new_content_base64) = match String::from_utf8(encoding.encode(replaced)) {
            Ok(text) => (Some(text), None),
            Err(other) => (None, Some(to_base64(other.as_bytes()))),
        };
        let real = Path::new(OsStr::from_bytes(path)).canonicalize().map_err(failed)?;
        let (path, path_base64) = to_wire(path);
        let (path, expected_sha256) = (path.into_owned(), hex::encode(Sha256::digest(content)));
        let file = patch::Entry {
            path,
            path_base64,
            new_content,
            new_content_base64,
            expected_sha256: Some(expected_sha256),
            ..patch::Entry::default()
        };
        Ok(Some((real, file)))
    }

    /// Reads all of `file` unless it is binary, and tells whether it did.
    fn read_text(&mut self, file: &File) -> io::Result<bool> {
        self.content.clear();
        file.take(SNIFF_LENGTH as u64).read_to_end(&mut self.content)?;
        if !self.args.text && is_binary(&self.content) {
            return Ok(false);
        }
        file.take(MEMORY_LIMIT as u64).read_to_end(&mut self.content)?;
        if self.content.len() > MEMORY_LIMIT {
            return Err(io::ErrorKind::FileTooLarge.into());
        }
        Ok(true)
    }
}

fn refusal(code: &'static str, path: &[u8], reason: &str) -> Error {
    Error::new(code, format!("{}: {reason}", String::from_utf8_lossy(path)))
}

/// `text` with every match replaced, or `None` if that changes nothing.
fn replace(
    text: &[u8],
    pattern: &Pattern,
    template: &Template,
    searcher: &mut Searcher,
) -> io::Result<Option<Vec<u8>>> {
    let mut regions = Regions { pattern, found: Vec::new() };
    if searcher.multi_line_with_matcher(pattern) {
        regions.found.push(0..text.len());
    } else {
        searcher.search_slice(pattern, text, &mut regions)?;
    }
    let mut replaced = Vec::new();
    let mut copied = None;
    let mut line_break = LineBreak { text, line_end: None };
    for region in regions.found {
        let haystack = &text[region.clone()];
        pattern.for_each(haystack, 0, |found| {
            let start = region.start + found.start();
            // No line begins after the last line ending.
            if start == text.len() && text.last().is_none_or(|&byte| byte == b'\n') {
                return false;
            }
            replaced.extend_from_slice(&text[copied.unwrap_or(0)..start]);
            let ending = if template.has_line_break() { line_break.at(start) } else { b"" };
            template.expand(pattern, haystack, found, ending, &mut replaced);
            copied = Some(region.start + found.end());
            true
        });
    }
    let Some(copied) = copied else { return Ok(None) };
    replaced.extend_from_slice(&text[copied..]);
    Ok((replaced != text).then_some(replaced))
}

/// Collects where the lines that match lie.
struct Regions<'a> {
    pattern: &'a Pattern,
    found: Vec<Range<usize>>,
}

impl Sink for Regions<'_> {
    type Error = io::Error;

    fn matched(&mut self, _: &Searcher, line: &SinkMatch<'_>) -> io::Result<bool> {
        let start = line.absolute_byte_offset() as usize;
        self.found.push(start..start + self.pattern.visible_part(line.bytes()).len());
        Ok(true)
    }
}

/// Tells which line ending is in use at places in a text, asked for in order.
struct LineBreak<'a> {
    text: &'a [u8],
    /// Where the last answer's line ends, and that answer.
    line_end: Option<(usize, &'static [u8])>,
}

impl LineBreak<'_> {
    fn at(&mut self, place: usize) -> &'static [u8] {
        if let Some((_, ending)) = self.line_end.filter(|&(end, _)| place <= end) {
            return ending;
        }
        let next = memchr(b'\n', &self.text[place..]).map(|offset| place + offset);
        let newline = next.or_else(|| memrchr(b'\n', self.text));
        let is_crlf = newline.is_some_and(|at| self.text[..at].ends_with(b"\r"));
        let ending: &[u8] = if is_crlf { b"\r\n" } else { b"\n" };
        self.line_end = Some((next.unwrap_or(usize::MAX), ending));
        ending
    }
}
