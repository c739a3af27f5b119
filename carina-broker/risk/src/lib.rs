//! Ranks a command's risk. The rank decides when to ask the operator; the kernel does the enforcing.
//!
//! `syntax` walks a parsed script as the shell would run it, keeping in a `scope` what is known of
//! variables and the current folder. `expand` turns words into what a program would receive,
//! `program` finds out which program that is, and the data in `rules/` ranks it. Where a rule says
//! that the rank depends on an operand, `effects` follows it.
#![forbid(unsafe_code)]

mod arguments;
mod builtins;
mod effects;
mod expand;
mod git;
mod limits;
mod place;
mod program;
mod ranker;
mod rules;
mod scope;
mod scripts;
mod syntax;
mod word;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use brush_parser::Token;
use serde::{Deserialize, Serialize};

pub use rules::examples;

/// 0 read-only; 1 builds, tests, lints or runs the workspace's own code; 2 installs packages;
/// 3 changes files, or unknown; 4 network, deploys, credentials, or discards work that undo cannot
/// bring back; 5 destructive.
pub type Risk = u8;

pub enum Command<'a> {
    Argv(&'a [String]),
    /// Run by `bash -c`.
    Shell(&'a str),
}

/// Where a command would run.
pub struct Setting<'a> {
    /// Absolute and free of links, as is `cwd`.
    pub workspace: &'a Path,
    pub cwd: &'a Path,
    /// The operator's environment, with PATH and HOME.
    pub environment: &'a BTreeMap<String, String>,
    /// What the caller, who is not trusted, sets on top of that.
    pub assignments: &'a BTreeMap<String, String>,
    /// Paths outside the workspace that the command has been granted to write.
    pub writable: &'a [PathBuf],
    pub files: &'a dyn Files,
}

/// The only view of the file system that this crate has.
pub trait Files: Sync {
    /// Where an absolute `path` leads, if it exists.
    fn canonical(&self, path: &Path) -> Option<PathBuf>;
    fn is_executable(&self, path: &Path) -> bool;
    /// A small text file of the workspace, such as `package.json`.
    fn read(&self, path: &Path) -> Option<String>;
}

pub struct Assessment {
    /// Each program that would run, wrapped ones too, and each redirect that writes.
    pub parts: Vec<Part>,
    /// A better way, as when a shell is used as an editor.
    pub hint: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Part {
    /// The words that the shell will run. One that is only known then stands as it was written.
    pub words: Vec<String>,
    /// Whether `words` tell what will run, so that a profile's rule can be matched against them.
    pub understood: bool,
    pub risk: Risk,
    /// The name of the rule that gave the rank.
    pub rule: String,
    pub reason: String,
    /// Whether this is one of git's own writing commands.
    pub writes_git: bool,
    pub remember: Remember,
}

/// How widely an approval of a part may be remembered.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Remember {
    /// For every part of the same family, such as `npm install`, that is ranked no higher.
    Family(String),
    /// For the same words.
    Exactly,
    Never,
}

impl Assessment {
    /// The worst part's risk.
    pub fn risk(&self) -> Risk {
        self.parts.iter().map(|part| part.risk).max().unwrap_or(0)
    }
}

/// `words` as they could be typed into a shell.
pub fn quoted(words: &[impl AsRef<str>]) -> String {
    let plain = |word: &str| {
        !word.is_empty() && word.chars().all(|c| c.is_alphanumeric() || "-_./:,@%+=".contains(c))
    };
    let quote = |word: &str| {
        if plain(word) { word.to_owned() } else { format!("'{}'", word.replace('\'', r"'\''")) }
    };
    words.iter().map(|word| quote(word.as_ref())).collect::<Vec<_>>().join(" ")
}

impl Part {
    /// For a person: a word is quoted only where its end would otherwise be unclear.
    pub fn text(&self) -> String {
        let spaced = |word: &str| {
            self.words.len() > 1 && (word.is_empty() || word.contains(char::is_whitespace))
        };
        self.words
            .iter()
            .map(|word| if spaced(word) { quoted(&[word]) } else { word.clone() })
            .collect::<Vec<_>>()
            .join(" ")
    }
}

pub fn assess(command: &Command, setting: &Setting) -> Assessment {
    let rank = || {
        let (mut ranker, mut scope) = ranker::Ranker::new(setting);
        match command {
            Command::Argv(words) => {
                ranker.command(words.iter().map(word::Word::known).collect(), None, &mut scope)
            }
            Command::Shell(text) => ranker.script(text, &mut scope),
        }
        ranker.finish()
    };
    limits::with_room(rank).unwrap_or_else(|| {
        let (mut ranker, _) = ranker::Ranker::new(setting);
        ranker.give_up("the command", "it could not be parsed");
        ranker.finish()
    })
}

/// `script` with `…` for the body of each here-document, which is most often a file's content.
pub fn without_documents(script: &str) -> String {
    let tokenize = || syntax::tokenize(script);
    let tokens = script
        .contains("<<")
        .then(|| limits::with_room(tokenize))
        .flatten()
        .flatten()
        .unwrap_or_default();
    // The tokenizer gives the operator, the tag and then the body.
    let opens = |token: &Token| matches!(token, Token::Operator(operator, _) if operator == "<<" || operator == "<<-");
    let mut lines = tokens
        .windows(3)
        .filter(|three| opens(&three[0]))
        .flat_map(|three| three[2].to_str().lines())
        .peekable();
    let (mut kept, mut opened, mut in_body) = (String::new(), false, false);
    for line in script.split_inclusive('\n') {
        let is_body = opened && lines.next_if(|body| body.trim() == line.trim()).is_some();
        kept += if !is_body {
            line
        } else if in_body {
            ""
        } else {
            "…\n"
        };
        (opened, in_body) = (opened || line.contains("<<"), is_body);
    }
    kept
}
