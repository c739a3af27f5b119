//! Writes new contents under their temporary names.

use std::fs::File;
use std::io::Write;
use std::os::fd::AsFd;

use carina_schemas::{Context, Error, Result};
use rustix::fs::{self, Mode, OFlags};

use super::Transaction;
use crate::change::Change;
use crate::parallel;
use crate::state::{Kind, State};

impl Transaction<'_> {
    /// Makes all that the swaps rely on durable.
    pub(super) fn stage(&self, changes: &[&Change]) -> Result<()> {
        if self.is_bulk() {
            return self.stage_in_bulk(changes);
        }
        self.record.add_contents(changes, None)?;
        self.record.sync_with_name()?;
        let mut has_link = false;
        for (index, change) in changes.iter().enumerate() {
            match self.write(index, change)? {
                Some(file) => file.sync_all().context(change.step.path.display())?,
                None => has_link = true,
            }
        }
        // Recovery can only finish the job if the temporary names last too, and a link has nothing
        // but its folder to sync.
        if self.is_atomic() && !has_link { Ok(()) } else { self.sync() }
    }

    fn stage_in_bulk(&self, changes: &[&Change]) -> Result<()> {
        self.record.sync_with_name()?;
        parallel::each(changes.iter().enumerate(), |(index, change)| {
            self.write(index, change).map(drop)
        })?;
        // The record is filled while the disk takes the staged files.
        let (staged, recorded) = rayon::join(
            || self.sync(),
            || self.record.add_contents(changes, Some(self.tree)).and_then(|()| self.record.sync()),
        );
        staged.and(recorded).and_then(|()| self.sync())
    }

    /// Returns the staged file, unless it is a link or there is none.
    fn write(&self, index: usize, change: &Change) -> Result<Option<File>> {
        let Some(State { kind, .. }) = &change.step.after else { return Ok(None) };
        let temporary = &self.temporary(index);
        let subject = || change.step.path.display();
        let content = change.new_content();
        let (folder, name) = self.tree.locate(temporary).context(subject())?;
        let permissions = match kind {
            Kind::Symlink => {
                return fs::symlinkat(&*content, folder, name).map(|()| None).context(subject());
            }
            Kind::File(_) => 0o600,
            Kind::NewFile { executable: true } => 0o777,
            Kind::NewFile { executable: false } => 0o666,
        };
        let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
        let created = fs::openat(folder, name, flags, Mode::from_raw_mode(permissions));
        let mut file = File::from(created.context(subject())?);
        file.write_all(&content).context(subject())?;
        if let Kind::File(attributes) = kind {
            attributes.write(file.as_fd()).map_err(|cause| {
                Error::io(
                    format_args!("{}: its owner and attributes cannot be kept", subject()),
                    cause,
                )
            })?;
        }
        Ok(Some(file))
    }
}
