//! Mounts over paths that are in view: masks on hidden ones, read-only copies on protected ones.

use std::io::{self, ErrorKind};
use std::os::fd::OwnedFd;
use std::path::Path;

use carina_schemas::{Context, Result};
use rustix::fs::{AtFlags, StatxAttributes, StatxFlags, statx};

use super::mount::{INERT, READ_ONLY, attach, copy_mount, is_folder, new_mount};
use super::open_without_links;
use crate::sandbox::view::{Access, View};

pub fn list(view: &View) -> impl Iterator<Item = (&Path, Access)> {
    let is_cover = |&(path, access): &(&Path, Access)| {
        matches!(access, Access::Hidden | Access::Protected | Access::Pinned) && path != view.home
    };
    view.entries().filter(is_cover)
}

pub fn apply(view: &View) -> Result<()> {
    cover_all(view, |_| Ok(true))
}

/// A mount is lost when the host replaces its file by renaming, as editors do to save.
pub fn renew(view: &View) -> Result<()> {
    cover_all(view, |place| {
        let about = statx(place, "", AtFlags::EMPTY_PATH, StatxFlags::empty())?;
        Ok(!about.stx_attributes.contains(StatxAttributes::MOUNT_ROOT))
    })
}

fn cover_all(view: &View, is_bare: impl Fn(&OwnedFd) -> io::Result<bool>) -> Result<()> {
    for (path, access) in list(view) {
        let covered = open_without_links(path)
            .and_then(|place| if is_bare(&place)? { cover(&place, access) } else { Ok(()) });
        match covered {
            Err(cause)
                if matches!(cause.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => {}
            other => other.context(format_args!("covering {}", path.display()))?,
        }
    }
    Ok(())
}

fn cover(place: &OwnedFd, access: Access) -> io::Result<()> {
    let cover = match access {
        Access::Hidden if is_folder(place)? => {
            new_mount("tmpfs", &[("mode", "0".as_ref())], READ_ONLY)?
        }
        // A device on a mount that forbids devices: nobody can open it, not even root, and git
        // will not commit it. An empty file would pass for the real one.
        Access::Hidden => copy_mount(&open_without_links("/dev/null".as_ref())?, READ_ONLY)?,
        Access::Pinned => copy_mount(place, INERT)?,
        _ => copy_mount(place, READ_ONLY)?,
    };
    attach(&cover, place)
}
