//! Ranks a command's risk. The rank decides when to ask the operator; the kernel does the enforcing.
#![forbid(unsafe_code)]

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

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
    pub files: &'a dyn Files,
}

/// The only view of the file system that this crate has.
pub trait Files {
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

pub fn assess(command: &Command, _setting: &Setting) -> Assessment {
    let words = match command {
        Command::Argv(words) => words.to_vec(),
        Command::Shell(text) => vec![(*text).to_owned()],
    };
    let unknown = Part {
        words,
        understood: false,
        risk: 3,
        rule: "unknown".into(),
        reason: "what it does is not known".into(),
        writes_git: false,
        remember: Remember::Exactly,
    };
    Assessment { parts: vec![unknown], hint: None }
}
