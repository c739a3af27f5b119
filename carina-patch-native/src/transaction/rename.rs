//! Renames that never destroy a file.

use std::io::Result;
use std::path::Path;

use rustix::fs::{self, AtFlags, RenameFlags};
use rustix::io::Errno;

use crate::tree::{Tree, unless_absent};

/// Fails if `to` exists.
pub fn to_free_name(tree: &Tree, from: &Path, to: &Path) -> Result<()> {
    let ((from_folder, from), (to_folder, to)) = (tree.locate(from)?, tree.locate(to)?);
    Ok(match fs::renameat_with(&from_folder, from, &to_folder, to, RenameFlags::NOREPLACE) {
        // NFS and many FUSE file systems know no flags.
        Err(Errno::INVAL) => match fs::statat(&to_folder, to, AtFlags::SYMLINK_NOFOLLOW) {
            Err(Errno::NOENT) => fs::renameat(&from_folder, from, &to_folder, to),
            found => found.and(Err(Errno::EXIST)),
        },
        renamed => renamed,
    }?)
}

/// Exchanges two files of one folder. `path` is never missing meanwhile.
pub fn exchange(tree: &Tree, temporary: &Path, path: &Path) -> Result<()> {
    let (folder, name) = tree.locate(path)?;
    let temporary = Path::new(temporary.file_name().unwrap_or_default());
    match fs::renameat_with(&folder, temporary, &folder, name, RenameFlags::EXCHANGE) {
        Err(Errno::INVAL) => {}
        exchanged => return Ok(exchanged?),
    }
    let spare = temporary.with_extension(SPARE);
    let _left_by_a_crash = fs::unlinkat(&folder, &spare, AtFlags::empty());
    fs::linkat(&folder, name, &folder, &spare, AtFlags::empty())?;
    let rename = |from: &Path, to: &Path| fs::renameat(&folder, from, &folder, to);
    if let Err(cause) = rename(temporary, name.as_ref()) {
        fs::unlinkat(&folder, &spare, AtFlags::empty())?;
        return Err(cause.into());
    }
    // A failed exchange must leave `path` as it was.
    Ok(rename(&spare, temporary).or_else(|cause| rename(&spare, name.as_ref()).and(Err(cause)))?)
}

/// The extension of the third name that an exchange needs where the kernel cannot do it.
const SPARE: &str = "old";

/// Removes a temporary file, if it is there.
pub fn remove(tree: &Tree, temporary: &Path) -> Result<()> {
    let unlink = |path: &Path| {
        let (folder, name) = tree.locate(path)?;
        Ok(fs::unlinkat(folder, name, AtFlags::empty())?)
    };
    if unless_absent(unlink(temporary))?.is_none() {
        unless_absent(unlink(&temporary.with_extension(SPARE)))?;
    }
    Ok(())
}

/// Removes a folder unless something is in it, is mounted on it, or has taken its place.
pub fn remove_folder(tree: &Tree, path: &Path) -> Result<()> {
    let removed = tree.locate(path).and_then(|(folder, name)| {
        match fs::unlinkat(folder, name, AtFlags::REMOVEDIR) {
            Err(Errno::NOTEMPTY | Errno::BUSY | Errno::ACCESS) => Ok(()),
            removed => Ok(removed?),
        }
    });
    unless_absent(removed).map(drop)
}
