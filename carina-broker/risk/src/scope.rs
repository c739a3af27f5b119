//! What is known of a shell's state at one point of a script.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use crate::limits::MAX_VALUE_BYTES;
use crate::word::{Certainty, Word};

const MAX_FOLDERS: usize = 8;

#[derive(Clone, PartialEq)]
pub struct Scope {
    /// Every folder that the shell may be in. `None` is one that is not known.
    pub folders: BTreeSet<Option<PathBuf>>,
    /// Those that the command sets. `@` stands for the positional parameters.
    variables: BTreeMap<String, Word>,
}

impl Scope {
    pub fn new(cwd: PathBuf) -> Self {
        Self { folders: [Some(cwd)].into(), variables: BTreeMap::new() }
    }

    pub fn variable(&self, name: &str) -> Option<&Word> {
        self.variables.get(name)
    }

    /// Whether `text` names a variable that the command sets.
    pub fn sets_any_of(&self, text: &str) -> bool {
        self.variables.keys().any(|name| text.contains(name))
    }

    pub fn set(&mut self, name: &str, value: Word) {
        let value = if value.text.len() > MAX_VALUE_BYTES {
            Word::later(format!("${name}"), Certainty::Unknown)
        } else {
            value
        };
        self.variables.insert(name.to_owned(), value);
    }

    pub fn forget(&mut self, name: &str, certainty: Certainty) {
        self.set(name, Word::later(format!("${name}"), certainty));
    }

    /// For a variable that takes each of `values` in turn.
    pub fn set_to_any(&mut self, name: &str, values: &[Word]) {
        match values {
            [only] => self.set(name, only.clone()),
            _ => self
                .forget(name, values.iter().map(Word::blurred).max().unwrap_or(Certainty::Plain)),
        }
    }

    /// Allows for each variable's being empty, except those that are `certain` to be passed on.
    pub fn blur_unless(&mut self, certain: impl Fn(&str) -> bool) {
        for (name, value) in self.variables.iter_mut().filter(|(name, _)| !certain(name)) {
            let if_unset = std::mem::take(&mut value.if_unset);
            *value = Word::later(format!("${name}"), value.blurred());
            value.if_unset = if_unset;
        }
    }

    /// What holds whichever of the two ways was taken.
    pub fn merge(&mut self, other: &Self) {
        self.folders.extend(other.folders.iter().cloned());
        if self.folders.len() > MAX_FOLDERS {
            self.folders =
                self.folders.iter().take(MAX_FOLDERS - 1).cloned().chain([None]).collect();
        }
        let names: BTreeSet<_> =
            self.variables.keys().chain(other.variables.keys()).cloned().collect();
        for name in names {
            let values = [self.variable(&name), other.variable(&name)];
            if values[0] != values[1] {
                let certainty = values.into_iter().flatten().map(Word::blurred).max();
                self.forget(&name, certainty.unwrap_or(Certainty::Plain));
            }
        }
    }
}
