//! A fork of the workspace: a mount namespace in which its own path shows other files.

use std::fs::{self, File};
use std::io;
use std::os::fd::OwnedFd;
use std::path::Path;

use carina_schemas::{Context, Error, Result};
use nix::sched::CloneFlags;
use rustix::mount::{self, MountPropagationFlags};

use super::mount::{INERT, attach, copy_mount};
use super::namespaces::{Holder, unavailable};
use super::open_without_links;

pub enum Layers<'a> {
    /// What is written goes to `upper` in this folder, and all else shows through.
    Overlay(&'a Path),
    /// This folder takes the workspace's place.
    Copy(&'a Path),
}

pub fn hold_fork(workspace: &Path, layers: Layers) -> Result<Holder> {
    Holder::start(CloneFlags::CLONE_NEWNS, || {
        let private = MountPropagationFlags::PRIVATE | MountPropagationFlags::REC;
        mount::mount_change("/", private).map_err(unavailable("making mounts private"))?;
        let mount = match layers {
            Layers::Overlay(folder) => overlay(workspace, folder).map_err(|cause| {
                let message = format!("{} cannot be overlaid: {cause}", workspace.display());
                Error::new("overlay_unavailable", message)
            })?,
            Layers::Copy(folder) => folder
                .canonicalize()
                .and_then(|folder| open_without_links(&folder))
                .and_then(|copy| copy_mount(&copy, INERT))
                .map_err(unavailable("mounting a copy"))?,
        };
        open_without_links(workspace)
            .and_then(|place| attach(&mount, &place))
            .context(workspace.display())
    })
}

fn overlay(workspace: &Path, folder: &Path) -> io::Result<OwnedFd> {
    let made =
        |name| fs::create_dir(folder.join(name)).and_then(|()| File::open(folder.join(name)));
    let layers = [File::open(workspace)?, made("upper")?, made("work")?];
    // The top of the overlay has the mode of its upper layer.
    layers[1].set_permissions(layers[0].metadata()?.permissions())?;
    super::overlays::stack(layers.each_ref())
}
