//! A file as lines, which can be searched and rewritten.

use std::cell::OnceCell;
use std::collections::HashMap;

use carina_diff::lines::{split, without_ending};
use carina_schemas::patch::Matched;
use carina_schemas::{Error, Result};

use super::body::Body;
use super::fit::Fit;
use crate::limits::Budget;
use crate::splices::Splices;

pub struct Text<'a> {
    pub bytes: &'a [u8],
    pub lines: Vec<&'a [u8]>,
    /// Where each line stands, by its trimmed text. Hunks that are where they say never need it.
    index: OnceCell<HashMap<&'a [u8], Vec<usize>>>,
}

/// Where the old lines of a body stand in a text.
#[derive(Clone, Copy, Debug)]
pub struct Place<'a> {
    pub start: usize,
    pub fit: Fit<'a>,
}

impl<'a> Text<'a> {
    pub fn new(bytes: &'a [u8]) -> Self {
        Self { bytes, lines: split(bytes), index: OnceCell::new() }
    }

    /// The lines that equal `line` but for white space at their ends.
    pub fn occurrences(&self, line: &[u8]) -> &[usize] {
        let index = self.index.get_or_init(|| {
            let mut index = HashMap::<_, Vec<_>>::with_capacity(self.lines.len());
            for (number, line) in self.lines.iter().enumerate() {
                index.entry(line.trim_ascii()).or_default().push(number);
            }
            index
        });
        index.get(line.trim_ascii()).map_or(&[], Vec::as_slice)
    }

    pub fn window(&self, start: usize, length: usize) -> Option<&[&'a [u8]]> {
        self.lines.get(start..)?.get(..length)
    }

    pub fn place_at(&self, start: usize, body: &Body) -> Option<Place<'a>> {
        Some(Place { start, fit: Fit::of(self.window(start, body.old.len())?, body)? })
    }

    /// Every place where the old lines of `body` fit at all, in order.
    pub fn places(&self, body: &Body, budget: &mut Budget) -> Result<Vec<Place<'a>>> {
        let occurrences = body.old.iter().map(|line| self.occurrences(line)).enumerate();
        let (offset, rarest) = occurrences.min_by_key(|(_, found)| found.len()).unwrap_or_default();
        budget.spend(rarest.len().saturating_mul(body.old.len() + body.new.len()))?;
        Ok(rarest.iter().filter_map(|at| self.place_at(at.checked_sub(offset)?, body)).collect())
    }

    /// The byte at which line `number` starts.
    fn offset(&self, number: usize) -> usize {
        let start = |line: &&[u8]| line.as_ptr().addr() - self.bytes.as_ptr().addr();
        self.lines.get(number).map_or(self.bytes.len(), start)
    }

    /// The ending of line `number` or, if it has none, of the line before.
    pub fn ending_near(&self, number: usize) -> Option<&'a [u8]> {
        let near = self.lines[..self.lines.len().min(number + 1)].iter().rev().take(2);
        near.map(|line| &line[without_ending(line).len()..]).find(|ending| !ending.is_empty())
    }

    /// Makes the changes of each body at its place. Lines that do not change are never rewritten.
    /// `newline` ends new lines if the text has no ending to copy.
    pub fn rewrite(&self, placed: &[(Place, &Body)], newline: &[u8]) -> Result<Splices> {
        let mut changes = Vec::new();
        for (place, body) in placed {
            changes.extend(body.changes.iter().map(|change| {
                let old = place.start + change.old.start..place.start + change.old.end;
                (old, &body.new[change.new.clone()], place.fit)
            }));
        }
        changes.sort_by_key(|(old, ..)| (old.start, old.end));
        let (mut splices, mut new, mut done) = (Splices::default(), Vec::new(), 0);
        for (position, (old, lines, fit)) in changes.iter().enumerate() {
            if old.start < done {
                let problem = format!("two hunks change line {}", old.start + 1);
                return Err(Error::new("overlapping_hunks", problem).with_hint("join them"));
            }
            done = old.end;
            let start = self.offset(old.start);
            let is_last = position + 1 == changes.len() && old.end == self.lines.len();
            let ending = |n: usize| {
                let neighbour = (old.start + n).min(old.end.saturating_sub(1));
                self.ending_near(neighbour).unwrap_or(newline)
            };
            new.clear();
            if old.start == self.lines.len() && start > 0 && !self.bytes.ends_with(b"\n") {
                new.extend_from_slice(ending(0));
            }
            for (n, line) in lines.iter().enumerate() {
                let terminated = line.ends_with(b"\n");
                if fit.matched == Matched::Exact && (terminated || is_last) {
                    new.extend_from_slice(line);
                    continue;
                }
                fit.shift.write(&mut new, without_ending(line));
                if terminated || !is_last {
                    new.extend_from_slice(ending(n));
                }
            }
            splices.push(start..self.offset(old.end), &new);
        }
        Ok(splices)
    }
}
