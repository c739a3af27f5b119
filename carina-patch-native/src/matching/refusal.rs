//! Refusals that say enough for the next try to succeed.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::fmt::{Display, Write};

use carina_diff::lines::without_ending;
use carina_schemas::Error;

use super::fit::is_blank;
use super::text::Text;

pub const LISTED_PLACES: usize = 10;
const SHOWN_LINES: usize = 24;
const SHOWN_LINE_BYTES: usize = 240;
/// A line that occurs more often says little about where a hunk belongs.
const TELLING_OCCURRENCES: usize = 64;

/// The votes for each byte that agrees, so that a likeness can count for a fraction of one.
const WEIGHT: usize = 64;

/// Says which part of the patch `error` is about.
pub fn within(part: impl Display, error: Error) -> Error {
    Error { message: format!("{part}: {}", error.message), ..error }
}

pub fn ambiguous(subject: &str, starts: &[usize]) -> Error {
    let listed = starts.iter().take(LISTED_PLACES).map(|start| (start + 1).to_string());
    let more = if starts.len() > LISTED_PLACES { " and more" } else { "" };
    let listed = listed.collect::<Vec<_>>().join(", ");
    Error::new("ambiguous", format!("{subject} occurs more than once, at lines {listed}{more}"))
        .with_hint("add lines of context until only one place fits")
}

pub fn already_applied(start: usize) -> Error {
    Error::new("already_applied", format!("its result already stands at line {}", start + 1))
        .with_hint("read the file again, and leave out what is done")
}

pub fn before_anchor(start: usize, anchor: usize) -> Error {
    let (start, anchor) = (start + 1, anchor + 1);
    Error::new(
        "no_match",
        format!("the old text is at line {start}, before its anchor at line {anchor}"),
    )
    .with_hint("name a line that comes before the change, or none")
}

pub fn no_anchor(text: &Text, anchor: &[u8]) -> Error {
    let message = format!("its anchor `{}` was not found", shown(anchor));
    Error { message, ..no_match(text, &[anchor], None) }
}

/// `wanted` fits nowhere. `expected` is where the patch says that it starts.
pub fn no_match(text: &Text, wanted: &[&[u8]], expected: Option<usize>) -> Error {
    let refuse = |cause: &str| Error::new("no_match", format!("the old text was not found{cause}"));
    let Some(start) = nearest(text, wanted, expected) else {
        let cause =
            if text.lines.is_empty() { ": the file is empty" } else { ", nor anything like it" };
        return refuse(cause).with_hint("check the path, and read the file again");
    };
    let real = &text.lines[start..];
    let first_difference = |trim: fn(&[u8]) -> &[u8]| {
        (0..wanted.len()).find(|&n| real.get(n).is_none_or(|real| trim(real) != trim(wanted[n])))
    };
    let in_text = first_difference(<[u8]>::trim_ascii);
    let at = in_text.or(first_difference(<[u8]>::trim_ascii_end)).unwrap_or(0);
    let (number, expects) = (start + at + 1, shown(wanted[at]));
    let cause = match real.get(at) {
        None => format!(": the file ends where the patch has `{expects}`"),
        Some(_) if in_text.is_none() => {
            format!(": line {number} is indented differently, and not by one shift for all lines")
        }
        Some(line) => {
            let encoding = match [line, wanted[at]].map(str::from_utf8) {
                [Err(_), _] => " (which is not UTF-8)",
                [Ok(a), Ok(b)] if has_combining_accent(a) != has_combining_accent(b) => {
                    " (only one of the two has combining accents)"
                }
                _ => "",
            };
            format!(": line {number} is `{}`{encoding}, not `{expects}`", shown(line))
        }
    };
    let mut hint = "the nearest text is:".to_owned();
    let lines = real.iter().enumerate().take(wanted.len() + 1);
    for (n, line) in lines.skip(at.saturating_sub(SHOWN_LINES / 2)).take(SHOWN_LINES) {
        let _infallible = write!(hint, "\n{:>6}\t{}", start + n + 1, shown(line));
    }
    refuse(&cause).with_hint(hint)
}

/// The start at which most of `wanted` agrees with the text or, failing that, its longest line
/// has its closest likeness.
fn nearest(text: &Text, wanted: &[&[u8]], expected: Option<usize>) -> Option<usize> {
    let closeness = |start: usize| Reverse((start.abs_diff(expected.unwrap_or(0)), start));
    let mut votes = HashMap::<usize, usize>::new();
    for (n, line) in wanted.iter().enumerate() {
        let found = text.occurrences(line);
        for at in found.iter().filter(|_| found.len() <= TELLING_OCCURRENCES) {
            *votes.entry(at.saturating_sub(n)).or_default() += WEIGHT * line.trim_ascii().len();
        }
    }
    let (n, longest) = wanted.iter().enumerate().max_by_key(|(_, line)| line.trim_ascii().len())?;
    let pairs = byte_pairs(longest);
    for (at, line) in text.lines.iter().enumerate().filter(|(_, line)| !is_blank(line)) {
        let other = byte_pairs(line);
        let count = |merge: fn(u64, u64) -> u64| -> usize {
            pairs.iter().zip(other).map(|(&a, b)| merge(a, b).count_ones() as usize).sum()
        };
        let (shared, either) = (count(|a, b| a & b), count(|a, b| a | b));
        // An edit may quote only a small part of a long line.
        if shared * 4 > either || shared * 3 > count(|a, _| a) {
            *votes.entry(at.saturating_sub(n)).or_default() +=
                WEIGHT * longest.trim_ascii().len() * shared / either;
        }
    }
    let best = votes.into_iter().filter(|(_, score)| *score > 0);
    let best = best.max_by_key(|&(start, score)| (score, closeness(start)));
    best.map(|(start, _)| start).or(expected.filter(|&start| start < text.lines.len()))
}

/// Which pairs of neighbouring bytes `line` has, hashed into a set of bits.
fn byte_pairs(line: &[u8]) -> [u64; 16] {
    let mut set = [0; 16];
    for pair in line.trim_ascii().windows(2) {
        let bit = (usize::from(pair[0]) * 37 + usize::from(pair[1])) % 1024;
        set[bit / 64] |= 1 << (bit % 64);
    }
    set
}

fn has_combining_accent(text: &str) -> bool {
    text.contains(|c| matches!(c, '\u{300}'..='\u{36f}'))
}

fn shown(line: &[u8]) -> String {
    let line = without_ending(line);
    let cut = if line.len() > SHOWN_LINE_BYTES { "…" } else { "" };
    format!("{}{cut}", String::from_utf8_lossy(&line[..line.len().min(SHOWN_LINE_BYTES)]))
}
