//! What changes the shell's own state: assignments, and the builtins that set variables, change
//! the folder or run text.

use crate::ranker::Ranker;
use crate::rules::{self, Kind};
use crate::scope::Scope;
use crate::word::{Certainty, Word};

pub fn declares(name: &str) -> bool {
    matches!(name, "export" | "local" | "declare" | "typeset" | "readonly")
}

impl Ranker<'_> {
    pub fn assign(&mut self, name: &str, value: Word, scope: &mut Scope) {
        if let Some(kind) = rules::variable(name, value.literal()) {
            let mut written = Word::known(format!("{name}="));
            written.push(&value);
            self.add(&[written], kind, "variable").reason =
                format!("{name} makes programs run other code");
        }
        scope.set(name, value);
    }

    /// Makes the assignment if `word` is one.
    pub fn try_assign(&mut self, word: &Word, scope: &mut Scope) -> bool {
        let name = word
            .known_start()
            .split_once('=')
            .map(|(name, _)| name)
            .filter(|name| !name.is_empty() && !name.contains('/'));
        name.inspect(|name| self.assign(name, word.after(name.len() + 1), scope)).is_some()
    }

    /// Whether `name` is such a builtin, in which case the command is ranked.
    pub fn builtin(&mut self, name: &str, words: &[Word], scope: &mut Scope) -> bool {
        let is_option = |word: &&Word| word.known_start().starts_with('-') && word.text != "-";
        let operands: Vec<_> = words[1..].iter().filter(|word| !is_option(word)).cloned().collect();
        let has_option = |letter: char| {
            words[1..].iter().filter(is_option).any(|word| word.text.contains(letter))
        };
        match name {
            "cd" | "pushd" | "popd" => self.change_folder(name, operands.first(), scope),
            "eval" => self.run_text(&words[1..], scope),
            "trap" if operands.len() > 1 && operands[0].text != "-" => {
                self.run_text(&operands[..1], &mut scope.clone())
            }
            "set" if words.iter().any(|word| word.text == "--") || !has_option('o') => {
                for position in 1..=9 {
                    scope.set_to_any(
                        &position.to_string(),
                        &[&words[1..], &[Word::default()]].concat(),
                    );
                }
                scope.set_to_any("@", &[&operands[..], &[Word::default()]].concat());
            }
            "shift" => {
                let rest = self.lookup("@", "$@", scope).blurred();
                (1..=9).for_each(|position| scope.forget(&position.to_string(), rest));
            }
            "read" | "mapfile" | "readarray" | "getopts" | "unset" | "let" => {
                let certainty = if matches!(name, "unset" | "let") {
                    Certainty::Plain
                } else {
                    Certainty::Unknown
                };
                for variable in &operands {
                    let name = variable.text.split(['=', '[']).next().unwrap_or_default();
                    self.assign(name, Word::later(format!("${name}"), certainty), scope);
                }
                if has_option('C')
                    || operands
                        .iter()
                        .any(|variable| variable.certainty == Certainty::Unknown && name != "read")
                {
                    self.give_up(name, "what it sets or runs is only known when it runs");
                }
            }
            "printf" if words.get(1).is_some_and(|word| word.text.starts_with("-v")) => {
                let variable = Some(&words[1].text[2..])
                    .filter(|name| !name.is_empty())
                    .or(words.get(2).map(|word| &*word.text));
                self.assign(
                    variable.unwrap_or_default(),
                    Word::later("printf -v", Certainty::Unknown),
                    scope,
                );
            }
            _ if declares(name) => {
                let unclear = operands
                    .iter()
                    .filter(|word| !self.try_assign(word, scope) && !word.is_known())
                    .count();
                if unclear > 0 || (has_option('n') && name != "export") {
                    self.give_up(name, "which variable it sets is only known when it runs");
                }
            }
            "set" | "trap" => {}
            _ => return false,
        }
        self.add(&words[..1], Kind::Reads, "builtin");
        true
    }

    /// Ranks words that a shell joins and runs.
    pub fn run_text(&mut self, words: &[Word], scope: &mut Scope) {
        let text = words.iter().map(|word| &*word.text).collect::<Vec<_>>().join(" ");
        // What is known of it may well be worse than what is not.
        self.script(&text, scope);
        if !words.iter().all(Word::is_known) {
            self.give_up(&text, "part of the script is only known when it runs");
        }
    }

    pub fn change_folder(&mut self, name: &str, target: Option<&Word>, scope: &mut Scope) {
        scope.folders = match target {
            None if name == "cd" => {
                self.resolve(&self.lookup("HOME", "~", scope), scope).into_iter().collect()
            }
            Some(target) if target.text != "-" => self.resolve(target, scope).into_iter().collect(),
            // Back to where it has been, which is most often where it started.
            _ => scope.folders.iter().cloned().chain([Some(self.setting.cwd.to_owned())]).collect(),
        };
    }
}
