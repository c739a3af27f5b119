//! Renders files on any thread, and prints them in order.

use std::io::{self, BufWriter, Stdout, Write};

use carina_schemas::cli::Format;
use carina_schemas::diff::{Record, Summary};
use carina_schemas::{Context, JsonLines, Result};

use crate::pair::Pair;
use crate::patch::{Comparison, Options};
use crate::stat::{self, Row};
use crate::{records, terminal};

#[derive(Clone, Copy)]
pub struct Style {
    pub format: Format,
    pub stat: bool,
    pub words: bool,
    pub options: Options,
}

#[derive(Default)]
pub struct Rendered {
    output: Vec<u8>,
    rows: Vec<Row>,
}

impl Style {
    pub fn render(&self, pair: Pair) -> Result<Rendered> {
        let mut rendered = Rendered::default();
        for file in pair.steps().into_iter().filter_map(|step| Comparison::new(step, &self.options))
        {
            let out = &mut rendered.output;
            match (self.format, self.stat) {
                (Format::Text, true) => {}
                (Format::Text, false) => file.write_patch(out, &self.options),
                (Format::Json, true) => JsonLines(out).write(&records::file(&file))?,
                (Format::Json, false) => records::write(&mut JsonLines(out), &file, self.words)?,
            }
            rendered.rows.push(Row::of(&file));
        }
        Ok(rendered)
    }
}

pub struct Printer {
    pub style: Style,
    out: BufWriter<Stdout>,
    rows: Vec<Row>,
}

impl Printer {
    pub fn new(style: Style) -> Self {
        // A larger pipe saves switching to its reader so often. This fails on anything else.
        let _ = rustix::pipe::fcntl_setpipe_size(io::stdout(), 1 << 20);
        Self { style, out: BufWriter::with_capacity(64 << 10, io::stdout()), rows: Vec::new() }
    }

    pub fn print(&mut self, mut file: Rendered) -> Result<()> {
        self.rows.append(&mut file.rows);
        match self.style.format {
            Format::Json => self.out.write_all(&file.output),
            Format::Text => terminal::write_patch(&mut self.out, &file.output),
        }
        .context("output")
    }

    /// Returns whether anything differed.
    pub fn finish(mut self, skipped: usize) -> Result<bool> {
        let added = self.rows.iter().map(|row| row.added).sum();
        let removed = self.rows.iter().map(|row| row.removed).sum();
        let files = self.rows.len();
        let summary = Summary { files, changed_lines: added + removed, added, removed, skipped };
        match self.style.format {
            Format::Json => JsonLines(&mut self.out).write(&Record::Summary { summary })?,
            Format::Text if self.style.stat && files > 0 => {
                stat::write(&mut self.out, &self.rows, &summary).context("output")?;
            }
            Format::Text => {}
        }
        self.out.flush().context("output")?;
        Ok(files > 0)
    }
}
