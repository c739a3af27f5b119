//! JSON Lines: one record to a line, each ended by `\n`.

use std::io::Write;

use serde::Serialize;

use crate::{Context, Result};

/// Writes records to `W`, which should be buffered: a record is written in many pieces.
pub struct JsonLines<W>(pub W);

impl<W: Write> JsonLines<W> {
    pub fn write(&mut self, record: &impl Serialize) -> Result<()> {
        serde_json::to_writer(&mut self.0, record).context("output")?;
        self.0.write_all(b"\n").context("output")
    }

    pub fn flush(&mut self) -> Result<()> {
        self.0.flush().context("output")
    }
}
