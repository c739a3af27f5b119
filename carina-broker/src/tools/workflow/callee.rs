//! Follows a command's words, to tell which of them a shell or an interpreter takes as code.

use std::path::Path;

const SHELLS: [&str; 6] = ["sh", "bash", "dash", "ash", "ksh", "zsh"];
/// Each with its one-letter options that take code, and those that take another value.
const INTERPRETERS: [(&str, &str, &str); 6] = [
    ("python", "c", "WX"),
    ("node", "ep", "rC"),
    ("perl", "eE", "I"),
    ("ruby", "e", "CEIr"),
    ("php", "rBRE", "cdz"),
    ("fish", "cC", "do"),
];
const LONG_CODE_OPTIONS: [&str; 3] = ["--eval", "--print", "--command"];

#[derive(Clone, Copy)]
pub struct Program {
    pub name: &'static str,
    code_options: &'static str,
    value_options: &'static str,
}

#[derive(Clone, Copy, Default)]
pub struct Callee {
    /// The one whose own options are being read.
    program: Option<Program>,
    value_is_next: bool,
    pub code_is_next: bool,
}

impl Program {
    fn named(word: &str) -> Option<Self> {
        let name = Path::new(word).file_name()?.to_str()?;
        let name = name.trim_end_matches(|c: char| c.is_ascii_digit() || c == '.');
        let mut known = SHELLS.map(|shell| (shell, "c", "oO")).into_iter().chain(INTERPRETERS);
        let (name, code_options, value_options) = known.find(|(known, ..)| *known == name)?;
        Some(Self { name, code_options, value_options })
    }

    pub fn is_shell(self) -> bool {
        SHELLS.contains(&self.name)
    }
}

impl Callee {
    /// Returns the program that takes `word` as code, or as an option with its code attached.
    pub fn read(&mut self, word: &str) -> Option<Program> {
        let Some(program) = self.program else {
            self.program = Program::named(word);
            return None;
        };
        if word.starts_with(['-', '+']) {
            let option = word.split(['=', '$']).next().unwrap_or(word);
            let has = |letters: &str| option.contains(|letter| letters.contains(letter));
            let is_long = word.starts_with("--");
            self.code_is_next |= if is_long {
                LONG_CODE_OPTIONS.contains(&option)
            } else {
                has(program.code_options)
            };
            self.value_is_next = match is_long {
                true => word != "--" && !word.contains('=') && !self.code_is_next,
                false => word.ends_with(|letter| program.value_options.contains(letter)),
            };
            self.program.take_if(|it| it.name == "python" && word == "-m");
            return self.program.filter(|_| self.code_is_next);
        }
        if std::mem::take(&mut self.value_is_next) {
            return None;
        }
        let was_code = std::mem::take(&mut self.code_is_next);
        // The words after a script are its own, but these two take several pieces of code.
        if !(was_code && ["perl", "ruby"].contains(&program.name)) {
            self.program = Program::named(word).filter(|_| !was_code);
        }
        was_code.then_some(program)
    }
}
