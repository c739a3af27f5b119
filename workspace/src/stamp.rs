//! Telling that a file has changed, without reading it.

use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use nix::sys::stat::FileStat;
use serde::{Deserialize, Serialize};

/// Changes whenever a file does, unless both happen within one tick of the file system's clock.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stamp {
    pub inode: u64,
    pub size: u64,
    /// The time of the last change of any kind, which no program can set back.
    pub changed: (i64, i64),
}

impl Stamp {
    pub fn of(status: &FileStat) -> Self {
        let changed = (status.st_ctime, status.st_ctime_nsec);
        Self { inode: status.st_ino, size: status.st_size as u64, changed }
    }

    pub fn changed_at(&self) -> SystemTime {
        UNIX_EPOCH + Duration::new(self.changed.0.max(0) as u64, self.changed.1 as u32)
    }

    /// Whether any further write would change it.
    pub fn is_settled(&self) -> bool {
        let tick = Duration::from_millis(if self.changed.1 == 0 { 2000 } else { 20 });
        SystemTime::now() > self.changed_at() + tick
    }
}

impl From<&Metadata> for Stamp {
    fn from(about: &Metadata) -> Self {
        let changed = (about.ctime(), about.ctime_nsec());
        Self { inode: about.ino(), size: about.size(), changed }
    }
}
