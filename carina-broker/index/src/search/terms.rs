//! From text to search terms: each identifier whole, and the stems of its parts.

use rust_stemmers::{Algorithm, Stemmer};
use rustc_hash::FxHashMap;

/// Longer words are hashes or encoded data.
const MAX_WORD_BYTES: usize = 64;
const MAX_REMEMBERED: usize = 100_000;

pub struct Terms {
    stemmer: Stemmer,
    stems: FxHashMap<Box<str>, Box<str>>,
}

impl Default for Terms {
    fn default() -> Self {
        Self { stemmer: Stemmer::create(Algorithm::English), stems: FxHashMap::default() }
    }
}

impl Terms {
    /// Appends the terms of `text`, each followed by a space, and returns how many there are.
    pub fn write(&mut self, text: &str, out: &mut String) -> u32 {
        let mut count = 0;
        for word in words(text) {
            let before = count;
            for part in parts(word) {
                self.write_stem(part, out);
                count += 1;
            }
            if count > before + 1 {
                // Without its underscores, `max_size` is found as `maxSize` too.
                let start = out.len();
                out.extend(word.split('_'));
                out[start..].make_ascii_lowercase();
                out.push(' ');
            }
        }
        count
    }

    pub fn of(&mut self, text: &str) -> Vec<String> {
        let mut terms = String::new();
        self.write(text, &mut terms);
        terms.split_terminator(' ').map(str::to_owned).collect()
    }

    fn write_stem(&mut self, part: &str, out: &mut String) {
        if let Some(stem) = self.stems.get(part) {
            return out.push_str(stem);
        }
        let stem = format!("{} ", self.stemmer.stem(&part.to_lowercase()));
        out.push_str(&stem);
        if self.stems.len() < MAX_REMEMBERED {
            self.stems.insert(part.into(), stem.into());
        }
    }
}

pub fn words(text: &str) -> impl Iterator<Item = &str> {
    let words = text.split(|c: char| !c.is_alphanumeric() && c != '_');
    words.filter(|word| (1..=MAX_WORD_BYTES).contains(&word.len()) && !word.starts_with("0x"))
}

/// `parseHTTPRequest` is `parse`, `HTTP` and `Request`. Scripts without spaces give one for each
/// character.
pub fn parts(word: &str) -> impl Iterator<Item = &str> {
    let mut rest = word;
    std::iter::from_fn(move || {
        rest = rest.trim_start_matches('_');
        let mut chars = rest.char_indices().peekable();
        let mut previous = chars.next()?.1;
        let mut end = rest.len();
        while let Some((at, c)) = chars.next() {
            let starts_word =
                || !previous.is_uppercase() || chars.peek().is_some_and(|it| it.1.is_lowercase());
            if c == '_'
                || is_unspaced(c)
                || is_unspaced(previous)
                || (c.is_uppercase() && { starts_word }())
            {
                end = at;
                break;
            }
            previous = c;
        }
        let part;
        (part, rest) = rest.split_at(end);
        Some(part)
    })
}

/// Chinese and Japanese.
fn is_unspaced(c: char) -> bool {
    ('\u{3040}'..='\u{9fff}').contains(&c)
}
