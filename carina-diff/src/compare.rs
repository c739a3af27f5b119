//! Finds the changes between two sequences of lines or words.
//!
//! Myers' algorithm gives the smallest patches, but its time grows with the size of the input times
//! that of the changes. So a long input is first cut at lines that surely belong together.

use std::hash::Hash;
use std::ops::Range;

use imara_diff::{Algorithm, Diff, IndentHeuristic, IndentLevel, Interner, Token};

/// Cuts lie at least this many pieces apart, so that Myers' algorithm still has its choice.
const MIN_SEGMENT: usize = 64;
/// The equal pieces that a cut needs on each side.
const CUT_CONTEXT: usize = 2;

/// Pieces `old` became pieces `new`. Either may be empty.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Change {
    pub old: Range<usize>,
    pub new: Range<usize>,
}

/// The changes that turn `old` into `new`, where pieces with equal keys are equal.
pub fn compare<'a, K: Hash + Eq>(
    old: &[&'a [u8]],
    new: &[&'a [u8]],
    key: impl Fn(&'a [u8]) -> K,
) -> Vec<Change> {
    if old.is_empty() != new.is_empty() {
        return vec![Change { old: 0..old.len(), new: 0..new.len() }];
    }
    let tokens = Tokens::of(old, new, key);
    let mut segment = Segment { numbers: vec![None; tokens.uses.len()], ..Segment::default() };
    let mut changes = Vec::new();
    let mut from = (0, 0);
    for to in tokens.cuts().into_iter().chain([(old.len(), new.len())]) {
        let sides = [&tokens.old[from.0..to.0], &tokens.new[from.1..to.1]];
        if sides[0] != sides[1] {
            let diff = segment.diff(sides, [&old[from.0..to.0], &new[from.1..to.1]]);
            let shifted =
                |range: Range<u32>, by| range.start as usize + by..range.end as usize + by;
            changes.extend(diff.hunks().map(|hunk| Change {
                old: shifted(hunk.before, from.0),
                new: shifted(hunk.after, from.1),
            }));
        }
        from = to;
    }
    changes
}

/// Both sequences, with one number for all equal pieces.
struct Tokens {
    old: Vec<u32>,
    new: Vec<u32>,
    uses: Vec<Uses>,
}

#[derive(Clone, Copy, Default)]
struct Uses {
    in_old: u32,
    in_new: u32,
    last_in_old: u32,
}

impl Tokens {
    fn of<'a, K: Hash + Eq>(
        old: &[&'a [u8]],
        new: &[&'a [u8]],
        key: impl Fn(&'a [u8]) -> K,
    ) -> Self {
        let mut interner = Interner::new(old.len() + new.len() / 4);
        let old_tokens: Vec<_> = old.iter().map(|piece| interner.intern(key(piece)).0).collect();
        let mut uses = vec![Uses::default(); interner.num_tokens() as usize];
        for (at, &token) in old_tokens.iter().enumerate() {
            uses[token as usize].in_old += 1;
            uses[token as usize].last_in_old = at as u32;
        }
        // Most pieces follow the one that they followed before, which spares hashing them.
        let mut expected = 0;
        let new_tokens = new.iter().map(|piece| {
            let token = if old.get(expected) == Some(piece) {
                expected += 1;
                old_tokens[expected - 1]
            } else {
                let token = interner.intern(key(piece)).0;
                match uses.get(token as usize) {
                    Some(found) if found.in_old == 1 => expected = found.last_in_old as usize + 1,
                    Some(_) => {}
                    None => uses.push(Uses::default()),
                }
                token
            };
            uses[token as usize].in_new += 1;
            token
        });
        Self { new: new_tokens.collect(), old: old_tokens, uses }
    }

    /// Positions in both sequences, ascending, of pieces that occur once in each amid equal ones.
    fn cuts(&self) -> Vec<(usize, usize)> {
        let mut cuts = Vec::new();
        let mut last = (0, 0);
        for (old, new) in self.common_subsequence() {
            let around = |at: usize| at.saturating_sub(CUT_CONTEXT)..at + CUT_CONTEXT + 1;
            if (old - last.0).max(new - last.1) >= MIN_SEGMENT
                && self
                    .old
                    .get(around(old))
                    .is_some_and(|run| self.new.get(around(new)) == Some(run))
            {
                last = (old, new);
                cuts.push(last);
            }
        }
        cuts
    }

    /// The longest sequence of unique pieces that both sides have in one order, by patience sorting.
    fn common_subsequence(&self) -> Vec<(usize, usize)> {
        let unique = self.new.iter().enumerate().filter_map(|(new, &token)| {
            let Uses { in_old, in_new, last_in_old } = self.uses[token as usize];
            (in_old == 1 && in_new == 1).then_some((last_in_old, new as u32))
        });
        // `piles[n]` is the lowest old position that ends a sequence of n + 1 pieces.
        let (mut piles, mut placed) = (Vec::<u32>::new(), Vec::with_capacity(self.new.len()));
        for (old, new) in unique {
            if piles.last().is_none_or(|&top| top < old) {
                placed.push((old, new, piles.len() as u32));
                piles.push(old);
            } else {
                let pile = piles.partition_point(|&top| top < old);
                placed.push((old, new, pile as u32));
                piles[pile] = old;
            }
        }
        let mut sequence = vec![(0, 0); piles.len()];
        let mut missing = sequence.len();
        for (old, new, pile) in placed.into_iter().rev() {
            if pile as usize + 1 == missing {
                missing -= 1;
                sequence[missing] = (old as usize, new as usize);
            }
        }
        sequence
    }
}

/// Diffs one segment after another. imara-diff keeps tables as long as the highest token, so each
/// segment numbers its tokens afresh.
#[derive(Default)]
struct Segment<'a> {
    numbers: Vec<Option<u32>>,
    /// For each token of the segment, its number overall and a piece that it stands for.
    known: Vec<(u32, &'a [u8])>,
    sides: [Vec<Token>; 2],
    diff: Diff,
}

impl<'a> Segment<'a> {
    fn diff(&mut self, tokens: [&[u32]; 2], pieces: [&[&'a [u8]]; 2]) -> &Diff {
        let Self { numbers, known, sides, diff } = self;
        known.drain(..).for_each(|(token, _)| numbers[token as usize] = None);
        for (side, (tokens, pieces)) in sides.iter_mut().zip(tokens.into_iter().zip(pieces)) {
            side.clear();
            side.extend(tokens.iter().zip(pieces).map(|(&token, &piece)| {
                Token(*numbers[token as usize].get_or_insert_with(|| {
                    known.push((token, piece));
                    known.len() as u32 - 1
                }))
            }));
        }
        diff.compute_with(Algorithm::Myers, &sides[0], &sides[1], known.len() as u32);
        let indent = |token: Token| {
            IndentLevel::for_ascii_line(known[token.0 as usize].1.iter().copied(), 8)
        };
        diff.postprocess_with(&sides[0], &sides[1], IndentHeuristic::new(indent));
        diff
    }
}
