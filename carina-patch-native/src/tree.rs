//! Reads the files beneath the root, by resolved paths and through no link.

use std::ffi::OsStr;

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;
use std::sync::Mutex;

use carina_schemas::{Context, Error, Result};
use carina_workspace::Root;
use nix::errno::Errno;
use nix::fcntl::OFlag;
use rustix::buffer::spare_capacity;
use rustix::fs::{self, AtFlags, FileType, Stat};

use crate::limits;
use crate::state::{Attributes, Kind, Stamp, State};

/// A path is relative to the root, or absolute where a plan was allowed to leave it.
pub struct Tree {
    pub root: Root,
    held: Mutex<Option<OwnedFd>>,
}

/// A file or link as it was read.
pub struct Found {
    pub state: State,
    pub content: Vec<u8>,
    pub stamp: Stamp,
    pub has_other_links: bool,
}

impl Tree {
    pub fn new(root: Root) -> Self {
        Self { root, held: Mutex::default() }
    }

    /// Holds on to a file that is about to be deleted. Freeing its blocks can take as long as a
    /// sync, and then waits until the tree is dropped, which may be after the result is printed.
    pub fn delay_freeing(&self, path: &Path) {
        if let Ok(mut held) = self.held.lock() {
            *held = self.open(path, OFlag::O_PATH).ok();
        }
    }

    fn open(&self, path: &Path, flags: OFlag) -> nix::Result<OwnedFd> {
        let mode = nix::sys::stat::Mode::empty();
        match path.strip_prefix("/") {
            Ok(path) => {
                Root::open(Path::new("/")).or(Err(Errno::EACCES))?.open_at(path, flags, mode)
            }
            Err(_) => self.root.open_at(path, flags, mode),
        }
    }

    /// A folder, to list or sync.
    pub fn folder(&self, path: &Path) -> io::Result<OwnedFd> {
        Ok(self.open(path, OFlag::O_RDONLY | OFlag::O_DIRECTORY)?)
    }

    /// The folder that holds `path`, and its name there.
    pub fn locate<'p>(&self, path: &'p Path) -> io::Result<(OwnedFd, &'p OsStr)> {
        let (folder, name) = path.parent().zip(path.file_name()).ok_or(Errno::EISDIR)?;
        Ok((self.open(folder, OFlag::O_PATH | OFlag::O_DIRECTORY)?, name))
    }

    pub fn stat(&self, path: &Path) -> Result<Option<Stat>> {
        let stat = self
            .locate(path)
            .and_then(|(folder, name)| Ok(fs::statat(folder, name, AtFlags::SYMLINK_NOFOLLOW)?));
        unless_absent(stat).context(path.display())
    }

    pub fn is_folder(&self, path: &Path) -> bool {
        self.open(path, OFlag::O_PATH | OFlag::O_DIRECTORY).is_ok()
    }

    /// The file or link at `path`. A folder counts as none.
    pub fn read(&self, path: &Path) -> Result<Option<Found>> {
        // Opening a FIFO must not wait for a writer.
        let file = match self.open(path, OFlag::O_RDONLY | OFlag::O_NONBLOCK | OFlag::O_NOCTTY) {
            Ok(file) => file,
            Err(Errno::ELOOP) => {
                return unless_absent(self.read_link(path)).context(path.display());
            }
            Err(Errno::ENOENT | Errno::ENOTDIR) => return Ok(None),
            Err(cause) => return Err(Error::io(path.display(), cause)),
        };
        let stat = fs::fstat(&file).context(path.display())?;
        match FileType::from_raw_mode(stat.st_mode) {
            FileType::RegularFile => {}
            FileType::Directory => return Ok(None),
            _ => {
                return Err(Error::new(
                    "not_a_file",
                    format!("{} is not a regular file", path.display()),
                ));
            }
        }
        limits::check_size(path.display(), stat.st_size as usize, limits::FILE_BYTES)?;
        let attributes = Attributes::read(file.as_fd(), &stat).context(path.display())?;
        // Whatever is written from now on changes the stamp.
        let size = stat.st_size as usize;
        let mut content = Vec::with_capacity(size);
        while content.len() < size {
            if rustix::io::read(&file, spare_capacity(&mut content)).context(path.display())? == 0 {
                return Err(changed_meanwhile(path));
            }
        }
        Ok(Some(found(content, Kind::File(attributes), &stat)))
    }

    pub fn state(&self, path: &Path) -> Result<Option<State>> {
        Ok(self.read(path)?.map(|found| found.state))
    }

    fn read_link(&self, path: &Path) -> io::Result<Found> {
        let (folder, name) = self.locate(path)?;
        let stat = fs::statat(&folder, name, AtFlags::SYMLINK_NOFOLLOW)?;
        Ok(found(fs::readlinkat(&folder, name, Vec::new())?.into_bytes(), Kind::Symlink, &stat))
    }
}

fn found(content: Vec<u8>, kind: Kind, stat: &Stat) -> Found {
    let state = State::of([&content[..]], kind);
    Found { state, content, stamp: Stamp::of(stat), has_other_links: stat.st_nlink > 1 }
}

/// `None` if the path, or a folder on the way to it, is not there.
pub fn unless_absent<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result.as_ref().err().and_then(io::Error::raw_os_error).map(Errno::from_raw) {
        Some(Errno::ENOENT | Errno::ENOTDIR | Errno::ELOOP) => Ok(None),
        _ => result.map(Some),
    }
}

pub const CHANGED_MEANWHILE: &str = "concurrent_change";

pub fn changed_meanwhile(path: &Path) -> Error {
    Error::new(CHANGED_MEANWHILE, format!("{} is being changed by another program", path.display()))
        .with_hint("try again when it has finished")
}
