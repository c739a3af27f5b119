//! Follows a command's words, to tell which of them a shell or an interpreter takes as code.

use std::path::Path;

const SHELLS: [&str; 8] = ["sh", "bash", "dash", "ash", "ksh", "zsh", "$SHELL", "$BASH"];
/// These give a shell what follows `-c`, which may come after one operand.
const SHELL_STARTERS: [&str; 4] = ["flock", "npx", "script", "su"];
/// Each with its one-letter options that take code, and those that take another value.
const INTERPRETERS: [(&str, &str, &str); 7] = [
    ("python", "c", "WXm"),
    ("node", "ep", "rC"),
    ("nodejs", "ep", "rC"),
    ("perl", "eE", "IMm"),
    ("ruby", "e", "CEIr"),
    ("php", "rBRE", "cdz"),
    ("fish", "cC", "do"),
];
const LONG_CODE_OPTIONS: [&str; 3] = ["--eval", "--print", "--command"];
const LONG_VALUE_OPTIONS: [&str; 8] = [
    "--conditions",
    "--env-file",
    "--import",
    "--init-file",
    "--input-type",
    "--loader",
    "--rcfile",
    "--require",
];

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
    /// Whether its options may go on after an operand.
    takes_operand: bool,
    value_is_next: bool,
    pub code_is_next: bool,
}

impl Program {
    fn named(word: &str) -> Option<Self> {
        let name = Path::new(word).file_name()?.to_str()?;
        let name = name.trim_end_matches(|c: char| c.is_ascii_digit() || c == '.');
        let shells = SHELLS.into_iter().chain(SHELL_STARTERS).map(|shell| (shell, "c", "oO"));
        let (name, code_options, value_options) =
            shells.chain(INTERPRETERS).find(|(known, ..)| *known == name)?;
        Some(Self { name, code_options, value_options })
    }

    pub fn is_shell(self) -> bool {
        SHELLS.contains(&self.name) || SHELL_STARTERS.contains(&self.name)
    }
}

impl Callee {
    fn starting_with(word: &str) -> Self {
        let program = Program::named(word);
        let takes_operand =
            program.is_some_and(|it| SHELL_STARTERS.contains(&it.name) && it.name != "npx");
        Self { program, takes_operand, ..Self::default() }
    }

    /// Returns the program that takes `word` as code, or as an option with its code attached.
    pub fn read(&mut self, word: &str) -> Option<Program> {
        match self.program {
            Some(program) if word.starts_with(['-', '+']) => {
                self.read_option(word, program);
                return self.program.filter(|_| self.code_is_next);
            }
            Some(_) if self.value_is_next => self.value_is_next = false,
            Some(program) if self.code_is_next => {
                // These two take several pieces of code. For the others, the code's arguments follow.
                let program_goes_on = ["perl", "ruby"].contains(&program.name);
                *self = Self { program: program_goes_on.then_some(program), ..Self::default() };
                return Some(program);
            }
            Some(_) if self.takes_operand => self.takes_operand = false,
            _ => *self = Self::starting_with(word),
        }
        None
    }

    fn read_option(&mut self, word: &str, program: Program) {
        if word.starts_with("--") {
            self.code_is_next |=
                LONG_CODE_OPTIONS.contains(&word.split('=').next().unwrap_or(word));
            self.value_is_next = LONG_VALUE_OPTIONS.contains(&word);
            return;
        }
        // The rest of the word is the value of the first letter that takes one.
        let end = word.find(|letter| program.value_options.contains(letter) || letter == '$');
        let (letters, rest) = word.split_at(end.unwrap_or(word.len()));
        self.code_is_next |= letters.contains(|letter| program.code_options.contains(letter));
        self.value_is_next = rest.len() == 1;
        if program.name == "python" && rest.starts_with('m') && !self.code_is_next {
            *self = Self::default();
        }
    }
}
