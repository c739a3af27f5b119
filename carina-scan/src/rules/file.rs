//! The patterns of one ignore file.
//!
//! Nothing is compiled, so a small walk starts at once. To keep a large one fast, each pattern has a
//! [`Sketch`] that rules out nearly every name in one instruction.

use std::fs::File;
use std::io::Read;
use std::os::fd::AsFd;

use gix_glob::Pattern;
use gix_glob::pattern::Case;
use gix_glob::wildmatch::Mode;
use rustix::fs::OFlags;

/// Git disregards a larger ignore file too.
const MAX_SIZE: u64 = 100 << 20;

pub struct RuleFile {
    /// The length of the part of an absolute path that the patterns are relative to.
    base: usize,
    patterns: Vec<Pattern>,
    sketches: Vec<Sketch>,
}

/// A path that is being judged.
pub struct Candidate<'a> {
    pub path: &'a [u8],
    pub is_folder: bool,
    case: Case,
    name_start: usize,
    sketch: Sketch,
}

impl<'a> Candidate<'a> {
    /// `path` is absolute, and its last component starts at `name_start`.
    pub fn new(path: &'a [u8], name_start: usize, is_folder: bool, ignore_case: bool) -> Self {
        let case = if ignore_case { Case::Fold } else { Case::Sensitive };
        Self { path, is_folder, case, name_start, sketch: Sketch::of_name(&path[name_start..]) }
    }
}

impl RuleFile {
    /// As in git, a file that cannot be read, or that is a link, has no rules.
    pub fn open(folder: impl AsFd, path: &[u8], base: usize) -> Option<Self> {
        let flags = OFlags::CLOEXEC | OFlags::NOFOLLOW | OFlags::NONBLOCK;
        let file = File::from(rustix::fs::openat(folder, path, flags, 0.into()).ok()?);
        let size = Some(file.metadata().ok()?.len()).filter(|&size| size <= MAX_SIZE)?;
        let mut text = Vec::with_capacity(size as usize);
        file.take(size).read_to_end(&mut text).ok()?;
        Self::parse(&text, base)
    }

    pub fn parse(text: &[u8], base: usize) -> Option<Self> {
        let patterns: Vec<_> = gix_ignore::parse(text, false).map(|(rule, ..)| rule).collect();
        let sketches = patterns.iter().map(|pattern| Sketch::of_pattern(&pattern.text)).collect();
        (!patterns.is_empty()).then_some(Self { base, patterns, sketches })
    }

    /// Whether the last pattern that matches ignores the candidate, or brings it back.
    pub fn ignores(&self, candidate: &Candidate<'_>) -> Option<bool> {
        let path = &candidate.path[self.base..];
        let name_start = Some(candidate.name_start - self.base).filter(|&start| start > 0);
        let matches = |pattern: &Pattern| {
            let (is_folder, mode) = (Some(candidate.is_folder), Mode::NO_MATCH_SLASH_LITERAL);
            pattern.matches_repo_relative_path(
                path.into(),
                name_start,
                is_folder,
                candidate.case,
                mode,
            )
        };
        let sketch = candidate.sketch;
        let mut untried = &self.sketches[..];
        loop {
            let index = untried.iter().rposition(|pattern| pattern.is_within(sketch))?;
            if matches(&self.patterns[index]) {
                return Some(!self.patterns[index].is_negative());
            }
            untried = &untried[..index];
        }
    }
}

/// A Bloom filter of the pairs of adjacent bytes in `/name/`, without regard to case.
#[derive(Clone, Copy)]
struct Sketch(u128);

impl Sketch {
    fn of_name(name: &[u8]) -> Self {
        let add = |(bits, previous), &byte| (bits | Self::bit(previous, byte), byte);
        let (bits, last) = name.iter().fold((0, b'/'), add);
        Self(bits | Self::bit(last, b'/'))
    }

    /// The pairs that every name matched by `pattern` has.
    fn of_pattern(pattern: &[u8]) -> Self {
        let (start, class) = (memchr::memrchr(b'/', pattern), memchr::memchr(b'[', pattern));
        if class.is_some() && start > class {
            // That slash may be a member of the class instead of the start of the name.
            return Self(0);
        }
        let name = &pattern[start.map_or(0, |slash| slash + 1)..];
        let mut bits = 0;
        let mut previous = Some(b'/');
        for &byte in name.iter().chain(b"/").take_while(|&&byte| byte != b'[') {
            let literal = Some(byte).filter(|byte| !b"*?\\".contains(byte));
            bits |= previous.zip(literal).map_or(0, |(first, second)| Self::bit(first, second));
            previous = literal;
        }
        Self(bits)
    }

    fn bit(first: u8, second: u8) -> u128 {
        let pair = u32::from(first | 0x20) << 8 | u32::from(second | 0x20);
        1 << (pair.wrapping_mul(0x9e37_79b1) >> 25)
    }

    fn is_within(self, other: Self) -> bool {
        self.0 & !other.0 == 0
    }
}
