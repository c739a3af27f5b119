//! Tells which deleted file has become which added one: as for git, they share half their bytes.

use std::cmp::Reverse;
use std::collections::{HashMap, VecDeque};

use rayon::prelude::*;
use xxhash_rust::xxh3::xxh3_64;

use crate::lines::{split, without_ending};
use crate::pair::{Mode, Side};

/// Longer lines, and binary data, are taken in pieces.
const PIECE_BYTES: usize = 64;
/// A piece that more deleted files hold does not make them candidates, which would take quadratic
/// time. It still counts for those that are.
const TELLING_HOLDERS: usize = 16;
/// The most promising deleted files that each added one is measured against.
const CANDIDATES: usize = 4;

pub struct Fingerprint {
    /// Of the file's name without its folder, of its content, and whether it is a link.
    name: u64,
    content: (u64, bool),
    /// The hash of each distinct piece, ascending, and the bytes that its occurrences take.
    pieces: Vec<(u32, u32)>,
    size: u64,
}

impl Fingerprint {
    pub fn of(file: Side) -> Self {
        let is_link = file.mode == Mode::Symlink;
        let mut pieces = Vec::new();
        for line in split(if is_link { &[] } else { file.content }) {
            let line = without_ending(line).chunks(PIECE_BYTES);
            pieces.extend(line.map(|piece| (xxh3_64(piece) as u32, piece.len() as u32)));
        }
        pieces.sort_unstable_by_key(|&(hash, _)| hash);
        pieces.dedup_by(|next, kept| {
            kept.1 += if next.0 == kept.0 { next.1 } else { 0 };
            next.0 == kept.0
        });
        Self {
            name: xxh3_64(file.path.rsplit(|&byte| byte == b'/').next().unwrap_or_default()),
            content: (xxh3_64(file.content), is_link),
            size: pieces.iter().map(|&(_, bytes)| u64::from(bytes)).sum(),
            pieces,
        }
    }

    /// The share of the larger file that both hold, in thousandths.
    fn similarity(&self, other: &Self) -> u64 {
        let mut theirs = other.pieces.iter().peekable();
        let mut shared = 0;
        for &(hash, bytes) in &self.pieces {
            while theirs.next_if(|their| their.0 < hash).is_some() {}
            shared += theirs.next_if(|their| their.0 == hash).map_or(0, |their| bytes.min(their.1));
        }
        1000 * u64::from(shared) / self.size.max(other.size).max(1)
    }
}

/// Indices into `deleted` and `added`. No file is in two pairs.
pub fn pair(deleted: &[Fingerprint], added: &[Fingerprint]) -> Vec<(usize, usize)> {
    let (mut old_taken, mut new_taken) = (vec![false; deleted.len()], vec![false; added.len()]);
    let mut pairs = Vec::new();
    for same_name in [true, false] {
        let key = |file: &Fingerprint| (file.content, same_name.then_some(file.name));
        let mut identical = HashMap::<_, VecDeque<_>>::new();
        for (old, file) in deleted.iter().enumerate().filter(|(old, _)| !old_taken[*old]) {
            identical.entry(key(file)).or_default().push_back(old);
        }
        for (new, file) in added.iter().enumerate() {
            if !new_taken[new]
                && let Some(old) = identical.get_mut(&key(file)).and_then(VecDeque::pop_front)
            {
                (old_taken[old], new_taken[new]) = (true, true);
                pairs.push((old, new));
            }
        }
    }
    let mut holders = Vec::new();
    for (old, file) in deleted.iter().enumerate().filter(|(old, _)| !old_taken[*old]) {
        holders.extend(file.pieces.iter().map(|&(hash, _)| (hash, old as u32)));
    }
    holders.par_sort_unstable();
    let unpaired = added.par_iter().enumerate().filter(|(new, _)| !new_taken[*new]);
    let scored = unpaired.flat_map_iter(|(new, file)| {
        let olds = candidates(file, &holders).into_iter();
        olds.map(move |old| {
            (Reverse((deleted[old].similarity(file), deleted[old].name == file.name)), old, new)
        })
    });
    let mut scored: Vec<_> = scored.filter(|(Reverse((score, _)), ..)| *score >= 500).collect();
    scored.sort_unstable();
    for (_, old, new) in scored {
        if !old_taken[old] && !new_taken[new] {
            (old_taken[old], new_taken[new]) = (true, true);
            pairs.push((old, new));
        }
    }
    pairs
}

/// The deleted files that hold most of the rare pieces of `file`. `holders` is sorted.
fn candidates(file: &Fingerprint, holders: &[(u32, u32)]) -> Vec<usize> {
    let mut shared = HashMap::<u32, u32>::new();
    for &(hash, bytes) in &file.pieces {
        let from = &holders[holders.partition_point(|holder| holder.0 < hash)..];
        let count =
            from.iter().take(TELLING_HOLDERS + 1).take_while(|holder| holder.0 == hash).count();
        for &(_, old) in from[..count].iter().filter(|_| count <= TELLING_HOLDERS) {
            *shared.entry(old).or_default() += bytes;
        }
    }
    let mut ranked = Vec::from_iter(shared);
    ranked.sort_unstable_by_key(|&(old, bytes)| (Reverse(bytes), old));
    ranked.into_iter().take(CANDIDATES).map(|(old, _)| old as usize).collect()
}
