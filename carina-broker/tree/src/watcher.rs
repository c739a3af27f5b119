//! inotify, with one watch for each folder that the walk enters.

use std::collections::{BTreeMap, HashMap};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{SystemTime, UNIX_EPOCH};

use nix::errno::Errno;
use nix::sys::inotify::{AddWatchFlags as Flags, InitFlags, Inotify, WatchDescriptor};

use crate::{RelativePath, as_path};

/// A write through a mapping raises nothing until the mapping goes, and then `IN_CLOSE_WRITE`.
const CONTENT: Flags = Flags::IN_MODIFY.union(Flags::IN_CLOSE_WRITE).union(Flags::IN_ATTRIB);
const NAMING: Flags = Flags::IN_CREATE.union(Flags::IN_DELETE).union(Flags::IN_MOVE);

/// A file's times come from a coarser clock, on some file systems in whole seconds.
const CLOCK_SLACK_SECONDS: i64 = 2;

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

    /// Watches these folders, which were read from the time `listed` on, and no others. Returns how
    /// many may have changed before their watch began, or `None` if some change would go unreported:
    /// the watches have run out, or the file system is remote.
    pub fn watch_only(
        &mut self,
        root: &Path,
        prefixes: Vec<RelativePath>,
        listed: SystemTime,
    ) -> Option<usize> {
        let (mut before, mut doubtful) = (std::mem::take(&mut self.folders), 0);
        for prefix in prefixes {
            let path = root.join(as_path(&prefix));
            let watch = match self.inotify.add_watch(&path, CONTENT | NAMING | Flags::IN_ONLYDIR) {
                // Its parent has an event for that.
                Err(Errno::ENOENT | Errno::ENOTDIR | Errno::EACCES) => continue,
                watch => watch.ok()?,
            };
            let folder = Folder { prefix, is_repository: path.join(".git").exists() };
            if before.remove(&watch).is_none_or(|known| known != folder) {
                // A nested repository's own rules were not being followed either.
                let is_nested = folder.is_repository && !folder.prefix.is_empty();
                doubtful += usize::from(is_nested || changed_since(&path, listed));
                carina_scan::is_on_local_disk(&path).then_some(())?;
            }
            // One folder mounted in two places has one watch, whose events fit only one of them.
            self.folders.insert(watch, folder).is_none().then_some(())?;
        }
        for watch in before.into_keys() {
            // The watch of a deleted folder has gone by itself.
            let _ = self.inotify.rm_watch(watch);
        }
        Some(doubtful)
    }

    pub fn repositories(&self) -> impl Iterator<Item = PathBuf> {
        self.folders
            .values()
            .filter(|folder| folder.is_repository)
            .map(|folder| as_path(&folder.prefix).to_owned())
    }
}

/// Whether the folder's entries, or one of its ignore files, may have changed since `time`.
fn changed_since(folder: &Path, time: SystemTime) -> bool {
    let seconds = time.duration_since(UNIX_EPOCH).map_or(0, |since| since.as_secs() as i64);
    let changed = |path: &Path| {
        path.metadata().is_ok_and(|about| about.ctime() >= seconds - CLOCK_SLACK_SECONDS)
    };
    changed(folder) || carina_scan::IGNORE_FILES.iter().any(|name| changed(&folder.join(name)))
}
