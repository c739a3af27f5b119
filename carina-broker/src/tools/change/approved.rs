//! Protected files that a patch wrote with the operator's approval.
//!
//! When a command ends, its sandbox takes away each protected file that appeared meanwhile, because
//! it cannot tell who wrote it. The broker can, and puts its own back.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;

use carina_policy::{Grant, Need};
use carina_schemas::patch::{FileChange, path_from_wire};
use carina_schemas::run::ProtectedChange;
use carina_workspace::Root;
use nix::fcntl::OFlag;
use nix::sys::stat::Mode;
use parking_lot::Mutex;

use crate::stamps::sha256;

/// The hash of each such file as it was written.
#[derive(Default)]
pub struct ApprovedWrites(Mutex<HashMap<PathBuf, String>>);

impl ApprovedWrites {
    pub fn note(&self, grant: &Grant, files: &[FileChange]) {
        for need in grant.approved() {
            let Need::Write { path, .. } = need else { continue };
            let written =
                files.iter().find(|file| *path == *file.path).and_then(|file| file.after.as_ref());
            match written {
                Some(version) => self.0.lock().insert(path.clone(), version.sha256.clone()),
                None => self.0.lock().remove(path),
            };
        }
    }

    /// Whether `change` took away exactly what was approved, which is now back in its place.
    pub fn put_back(&self, root: &Root, change: &ProtectedChange) -> bool {
        let attempt = || {
            let (path, kept) = (
                path_from_wire(&change.path, change.path_base64.as_deref()).ok()?,
                change.quarantine.as_ref()?,
            );
            let approved = self.0.lock().get(&path)?.clone();
            let about = fs::symlink_metadata(kept).ok().filter(fs::Metadata::is_file)?;
            let content = fs::read(kept).ok().filter(|content| sha256(content) == approved)?;
            let flags = OFlag::O_WRONLY | OFlag::O_CREAT | OFlag::O_TRUNC | OFlag::O_NONBLOCK;
            let mut file =
                File::from(root.open_at(&path, flags, Mode::S_IRUSR | Mode::S_IWUSR).ok()?);
            let permissions = fs::Permissions::from_mode(about.permissions().mode() & 0o777);
            file.write_all(&content)
                .and_then(|()| file.set_permissions(permissions))
                .and_then(|()| file.sync_all())
                .ok()
        };
        attempt().is_some()
    }
}
