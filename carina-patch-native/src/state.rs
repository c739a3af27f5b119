//! What a path holds, apart from the content itself.

use std::os::fd::BorrowedFd;

use carina_diff::pair::Mode;
use carina_schemas::patch::Version;
use rustix::fs::{self, Gid, Stat, Uid, XattrFlags};
use rustix::io::{Errno, Result};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

/// Set on a new file by its folder's default ACL.
const ACL: &str = "system.posix_acl_access";
/// These vouch for the old content, and the kernel drops or renews them on any write.
const BOUND_TO_CONTENT: [&[u8]; 3] = [b"security.capability", b"security.ima", b"security.evm"];

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct State {
    pub sha256: String,
    pub size: u64,
    pub kind: Kind,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    File(Attributes),
    /// A file whose permissions are left to the umask.
    NewFile {
        executable: bool,
    },
    Symlink,
}

/// What a file or folder keeps when it is replaced.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Attributes {
    pub permissions: u32,
    /// User and group. A copy belongs to whoever makes it.
    pub owner: Option<(u32, u32)>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub extended: Vec<(Vec<u8>, Vec<u8>)>,
}

/// Changes whenever somebody writes or replaces a file, but not when it is renamed or linked.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stamp([i128; 5]);

impl Stamp {
    pub fn of(stat: &Stat) -> Self {
        let Stat { st_ino, st_size, st_mode, st_mtime, st_mtime_nsec, .. } = *stat;
        Self([st_ino.into(), st_size.into(), st_mode.into(), st_mtime.into(), st_mtime_nsec.into()])
    }
}

impl State {
    pub fn of<'a>(content: impl IntoIterator<Item = &'a [u8]>, kind: Kind) -> Self {
        let (mut hasher, mut size) = (Sha256::new(), 0);
        for piece in content {
            hasher.update(piece);
            size += piece.len() as u64;
        }
        Self { sha256: hex::encode(hasher.finalize()), size, kind }
    }

    pub fn version(&self) -> Version {
        let mode = self.kind.mode().as_str().to_owned();
        Version { sha256: self.sha256.clone(), size: self.size, mode }
    }
}

/// Whether two paths hold the same content with the same permissions, or both hold nothing.
pub fn agree(a: Option<&State>, b: Option<&State>) -> bool {
    match (a, b) {
        (Some(a), Some(b)) => a.sha256 == b.sha256 && a.kind.agrees_with(&b.kind),
        _ => a.is_none() && b.is_none(),
    }
}

impl Kind {
    pub fn mode(&self) -> Mode {
        match self {
            Self::File(attributes) => Mode::of_file(attributes.permissions),
            Self::NewFile { executable: true } => Mode::Executable,
            Self::NewFile { executable: false } => Mode::File,
            Self::Symlink => Mode::Symlink,
        }
    }

    pub fn agrees_with(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::File(a), Self::File(b)) => a.permissions == b.permissions,
            _ => self.mode() == other.mode(),
        }
    }

    /// Whoever may read the file may then run it, or nobody may.
    pub fn set_executable(&mut self, wanted: bool) {
        let differs = wanted != (self.mode() == Mode::Executable);
        match self {
            Self::File(Attributes { permissions, .. }) if differs && wanted => {
                *permissions |= (*permissions & 0o444) >> 2 | 0o100;
            }
            Self::File(Attributes { permissions, .. }) if differs => *permissions &= !0o111,
            Self::NewFile { executable } => *executable = wanted,
            _ => {}
        }
    }
}

impl Attributes {
    pub fn read(file: BorrowedFd, stat: &Stat) -> Result<Self> {
        let names = match fs::flistxattr_query(file) {
            Ok(0) | Err(Errno::NOTSUP) => Vec::new(),
            _ => filled(|buffer| fs::flistxattr(file, buffer))?,
        };
        let names = names.split(|&byte| byte == 0);
        let extended = names
            .filter(|name| !name.is_empty() && !BOUND_TO_CONTENT.contains(name))
            .map(|name| Ok((name.to_vec(), filled(|buffer| fs::fgetxattr(file, name, buffer))?)))
            .collect::<Result<_>>()?;
        let owner = Some((stat.st_uid, stat.st_gid));
        Ok(Self { permissions: stat.st_mode & 0o7777, owner, extended })
    }

    /// Gives them to a file that was just made.
    pub fn write(&self, file: BorrowedFd) -> Result<()> {
        let fresh = Self::read(file, &fs::fstat(file)?)?;
        if let Some((user, group)) = self.owner.filter(|_| self.owner != fresh.owner) {
            fs::fchown(file, Some(Uid::from_raw(user)), Some(Gid::from_raw(group)))?;
        }
        if fresh.has(ACL) && !self.has(ACL) {
            fs::fremovexattr(file, ACL)?;
        }
        for (name, value) in self.extended.iter().filter(|pair| !fresh.extended.contains(pair)) {
            fs::fsetxattr(file, &name[..], value, XattrFlags::empty())?;
        }
        // Last, because a change of owner clears the set-id bits.
        fs::fchmod(file, fs::Mode::from_raw_mode(self.permissions))
    }

    fn has(&self, wanted: &str) -> bool {
        self.extended.iter().any(|(name, _)| name == wanted.as_bytes())
    }
}

/// What `call` puts into a buffer that has room for any attribute, or for all their names.
fn filled(call: impl Fn(&mut [u8]) -> Result<usize>) -> Result<Vec<u8>> {
    const XATTR_SIZE_MAX: usize = 64 << 10;
    let mut buffer = vec![0; XATTR_SIZE_MAX];
    let length = call(&mut buffer)?;
    Ok(buffer[..length].to_vec())
}
