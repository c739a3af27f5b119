//! What was notable in each folder at the last listing, and whether that still holds.
//!
//! A folder's change time moves whenever a name in it does, and cannot be set. So each folder's
//! notable names are remembered with that time, and an unchanged folder costs one `stat`.

use std::cell::OnceCell;
use std::collections::HashMap;
use std::ffi::OsStr;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::Mutex;
use std::thread;

use nix::fcntl::AtFlags;
use nix::sys::stat::fstatat;

/// The rules that chose the names belong to the format.
pub const HEADER: &str = concat!("carina-listing 1 ", env!("CARGO_PKG_VERSION"), "\n");
const MAX_THREADS: usize = 8;
/// What a thread checks at a time, and the least that is worth starting one for.
const SHARE: usize = 256;

/// A folder's change time, in seconds and nanoseconds, and its inode.
pub type Version = [[u8; 8]; 3];

#[derive(Clone, Copy)]
pub struct Folder<'a> {
    pub path: &'a [u8],
    pub version: &'a Version,
    pub names: &'a [u8],
}

pub struct Remembered<'a> {
    /// In the order of the walk, each with whether it is unchanged.
    folders: Vec<(Folder<'a>, bool)>,
    /// The one that will be asked for next, if the walk goes as it did.
    next: usize,
    places: OnceCell<HashMap<&'a [u8], usize>>,
}

impl<'a> Remembered<'a> {
    /// A file in another format, or a damaged one, remembers nothing.
    pub fn check(file: &'a [u8], root: &OwnedFd) -> Self {
        let mut folders = parse(file).unwrap_or_default();
        let threads = match folders.len() / SHARE {
            0 | 1 => 1,
            shares => thread::available_parallelism().map_or(1, usize::from).min(shares),
        };
        let shares = Mutex::new(folders.chunks_mut(SHARE));
        let take = || shares.lock().ok()?.next();
        let work = || {
            for (folder, unchanged) in std::iter::from_fn(take).flatten() {
                let now = version(root, OsStr::from_bytes(folder.path).as_ref());
                *unchanged = now.as_ref() == Some(folder.version);
            }
        };
        thread::scope(|scope| {
            for _ in 1..threads.min(MAX_THREADS) {
                // Without it, the others do its shares.
                let _ = thread::Builder::new().spawn_scoped(scope, work);
            }
            work();
        });
        Self { folders, next: 0, places: OnceCell::new() }
    }

    pub fn unchanged(&mut self, path: &[u8]) -> Option<Folder<'a>> {
        if self.folders.get(self.next).is_none_or(|(folder, _)| folder.path != path) {
            let index = || self.folders.iter().map(|(folder, _)| folder.path).zip(0..).collect();
            self.next = *self.places.get_or_init(index).get(path)?;
        }
        let (folder, unchanged) = self.folders[self.next];
        self.next += 1;
        unchanged.then_some(folder)
    }
}

impl Folder<'_> {
    pub fn append_to(self, file: &mut Vec<u8>) {
        for field in [self.path, self.version.as_flattened(), self.names] {
            file.extend((field.len() as u32).to_le_bytes());
            file.extend(field);
        }
    }
}

pub fn version(root: &OwnedFd, folder: &Path) -> Option<Version> {
    let about =
        fstatat(root, folder, AtFlags::AT_SYMLINK_NOFOLLOW | AtFlags::AT_EMPTY_PATH).ok()?;
    Some([
        about.st_ctime.to_le_bytes(),
        about.st_ctime_nsec.to_le_bytes(),
        about.st_ino.to_le_bytes(),
    ])
}

fn parse(file: &[u8]) -> Option<Vec<(Folder<'_>, bool)>> {
    fn field<'a>(rest: &mut &'a [u8]) -> Option<&'a [u8]> {
        let length = u32::from_le_bytes(rest.split_off(..4)?.try_into().ok()?);
        rest.split_off(..length as usize)
    }
    let mut rest = file.strip_prefix(HEADER.as_bytes())?;
    let mut folders = Vec::new();
    while !rest.is_empty() {
        let (path, version, names) = (field(&mut rest)?, field(&mut rest)?, field(&mut rest)?);
        let version = version.as_chunks().0.try_into().ok()?;
        folders.push((Folder { path, version, names }, false));
    }
    Some(folders)
}
