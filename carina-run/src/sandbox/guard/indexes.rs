//! What git tracks. A large index takes longer to read than a sandbox takes to start, so the few
//! answers that a survey needs are remembered for as long as their index is unchanged.

use std::collections::{BTreeMap, HashMap};
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use carina_workspace::git::Tracked;

use super::{Stamp, innermost, replace};

/// Followed by the answers: each is `y` or `n`, its question, and a zero byte.
const HEADER: &[u8] = b"carina-tracked 1\n";
const WORTH_REMEMBERING: u64 = 256 << 10;

#[derive(Default)]
pub struct Indexes {
    read: HashMap<PathBuf, Tracked>,
    remembered: BTreeMap<Vec<u8>, bool>,
    answers: BTreeMap<Vec<u8>, bool>,
}

impl Indexes {
    pub fn load(file: &Path) -> Self {
        let content = fs::read(file).unwrap_or_default();
        let entries = content.strip_prefix(HEADER).unwrap_or_default().split(|&byte| byte == 0);
        let answers = entries.filter_map(<[u8]>::split_first);
        let remembered =
            answers.map(|(&answer, question)| (question.into(), answer == b'y')).collect();
        Self { remembered, ..Self::default() }
    }

    pub fn save(&self, file: &Path) {
        if self.answers != self.remembered {
            let entry = |(question, &yes): (&Vec<u8>, _)| {
                [if yes { b"y" } else { b"n" }, &question[..], b"\0"].concat()
            };
            let _ = replace(
                file,
                &[HEADER.into()]
                    .into_iter()
                    .chain(self.answers.iter().map(entry))
                    .collect::<Vec<_>>()
                    .concat(),
            );
        }
    }

    /// Whether git tracks the file at `path`, or anything in the folder there.
    pub fn tracks(&mut self, path: &Path) -> bool {
        let Some(repository) = innermost(path) else { return false };
        let Ok(relative) = path.strip_prefix(&repository.work_tree) else { return false };
        let (relative, is_folder) = (relative.as_os_str().as_bytes(), path.is_dir());
        let index = Stamp::of(&repository.git_dir.join("index"));
        let question =
            [format!("{index:?} {is_folder} ").as_bytes(), path.as_os_str().as_bytes()].concat();
        let answer = self.remembered.get(&question).copied().unwrap_or_else(|| {
            // An index that cannot be read vouches for nothing.
            let read = || repository.tracked().unwrap_or_default();
            let tracked = self.read.entry(repository.work_tree.clone()).or_insert_with(read);
            tracked.contains(relative) || (is_folder && tracked.any_under(relative))
        });
        if index.is_some_and(|index| index.size >= WORTH_REMEMBERING) {
            self.answers.insert(question, answer);
        }
        answer
    }
}
