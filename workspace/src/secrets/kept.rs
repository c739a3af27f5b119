//! Secret files that their names no longer give away.
//!
//! A sandboxed command cannot touch a secret, but it can move the folder around it, or write an
//! index that claims to track it. The sandbox then keeps the file's new path here, and it stays hidden.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use carina_schemas::{Context, Error, Result};

use crate::state;

/// Followed by the paths, each ended by a zero byte.
const HEADER: &[u8] = b"carina-kept-secrets 1\n";
const FILE: &str = "kept-secrets";

/// The paths, relative to the canonical `root`. One lapses when its file is gone.
pub fn kept(root: &Path) -> Result<Vec<PathBuf>> {
    let file = state::workspace_dir(root)?.join(FILE);
    let content = match fs::read(&file) {
        Err(cause) if cause.kind() == io::ErrorKind::NotFound => return Ok(Vec::new()),
        other => other.context(file.display())?,
    };
    let paths = content.strip_prefix(HEADER).ok_or_else(|| {
        Error::new("unknown_format", format!("{}: not a list of kept secrets", file.display()))
    })?;
    let paths = paths.split(|&byte| byte == 0).filter(|path| !path.is_empty());
    let paths = paths.map(|path| PathBuf::from(OsStr::from_bytes(path)));
    // Behind a folder that cannot be searched, the file may well be there.
    Ok(paths.filter(|path| root.join(path).try_exists().unwrap_or(true)).collect())
}

pub fn keep(root: &Path, paths: &[PathBuf]) -> Result<()> {
    update(root, |kept| kept.extend_from_slice(paths))
}

/// Leaves it to the file's name and to git again whether it is a secret.
pub fn release(root: &Path, path: &Path) -> Result<()> {
    update(root, |kept| kept.retain(|kept| kept != path))
}

fn update(root: &Path, change: impl FnOnce(&mut Vec<PathBuf>)) -> Result<()> {
    let folder = state::workspace_dir(root)?;
    state::create_private(&folder)?;
    let lock = File::create(folder.join(FILE).with_extension("lock")).context(folder.display())?;
    lock.lock().context(folder.display())?;
    let mut paths = kept(root)?;
    change(&mut paths);
    paths.sort();
    paths.dedup();
    let entries = paths.iter().flat_map(|path| [path.as_os_str().as_bytes(), b"\0"]);
    let content = [HEADER].into_iter().chain(entries).collect::<Vec<_>>().concat();
    let staged = folder.join(FILE).with_extension("new");
    fs::write(&staged, content)
        .and_then(|()| fs::rename(&staged, folder.join(FILE)))
        .context(staged.display())
}
