//! What scan and grep print: threads fill [`Chunk`]s, and one [`Printer`] writes them in order.

use std::io::{self, BufWriter, IsTerminal, Stdout, Write};
use std::mem;
use std::ops::{AddAssign, ControlFlow};

use carina_schemas::text::{printable, to_wire};
use carina_schemas::{Context, Error, JsonLines, Result, cli};
use serde::Serialize;

use crate::Output;

/// The size at which output is worth a system call.
pub const WRITE_SIZE: usize = 64 << 10;
/// Spares a chunk the first several rounds of growing.
const FIRST_CAPACITY: usize = 1000;
/// Linux lets anyone grow a pipe this far, which saves switching to the reader so often.
const PIPE_SIZE: usize = 1 << 20;

/// The figures of a summary.
#[derive(Clone, Copy, Debug, Default)]
pub struct Counts {
    pub files: u64,
    pub folders: u64,
    pub matches: u64,
    pub searched: u64,
    pub binary: u64,
    pub skipped: u64,
    pub ignored: u64,
    pub errors: u64,
}

impl AddAssign for Counts {
    fn add_assign(&mut self, other: Self) {
        self.files += other.files;
        self.folders += other.folders;
        self.matches += other.matches;
        self.searched += other.searched;
        self.binary += other.binary;
        self.skipped += other.skipped;
        self.ignored += other.ignored;
        self.errors += other.errors;
    }
}

/// A stretch of output, and what it adds to the summary.
#[derive(Default)]
pub struct Chunk {
    pub bytes: Vec<u8>,
    pub counts: Counts,
    /// Whether it should be printed without waiting for more.
    pub urgent: bool,
    /// The length and the counts before each result, where a limit may cut.
    marks: Vec<(usize, Counts)>,
    /// Each with its place in `bytes`.
    errors: Vec<(usize, Error)>,
}

impl Output for Chunk {
    fn weight(&self) -> usize {
        self.bytes.capacity() + mem::size_of_val(&self.marks[..])
    }
}

impl Chunk {
    /// Notes that a result starts here. Only a [`Printer`] that has a limit needs to know.
    pub fn mark(&mut self) {
        self.marks.push((self.bytes.len(), self.counts));
    }

    pub fn count_folder(&mut self, ignored: u64) {
        self.counts.folders += 1;
        self.counts.ignored += ignored;
    }

    /// Reports a path that could not be read.
    pub fn fail(&mut self, error: Error) {
        self.counts.skipped += 1;
        self.counts.errors += 1;
        self.errors.push((self.bytes.len(), error));
    }

    #[inline]
    pub fn push(&mut self, bytes: &[u8]) {
        if self.bytes.capacity() == 0 {
            self.bytes.reserve(FIRST_CAPACITY);
        }
        self.bytes.extend_from_slice(bytes);
    }

    pub fn push_number(&mut self, number: impl itoa::Integer) {
        self.push(itoa::Buffer::new().format(number).as_bytes());
    }

    pub fn push_record(&mut self, record: &impl Serialize) {
        JsonLines(&mut self.bytes).write(record).expect("a record can be written to memory");
    }

    /// Appends a path or a line as it is or, for a terminal, as something that cannot steer it.
    pub fn push_text(&mut self, text: &[u8], for_terminal: bool) {
        if for_terminal {
            self.push(printable(&String::from_utf8_lossy(text)).as_bytes());
        } else {
            self.push(text);
        }
    }
}

/// Appends `,"name":"value"` to a JSON object, and its `_base64` twin if `value` is not UTF-8.
/// Records that come by the million are put together with this instead of a serializer.
pub fn push_json_field(json: &mut Vec<u8>, name: &str, value: &[u8]) {
    let mut push = |suffix: &str, text: &str| {
        for part in [",\"", name, suffix, "\":"] {
            json.extend_from_slice(part.as_bytes());
        }
        serde_json::to_writer(&mut *json, text).expect("a string can be written to memory");
    };
    let (text, base64) = to_wire(value);
    push("", &text);
    if let Some(base64) = base64 {
        push("_base64", &base64);
    }
}

#[derive(Serialize)]
#[serde(tag = "type", rename = "error")]
struct ErrorRecord<'a> {
    #[serde(flatten)]
    error: &'a Error,
}

/// Writes chunks to standard output, up to a limit on their results.
pub struct Printer {
    pub counts: Counts,
    pub truncated: bool,
    /// Bytes to drop from the start of the output: the separator before its first group.
    pub leading_separator: usize,
    program: &'static str,
    json: bool,
    remaining: Option<usize>,
    stdout: BufWriter<UnbufferedStdout>,
    is_terminal: bool,
    failure: Option<io::Error>,
}

impl Printer {
    /// Without `json`, errors go to standard error alone, and no summary is printed.
    pub fn new(program: &'static str, json: bool, limit: Option<usize>) -> Self {
        let stdout = UnbufferedStdout { stdout: io::stdout(), written: 0 };
        Self {
            counts: Counts::default(),
            truncated: false,
            leading_separator: 0,
            program,
            json,
            remaining: limit,
            stdout: BufWriter::with_capacity(WRITE_SIZE, stdout),
            is_terminal: io::stdout().is_terminal(),
            failure: None,
        }
    }

    /// Breaks once a result is past the limit, or the reader has gone.
    pub fn print(&mut self, mut chunk: Chunk) -> ControlFlow<()> {
        if let Some(remaining) = &mut self.remaining {
            if let Some(&(length, counts)) = chunk.marks.get(*remaining) {
                chunk.bytes.truncate(length);
                chunk.errors.truncate(counts.errors as usize);
                chunk.counts = counts;
                self.truncated = true;
            }
            *remaining = remaining.saturating_sub(chunk.marks.len());
        }
        self.counts += chunk.counts;
        self.failure = self.write(&chunk).err();
        if self.truncated || self.failure.is_some() {
            return ControlFlow::Break(());
        }
        ControlFlow::Continue(())
    }

    fn write(&mut self, chunk: &Chunk) -> io::Result<()> {
        let mut start = 0;
        for (place, error) in &chunk.errors {
            self.write_bytes(&chunk.bytes[start..*place])?;
            start = *place;
            cli::complain(self.program, error);
            self.write_record(&ErrorRecord { error })?;
        }
        self.write_bytes(&chunk.bytes[start..])?;
        if chunk.urgent || self.is_terminal { self.stdout.flush() } else { Ok(()) }
    }

    fn write_bytes(&mut self, bytes: &[u8]) -> io::Result<()> {
        let dropped = self.leading_separator.min(bytes.len());
        self.leading_separator -= dropped;
        self.stdout.write_all(&bytes[dropped..])
    }

    fn write_record(&mut self, record: &impl Serialize) -> io::Result<()> {
        let mut line = Chunk::default();
        if self.json {
            line.push_record(record);
        }
        self.stdout.write_all(&line.bytes)
    }

    /// Ends the output. Text has no summary, so `note` says on standard error what must be said.
    pub fn finish(mut self, summary: &impl Serialize, note: Option<&str>) -> Result<()> {
        self.failure.take().map_or(Ok(()), Err).context("output")?;
        let Counts { files, folders, searched, binary, errors, .. } = self.counts;
        // When no path could be read there is nothing to sum up, and the error is the result.
        if errors == 0 || files + folders + searched + binary > 0 {
            self.write_record(summary).context("output")?;
        }
        self.stdout.flush().context("output")?;
        if let Some(note) = note.filter(|_| !self.json) {
            cli::complain(self.program, &Error::new("note", note));
        }
        Ok(())
    }
}

/// Goes around the line buffer of [`Stdout`], which would split each write in two.
struct UnbufferedStdout {
    stdout: Stdout,
    written: usize,
}

impl Write for UnbufferedStdout {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.written <= WRITE_SIZE && self.written + bytes.len() > WRITE_SIZE {
            // This fails on anything but a pipe, and costs nothing then.
            let _ = rustix::pipe::fcntl_setpipe_size(&self.stdout, PIPE_SIZE);
        }
        self.written += bytes.len();
        Ok(rustix::io::write(&self.stdout, bytes)?)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
