//! A file that a walk has come to.

use std::fs::File;
use std::io;
use std::os::fd::BorrowedFd;
use std::sync::OnceLock;

use carina_schemas::Error;
use rustix::fs::{FileType, Mode, OFlags};

/// With these, opening a FIFO does not wait, and opening a terminal does not adopt it.
pub(super) const READ_FLAGS: OFlags = OFlags::CLOEXEC.union(OFlags::NONBLOCK).union(OFlags::NOCTTY);

/// The numbers of ext4, XFS, Btrfs, tmpfs and overlayfs in statfs(2).
const LOCAL_TYPES: [u32; 5] = [0xef53, 0x5846_5342, 0x9123_683e, 0x0102_1994, 0x794c_7630];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    File,
    Link,
    /// A FIFO, socket or device, or a folder in a list of files.
    Special,
}

impl From<FileType> for Kind {
    fn from(file_type: FileType) -> Self {
        match file_type {
            FileType::RegularFile => Self::File,
            FileType::Symlink => Self::Link,
            _ => Self::Special,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Origin {
    Named,
    Listed,
    Walked,
}

pub struct Entry<'a> {
    /// Starts with the path that was named.
    pub path: &'a [u8],
    /// The part of `path` below the folder that was named. For a named file, its name.
    pub relative: &'a [u8],
    pub kind: Kind,
    pub origin: Origin,
    pub(super) handle: Handle<'a>,
}

pub(super) enum Handle<'a> {
    Open(File),
    Closed { folder: BorrowedFd<'a>, on_disk: &'a OnceLock<bool>, name: &'a [u8] },
}

impl Entry<'_> {
    /// Opens it for reading, through its folder's descriptor and never through a link. `None` if
    /// it has been deleted since the folder was read.
    pub fn open(self) -> io::Result<Option<File>> {
        match self.handle {
            Handle::Open(file) => Ok(Some(file)),
            Handle::Closed { folder, name, .. } => {
                match rustix::fs::openat(folder, name, READ_FLAGS | OFlags::NOFOLLOW, Mode::empty())
                {
                    Err(rustix::io::Errno::NOENT) => Ok(None),
                    opened => Ok(Some(opened?.into())),
                }
            }
        }
    }

    /// Whether it is known to lie on a local file system, whose reads are not cut short at will as
    /// those of `/proc` or FUSE are.
    pub fn is_on_disk(&self) -> bool {
        let Handle::Closed { folder, on_disk, .. } = self.handle else { return false };
        *on_disk.get_or_init(|| rustix::fs::fstatfs(folder).is_ok_and(is_local))
    }

    /// The error for a failed system call on the entry at `path`.
    pub fn error(path: &[u8], cause: impl Into<io::Error>) -> Error {
        Error::io(String::from_utf8_lossy(if path.is_empty() { b"." } else { path }), cause)
    }
}

/// Whether every change there goes through this kernel, unlike on NFS or FUSE.
pub fn is_on_local_disk(path: &std::path::Path) -> bool {
    rustix::fs::statfs(path).is_ok_and(is_local)
}

fn is_local(file_system: rustix::fs::StatFs) -> bool {
    LOCAL_TYPES.contains(&(file_system.f_type as u32))
}
