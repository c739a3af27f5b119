//! The files that decide what is ignored and that no watch covers: git's own, and those outside.

use std::collections::{BTreeMap, BTreeSet};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use carina_workspace::git::Repository;
use carina_workspace::{Stamp, as_path};

use crate::RelativePath;

#[derive(Default)]
pub struct RuleFiles {
    /// The folders that have a `.git`.
    pub repositories: BTreeSet<RelativePath>,
    /// Those of them where it is no repository, as when `git init` is half done.
    pretenders: Vec<PathBuf>,
    files: BTreeMap<PathBuf, Option<Stamp>>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Change {
    /// Only which files git tracks.
    Index,
    Rules,
}

impl RuleFiles {
    pub fn find(
        root: &Path,
        repositories: &BTreeSet<RelativePath>,
        variables: &BTreeMap<String, String>,
    ) -> Self {
        let folders = || repositories.iter().map(|folder| root.join(as_path(folder)));
        let pretenders = folders().filter(|folder| Repository::at(folder).is_none()).collect();
        let paths = folders().chain([root.to_owned()]).flat_map(|folder| {
            carina_scan::rule_sources(&folder, &|name| variables.get(name).map(Into::into))
        });
        let files = paths.map(|path| (path.clone(), stamp(&path))).collect();
        Self { repositories: repositories.clone(), pretenders, files }
    }

    /// The weightiest since the last time.
    pub fn change(&mut self) -> Option<Change> {
        let changes = self.files.iter_mut().filter_map(|(path, known)| {
            let (now, is_index) = (stamp(path), path.ends_with("index"));
            let before = std::mem::replace(known, now);
            let change = if is_index && now.is_some() { Change::Index } else { Change::Rules };
            (before != now).then_some(change)
        });
        let completed = self.pretenders.iter().any(|folder| Repository::at(folder).is_some());
        changes.chain(completed.then_some(Change::Rules)).max()
    }

    /// Whether a folder above `root` has one of the ignore files that git does not read.
    pub fn has_own_files_above(&self, root: &Path) -> bool {
        let is_own = |path: &Path| carina_scan::OWN_FILES.iter().any(|name| path.ends_with(name));
        self.files.iter().any(|(path, it)| it.is_some() && is_own(path) && !path.starts_with(root))
    }
}

fn stamp(path: &Path) -> Option<Stamp> {
    // A `.git` folder changes with every command, and only its being there counts.
    let about = path.metadata().ok()?;
    Some(match about.is_dir() {
        true => Stamp { inode: about.ino(), ..Stamp::default() },
        false => Stamp::from(&about),
    })
}
