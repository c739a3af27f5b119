//! How results look, as JSON Lines or as grep's text.
//!
//! The JSON is that of [`carina_schemas::grep::Record`], which the tests hold it to. It is put
//! together by hand, so that a file's name is escaped once instead of on each line.

use std::io::{self, IsTerminal};
use std::ops::Range;

use carina_scan::output::{Chunk, push_json_field};
use carina_schemas::cli::{Format, wants_colour};
use carina_schemas::grep::Cut;
use memchr::memchr_iter;

use crate::Args;
use crate::args::Mode;
use crate::inputs::without_line_ending;
use crate::window::{clip, window};

const PATH_COLOUR: &[u8] = b"\x1b[35m";
const NUMBER_COLOUR: &[u8] = b"\x1b[32m";
const MATCH_COLOUR: &[u8] = b"\x1b[1;31m";
const RESET: &[u8] = b"\x1b[0m";
const ELISION: &[u8] = b"[...]";

#[derive(Clone, Copy)]
pub struct Style {
    json: bool,
    for_terminal: bool,
    colour: bool,
    has_context: bool,
    max_columns: usize,
}

pub struct Line<'a> {
    pub is_match: bool,
    pub number: u64,
    pub text: &'a [u8],
    /// They may reach into the line ending, which `text` lacks.
    pub ranges: &'a mut Vec<Range<usize>>,
}

impl Style {
    pub fn new(args: &Args) -> Self {
        let json = args.format == Format::Json;
        Self {
            json,
            for_terminal: !json && io::stdout().is_terminal(),
            colour: !json && wants_colour(),
            has_context: args.context() != (0, 0),
            max_columns: if args.max_columns == 0 { usize::MAX } else { args.max_columns },
        }
    }

    /// What stands before a group of lines that does not continue the last one.
    pub fn separator(self) -> &'static [u8] {
        if self.has_context && !self.json { b"--\n" } else { b"" }
    }

    /// Sets `label` to how each result of the file at `path` names it.
    pub fn label(self, label: &mut Chunk, path: &[u8]) {
        label.bytes.clear();
        if self.json {
            push_json_field(&mut label.bytes, "file", path);
        } else {
            self.paint(label, PATH_COLOUR, |label| label.push_text(path, self.for_terminal));
        }
    }

    /// The result for a file whose lines are not printed. In `Mode::Lines` that is a binary one.
    pub fn file(self, out: &mut Chunk, label: &Chunk, mode: Mode, count: u64) {
        let (before, after) = match (self.json, mode) {
            (true, Mode::Lines) => (r#"{"type":"binary_match""#, ""),
            (true, Mode::Files) => (r#"{"type":"file""#, ""),
            (true, Mode::Counts) => (r#"{"type":"count""#, r#","count":"#),
            (false, Mode::Lines) => ("", ": binary file matches"),
            (false, Mode::Files) => ("", ""),
            (false, Mode::Counts) => ("", ":"),
        };
        out.push(before.as_bytes());
        out.push(&label.bytes);
        out.push(after.as_bytes());
        if mode == Mode::Counts {
            out.push_number(count);
        }
        out.push(if self.json { b"}\n" } else { b"\n" });
    }

    pub fn line(self, out: &mut Chunk, label: &Chunk, mut line: Line<'_>) {
        let length = line.text.len();
        for range in line.ranges.iter_mut().rev().take_while(|range| range.end > length) {
            *range = range.start.min(length)..length;
        }
        let mut cut = None;
        if length > self.max_columns {
            let focus = line.ranges.first().cloned().unwrap_or_default();
            let window = window(line.text, focus, self.max_columns);
            clip(line.ranges, &window);
            cut = Some(Cut { before: window.start, after: length - window.end });
            line.number += memchr_iter(b'\n', &line.text[..window.start]).count() as u64;
            line.text = &line.text[window];
        }
        if self.json {
            json_line(out, label, &line, cut);
        } else {
            self.text_lines(out, label, &line, cut.unwrap_or(Cut { before: 0, after: 0 }));
        }
    }

    /// A match that spans lines gets the file and the number before each.
    fn text_lines(self, out: &mut Chunk, label: &Chunk, line: &Line<'_>, cut: Cut) {
        let separator = if line.is_match { b":" } else { b"-" };
        let mut ranges = &line.ranges[..];
        let mut start = 0;
        let ends = memchr_iter(b'\n', line.text).map(|newline| newline + 1).map(Some).chain([None]);
        for (number, next) in (line.number..).zip(ends) {
            out.push(&label.bytes);
            out.push(separator);
            self.paint(out, NUMBER_COLOUR, |out| out.push_number(number));
            out.push(separator);
            if start == 0 && cut.before > 0 {
                out.push(ELISION);
            }
            let with_ending = &line.text[start..next.unwrap_or(line.text.len())];
            let end = start + without_line_ending(with_ending).len();
            ranges = &ranges[ranges.partition_point(|range| range.end <= start)..];
            for range in ranges.iter().take_while(|range| self.colour && range.start < end) {
                let found = range.start.max(start)..range.end.min(end);
                out.push_text(&line.text[start..found.start], self.for_terminal);
                start = found.end;
                self.paint(out, MATCH_COLOUR, |out| out.push_text(&line.text[found], true));
            }
            out.push_text(&line.text[start..end], self.for_terminal);
            if next.is_none() && cut.after > 0 {
                out.push(ELISION);
            }
            out.push(b"\n");
            start = next.unwrap_or(end);
        }
    }

    fn paint(self, out: &mut Chunk, colour: &[u8], content: impl FnOnce(&mut Chunk)) {
        if !self.colour {
            return content(out);
        }
        out.push(colour);
        content(out);
        out.push(RESET);
    }
}

fn json_line(out: &mut Chunk, label: &Chunk, line: &Line<'_>, cut: Option<Cut>) {
    out.push(if line.is_match { br#"{"type":"match""# } else { br#"{"type":"context""# });
    out.push(&label.bytes);
    out.push(br#","line":"#);
    out.push_number(line.number);
    push_json_field(&mut out.bytes, "text", line.text);
    out.push(br#","ranges":["#);
    for (index, range) in line.ranges.iter().enumerate() {
        out.push(if index == 0 { b"[" } else { b",[" });
        out.push_number(range.start);
        out.push(b",");
        out.push_number(range.end);
        out.push(b"]");
    }
    out.push(b"]");
    if let Some(Cut { before, after }) = cut {
        out.push(format!(r#","cut":{{"before":{before},"after":{after}}}"#).as_bytes());
    }
    out.push(b"}\n");
}
