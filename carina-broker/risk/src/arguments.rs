//! A program's words, sorted into options and operands as that program would sort them.

use crate::rules::{Patterns, Program};
use crate::word::{Certainty, Word};

pub struct Flag {
    /// With its dashes, and without its value.
    pub name: String,
    pub value: Option<Word>,
    /// The position of the word that follows it and its value.
    pub next: usize,
}

pub struct Arguments<'a> {
    /// The program's name comes first.
    pub words: &'a [Word],
    pub flags: Vec<Flag>,
    /// Positions in `words`.
    pub operands: Vec<usize>,
    /// Whether a word could turn out to be any option.
    pub uncertain: bool,
}

impl<'a> Arguments<'a> {
    pub fn parse(words: &'a [Word], program: &Program) -> Self {
        let mut parsed = Self { words, flags: Vec::new(), operands: Vec::new(), uncertain: false };
        let (mut next, mut options_ended) = (1, false);
        while let Some(word) = words.get(next) {
            next += 1;
            let known = word.known_start();
            let is_flag =
                known.starts_with('-') || (program.plus_options && known.starts_with('+'));
            if options_ended || !is_flag || word.text.len() == 1 {
                parsed.uncertain |=
                    !options_ended && word.certainty == Certainty::Unknown && known.is_empty();
                parsed.operands.push(next - 1);
                options_ended |= program.options_first;
            } else if word.text == "--" {
                parsed.flags.push(Flag { name: "--".into(), value: None, next });
                options_ended = true;
            } else {
                parsed.uncertain |= word.certainty == Certainty::Unknown
                    && !known.contains('=')
                    && known.len() <= 2;
                parsed.read_flags(word, &mut next, program);
                options_ended = parsed
                    .flags
                    .last()
                    .is_some_and(|flag| program.last_options.contains(&flag.name));
            }
        }
        parsed
    }

    fn read_flags(&mut self, word: &Word, next: &mut usize, program: &Program) {
        let text = &word.text;
        let mut push = |name: String, attached: Option<Word>| {
            let following = || self.words.get(*next).cloned().inspect(|_| *next += 1);
            let value = if attached.is_none() && program.valued.contains(&name) {
                Some(following).and_then(|mut take| take())
            } else {
                attached
            };
            self.flags.push(Flag { name, value, next: *next });
        };
        if text.starts_with("--") || program.long_options || program.valued.contains(text) {
            let name = text.split('=').next().unwrap_or(text);
            return push(
                name.to_owned(),
                (name.len() < text.len()).then(|| word.after(name.len() + 1)),
            );
        }
        for (at, letter) in text.char_indices().skip(1) {
            let (name, rest) = (format!("{}{letter}", &text[..1]), at + letter.len_utf8());
            if rest < text.len()
                && (program.valued.contains(&name) || program.optionally_valued.contains(&name))
            {
                return push(name, Some(word.after(rest)));
            }
            push(name, None);
        }
    }

    /// With `abbreviated`, the start of a long option counts as that option, as it does to getopt.
    pub fn flags_among<'s>(
        &'s self,
        patterns: &'s Patterns,
        abbreviated: bool,
    ) -> impl Iterator<Item = &'s Flag> {
        self.flags.iter().filter(move |flag| {
            let with_value = || {
                flag.value.as_ref().is_some_and(|value| {
                    patterns.contains(&format!("{}={}", flag.name, value.text))
                })
            };
            patterns.contains(&flag.name)
                || with_value()
                || (abbreviated && flag.name.len() > 3 && patterns.completes(&flag.name))
        })
    }

    pub fn values_of<'s>(&'s self, names: &'s [&str]) -> impl Iterator<Item = &'s Word> {
        self.flags
            .iter()
            .filter(|flag| names.contains(&&*flag.name))
            .filter_map(|flag| flag.value.as_ref())
    }

    pub fn has(&self, names: &[&str]) -> bool {
        self.flags.iter().any(|flag| names.contains(&&*flag.name))
    }

    pub fn operands_from(&self, skipped: usize) -> Vec<&'a Word> {
        self.operands.iter().skip(skipped).map(|&position| &self.words[position]).collect()
    }

    /// All words from that operand on, options included.
    pub fn words_from(&self, operand: usize) -> &'a [Word] {
        self.operands.get(operand).map_or(&[], |&position| &self.words[position..])
    }
}
