//! Applies old/new edits, which may start and end within a line.

use std::borrow::Cow;
use std::iter::successors;
use std::ops::Range;

use carina_diff::lines::without_ending;
use carina_schemas::patch::{Edit, Matched};
use carina_schemas::text::from_wire;
use carina_schemas::{Error, Result};
use memchr::{memchr, memchr_iter, memmem, memrchr};

use super::body::Body;
use super::fit::Fit;
use super::hunks::{terminated, with_plain_ends};
use super::locate::{keep_closest, starts_of};
use super::text::{Place, Text};
use super::{Rewrite, refusal};
use crate::limits::{self, Budget};
use crate::splices::Splices;

pub fn apply_edits(content: &[u8], edits: &[Edit], budget: &mut Budget) -> Result<Rewrite> {
    let mut current = Cow::Borrowed(content);
    let mut matched = Matched::Exact;
    for (n, edit) in edits.iter().enumerate() {
        let rewrite = apply_edit(&current, edit)
            .map_err(|error| refusal::within(format_args!("edit {}", n + 1), error))?;
        if edits.len() == 1 {
            return Ok(rewrite);
        }
        budget.spend(current.len())?;
        matched = matched.max(rewrite.matched);
        current = rewrite.splices.apply(&current).into_owned().into();
    }
    Ok(Rewrite { splices: Splices::between(content, &current), matched })
}

fn apply_edit(content: &[u8], edit: &Edit) -> Result<Rewrite> {
    let old = from_wire(&edit.old, edit.old_base64.as_deref())?;
    let new = from_wire(&edit.new, edit.new_base64.as_deref())?;
    if old.is_empty() {
        if !content.is_empty() {
            return Err(Error::new("ambiguous", "`old` is empty, which fits anywhere")
                .with_hint("quote the text beside the place, in both `old` and `new`"));
        }
        return Ok(Rewrite::exact(Splices::between(content, &new)));
    }
    // An edit that spells out a CR means its bytes. Any other is blind to line endings.
    let spells_cr = memchr(b'\r', &old).is_some();
    let mut found = if spells_cr { find(content, &old, edit.all) } else { Vec::new() };
    let verbatim = !found.is_empty();
    if !verbatim {
        found = find_any_endings(content, &old, edit.all);
    }
    if found.is_empty() {
        return apply_to_lines(content, terminated(old), new, edit.all);
    }
    if found.len() > 1 && !edit.all {
        let line = |found: &Range<usize>| memchr_iter(b'\n', &content[..found.start]).count();
        let lines: Vec<_> = found.iter().map(line).collect();
        return Err(ambiguous(&lines));
    }
    let growth = found.len().saturating_mul(new.len());
    limits::check_size("the result", growth, limits::FILE_BYTES)?;
    if verbatim || memchr(b'\r', content).is_none() && !spells_cr {
        let mut splices = Splices::default();
        found.into_iter().for_each(|range| splices.push(range, &new));
        return Ok(Rewrite::exact(splices));
    }
    replace_keeping_endings(content, found, &old, &new)
}

/// Every occurrence if `all`; otherwise enough, overlapping ones included, to report an ambiguity.
fn find(content: &[u8], old: &[u8], all: bool) -> Vec<Range<usize>> {
    let finder = memmem::Finder::new(old);
    let next = |from: usize| finder.find(&content[from..]).map(|at| from + at);
    let starts = successors(next(0), |at| next(at + if all { old.len() } else { 1 }));
    let wanted = if all { usize::MAX } else { refusal::LISTED_PLACES + 1 };
    starts.take(wanted).map(|start| start..start + old.len()).collect()
}

/// As [`find`], where CRLF and LF are the same.
fn find_any_endings(content: &[u8], old: &[u8], all: bool) -> Vec<Range<usize>> {
    let (plain, newlines) = without_crs(content);
    let real = |at: usize| at + newlines.partition_point(|&newline| newline < at);
    let found = find(&plain, &without_crs(old).0, all);
    found.into_iter().map(|range| real(range.start)..real(range.end)).collect()
}

/// `text` with LF for CRLF, and where those LFs are in it.
fn without_crs(text: &[u8]) -> (Cow<'_, [u8]>, Vec<usize>) {
    let (mut plain, mut newlines, mut from) = (Vec::new(), Vec::new(), 0);
    for cr in memmem::find_iter(text, b"\r\n") {
        plain.extend_from_slice(&text[from..cr]);
        newlines.push(plain.len());
        from = cr + 1;
    }
    if from == 0 {
        return (text.into(), newlines);
    }
    plain.extend_from_slice(&text[from..]);
    (plain.into(), newlines)
}

fn replace_keeping_endings(
    content: &[u8],
    found: Vec<Range<usize>>,
    old: &[u8],
    new: &[u8],
) -> Result<Rewrite> {
    let body = Body::between(old, new);
    let place = Place { start: 0, fit: Fit { matched: Matched::LineEndings, ..Fit::EXACT } };
    let mut rewrite = Rewrite::exact(Splices::default());
    let last_newline = memrchr(b'\n', content).unwrap_or(0);
    let mut newlines = memchr_iter(b'\n', content).peekable();
    for range in found {
        while newlines.next_if(|&newline| newline < range.start).is_some() {}
        let line_end = newlines.peek().copied().unwrap_or(last_newline);
        let ending: &[u8] = if content[..line_end].ends_with(b"\r") { b"\r\n" } else { b"\n" };
        let real = &content[range.clone()];
        let splices = Text::new(real).rewrite(&[(place, &body)], ending)?;
        let replacement = splices.apply(real);
        if real != old || *replacement != *new {
            rewrite.matched = Matched::LineEndings;
        }
        rewrite.splices.push(range, &replacement);
    }
    Ok(rewrite)
}

/// Takes the edit as whole lines, which may then differ in white space.
fn apply_to_lines(content: &[u8], old: Cow<[u8]>, new: Cow<[u8]>, all: bool) -> Result<Rewrite> {
    let new = terminated(new);
    let body = [Body::between(&old, &new)];
    with_plain_ends(content, &body, |text| {
        let [body] = &body;
        // Blank lines alone would fit any blank lines.
        let has_text = body.old.iter().any(|line| !without_ending(line).trim_ascii().is_empty());
        let mut places = text.places(body, &mut Budget(limits::SEARCH_STEPS))?;
        if places.is_empty() || !has_text {
            return Err(refusal::no_match(text, &body.old, None));
        }
        if all {
            places.dedup_by(|next, kept| next.start < kept.start + body.old.len());
        } else {
            keep_closest(&mut places);
            if places.len() > 1 {
                return Err(ambiguous(&starts_of(&places)));
            }
        }
        limits::check_size("the result", places.len() * new.len(), limits::FILE_BYTES)?;
        let matched = places.iter().map(|place| place.fit.rank()).max().unwrap_or(Matched::Exact);
        let placed: Vec<_> = places.into_iter().map(|place| (place, body)).collect();
        Ok(Rewrite { splices: text.rewrite(&placed, b"\n")?, matched })
    })
}

fn ambiguous(lines: &[usize]) -> Error {
    refusal::ambiguous("the old text", lines)
        .with_hint("quote more of the text around it, or set `all` to replace every one")
}
