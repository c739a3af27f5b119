//! Turns one stream's bytes into `output` records.

use std::time::{Duration, Instant};

use carina_schemas::run::{Chunk, Record, Stream};
use carina_schemas::text::to_wire;

/// How long the start of a line waits for its end, before it is printed as a prompt would be.
const PATIENCE: Duration = Duration::from_millis(30);
/// A longer line comes in pieces.
const MAX_LINE: usize = 1 << 20;

pub struct Lines {
    stream: Stream,
    /// A record, up to its chunk's value.
    opening: &'static [u8],
    whole_reads: bool,
    unfinished: Vec<u8>,
    due: Option<Instant>,
}

impl Lines {
    pub fn new(stream: Stream, whole_reads: bool) -> Self {
        let opening = match stream {
            Stream::Stdout => br#"{"type":"output","stream":"stdout","chunk":"#,
            Stream::Stderr => br#"{"type":"output","stream":"stderr","chunk":"#,
        };
        Self { stream, opening, whole_reads, unfinished: Vec::new(), due: None }
    }

    /// When [`Self::flush`] should be called, if nothing more arrives.
    pub fn due(&self) -> Option<Instant> {
        self.due
    }

    pub fn push(&mut self, bytes: &[u8], out: &mut Vec<u8>) {
        if self.whole_reads {
            self.unfinished.extend_from_slice(bytes);
            return self.flush(out);
        }
        let complete = memchr::memrchr(b'\n', bytes).map_or(0, |last| last + 1);
        let (mut lines, rest) = bytes.split_at(complete);
        if let Some(first) = memchr::memchr(b'\n', lines) {
            self.unfinished.extend_from_slice(&lines[..first]);
            self.encode(&self.unfinished, true, out);
            self.unfinished.clear();
            self.due = None;
            lines = &lines[first + 1..];
        }
        self.encode_lines(lines, out);
        if !rest.is_empty() {
            self.unfinished.extend_from_slice(rest);
            self.due.get_or_insert_with(|| Instant::now() + PATIENCE);
        }
        if self.unfinished.len() >= MAX_LINE {
            self.flush(out);
        }
    }

    /// Prints the unfinished line, but for a character that has not fully arrived.
    pub fn flush(&mut self, out: &mut Vec<u8>) {
        self.emit_unfinished(whole_characters(&self.unfinished), out);
    }

    pub fn finish(&mut self, out: &mut Vec<u8>) {
        self.emit_unfinished(self.unfinished.len(), out);
    }

    fn emit_unfinished(&mut self, length: usize, out: &mut Vec<u8>) {
        if length > 0 {
            self.encode(&self.unfinished[..length], false, out);
            self.unfinished.drain(..length);
        }
        self.due = None;
    }

    /// The bulk of the work: text is validated once for all of its lines, and only the chunk goes
    /// through serde.
    fn encode_lines(&self, lines: &[u8], out: &mut Vec<u8>) {
        let text = str::from_utf8(lines).ok();
        let mut start = 0;
        for end in memchr::memchr_iter(b'\n', lines) {
            if let Some(text) = text {
                out.extend_from_slice(self.opening);
                serde_json::to_writer(&mut *out, &text[start..end]).expect("a Vec takes all");
                out.extend_from_slice(b"}\n");
            } else {
                self.encode(&lines[start..end], true, out);
            }
            start = end + 1;
        }
    }

    fn encode(&self, line: &[u8], eol: bool, out: &mut Vec<u8>) {
        let (chunk, chunk_base64) = to_wire(line);
        let chunk = Chunk { stream: self.stream, chunk: chunk.into(), chunk_base64, eol };
        serde_json::to_writer(&mut *out, &Record::Output(chunk)).expect("a Vec takes all");
        out.push(b'\n');
    }
}

/// The length of `bytes` without the start of a UTF-8 character at its end.
pub fn whole_characters(bytes: &[u8]) -> usize {
    let cut_short = |&start: &usize| {
        str::from_utf8(&bytes[start..])
            .is_err_and(|error| error.valid_up_to() == 0 && error.error_len().is_none())
    };
    (bytes.len().saturating_sub(3)..bytes.len()).find(cut_short).unwrap_or(bytes.len())
}
