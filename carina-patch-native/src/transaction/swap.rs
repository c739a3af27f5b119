//! Swaps staged files in, and out again.

use std::collections::HashSet;
use std::io::{self, ErrorKind};
use std::os::fd::AsFd;
use std::path::Path;

use carina_schemas::{Context, Error, Result};
use rustix::fs::{self, Mode};
use rustix::io::Errno;

use super::{Transaction, rename};
use crate::folders::Folder;
use crate::parallel;
use crate::state::Stamp;
use crate::tree::changed_meanwhile;

/// Where one step stands.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Swap {
    Pending,
    Made,
    /// Somebody has edited the file since a crash.
    LeftAlone,
}

impl Transaction<'_> {
    /// Makes the pending swaps durably. `stamps` are those that the old files must still have.
    pub(super) fn swap_in(&self, swaps: &mut [Swap], stamps: &[Option<Stamp>]) -> Result<()> {
        let folders = &self.record.manifest.folders;
        // Files go before their folders do, and before folders take their names.
        for deleting in [true, false] {
            let due = swaps.iter_mut().enumerate().filter(|(index, swap)| {
                **swap == Swap::Pending && self.steps()[*index].after.is_none() == deleting
            });
            parallel::each(due, |(index, swap)| self.swap_checked(index, swap, stamps[index]))?;
            if deleting {
                self.replace_folders(&self.folders_in_the_way(), &folders.made)?;
            }
        }
        // Last, because bringing a folder back would take space.
        self.replace_folders(&folders.removed, &[])?;
        self.sync()
    }

    fn swap_checked(&self, index: usize, swap: &mut Swap, stamp: Option<Stamp>) -> Result<()> {
        let path = &self.steps()[index].path;
        self.swap(index, true).map_err(|cause| match cause.kind() {
            ErrorKind::NotFound | ErrorKind::AlreadyExists => changed_meanwhile(path),
            _ => Error::io(path.display(), cause),
        })?;
        *swap = Swap::Made;
        // What was swapped out must be what was read, or another writer's work would go.
        if stamp.is_some()
            && self.tree.stat(&self.temporary(index))?.as_ref().map(Stamp::of) != stamp
        {
            return Err(changed_meanwhile(path));
        }
        Ok(())
    }

    /// Takes back the swaps that were made, durably.
    pub(super) fn swap_out(&self, swaps: &mut [Swap]) -> Result<()> {
        let folders = &self.record.manifest.folders;
        for deleting in [false, true] {
            for (index, step) in self.steps().iter().enumerate() {
                if swaps[index] == Swap::Made && step.after.is_none() == deleting {
                    self.swap(index, false).context(step.path.display())?;
                    swaps[index] = Swap::Pending;
                }
            }
            if !deleting {
                self.replace_folders(&folders.made, &folders.removed)?;
            }
        }
        self.sync()
    }

    pub(super) fn swap(&self, index: usize, forward: bool) -> io::Result<()> {
        let (step, temporary) = (&self.steps()[index], self.temporary(index));
        match (step.before.is_some(), step.after.is_some()) {
            (true, true) => rename::exchange(self.tree, &temporary, &step.path),
            (deletes, _) if deletes == forward => {
                rename::to_free_name(self.tree, &step.path, &temporary)
            }
            _ => rename::to_free_name(self.tree, &temporary, &step.path),
        }
    }

    /// The folders whose place a file takes, and those in them.
    fn folders_in_the_way(&self) -> Vec<Folder> {
        let created = self.steps().iter().filter(|step| step.before.is_none());
        let created: HashSet<&Path> = created.map(|step| &*step.path).collect();
        let removed = self.record.manifest.folders.removed.iter();
        removed
            .filter(|folder| folder.path.ancestors().any(|path| created.contains(path)))
            .cloned()
            .collect()
    }

    fn replace_folders(&self, remove: &[Folder], make: &[Folder]) -> Result<()> {
        for Folder { path, .. } in remove.iter().rev() {
            rename::remove_folder(self.tree, path).context(path.display())?;
        }
        make.iter().try_for_each(|folder| self.make_folder(folder).context(folder.path.display()))
    }

    fn make_folder(&self, Folder { path, attributes }: &Folder) -> io::Result<()> {
        let (parent, name) = self.tree.locate(path)?;
        let permissions = if attributes.is_some() { 0o700 } else { 0o777 };
        if !self.tree.is_folder(path) {
            fs::mkdirat(parent, name, Mode::from_raw_mode(permissions))?;
        }
        let Some(attributes) = attributes else { return Ok(()) };
        match attributes.write(self.tree.folder(path)?.as_fd()) {
            // Files must not stay lost because their folder cannot be given back to another user.
            Ok(()) | Err(Errno::PERM) => Ok(()),
            Err(cause) => Err(cause.into()),
        }
    }
}
