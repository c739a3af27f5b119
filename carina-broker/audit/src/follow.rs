//! Reading a log that may still be growing.

use std::fs::File;
use std::io::{BufReader, Seek, SeekFrom};
use std::path::{Path, PathBuf};

use carina_schemas::event::Event;
use carina_schemas::{Context, Error, Result};

use crate::{EVENTS_FILE, line};

/// A place in a log. It holds no descriptor, so one can be kept for each of many sessions.
pub struct Follower {
    path: PathBuf,
    offset: u64,
}

impl Follower {
    /// At the start of the log in `dir`.
    pub fn new(dir: &Path) -> Self {
        Self { path: dir.join(EVENTS_FILE), offset: 0 }
    }

    /// Moves to the first event that starts within the log's last `bytes`.
    pub fn skip_to_last(&mut self, bytes: u64) -> Result<()> {
        if let Some(before) = self.length()?.checked_sub(bytes + 1) {
            self.offset = before;
            self.offset += line::read(&mut self.reader()?, &mut Vec::new())? as u64;
        }
        Ok(())
    }

    /// Calls `each` with every whole event that is new since the last call, and with its exact line.
    pub fn read_new(&mut self, mut each: impl FnMut(Event, &[u8]) -> Result<()>) -> Result<()> {
        if self.length()? <= self.offset {
            return Ok(());
        }
        let mut reader = self.reader()?;
        let mut text = Vec::new();
        while line::read(&mut reader, &mut text)? > 0 && text.ends_with(b"\n") {
            let event = serde_json::from_slice(&text).map_err(|cause| {
                Error::new(
                    "log_damaged",
                    format!("no event at byte {} of the log: {cause}", self.offset),
                )
                .with_hint("`carina-broker audit verify` names the place")
            })?;
            self.offset += text.len() as u64;
            each(event, &text)?;
            text.clear();
        }
        Ok(())
    }

    fn length(&self) -> Result<u64> {
        Ok(self.path.metadata().context(self.path.display())?.len())
    }

    fn reader(&self) -> Result<BufReader<File>> {
        let mut file = File::open(&self.path).context(self.path.display())?;
        file.seek(SeekFrom::Start(self.offset)).context(self.path.display())?;
        Ok(BufReader::with_capacity(1 << 16, file))
    }
}
