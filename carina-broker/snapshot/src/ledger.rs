//! The current version of every listed file, and the recordings that are open.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::ops::Bound;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use carina_patch_native::Content;
use carina_schemas::{Context, Result};
use carina_tree::{Cursor, Tree};
use carina_workspace::Root;
use rustix::fs::{AtFlags, statat};

use crate::capture::{self, Found, Rules};
use crate::recording::{Folder, Recorded, Recording, Role, Ticket};
use crate::store::Store;
use crate::version::{Source, Stamp, Version};
use crate::{Key, as_bytes, as_path, folders_above, git};

pub struct Ledger {
    root: Root,
    store: Arc<Store>,
    cursor: Cursor,
    files: BTreeMap<Key, Version>,
    /// Those that hold a listed file, as they were when one last changed.
    folders: HashMap<Key, Folder>,
    /// Files with several names. A write through one that is not watched raises no event.
    linked: BTreeSet<Key>,
    /// Tracked files that an `.ignore` keeps out of searches, and so out of the watcher's sight. They
    /// are source all the same, and count as listed.
    shadowed: BTreeSet<Key>,
    /// The bytes that the copies of `files` take. Recordings may hold as much again.
    copied: u64,
    /// The files with no source. They are tried again when the room or git's index has changed.
    uncaptured: BTreeSet<Key>,
    tried_with: Option<carina_workspace::Stamp>,
    recordings: BTreeMap<Ticket, Recording>,
}

/// The paths that may have changed, sorted, and whether each is listed.
pub struct News(Vec<(Key, bool)>);

/// Who made the changes that are being taken in, as far as that is known.
#[derive(Clone, Copy)]
pub enum Author<'a> {
    Unknown,
    /// A patch wrote these paths, so they are no command's doing.
    Patch(&'a HashSet<PathBuf>),
}

impl Ledger {
    /// Copies are kept in `folder`. Nothing is read until the first [`Self::take_in`].
    pub fn new(root: &Path, folder: &Path) -> Result<Self> {
        Ok(Self {
            root: Root::open(root)?,
            store: Store::new(folder).context(folder.display())?,
            cursor: Cursor::default(),
            files: BTreeMap::new(),
            folders: HashMap::new(),
            linked: BTreeSet::new(),
            shadowed: BTreeSet::new(),
            copied: 0,
            uncaptured: BTreeSet::new(),
            tried_with: None,
            recordings: BTreeMap::new(),
        })
    }

    /// A step of its own, so that the tree is not held while files are read.
    pub fn news(&mut self, tree: &Tree) -> News {
        let changed = tree.events_since(&mut self.cursor);
        let is_present =
            |path: &[u8]| Stamp::at(&self.root, as_path(path)).is_ok_and(|it| it.is_some());
        let became_ignored = |path: &&[u8]| {
            self.files.contains_key(*path) && !tree.has_file_or_link(path) && is_present(path)
        };
        if changed.as_ref().is_none_or(|paths| paths.iter().any(became_ignored)) {
            let unlisted = git::tracked_where(&self.root, |path| !tree.has_file_or_link(path));
            self.shadowed.extend(unlisted.into_iter().filter(|path| is_present(path)));
        }
        let is_listed = |path: &[u8]| tree.has_file_or_link(path) || self.shadowed.contains(path);
        let mut paths: Vec<(Key, bool)> = match changed {
            Some(changed) => {
                let changed = changed.into_iter().chain(self.linked.iter().map(|path| &**path));
                changed.map(|path| (path.into(), is_listed(path))).collect()
            }
            None => {
                let gone = self.files.keys().filter(|path| !is_listed(path));
                let listed = tree.files_and_links().map(|path| (path.into(), true));
                listed.chain(gone.map(|path| (path.clone(), false))).collect()
            }
        };
        paths.extend(self.shadowed.iter().map(|path| (path.clone(), true)));
        paths.sort();
        paths.dedup();
        News(paths)
    }

    pub fn take_in(&mut self, News(mut paths): News, rules: &Rules, author: Author) {
        if self.is_worth_retrying(rules) {
            paths.extend(self.uncaptured.iter().map(|path| (path.clone(), true)));
            paths.sort();
            paths.dedup_by(|later, earlier| later.0 == earlier.0);
        }
        let mut found = capture::look(&self.root, paths, &self.files, rules);
        let replaced = found.iter().filter_map(|file| self.files.get(&file.path));
        self.copied -= replaced.map(Version::cost).sum::<u64>();
        let room = self.room(rules.cap);
        capture::secure(&self.root, &self.store, &mut found, room, rules);
        found.iter().for_each(|file| self.tell_recordings(file, author));
        self.note_folders(&found);

        let mut current = Vec::with_capacity(found.len());
        for Found { path, listed, version, .. } in found {
            self.files.remove(&path);
            self.uncaptured.remove(&path);
            self.linked.remove(&path);
            let Some(version) = version.filter(|_| listed) else { continue };
            self.copied += version.cost();
            self.uncaptured.extend((!version.is_captured()).then(|| path.clone()));
            self.linked.extend(version.stamp.has_other_links.then(|| path.clone()));
            current.push((path, version));
        }
        if self.files.is_empty() {
            self.files = BTreeMap::from_iter(current);
        } else {
            self.files.extend(current);
        }
    }

    /// The files whose content could not be brought back, with their sizes. No secret is among them.
    pub fn uncaptured(&self) -> impl Iterator<Item = (&Path, u64)> {
        let versions = self.uncaptured.iter().map(|path| (as_path(path), &self.files[path]));
        let missing = versions.filter(|(_, version)| version.source == Source::Missing);
        missing.map(|(path, version)| (path, version.stamp.size))
    }

    /// How many more bytes could be copied.
    pub fn room(&self, cap: u64) -> u64 {
        cap.saturating_sub(self.copied)
    }

    pub fn lists(&self, path: &Path) -> bool {
        self.files.contains_key(as_bytes(path))
    }

    /// The listed files in `folder`, at any depth. The empty path is the root.
    pub fn files_in(&self, folder: &Path) -> impl Iterator<Item = &Path> {
        let prefix = as_bytes(&folder.join("")).to_vec();
        let from = self.files.range::<[u8], _>((Bound::Included(&*prefix), Bound::Unbounded));
        from.take_while(move |(path, _)| path.starts_with(&prefix)).map(|(path, _)| as_path(path))
    }

    /// Records from the last [`Self::take_in`] on.
    pub fn open(&mut self, role: Role) -> Ticket {
        let ticket = self.recordings.last_key_value().map_or(0, |(last, _)| last.0 + 1);
        self.recordings.insert(Ticket(ticket), Recording::new(role));
        Ticket(ticket)
    }

    pub fn is_recording_commands(&self) -> bool {
        self.recordings.values().any(|recording| recording.role != Role::Witness)
    }

    pub fn has_changed_since(&self, ticket: &Ticket) -> bool {
        !self.recordings[ticket].is_empty()
    }

    /// What `path` held when `ticket` was opened, if it has changed since. `Err` if that is lost.
    pub fn former(&self, ticket: &Ticket, path: &Path) -> Option<Result<Option<Content>>> {
        self.recordings[ticket].former(path)
    }

    pub fn close(&mut self, ticket: Ticket) -> Recorded {
        self.recordings.remove(&ticket).expect("a ticket is closed once").finish(&self.root)
    }

    fn is_worth_retrying(&mut self, rules: &Rules) -> bool {
        if self.uncaptured.is_empty() {
            return false;
        }
        let (index, room) = (git::index_version(&self.root), self.room(rules.cap));
        std::mem::replace(&mut self.tried_with, index) != index
            || self.uncaptured().any(|(_, size)| size <= room)
    }

    /// A change does not say who made it. While a foreground command runs it is taken for that one's,
    /// so that a job which runs all day does not collect the work of every other command.
    fn tell_recordings(&mut self, file: &Found, author: Author) {
        let (before, after) = (self.files.get(&file.path), file.version.as_ref());
        let is_same = match (before, after) {
            (Some(before), Some(after)) => before.is_like(after),
            _ => before.is_none() && after.is_none(),
        };
        if is_same || file.is_obscured {
            return;
        }
        let is_patched =
            matches!(author, Author::Patch(paths) if paths.contains(as_path(&file.path)));
        let foremost = self.recordings.values().map(|recording| recording.role).max();
        for recording in self.recordings.values_mut() {
            if recording.role == Role::Witness || (!is_patched && Some(recording.role) == foremost)
            {
                recording.note(&file.path, before, after, &self.folders);
            }
        }
    }

    fn note_folders(&mut self, found: &[Found]) {
        let (mut seen, root) = (HashSet::new(), &self.root);
        for file in found {
            for folder in folders_above(&file.path).take_while(|folder| seen.insert(*folder)) {
                match statat(root, folder, AtFlags::SYMLINK_NOFOLLOW).ok().and_then(Folder::of) {
                    Some(about) => self.folders.insert(folder.into(), about),
                    None => self.folders.remove(folder),
                };
            }
        }
    }
}
