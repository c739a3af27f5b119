//! Which words of changed lines differ.

use std::ops::Range;

use crate::lines::{compare, without_ending};

/// For each line, its changed parts as byte offsets `[start, end)`.
type Ranges = Vec<Vec<[usize; 2]>>;

/// Compares across line breaks, so text that was only wrapped again shows little change.
pub fn changed(old: &[&[u8]], new: &[&[u8]]) -> [Ranges; 2] {
    let (old, new) = (Words::of(old), Words::of(new));
    let changes = compare(&old.words, &new.words, |word| word);
    [
        old.ranges(changes.iter().map(|change| change.old.clone())),
        new.ranges(changes.iter().map(|change| change.new.clone())),
    ]
}

/// Runs of letters and digits, runs of blanks, and single other characters.
struct Words<'a> {
    words: Vec<&'a [u8]>,
    /// The line of each word, and where in it the word starts.
    places: Vec<(usize, usize)>,
    lines: usize,
}

impl<'a> Words<'a> {
    fn of(lines: &[&'a [u8]]) -> Self {
        // Taking every byte beyond ASCII for a letter never splits a character.
        let is_letter =
            |byte: &u8| byte.is_ascii_alphanumeric() || *byte == b'_' || !byte.is_ascii();
        let together = |a: &u8, b: &u8| {
            (is_letter(a) && is_letter(b)) || (a.is_ascii_whitespace() && b.is_ascii_whitespace())
        };
        let mut all = Self { words: Vec::new(), places: Vec::new(), lines: lines.len() };
        for (number, line) in lines.iter().enumerate() {
            let mut start = 0;
            for word in without_ending(line).chunk_by(together) {
                all.words.push(word);
                all.places.push((number, start));
                start += word.len();
            }
        }
        all
    }

    fn ranges(&self, changed: impl Iterator<Item = Range<usize>>) -> Ranges {
        let mut ranges: Ranges = vec![Vec::new(); self.lines];
        for word in changed.flatten() {
            let (line, start) = self.places[word];
            let end = start + self.words[word].len();
            match ranges[line].last_mut() {
                Some([_, last_end]) if *last_end == start => *last_end = end,
                _ => ranges[line].push([start, end]),
            }
        }
        ranges
    }
}
