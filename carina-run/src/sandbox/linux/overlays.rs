//! Lays a workspace's own changes over the host's package caches.
//!
//! Mounting an overlay takes as long as twenty other mounts, since the kernel tries out its work
//! folder on the disk. So caches in HOME are cut from one overlay of HOME, of which no more is shown.

mod changes;
mod lending;

use std::fs::{self, File, Permissions};
use std::io::{self, ErrorKind};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use rustix::fs::{Mode, OFlags, ResolveFlags, openat2};

use super::mount::{INERT, attach, copy_mount, new_mount};
use crate::sandbox::Sandbox;
use crate::sandbox::caches::Layer;
use changes::Changes;
pub use lending::Lender;

const FOLDER: &str = "overlays";
/// The folder of the changes, which is laid out as HOME is, and the work folder of HOME's overlay.
const HOME: &str = "home";

pub struct Overlays<'a> {
    sandbox: &'a Sandbox<'a>,
    folder: PathBuf,
    /// Once there is an overlay.
    pub lender: Option<Lender>,
    work_folders: Vec<File>,
    /// Once it has been tried. The kernel refuses it if anything is mounted in HOME.
    of_home: Option<Option<OwnedFd>>,
}

impl<'a> Overlays<'a> {
    pub fn new(sandbox: &'a Sandbox) -> Self {
        let folder = sandbox.state.join(FOLDER);
        Self { sandbox, folder, lender: None, work_folders: Vec::new(), of_home: None }
    }

    /// A mount to be attached before [`Self::finish`].
    pub fn mount(&mut self, layer: Layer) -> io::Result<OwnedFd> {
        let changes = Changes::of(layer, &self.folder, self.sandbox)?;
        let key = format!("{} {:?}", layer.name(), layer.host);
        let borrowed = self.lender()?.borrow(&key)?;
        changes.prepare(borrowed.as_ref())?;
        match borrowed {
            Some(mount) => Ok(mount),
            None => {
                let mount = self.mount_anew(layer, &changes.upper)?;
                self.lender()?.offer(key, &mount).map(|()| mount)
            }
        }
    }

    /// Lets the workspace's next command start.
    pub fn finish(&mut self) {
        self.lender.iter_mut().for_each(Lender::end_turn);
    }

    /// Does while the command runs what the next one would have to do before it starts.
    pub fn tidy(&self) {
        self.work_folders.iter().for_each(forget_mount);
    }

    fn lender(&mut self) -> io::Result<&mut Lender> {
        let lender = self.lender.take().map_or_else(|| Lender::take_turn(&self.folder), Ok)?;
        Ok(self.lender.insert(lender))
    }

    fn mount_anew(&mut self, layer: Layer, upper: &Path) -> io::Result<OwnedFd> {
        let (home, below_home) = (&self.sandbox.home, layer.cache.kind.default);
        let is_in_home = layer.is_usual()
            && layer.host == home.join(below_home)
            && layer.host.metadata()?.dev() == home.metadata()?.dev();
        if is_in_home && self.of_home.is_none() {
            self.of_home = Some(self.overlay_home().ok());
        }
        match self.of_home.as_ref().and_then(Option::as_ref).filter(|_| is_in_home) {
            Some(whole) => {
                let (flags, resolve) = (OFlags::PATH | OFlags::CLOEXEC, ResolveFlags::NO_SYMLINKS);
                copy_mount(&openat2(whole, below_home, flags, Mode::empty(), resolve)?, INERT)
            }
            None => self.overlay(layer.host, upper, &layer.name()),
        }
    }

    fn overlay_home(&mut self) -> io::Result<OwnedFd> {
        let whole = self.overlay(&self.sandbox.home, &self.folder.join(HOME), HOME)?;
        // Before Linux 6.15 only an attached mount can be copied. This place goes with the old root.
        let place = self.work_folders.last().ok_or(ErrorKind::NotFound)?;
        attach(&whole, place)?;
        Ok(whole)
    }

    fn overlay(&mut self, lower: &Path, upper: &Path, name: &str) -> io::Result<OwnedFd> {
        let work = by_descriptor(&self.lender()?.slot).join(name);
        let work = File::open(&work).or_else(|_| fs::create_dir(&work).and(File::open(&work)))?;
        forget_mount(&work);
        let mounted = stack([&File::open(lower)?, &File::open(upper)?, &work]);
        self.work_folders.push(work);
        mounted
    }
}

/// Has the overlays of the workspace's running commands show what the host has now.
pub fn refresh_overlays(state: &Path) {
    lending::refresh(&state.join(FOLDER));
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
