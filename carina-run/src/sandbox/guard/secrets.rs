//! Which files of the workspace are hidden.
//!
//! A command cannot touch a hidden file, but it can move the folder around it to where secrets are
//! not looked for, or make a repository that claims to track it. Such a file is *pinned*: it stays
//! hidden under its new name.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::ffi::OsStr;
use std::fs::{self, File};
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use carina_schemas::run::SandboxOptions;

use super::listing::Found;
use super::quarantine::replace;
use super::{Indexes, innermost};

const HEADER: &[u8] = b"carina-pinned 1\n";
/// Leaves descriptors for the command's own needs.
const MAX_FOLLOWED: usize = 256;

pub struct Secrets {
    /// Absolute, and free of links.
    pub paths: BTreeSet<PathBuf>,
    /// The files that are hidden only for their names, their folders' names or a pin.
    movable: Vec<PathBuf>,
    /// Their folders, held open to learn where they went.
    folders: BTreeMap<PathBuf, File>,
    pins: PathBuf,
}

impl Secrets {
    pub fn find(
        workspace: &Path,
        state: &Path,
        found: &Found,
        options: &SandboxOptions,
        indexes: &mut Indexes,
    ) -> Self {
        let pins = state.join("pinned");
        let resolve =
            |path: &PathBuf| path.canonicalize().ok().filter(|path| path.starts_with(workspace));
        let shown: HashSet<_> =
            options.show_secret.iter().filter_map(|path| resolve(&workspace.join(path))).collect();
        // A link named like a secret makes one of its target.
        let in_git =
            |path: &PathBuf| path.iter().skip(workspace.iter().count()).any(|name| name == ".git");
        let suspects = found
            .suspects
            .iter()
            .filter_map(resolve)
            .filter(|path| path.is_file() && !in_git(path));
        let mut paths: BTreeSet<_> = suspects.filter(|path| !indexes.tracks(path)).collect();
        for pinned in read_pins(&pins) {
            // Behind a folder that a command has locked, the folder is what can be hidden.
            let reachable =
                pinned.ancestors().find(|path| path.try_exists().is_ok_and(|exists| exists));
            let is_gone = pinned.try_exists().is_ok_and(|exists| !exists);
            paths.extend(reachable.filter(|_| !is_gone).and_then(|path| resolve(&path.into())));
        }
        paths.retain(|path| !shown.contains(path));
        paths.extend(found.hidden.iter().filter_map(resolve).chain(found.locked.iter().cloned()));

        let movable: Vec<_> = paths.iter().cloned().collect();
        let parents: BTreeSet<_> = movable.iter().filter_map(|path| path.parent()).collect();
        let open = |folder: &Path| Some((folder.into(), File::open(folder).ok()?));
        let folders = parents.into_iter().take(MAX_FOLLOWED).filter_map(open).collect();
        Self { paths, movable, folders, pins }
    }

    /// Pins each secret that the next survey would miss. `held` is the work tree, if any, whose
    /// index the command could not write.
    pub(super) fn follow(&self, found: &Found, held: Option<&Path>, indexes: &mut Indexes) {
        let noticed: HashSet<_> = found.hidden.iter().chain(&found.locked).collect();
        let suspects: HashSet<_> = found.suspects.iter().collect();
        let mut escaped = BTreeSet::new();
        for old in &self.movable {
            let Some(new) = self.whereabouts(old).filter(|new| !noticed.contains(new)) else {
                continue;
            };
            let same_index =
                innermost(&new).is_none_or(|repository| Some(&*repository.work_tree) == held);
            let moved_out_of_sight = new != *old && !suspects.contains(&new);
            if moved_out_of_sight || (!(new == *old && same_index) && indexes.tracks(&new)) {
                escaped.insert(new);
            }
        }
        if !escaped.is_empty() {
            escaped.extend(
                read_pins(&self.pins).into_iter().filter(|path| path.try_exists().unwrap_or(true)),
            );
            let paths = escaped.iter().flat_map(|path| [path.as_os_str().as_bytes(), b"\0"]);
            let _ = replace(
                &self.pins,
                &[HEADER].into_iter().chain(paths).collect::<Vec<_>>().concat(),
            );
        }
    }

    fn whereabouts(&self, old: &Path) -> Option<PathBuf> {
        let folder = self.folders.get(old.parent()?)?;
        let folder = fs::read_link(format!("/proc/self/fd/{}", folder.as_raw_fd())).ok()?;
        Some(folder.join(old.file_name()?))
    }
}

fn read_pins(file: &Path) -> Vec<PathBuf> {
    let content = fs::read(file).unwrap_or_default();
    let paths = content.strip_prefix(HEADER).unwrap_or_default().split(|&byte| byte == 0);
    paths.filter(|path| !path.is_empty()).map(|path| OsStr::from_bytes(path).into()).collect()
}
