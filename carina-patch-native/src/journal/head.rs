//! The journal's lock and its table of contents.
//!
//! The head moves past a transaction last of all and is not synced then: if a crash loses that
//! write, the transaction merely looks unfinished, and recovery finds it done.

use std::fs::{self, File, OpenOptions};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{FileExt, OpenOptionsExt};

use carina_schemas::{Context, Result};
use carina_workspace::state;
use serde::{Deserialize, Serialize};

use super::{Journal, record, unknown_format};
use crate::tree::unless_absent;

const VERSION: u32 = 1;
/// The head is padded to this, so that rewriting it never changes the size of its file.
const LENGTH: usize = 128;

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Head {
    version: u32,
    pub oldest: u64,
    /// A record with this number is unfinished.
    pub next: u64,
    /// Taken by the finished records.
    bytes: u64,
}

impl Head {
    pub fn read(journal: &Journal) -> Result<Self> {
        let path = journal.dir.join("head");
        let file = unless_absent(File::open(&path)).context(path.display())?;
        Self::read_from(journal, file.as_ref())
    }

    fn read_from(journal: &Journal, file: Option<&File>) -> Result<Self> {
        let mut text = [0; LENGTH];
        let read = file.is_some_and(|file| file.read_exact_at(&mut text, 0).is_ok());
        match serde_json::from_slice::<Self>(&text).ok().filter(|_| read) {
            Some(head) if head.version == VERSION => Ok(head),
            Some(_) => Err(unknown_format(&journal.dir.join("head"))),
            // Rebuilt from the records, the last of which may be unfinished.
            None => {
                let mut sizes = sizes(journal).context(journal.dir.display())?;
                let next = sizes.pop().map_or(1, |(number, _)| number);
                Ok(Self::over(&sizes, next))
            }
        }
    }

    fn over(sizes: &[(u64, u64)], next: u64) -> Self {
        let oldest = sizes.first().map_or(next, |(number, _)| *number);
        Self { version: VERSION, oldest, next, bytes: sizes.iter().map(|(_, size)| size).sum() }
    }
}

/// The number and size of each record, oldest first.
fn sizes(journal: &Journal) -> io::Result<Vec<(u64, u64)>> {
    let mut sizes = Vec::new();
    for entry in unless_absent(fs::read_dir(&journal.dir))?.into_iter().flatten() {
        let entry = entry?;
        if let Some(number) = entry.file_name().to_str().and_then(|name| name.parse().ok()) {
            sizes.push((number, record::size(&entry.path())?));
        }
    }
    sizes.sort_unstable();
    Ok(sizes)
}

/// The sole right to change the workspace and its journal, until it is dropped.
pub struct Lock<'a> {
    pub journal: &'a Journal,
    file: File,
    head: Head,
}

impl<'a> Lock<'a> {
    /// Waits for any other holder.
    pub fn acquire(journal: &'a Journal) -> Result<Self> {
        let path = journal.dir.join("head");
        let open = |create| {
            OpenOptions::new().read(true).write(true).create(create).mode(0o600).open(&path)
        };
        let file = match open(false) {
            Err(cause) if cause.kind() == ErrorKind::NotFound => {
                state::create_private(&journal.dir)?;
                // A confined tool cannot open the folders above its own, which its caller made.
                for folder in
                    journal.dir.ancestors().skip(1).take(4).map_while(|path| File::open(path).ok())
                {
                    folder.sync_all().context(journal.dir.display())?;
                }
                open(true)
            }
            file => file,
        };
        let file = file.context(path.display())?;
        file.lock().context(path.display())?;
        Ok(Self { journal, head: Head::read_from(journal, Some(&file))?, file })
    }

    /// The number of the unfinished transaction, or else of the next one.
    pub fn next(&self) -> u64 {
        self.head.next
    }

    /// Counts transaction [`Self::next`] as finished.
    pub fn advance(&mut self, size: u64) -> io::Result<()> {
        self.head.next += 1;
        self.head.bytes += size;
        self.write()
    }

    /// Past `limit` bytes, drops the oldest transactions but never the newest. It makes room for
    /// many, so that few calls have to list the journal.
    pub fn prune(&mut self, limit: u64) -> io::Result<()> {
        if self.head.bytes <= limit {
            return Ok(());
        }
        let sizes = sizes(self.journal)?;
        let mut kept_bytes = 0;
        let fits = |(_, size): &&(u64, u64)| {
            kept_bytes += size;
            kept_bytes <= limit - limit / 8
        };
        let kept = sizes.iter().rev().take_while(fits).count().max(1);
        let (dropped, kept) = sizes.split_at(sizes.len().saturating_sub(kept));
        self.head = Head::over(kept, self.head.next);
        // An older head must not come back, since it might point at a record that is gone.
        self.write()?;
        self.file.sync_data()?;
        dropped
            .iter()
            .try_for_each(|(number, _)| record::remove(&self.journal.record_path(*number)))
    }

    fn write(&self) -> io::Result<()> {
        let text = format!("{:1$}\n", serde_json::to_string(&self.head)?, LENGTH - 1);
        self.file.write_all_at(text.as_bytes(), 0)
    }
}
