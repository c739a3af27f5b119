//! Writes new contents under their temporary names.

use std::fs::File;
use std::io::Write;
use std::os::fd::AsFd;
use std::path::Path;

use carina_schemas::{Context, Error, Result};
use rustix::fs::{self, Mode, OFlags};

use super::Transaction;
use crate::change::Change;
use crate::parallel;
use crate::state::Kind;

impl Transaction<'_> {
    pub(super) fn stage(&self, changes: &[&Change]) -> Result<()> {
        parallel::each(changes.iter().enumerate(), |(index, change)| match &change.step.after {
            Some(after) => self.write(&self.temporary(index), change, &after.kind),
            None => Ok(()),
        })?;
        // Recovery can only finish the job if the temporary names survive, too.
        let has_link = |change: &&Change| {
            change.step.after.as_ref().is_some_and(|after| after.kind == Kind::Symlink)
        };
        if self.is_atomic() && !changes.iter().any(has_link) { Ok(()) } else { self.sync() }
    }

    fn write(&self, temporary: &Path, change: &Change, kind: &Kind) -> Result<()> {
        let subject = || change.step.path.display();
        let content = change.new_content();
        let (folder, name) = self.tree.locate(temporary).context(subject())?;
        let permissions = match kind {
            Kind::Symlink => return fs::symlinkat(&*content, folder, name).context(subject()),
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
        if self.is_bulk() { Ok(()) } else { file.sync_all().context(subject()) }
    }
}
