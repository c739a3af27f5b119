//! What a file's first bytes say about it.

use std::io::{self, Read};

/// How far git looks for a NUL too.
pub const SNIFF_LENGTH: usize = 8000;

/// Whether a file that starts with `head` is binary.
pub fn is_binary(head: &[u8]) -> bool {
    let is_utf16 = matches!(head, [0xff, 0xfe, ..] | [0xfe, 0xff, ..]);
    !is_utf16 && memchr::memchr(0, &head[..head.len().min(SNIFF_LENGTH)]).is_some()
}

/// Reads into `buffer` until it holds `wanted` bytes or more, or the input ends. Returns how many
/// it holds.
pub fn read_at_least(mut input: impl Read, buffer: &mut [u8], wanted: usize) -> io::Result<usize> {
    let mut filled = 0;
    while filled < wanted {
        match input.read(&mut buffer[filled..]) {
            Ok(0) => break,
            Ok(length) => filled += length,
            Err(cause) if cause.kind() == io::ErrorKind::Interrupted => {}
            Err(cause) => return Err(cause),
        }
    }
    Ok(filled)
}
