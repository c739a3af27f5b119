//! A fork as a copy of every file, for a machine that has no overlays.

use std::collections::{BTreeSet, HashMap};
use std::fs::{self, File, Metadata};
use std::io::{self, ErrorKind};
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use carina_schemas::{Context, Error, Result};
use carina_workspace::{Root, Stamp, Visibility, VisibilityArgs, state};
use nix::fcntl::OFlag;
use nix::sys::stat::Mode;
use rayon::prelude::*;

use super::folders::{is_git, walk};
use super::ties;
use crate::pipeline::Call;

pub struct Copy {
    place: PathBuf,
    /// Of each file and link, as it was made.
    stamps: HashMap<PathBuf, Stamp>,
}

impl Copy {
    /// If it is `displaced`, it will not appear at the workspace's path.
    pub fn make(call: &Call, place: &Path, displaced: bool) -> Result<Self> {
        let (root, limit_mb) = (&call.workspace().root, call.settings.config.forks.max_copy_mb);
        let (mut entries, mut bytes) = (Vec::new(), 0);
        walk(root.path(), |path, about| {
            bytes += about.len();
            if bytes >> 20 >= limit_mb {
                let message = format!(
                    "there are no overlays here, and the workspace is over {limit_mb} MiB to copy"
                );
                return Err(Error::new("too_large", message)
                    .with_hint("raise `forks.max_copy_mb` in config.toml"));
            }
            if displaced {
                ties::check_entry(root.path(), path, about)?;
            }
            entries.push((path.to_owned(), about.clone()));
            Ok(true)
        })?;
        let (folders, files): (Vec<_>, Vec<_>) =
            entries.into_iter().partition(|(_, about)| about.is_dir());
        state::create_private(place)?;
        folders
            .iter()
            .try_for_each(|(path, _)| fs::create_dir(place.join(path)).context(path.display()))?;

        // In a copy a command can move the folder around a masked file, so there must be nothing in it.
        let visibility =
            Visibility::new(&VisibilityArgs { only: Vec::new(), ..call.visibility() })?;
        let copy = |(path, about): (PathBuf, Metadata)| {
            let target = place.join(&path);
            let copied = call
                .cancel()
                .check()
                .map(|()| copy_entry(root, &path, &about, &target, visibility.allows(&path)));
            match copied.map(|copied| copied.and_then(|()| target.symlink_metadata())) {
                Ok(Err(cause))
                    if matches!(
                        cause.kind(),
                        ErrorKind::NotFound | ErrorKind::PermissionDenied
                    ) =>
                {
                    None
                }
                made => Some(
                    made.and_then(|made| made.context(path.display()))
                        .map(|made| (path, Stamp::from(&made))),
                ),
            }
        };
        let stamps = files.into_par_iter().filter_map(copy).collect::<Result<_>>()?;
        for (path, about) in folders.iter().rev() {
            fs::set_permissions(place.join(path), about.permissions()).context(path.display())?;
        }
        Ok(Self { place: place.to_owned(), stamps })
    }

    pub fn written(&self) -> Result<BTreeSet<PathBuf>> {
        let outside_git = self.stamps.keys().filter(|path| !path.ancestors().any(is_git));
        let mut written: BTreeSet<_> = outside_git.cloned().collect();
        walk(&self.place, |path, about| {
            if self.stamps.get(path) == Some(&Stamp::from(about)) {
                written.remove(path);
            } else if !about.is_dir() {
                written.insert(path.to_owned());
            }
            Ok(!is_git(path))
        })?;
        Ok(written)
    }
}

/// Build tools go by the time of the last write, so that is kept. A FIFO or a socket is left out.
fn copy_entry(
    root: &Root,
    path: &Path,
    about: &Metadata,
    target: &Path,
    with_content: bool,
) -> io::Result<()> {
    if about.is_symlink() {
        return symlink(fs::read_link(root.path().join(path))?, target);
    } else if !about.is_file() {
        return Ok(());
    }
    let mut source =
        File::from(root.open_at(path, OFlag::O_RDONLY | OFlag::O_NONBLOCK, Mode::empty())?);
    let mut copy = File::create_new(target)?;
    if with_content {
        io::copy(&mut source, &mut copy)?;
    }
    copy.set_permissions(about.permissions())?;
    copy.set_modified(about.modified()?)
}
