//! The files that decide what is ignored and that no watch covers: git's own, and those outside.

use std::collections::BTreeMap;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

type Stamp = Option<(u64, u64, i64, i64)>;

#[derive(Default)]
pub struct RuleFiles(Vec<(PathBuf, Stamp)>);

impl RuleFiles {
    /// `repositories` are the folders within `root` that have a `.git`.
    pub fn find(
        root: &Path,
        repositories: impl Iterator<Item = PathBuf>,
        variables: &BTreeMap<String, String>,
    ) -> Self {
        let folders = repositories.map(|folder| root.join(folder)).chain([root.to_owned()]);
        let paths = folders.flat_map(|folder| {
            carina_scan::rule_sources(&folder, &|name| variables.get(name).map(Into::into))
        });
        Self(paths.map(|path| (path.clone(), stamp(&path))).collect())
    }

    pub fn have_changed(&self) -> bool {
        self.0.iter().any(|(path, known)| stamp(path) != *known)
    }
}

fn stamp(path: &Path) -> Stamp {
    // A `.git` folder changes with every command, and only its being there counts.
    let about = path.metadata().ok()?;
    Some(if about.is_dir() {
        (about.ino(), 0, 0, 0)
    } else {
        (about.ino(), about.len(), about.ctime(), about.ctime_nsec())
    })
}
