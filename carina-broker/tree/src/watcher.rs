//! inotify, with one watch for each folder that the walk enters.

use std::collections::{BTreeMap, HashMap};
use std::path::{Path, PathBuf};

use nix::errno::Errno;
use nix::sys::inotify::{AddWatchFlags as Flags, InitFlags, Inotify, WatchDescriptor};

use crate::{RelativePath, as_path};

/// A write through a mapping raises nothing until the mapping goes, and then `IN_CLOSE_WRITE`.
const CONTENT: Flags = Flags::IN_MODIFY.union(Flags::IN_CLOSE_WRITE).union(Flags::IN_ATTRIB);
const NAMING: Flags = Flags::IN_CREATE.union(Flags::IN_DELETE).union(Flags::IN_MOVE);

/// Ordered, so that the weightiest of several about one path is their maximum.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Notice {
    Written,
    /// Something other than a folder came or went under this name.
    Named,
    Folder,
}

pub struct Watcher {
    inotify: Inotify,
    folders: HashMap<WatchDescriptor, Folder>,
}

#[derive(PartialEq)]
struct Folder {
    prefix: RelativePath,
    is_repository: bool,
}

impl Watcher {
    pub fn new() -> Option<Self> {
        Some(Self {
            inotify: Inotify::init(InitFlags::IN_NONBLOCK | InitFlags::IN_CLOEXEC).ok()?,
            folders: HashMap::new(),
        })
    }

    /// What has happened since the last time, or `None` if events were lost.
    pub fn drain(&mut self) -> Option<BTreeMap<RelativePath, Notice>> {
        let (mut notices, mut complete) = (BTreeMap::new(), true);
        loop {
            let events = match self.inotify.read_events() {
                Ok(events) => events,
                Err(Errno::EINTR) => continue,
                Err(cause) => return (complete && cause == Errno::EAGAIN).then_some(notices),
            };
            for event in events {
                complete &= !event.mask.intersects(Flags::IN_Q_OVERFLOW | Flags::IN_UNMOUNT);
                let Some((folder, name)) = self.folders.get(&event.wd).zip(event.name) else {
                    continue;
                };
                let notice = match event.mask {
                    mask if mask.contains(Flags::IN_ISDIR) => Notice::Folder,
                    mask if mask.intersects(NAMING) => Notice::Named,
                    _ => Notice::Written,
                };
                let known = notices
                    .entry([&folder.prefix, name.as_encoded_bytes()].concat().into())
                    .or_insert(notice);
                *known = notice.max(*known);
            }
        }
    }

    /// Watches these folders and no others. Returns how many are new, or `None` if some change
    /// would go unreported: the watches have run out, or the file system is remote.
    pub fn watch_only(&mut self, root: &Path, prefixes: Vec<RelativePath>) -> Option<usize> {
        let (mut before, mut new) = (std::mem::take(&mut self.folders), 0);
        for prefix in prefixes {
            let path = root.join(as_path(&prefix));
            let watch = match self.inotify.add_watch(&path, CONTENT | NAMING | Flags::IN_ONLYDIR) {
                // Its parent has an event for that.
                Err(Errno::ENOENT | Errno::ENOTDIR | Errno::EACCES) => continue,
                watch => watch.ok()?,
            };
            let folder = Folder { prefix, is_repository: path.join(".git").exists() };
            if before.remove(&watch).is_none_or(|known| known != folder) {
                new += 1;
                carina_scan::is_on_local_disk(&path).then_some(())?;
            }
            // One folder mounted in two places has one watch, whose events fit only one of them.
            self.folders.insert(watch, folder).is_none().then_some(())?;
        }
        for watch in before.into_keys() {
            // The watch of a deleted folder has gone by itself.
            let _ = self.inotify.rm_watch(watch);
        }
        Some(new)
    }

    pub fn repositories(&self) -> impl Iterator<Item = PathBuf> {
        self.folders
            .values()
            .filter(|folder| folder.is_repository)
            .map(|folder| as_path(&folder.prefix).to_owned())
    }
}
