//! Reads one version of a file.

use std::fs::File;
use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use carina_scan::Kind;
use carina_schemas::{Context, Error, Result};
use carina_workspace::Root;
use nix::fcntl::{OFlag, readlinkat};
use rustix::buffer::spare_capacity;

use crate::pair::{Mode, Side};

const MAX_FILE_BYTES: u64 = 1 << 30;
const CACHE_LINE: usize = 64;

/// Can be read into again, which spares allocating for each file.
#[derive(Default)]
pub struct Source {
    buffer: Vec<u8>,
    /// The kernel copies several times faster to the start of a cache line.
    start: usize,
    /// A pipe has none.
    pub mode: Option<Mode>,
}

impl Source {
    pub fn read(&mut self, file: File, name: &Path) -> Result<()> {
        let too_large = || Error::new("too_large", format!("{} is over 1 GiB", name.display()));
        let metadata = file.metadata().context(name.display())?;
        if metadata.len() > MAX_FILE_BYTES {
            return Err(too_large());
        }
        self.mode = metadata.is_file().then(|| Mode::of_file(metadata.mode()));
        self.buffer.clear();
        self.buffer.reserve(metadata.len() as usize + 2 * CACHE_LINE);
        self.start = self.buffer.as_ptr().align_offset(CACHE_LINE);
        self.buffer.resize(self.start, 0);
        let length =
            rustix::io::read(&file, spare_capacity(&mut self.buffer)).context(name.display())?;
        if length as u64 != metadata.len() {
            file.take(MAX_FILE_BYTES + 1).read_to_end(&mut self.buffer).context(name.display())?;
        }
        if (self.buffer.len() - self.start) as u64 > MAX_FILE_BYTES {
            Err(too_large())
        } else {
            Ok(())
        }
    }

    /// Reads what a walk of `root` listed, through no link.
    pub fn read_entry(&mut self, root: &Root, path: &Path, kind: Kind) -> Result<()> {
        let failed = |cause| Error::io(root.path().join(path).display(), io::Error::from(cause));
        let open = |flags| root.open_at(path, flags, nix::sys::stat::Mode::empty()).map_err(failed);
        if kind == Kind::Link {
            let target =
                readlinkat(open(OFlag::O_PATH | OFlag::O_NOFOLLOW)?, "").map_err(failed)?;
            *self =
                Self { buffer: target.into_encoded_bytes(), start: 0, mode: Some(Mode::Symlink) };
            return Ok(());
        }
        self.read(open(OFlag::O_RDONLY | OFlag::O_NONBLOCK | OFlag::O_NOCTTY)?.into(), path)
    }

    pub fn side<'a>(&'a self, path: &'a Path) -> Side<'a> {
        let mode = self.mode.unwrap_or(Mode::File);
        Side { path: path.as_os_str().as_bytes(), mode, content: &self.buffer[self.start..] }
    }
}
