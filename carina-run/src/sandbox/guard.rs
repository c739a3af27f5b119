//! The secret and protected paths of the workspace: finds them before a command, and checks on them
//! after it. A path that does not exist yet cannot be mounted over, so mounts alone are not enough.

mod git;
mod indexes;
mod listing;
mod quarantine;
mod remembered;
mod secrets;

use std::collections::{BTreeMap, HashSet};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use carina_schemas::Result;
use carina_schemas::run::{ProtectedChange, ProtectedOutcome, SandboxOptions};
use carina_workspace::git::Repository;

use super::view::{Access, View};
use git::GitGuard;
use indexes::Indexes;
use listing::{Found, Lister};
use quarantine::Quarantine;
use secrets::Secrets;

pub struct Guard {
    workspace: PathBuf,
    state: PathBuf,
    lister: Lister,
    writable: bool,
    report_only: bool,
    secrets: Secrets,
    git: GitGuard,
    /// The protected files, by absolute path.
    files: BTreeMap<PathBuf, Option<Stamp>>,
    /// The untracked protected paths, which are read-only if there are mounts to make them so.
    held: BTreeMap<PathBuf, Option<Stamp>>,
    mounted: bool,
}

impl Guard {
    /// Looks through the workspace, and restricts `view` by what it finds.
    pub fn survey(
        workspace: &Path,
        state: &Path,
        options: &SandboxOptions,
        view: &mut View,
    ) -> Result<Self> {
        let lister = Lister::new(workspace, state, options)?;
        let found = lister.list()?;
        let answers = state.join("tracked");
        let mut indexes = Indexes::load(&answers);
        let secrets = Secrets::find(workspace, &found, options, &mut indexes)?;
        secrets.paths.iter().for_each(|path| view.restrict(path.clone(), Access::Hidden));
        let git = GitGuard::new(workspace, &found.repositories, options, &mut indexes, view);

        let mut held = BTreeMap::new();
        let writable = view.access(workspace).writes()
            || view.below(workspace).any(|(_, access)| access.writes());
        for path in found.protected_folders.iter().chain(&found.protected_files) {
            if view.access(path).writes() && !indexes.tracks(path) {
                view.restrict(path.clone(), Access::Protected);
                held.insert(path.clone(), Stamp::of(path));
            }
        }
        indexes.save(&answers);
        let files = found
            .protected_files
            .into_iter()
            .map(|path| (path.clone(), Stamp::of(&path)))
            .collect();
        Ok(Self {
            workspace: workspace.into(),
            state: state.into(),
            lister,
            writable,
            report_only: options.report_only,
            secrets,
            git,
            files,
            held,
            mounted: false,
        })
    }

    /// Relative to the workspace.
    pub fn secrets(&self) -> impl Iterator<Item = &Path> {
        self.secrets.paths.iter().filter_map(|path| path.strip_prefix(&self.workspace).ok())
    }

    /// Notes what [`Self::check`] compares with. What mounts hold needs no comparing: only the
    /// host can change it.
    pub fn remember(&mut self, mounted: bool) {
        self.mounted = mounted;
        if self.writable {
            self.git.remember(mounted);
        }
    }

    pub fn check(&self) -> Vec<ProtectedChange> {
        if !self.writable {
            return Vec::new();
        }
        let mut quarantine = Quarantine::new(&self.workspace, &self.state, self.report_only);
        let checked = self.lister.list().and_then(|found| {
            // Repositories first, since they say what is tracked.
            self.git.check(&found.repositories, &mut quarantine);
            let mut indexes = Indexes::default();
            self.check_files(&found, &mut indexes, &mut quarantine);
            self.secrets.follow(&self.workspace, &found, self.git.held_root(), &mut indexes)
        });
        if let Err(error) = checked {
            quarantine.fail(&self.workspace, format!("or could not be checked: {error}"));
        }
        quarantine.changes
    }

    fn check_files(&self, found: &Found, indexes: &mut Indexes, quarantine: &mut Quarantine) {
        let now: BTreeMap<_, _> =
            found.protected_files.iter().map(|path| (path, Stamp::of(path))).collect();
        let old_stamps: HashSet<_> = self.files.values().collect();
        let new_stamps: HashSet<_> = now.values().collect();
        let still_held = |path: &Path| {
            let same_folder = |folder| {
                self.held.get(folder).is_some_and(|&old| Stamp::same_file(old, Stamp::of(folder)))
            };
            self.mounted && path.ancestors().skip(1).any(same_folder)
        };
        for (&path, stamp) in
            now.iter().filter(|(path, stamp)| self.files.get(**path) != Some(stamp))
        {
            // If the old file has moved away with its folder, this one is new.
            let existed = self.files.get(path).is_some_and(|old| !new_stamps.contains(old));
            if still_held(path) {
                continue;
            } else if existed {
                quarantine.report(path, ProtectedOutcome::Modified);
            } else if old_stamps.contains(stamp) || self.came_from_git(path, indexes) {
                quarantine.report(path, ProtectedOutcome::Added);
            } else {
                quarantine.take(path, None);
            }
        }
        for path in self.files.keys().filter(|path| !now.contains_key(path) && !still_held(path)) {
            quarantine.report(path, ProtectedOutcome::Removed);
        }
        // Whatever was put in there cannot be seen from here.
        for folder in found.locked.iter().filter(|folder| !self.secrets.paths.contains(*folder)) {
            quarantine.fail(folder, "so that it cannot be listed or checked".into());
        }
    }

    /// An index that an ordinary command wrote vouches for nothing.
    fn came_from_git(&self, path: &Path, indexes: &mut Indexes) -> bool {
        indexes.tracks(path)
            && innermost(path).is_some_and(|repository| self.git.vouches(&repository.work_tree))
    }
}

/// Changes with any change to a file, and cannot be set back.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
struct Stamp {
    inode: u64,
    changed: (i64, i64),
    size: u64,
}

impl Stamp {
    fn of(path: &Path) -> Option<Self> {
        let about = path.symlink_metadata().ok()?;
        Some(Self {
            inode: about.ino(),
            changed: (about.ctime(), about.ctime_nsec()),
            size: about.size(),
        })
    }

    fn same_file(a: Option<Self>, b: Option<Self>) -> bool {
        a.zip(b).is_some_and(|(a, b)| a.inode == b.inode)
    }
}

fn innermost(path: &Path) -> Option<Repository> {
    path.ancestors().skip(1).find_map(Repository::at)
}

/// Writes one of the sandbox's own files, which another command may be reading.
fn replace(file: &Path, content: &[u8]) -> io::Result<()> {
    let mut staged =
        tempfile::NamedTempFile::new_in(file.parent().ok_or(ErrorKind::InvalidInput)?)?;
    staged.write_all(content)?;
    Ok(staged.persist(file).map(drop)?)
}
