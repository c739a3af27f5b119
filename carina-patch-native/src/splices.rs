//! New content, kept as its differences from the old.

use std::borrow::Cow;
use std::ops::Range;

use carina_diff::lines::common_bytes;

/// Replacements in ascending order, in the form that the journal stores: the start and end of the
/// old bytes and the length of the new, as little-endian `u32`s, then the new bytes.
#[derive(Clone, Debug, Default)]
pub struct Splices(pub Vec<u8>);

impl Splices {
    pub fn between(old: &[u8], new: &[u8]) -> Self {
        let (head, tail) = common_bytes(old, new);
        let mut splices = Self::default();
        if old.len() != new.len() || head != old.len() {
            splices.push(head..old.len() - tail, &new[head..new.len() - tail]);
        }
        splices
    }

    pub fn push(&mut self, old: Range<usize>, new: &[u8]) {
        for number in [old.start, old.end, new.len()] {
            self.0.extend((number as u32).to_le_bytes());
        }
        self.0.extend_from_slice(new);
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The new content in runs. Damaged splices end it early, which its hash then shows.
    pub fn pieces<'a>(&'a self, old: &'a [u8]) -> impl Iterator<Item = &'a [u8]> {
        let mut rest = &self.0[..];
        let mut kept_from = Some(0);
        let pairs = std::iter::from_fn(move || {
            let from = kept_from.take()?;
            if rest.is_empty() {
                return Some([old.get(from..)?, &[]]);
            }
            let (numbers, _) = rest.split_off(..12)?.as_chunks();
            let [start, end, length] = [0, 1, 2].map(|n| u32::from_le_bytes(numbers[n]) as usize);
            kept_from = Some(end);
            Some([old.get(from..start)?, rest.split_off(..length)?])
        });
        pairs.flatten()
    }

    pub fn apply<'a>(&self, old: &'a [u8]) -> Cow<'a, [u8]> {
        if self.is_empty() {
            return old.into();
        }
        let mut new = Vec::with_capacity(old.len() + self.0.len());
        self.pieces(old).for_each(|piece| new.extend_from_slice(piece));
        new.into()
    }
}
