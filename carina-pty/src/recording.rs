//! asciicast v2: a header, then one line for each event. What is typed is left out, since it may be
//! a password.

use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::{Instant, SystemTime, UNIX_EPOCH};

use carina_schemas::{Context, Result};
use serde_json::{Value, json};

use crate::device::Size;

pub struct Recording {
    path: PathBuf,
    file: File,
    started: Instant,
}

impl Recording {
    /// Refuses to replace a file, or to write through a link that a command may have left.
    pub fn create(path: &Path, size: Size) -> Result<Self> {
        let file = File::create_new(path).context(path.display())?;
        let mut recording = Self { path: path.into(), file, started: Instant::now() };
        let timestamp = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_secs();
        recording.line(
            json!({"version": 2, "width": size.cols, "height": size.rows, "timestamp": timestamp}),
        )?;
        Ok(recording)
    }

    pub fn output(&mut self, bytes: &[u8]) -> Result<()> {
        self.event("o", &String::from_utf8_lossy(bytes))
    }

    pub fn resize(&mut self, size: Size) -> Result<()> {
        self.event("r", &format!("{}x{}", size.cols, size.rows))
    }

    fn event(&mut self, code: &str, data: &str) -> Result<()> {
        self.line(json!([self.started.elapsed().as_micros() as f64 / 1e6, code, data]))
    }

    fn line(&mut self, value: Value) -> Result<()> {
        self.file.write_all(format!("{value}\n").as_bytes()).context(self.path.display())
    }
}
