//! The transactions of one workspace, with what it takes to undo them.
//!
//! ```text
//! head      the lock, and which numbers are in use
//! 17        transaction 17 (see `record`)
//! 17.old/   for a large transaction, the files that it replaced, as hard links
//! ```

mod head;
mod record;

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use carina_schemas::patch::{FileChange, Transaction};
use carina_schemas::{Error, Result};
use carina_workspace::{Root, state};

use crate::report;
use head::Head;
pub use head::Lock;
pub use record::{Manifest, Phase, Record};

pub struct Journal {
    dir: PathBuf,
}

impl Journal {
    /// Creates nothing.
    pub fn of(root: &Root) -> Result<Self> {
        Ok(Self { dir: state::workspace_dir(root.path())?.join("journal") })
    }

    pub fn dir(&self) -> &Path {
        &self.dir
    }

    /// Whether a transaction was interrupted, or is under way right now. Takes no lock.
    pub fn has_unfinished(&self) -> bool {
        Head::read(self).map_or(true, |head| self.record_path(head.next).exists())
    }

    /// The finished transactions, newest first. Each is read when it is asked for.
    pub fn list(&self) -> Result<impl Iterator<Item = Result<Transaction>>> {
        Ok(self.history()?.map(|entry| entry.map(|(_, transaction)| transaction)))
    }

    pub fn show(&self, patch_id: &str) -> Result<(Transaction, Vec<FileChange>)> {
        let (record, transaction) = self.find(patch_id)?;
        Ok((transaction, report::files(&record.changes()?, true)?))
    }

    /// The exact paths that a transaction changed.
    pub fn paths(&self, patch_id: &str) -> Result<Vec<PathBuf>> {
        Ok(self.find(patch_id)?.0.manifest.steps.into_iter().map(|step| step.path).collect())
    }

    pub(crate) fn find(&self, patch_id: &str) -> Result<(Record, Transaction)> {
        self.newest(|record| record.manifest.patch_id == patch_id)?.ok_or_else(|| {
            Error::new("unknown_patch", format!("this workspace's journal has no patch {patch_id}"))
                .with_hint("`list` shows what it has; give the same --root as when it was applied")
        })
    }

    pub(crate) fn newest(
        &self,
        wanted: impl Fn(&Record) -> bool,
    ) -> Result<Option<(Record, Transaction)>> {
        self.history()?
            .find(|entry| entry.as_ref().map_or(true, |(record, _)| wanted(record)))
            .transpose()
    }

    fn history(&self) -> Result<impl Iterator<Item = Result<(Record, Transaction)>>> {
        let head = Head::read(self)?;
        let records = (head.oldest..head.next).rev();
        // A rollback counts unless it was rolled back itself, which a newer record has said by then.
        let mut undone = HashSet::new();
        Ok(records.filter_map(|number| Record::open(self, number).transpose()).map(move |record| {
            let record = record?;
            let Manifest { patch_id, time, label, reverts, steps, .. } = &record.manifest;
            let rolled_back = undone.remove(patch_id);
            undone.extend(reverts.clone().filter(|_| !rolled_back));
            let transaction = Transaction {
                patch_id: patch_id.clone(),
                time: *time,
                label: label.clone(),
                paths: steps.iter().map(|step| step.path.to_string_lossy().into_owned()).collect(),
                reverts: reverts.clone(),
                rolled_back,
            };
            Ok((record, transaction))
        }))
    }

    fn record_path(&self, number: u64) -> PathBuf {
        self.dir.join(number.to_string())
    }
}

fn unknown_format(path: &Path) -> Error {
    Error::new(
        "journal_damaged",
        format!("{} is not in a format that this version knows", path.display()),
    )
    .with_hint("use the version that wrote it, or delete it and lose its undo")
}
