//! Which files of the workspace are hidden, and keeping them so whatever a command does around them.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::fs::{self, File};
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};

use carina_schemas::Result;
use carina_schemas::run::SandboxOptions;
use carina_workspace::secrets;
use nix::sys::resource::{Resource, getrlimit};

use super::listing::Found;
use super::{Indexes, innermost};

pub struct Secrets {
    /// Absolute, and free of links.
    pub paths: BTreeSet<PathBuf>,
    /// Their folders, held open to learn where they went.
    folders: BTreeMap<PathBuf, File>,
}

impl Secrets {
    pub(super) fn find(
        workspace: &Path,
        found: &Found,
        options: &SandboxOptions,
        indexes: &mut Indexes,
    ) -> Result<Self> {
        let resolve =
            |path: &Path| path.canonicalize().ok().filter(|path| path.starts_with(workspace));
        let in_git =
            |path: &Path| path.iter().skip(workspace.iter().count()).any(|name| name == ".git");
        // A link that is named like a secret makes one of its target.
        let suspects = found.suspects.iter().filter_map(|path| resolve(path));
        let mut paths: BTreeSet<_> = suspects
            .filter(|path| path.is_file() && !in_git(path) && !indexes.tracks(path))
            .collect();
        for kept in secrets::kept(workspace)? {
            // Behind a folder that a command has locked, the folder is what can be hidden.
            paths.extend(workspace.join(kept).ancestors().find_map(resolve));
        }
        for shown in options.show_secret.iter().filter_map(|path| resolve(&workspace.join(path))) {
            paths.remove(&shown);
        }
        paths.extend(
            found
                .hidden
                .iter()
                .filter_map(|path| resolve(path))
                .chain(found.locked.iter().cloned()),
        );
        paths.remove(workspace);

        let parents: BTreeSet<_> = paths.iter().filter_map(|path| path.parent()).collect();
        let spare_descriptors = getrlimit(Resource::RLIMIT_NOFILE).map_or(0, |(soft, _)| soft / 2);
        let open = |folder: &Path| Some((folder.into(), File::open(folder).ok()?));
        let folders =
            parents.into_iter().take(spare_descriptors as usize).filter_map(open).collect();
        Ok(Self { paths, folders })
    }

    /// Keeps each secret that the next survey would miss. `held` is the work tree, if any, whose
    /// index the command could not write.
    pub(super) fn follow(
        &self,
        workspace: &Path,
        found: &Found,
        held: Option<&Path>,
        indexes: &mut Indexes,
    ) -> Result<()> {
        let noticed: HashSet<_> = found.hidden.iter().chain(&found.locked).collect();
        let suspects: HashSet<_> = found.suspects.iter().collect();
        let mut escaped = Vec::new();
        for old in &self.paths {
            let Some(new) = self.whereabouts(old).filter(|new| !noticed.contains(new)) else {
                continue;
            };
            let index_held =
                innermost(&new).is_none_or(|repository| Some(&*repository.work_tree) == held);
            let is_lost = if new == *old {
                !index_held && indexes.tracks(&new)
            } else {
                !suspects.contains(&new) || indexes.tracks(&new)
            };
            escaped
                .extend(new.strip_prefix(workspace).ok().filter(|_| is_lost).map(Path::to_owned));
        }
        if escaped.is_empty() { Ok(()) } else { secrets::keep(workspace, &escaped) }
    }

    fn whereabouts(&self, old: &Path) -> Option<PathBuf> {
        let folder = self.folders.get(old.parent()?)?;
        let folder = fs::read_link(format!("/proc/self/fd/{}", folder.as_raw_fd())).ok()?;
        Some(folder.join(old.file_name()?))
    }
}
