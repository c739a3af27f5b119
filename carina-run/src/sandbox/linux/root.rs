//! A new root while it is being furnished.
//!
//! Until the last step absolute paths still name the host's files, while the new root is reached
//! through its descriptor, one name at a time. No mount point is ever reached through a link.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, ErrorKind, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;

use rustix::fs::{CWD, FileType, Mode, OFlags, ResolveFlags, mkdirat, mknodat, openat, openat2};
use rustix::io::Errno;
use rustix::mount::{MountAttrFlags, MoveMountFlags, UnmountFlags, move_mount, unmount};

use super::mount::{INERT, READ_ONLY, attach, copy_mount, is_folder, new_mount};
use super::open_without_links;
use crate::sys::confinement::restrict_mount;

/// Where the sandbox keeps files of its own.
pub const SPARE: &str = "/run/carina";

pub struct Root {
    top: OwnedFd,
    /// The folders on the way to the latest path, which the next one mostly shares.
    trail: Vec<(Box<OsStr>, OwnedFd)>,
    /// Mounts that are writable only until [`Self::seal`].
    to_seal: Vec<OwnedFd>,
}

impl Root {
    pub fn new() -> io::Result<Self> {
        let top = empty_folder()?;
        move_mount(&top, "", CWD, "/", MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH)?;
        Ok(Self { top, trail: Vec::new(), to_seal: Vec::new() })
    }

    pub fn attach_folder(&mut self, path: &Path, mount: OwnedFd) -> io::Result<()> {
        let (folder, name) = self.folder_of(path)?;
        let made = mkdirat(folder, name, 0o755.into());
        attach_at(&mount, folder, name).or_else(|cause| blame(made, cause))?;
        self.trail.push((name.into(), mount));
        Ok(())
    }

    /// A folder that stays as it is furnished, whatever it lies in.
    pub fn attach_empty(&mut self, path: &Path) -> io::Result<()> {
        let mount = empty_folder()?;
        self.to_seal.push(mount.try_clone()?);
        self.attach_folder(path, mount)
    }

    pub fn bind(&mut self, path: &Path, source: &Path, flags: MountAttrFlags) -> io::Result<()> {
        let mount = copy_mount(&open_without_links(source)?, flags)?;
        if is_folder(&mount)? {
            return self.attach_folder(path, mount);
        }
        let (folder, name) = self.folder_of(path)?;
        let made = mknodat(folder, name, FileType::RegularFile, 0o644.into(), 0);
        Ok(attach_at(&mount, folder, name).or_else(|cause| blame(made, cause))?)
    }

    pub fn link(&mut self, path: &Path, target: &Path) -> io::Result<()> {
        let (folder, name) = self.folder_of(path)?;
        Ok(rustix::fs::symlinkat(target, folder, name)?)
    }

    /// Where the host's own file or link is in view, the new one is mounted over it.
    pub fn write(&mut self, path: &Path, content: &[u8]) -> io::Result<()> {
        let (folder, name) = self.folder_of(path)?;
        let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
        match openat(folder, name, flags, 0o644.into()) {
            Err(Errno::EXIST) if !path.starts_with(SPARE) => {
                let spare = Path::new(SPARE).join(path.to_string_lossy().replace('/', "-"));
                self.write(&spare, content)?;
                attach(&copy_mount(&self.open(&spare)?, READ_ONLY)?, self.open(path)?)
            }
            file => File::from(file?).write_all(content),
        }
    }

    pub fn seal(&self) -> io::Result<()> {
        let mut mounts = self.to_seal.iter().chain([&self.top]);
        Ok(mounts.try_for_each(|mount| restrict_mount(mount.as_fd(), READ_ONLY, false))?)
    }

    /// The old root ends up on top of the new one, from where it is taken away: see pivot_root(2).
    pub fn enter(self) -> io::Result<()> {
        rustix::process::fchdir(&self.top)?;
        rustix::process::pivot_root(".", ".")?;
        Ok(unmount(".", UnmountFlags::DETACH)?)
    }

    fn open(&self, path: &Path) -> io::Result<OwnedFd> {
        let resolve = ResolveFlags::NO_SYMLINKS | ResolveFlags::IN_ROOT;
        Ok(openat2(
            &self.top,
            path,
            OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC,
            Mode::empty(),
            resolve,
        )?)
    }

    /// Opens the folder that holds `path`, and makes what is missing of it.
    fn folder_of<'p>(&mut self, path: &'p Path) -> io::Result<(&OwnedFd, &'p OsStr)> {
        let mut names = path.iter().skip(1).peekable();
        let last = path.file_name().ok_or(ErrorKind::InvalidInput)?;
        let mut depth = 0;
        while let Some(name) = names.next().filter(|_| names.peek().is_some()) {
            if name == ".." {
                return Err(ErrorKind::InvalidInput.into());
            } else if self.trail.get(depth).is_none_or(|(known, _)| **known != *name) {
                self.trail.truncate(depth);
                let above = self.innermost();
                let made = mkdirat(above, name, 0o755.into());
                let flags = OFlags::PATH | OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
                let folder = openat(above, name, flags, Mode::empty());
                self.trail.push((name.into(), folder.or_else(|cause| blame(made, cause))?));
            }
            depth += 1;
        }
        self.trail.truncate(depth);
        Ok((self.innermost(), last))
    }

    fn innermost(&self) -> &OwnedFd {
        self.trail.last().map_or(&self.top, |(_, folder)| folder)
    }
}

fn empty_folder() -> io::Result<OwnedFd> {
    new_mount("tmpfs", &[("mode", "755".as_ref())], INERT)
}

/// Without `MOVE_MOUNT_T_SYMLINKS`, a link that is called `name` is not followed.
fn attach_at(mount: &OwnedFd, folder: &OwnedFd, name: &OsStr) -> Result<(), Errno> {
    move_mount(mount, "", folder, name, MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH)
}

/// A place that is missing is so because it could not be made.
fn blame<T>(made: Result<(), Errno>, cause: Errno) -> Result<T, Errno> {
    Err(made.err().filter(|_| cause == Errno::NOENT).unwrap_or(cause))
}
