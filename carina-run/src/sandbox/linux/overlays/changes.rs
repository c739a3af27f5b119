//! The upper folder of a cache's overlay: what the workspace's commands have changed in it.

use std::ffi::OsString;
use std::fs::{self, Metadata};
use std::io::{self, ErrorKind};
use std::os::fd::OwnedFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use rustix::fs::{
    AtFlags, CWD, FileType, Mode, XattrFlags, lgetxattr, lremovexattr, lsetxattr, mknodat, unlinkat,
};

use super::HOME;
use crate::sandbox::Sandbox;
use crate::sandbox::caches::{Layer, SEEDED, if_due, last_change};
use crate::sandbox::linux::layout::own_caches;

/// Not every package manager leaves a trace at the top of its cache.
const COMPARE_AFTER: Duration = Duration::from_secs(60);
/// Marks a folder that was removed and made again, and so shows nothing of the host's.
const OPAQUE: &str = "user.overlay.opaque";

pub struct Changes<'a> {
    layer: Layer<'a>,
    pub upper: PathBuf,
    /// Its time is that of the last comparison with the host's cache.
    compared: PathBuf,
}

impl<'a> Changes<'a> {
    pub fn of(layer: Layer<'a>, folder: &Path, sandbox: &Sandbox) -> io::Result<Self> {
        let upper = match layer.is_usual() {
            true => folder.join(HOME).join(layer.cache.kind.default),
            false => folder.join(layer.name()),
        };
        if !upper.exists() {
            fs::create_dir_all(&upper)?;
            // Where the first layout of this folder kept them.
            if layer.part.is_none() {
                let _ = fs::rename(folder.join(layer.cache.name()), &upper);
            }
            // Where they were while the host had no such cache. Commands can plant links there,
            // but a link cannot be renamed over a folder.
            let caches = own_caches(sandbox);
            let own = layer.cache.own_copy(&caches);
            if layer.part.is_none() && own.parent() == Some(&caches) && !own.join(SEEDED).exists() {
                let _ = fs::rename(own, &upper);
            }
        }
        Ok(Self { layer, upper, compared: folder.join(format!("{}.compared", layer.name())) })
    }

    /// `in_use` is its mount, if a running command has one.
    pub fn prepare(&self, in_use: Option<&OwnedFd>) -> io::Result<()> {
        let Layer { cache, host, part } = self.layer;
        let top = Vec::from_iter(fs::read_dir(host)?.flatten());
        if in_use.is_none() {
            let times = top.iter().flat_map(fs::DirEntry::metadata).chain(host.metadata());
            self.compare(times.flat_map(|about| about.modified()).max())?;
        }
        if part.is_some() {
            return Ok(());
        }
        let found = top.iter().map(fs::DirEntry::file_name);
        let found = found.filter(|name| cache.kind.is_credential(&name.to_string_lossy()));
        for name in cache.kind.credentials.iter().map(OsString::from).chain(found) {
            let path = self.upper.join(&name);
            if let Some(mount) = in_use.filter(|_| path.symlink_metadata().is_err()) {
                // It may have the host's file cached, and would not notice a whiteout made behind it.
                let _ = unlinkat(mount, &name, AtFlags::empty());
            }
            white_out(&path, in_use.is_none())?;
        }
        Ok(())
    }

    fn compare(&self, host_changed: Option<SystemTime>) -> io::Result<()> {
        let Layer { cache, host, part } = self.layer;
        // The host's credentials never show, so the workspace's own have nothing to give way to.
        let is_own =
            |name: &str| cache.kind.credentials.contains(&name) || cache.kind.is_credential(name);
        if_due(&self.compared, host_changed, COMPARE_AFTER, || {
            give_way(&self.upper, host, &|name| part.is_none() && is_own(name));
            Ok(())
        })
    }
}

/// Takes away what hides something newer of the host's, such as an index that lists more versions.
fn give_way(upper: &Path, host: &Path, stays: &dyn Fn(&str) -> bool) {
    let changed = |about: &Metadata| (about.ctime(), about.ctime_nsec());
    for entry in fs::read_dir(upper).into_iter().flatten().flatten() {
        let (path, below) = (entry.path(), host.join(entry.file_name()));
        let (Ok(theirs), Ok(own)) = (below.symlink_metadata(), entry.metadata()) else { continue };
        if stays(&entry.file_name().to_string_lossy()) {
            continue;
        } else if own.is_dir() && theirs.is_dir() {
            let is_replaced = lgetxattr(&path, OPAQUE, &mut [0; 1]).is_ok();
            if !is_replaced || last_change(&below, 2) > own.created().ok() {
                let _ = lremovexattr(&path, OPAQUE);
                give_way(&path, &below, &|_| false);
            }
        } else if changed(&theirs) > changed(&own) {
            let _ = fs::remove_file(path);
        }
    }
}

/// Hides the host's file for good, however the host replaces it.
fn white_out(path: &Path, is_unused: bool) -> io::Result<()> {
    match path.symlink_metadata() {
        // What a grant of the host's file was mounted on.
        Ok(about) if is_unused && about.is_file() && about.len() == 0 => fs::remove_file(path)?,
        Ok(about) if about.is_dir() => {
            return Ok(lsetxattr(path, OPAQUE, b"y", XattrFlags::empty())?);
        }
        Ok(_) => return Ok(()),
        Err(cause) if cause.kind() == ErrorKind::NotFound => {}
        Err(cause) => return Err(cause),
    }
    Ok(mknodat(CWD, path, FileType::CharacterDevice, Mode::empty(), 0)?)
}
