//! Lays a workspace's own changes over the host's package caches.
//!
//! Mounting an overlay takes as long as twenty other mounts, since the kernel tries out its work
//! folder on the disk. So caches in HOME are cut from one overlay of HOME, of which no more is shown.

use std::fs::{self, File, Permissions};
use std::io::{self, ErrorKind};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use rustix::fs::{CWD, FileType, Mode, OFlags, ResolveFlags, mknodat, openat2};

use super::mount::{INERT, attach, copy_mount, new_mount};
use crate::sandbox::Sandbox;
use crate::sandbox::caches::Cache;

/// The folder of the changes, which is laid out as HOME is, and the work folder of HOME's overlay.
const HOME: &str = "home";

pub struct Overlays<'a> {
    home: &'a Path,
    folder: PathBuf,
    /// Commands share their changes, but mounting empties a work folder, so each locks a set of them.
    slot: Option<File>,
    work_folders: Vec<File>,
    /// Once it has been tried. The kernel refuses it if anything is mounted in HOME.
    of_home: Option<Option<OwnedFd>>,
}

impl<'a> Overlays<'a> {
    pub fn new(sandbox: &'a Sandbox) -> Self {
        let folder = sandbox.state.join("overlays");
        Self { home: &sandbox.home, folder, slot: None, work_folders: Vec::new(), of_home: None }
    }

    pub fn mount(&mut self, cache: &Cache) -> io::Result<OwnedFd> {
        let host = cache.host.as_ref().ok_or(ErrorKind::NotFound)?;
        let upper = self.changes_to(cache)?;
        let home = self.home;
        let is_in_home = *host == home.join(cache.kind.default)
            && host.metadata()?.dev() == home.metadata()?.dev();
        if is_in_home && self.of_home.is_none() {
            self.of_home = Some(self.overlay_home().ok());
        }
        match self.of_home.as_ref().and_then(Option::as_ref).filter(|_| is_in_home) {
            Some(whole) => {
                let (flags, resolve) = (OFlags::PATH | OFlags::CLOEXEC, ResolveFlags::NO_SYMLINKS);
                copy_mount(
                    &openat2(whole, cache.kind.default, flags, Mode::empty(), resolve)?,
                    INERT,
                )
            }
            None => self.overlay(host, &upper, &cache.name()),
        }
    }

    /// Does while the command runs what the next one would have to do before it starts.
    pub fn tidy(&self) {
        self.work_folders.iter().for_each(forget_mount);
    }

    /// Makes the upper folder of `cache`.
    fn changes_to(&self, cache: &Cache) -> io::Result<PathBuf> {
        let upper = self.folder.join(HOME).join(cache.kind.default);
        if !upper.exists() {
            fs::create_dir_all(&upper)?;
            // Where the first layout of this folder kept it.
            let _ = fs::rename(self.folder.join(cache.name()), &upper);
        }
        // A whiteout hides the host's file for good, however the host replaces it.
        for name in cache.kind.credentials {
            match mknodat(CWD, upper.join(name), FileType::CharacterDevice, Mode::empty(), 0) {
                Err(rustix::io::Errno::EXIST) => {}
                other => other?,
            }
        }
        Ok(upper)
    }

    fn overlay_home(&mut self) -> io::Result<OwnedFd> {
        let whole = self.overlay(self.home, &self.folder.join(HOME), HOME)?;
        // Before Linux 6.15 only an attached mount can be copied. This place goes with the old root.
        let place = self.work_folders.last().ok_or(ErrorKind::NotFound)?;
        attach(&whole, place)?;
        Ok(whole)
    }

    fn overlay(&mut self, lower: &Path, upper: &Path, name: &str) -> io::Result<OwnedFd> {
        let work = by_descriptor(self.slot()?).join(name);
        let work = File::open(&work).or_else(|_| fs::create_dir(&work).and(File::open(&work)))?;
        forget_mount(&work);
        let mounted = stack([&File::open(lower)?, &File::open(upper)?, &work]);
        self.work_folders.push(work);
        mounted
    }

    fn slot(&mut self) -> io::Result<&File> {
        let mut number = 0;
        loop {
            if let Some(ref lock) = self.slot {
                return Ok(lock);
            }
            let path = self.folder.join(format!("work-{number}"));
            fs::create_dir_all(&path)?;
            let lock = File::open(&path)?;
            match lock.try_lock() {
                Err(fs::TryLockError::WouldBlock) => number += 1,
                locked => self.slot = locked.map(|()| Some(lock))?,
            }
        }
    }
}

/// For mount options, which have no way to spell every path, and for use from inside the new root.
fn by_descriptor(folder: &File) -> PathBuf {
    format!("/proc/self/fd/{}", folder.as_raw_fd()).into()
}

/// An overlay of the lower, upper and work folders, not attached anywhere yet.
pub fn stack(layers: [&File; 3]) -> io::Result<OwnedFd> {
    let [lower, upper, work] = layers.map(by_descriptor);
    let flag = Path::new("");
    // Without `volatile`, the end of each command would wait for the whole disk to be synced.
    let options = [
        ("lowerdir", &*lower),
        ("upperdir", &upper),
        ("workdir", &work),
        ("userxattr", flag),
        ("volatile", flag),
    ];
    new_mount("overlay", &options, INERT)
}

/// A volatile mount leaves a mark that keeps the next one from starting. Package managers verify
/// what they take from a cache, so one that a crash has cut short does no harm.
fn forget_mount(work: &File) {
    let inner = by_descriptor(work).join("work");
    let _ = fs::set_permissions(&inner, Permissions::from_mode(0o700));
    let _ = fs::remove_dir_all(inner.join("incompat"));
}
