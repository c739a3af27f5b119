//! Which lines differ between two texts, grouped into hunks.

use std::borrow::Cow;
use std::ops::Range;

use memchr::{memchr, memchr_iter, memrchr_iter};
use wide::u8x32;

pub use crate::compare::{Change, compare};

/// Equal lines kept beyond the context at each end, so that a change has room to slide to where it
/// reads best.
const SLIDING_ROOM: usize = 32;
const MAX_HEADING_BYTES: usize = 80;

/// Which differences in white space do not count.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Ignore {
    #[default]
    Nothing,
    CrAtEol,
    SpaceAtEol,
    SpaceChange,
    AllSpace,
}

/// Changes that lie close together, and the lines that they span with their context.
pub struct Hunk<'a> {
    pub old: Range<usize>,
    pub new: Range<usize>,
    pub changes: &'a [Change],
    /// The nearest line above that starts a definition, as git picks it.
    pub heading: &'a [u8],
}

/// Ranges index `old` and `new`, which leave out most lines that the texts start and end with.
pub struct LineDiff<'a> {
    pub old: Vec<&'a [u8]>,
    pub new: Vec<&'a [u8]>,
    pub changes: Vec<Change>,
    /// How many lines come before `old` and `new`.
    pub skipped: usize,
    skipped_text: &'a [u8],
    context: usize,
}

impl<'a> LineDiff<'a> {
    pub fn new(old: &'a [u8], new: &'a [u8], context: usize, ignore: Ignore) -> Self {
        let (head, tail) = common_ends(old, new, context.saturating_add(SLIDING_ROOM));
        let skipped_text = &old[..head];
        let [old, new] = [old, new].map(|text| split(&text[head..text.len() - tail]));
        let changes = match ignore {
            Ignore::Nothing => compare(&old, &new, |line| line),
            _ => compare(&old, &new, |line| significant(line, ignore)),
        };
        let skipped = memchr_iter(b'\n', skipped_text).count();
        Self { old, new, changes, skipped, skipped_text, context }
    }

    pub fn hunks(&self) -> impl Iterator<Item = Hunk<'_>> {
        let above = self.skipped_text.rsplit(|&byte| byte == b'\n');
        let mut heading = { above }.find_map(as_heading).unwrap_or_default();
        let mut searched = 0;
        let close = |a: &Change, b: &Change| (b.old.start - a.old.end).div_ceil(2) <= self.context;
        self.changes.chunk_by(close).map(move |changes| {
            let (first, last) = (&changes[0], &changes[changes.len() - 1]);
            let before = self.context.min(first.old.start);
            let after = self.context.min(self.old.len() - last.old.end);
            let old = first.old.start - before..last.old.end + after;
            let between = &self.old[searched..old.start];
            heading = between.iter().rev().find_map(|line| as_heading(line)).unwrap_or(heading);
            searched = old.start;
            Hunk { old, new: first.new.start - before..last.new.end + after, changes, heading }
        })
    }
}

/// The lines of `text`, with their endings.
pub fn split(text: &[u8]) -> Vec<&[u8]> {
    let mut lines = Vec::with_capacity(text.len() / 24 + 1);
    let mut start = 0;
    // Lines are short, so a search for each would spend its time on starting up.
    let (blocks, rest) = text.as_chunks::<64>();
    let mut last = [0; 64];
    last[..rest.len()].copy_from_slice(rest);
    for (number, block) in blocks.iter().chain([&last]).enumerate() {
        let halves = block.as_chunks::<32>().0;
        let [low, high] =
            [0, 1].map(|n| u8x32::from_array(halves[n]).simd_eq(u8x32::splat(b'\n')).to_bitmask());
        let mut newlines = u64::from(high) << 32 | u64::from(low);
        while newlines != 0 {
            let end = number * 64 + newlines.trailing_zeros() as usize + 1;
            lines.push(&text[start..end]);
            start = end;
            newlines &= newlines - 1;
        }
    }
    lines.extend(Some(&text[start..]).filter(|rest| !rest.is_empty()));
    lines
}

/// `line` without its `\n` or `\r\n`.
pub fn without_ending(line: &[u8]) -> &[u8] {
    line.strip_suffix(b"\n").map_or(line, |line| line.strip_suffix(b"\r").unwrap_or(line))
}

/// How many bytes `a` and `b` start with in common, and how many of the rest they end with.
pub fn common_bytes(a: &[u8], b: &[u8]) -> (usize, usize) {
    const BLOCK: usize = 256;
    fn equal<T: PartialEq>(a: impl Iterator<Item = T>, b: impl Iterator<Item = T>) -> usize {
        a.zip(b).take_while(|(a, b)| a == b).count()
    }
    let mut head = BLOCK * equal(a.chunks_exact(BLOCK), b.chunks_exact(BLOCK));
    head += equal(a[head..].iter(), b[head..].iter());
    let (a, b) = (&a[head..], &b[head..]);
    let mut tail = BLOCK * equal(a.rchunks_exact(BLOCK), b.rchunks_exact(BLOCK));
    tail += equal(a[..a.len() - tail].iter().rev(), b[..b.len() - tail].iter().rev());
    (head, tail)
}

/// The lengths of the whole lines that both texts start and end with, less `keep` lines of each.
fn common_ends(old: &[u8], new: &[u8], keep: usize) -> (usize, usize) {
    let (head, tail) = common_bytes(old, new);
    let head = memrchr_iter(b'\n', &old[..head]).nth(keep).map_or(0, |end| end + 1);
    let end = &old[old.len() - tail..];
    (head, memchr_iter(b'\n', end).nth(keep).map_or(0, |line_end| tail - line_end - 1))
}

fn significant(line: &[u8], ignore: Ignore) -> Cow<'_, [u8]> {
    let trimmed = line.trim_ascii_end();
    match ignore {
        Ignore::Nothing => line.into(),
        Ignore::CrAtEol => without_ending(line).into(),
        Ignore::SpaceAtEol => trimmed.into(),
        Ignore::SpaceChange => {
            let runs = trimmed.chunk_by(|a, b| a.is_ascii_whitespace() && b.is_ascii_whitespace());
            runs.map(|run| if run[0].is_ascii_whitespace() { b' ' } else { run[0] }).collect()
        }
        Ignore::AllSpace => trimmed.iter().copied().filter(|b| !b.is_ascii_whitespace()).collect(),
    }
}

fn as_heading(line: &[u8]) -> Option<&[u8]> {
    line.first().filter(|first| first.is_ascii_alphabetic() || b"_$".contains(first))?;
    let start = &line[..line.len().min(MAX_HEADING_BYTES)];
    let start = &start[..memchr(b'\r', start).unwrap_or(start.len())];
    Some(start.utf8_chunks().next()?.valid().trim_ascii_end().as_bytes())
}
