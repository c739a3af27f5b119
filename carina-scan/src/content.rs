//! Reading a file's first bytes, and what they say about it.

use std::io::{self, Read};

/// How far git looks for a NUL too.
pub const SNIFF_LENGTH: usize = 8000;

/// Whether a file that starts with `head` is binary.
pub fn is_binary(head: &[u8]) -> bool {
    let is_utf16 = matches!(head, [0xff, 0xfe, ..] | [0xfe, 0xff, ..]);
    !is_utf16 && memchr::memchr(0, &head[..head.len().min(SNIFF_LENGTH)]).is_some()
}

/// Room to read into, starting at a cache line. A large allocation starts 16 bytes into a page,
/// and on AMD processors the kernel copies to such an address four times more slowly.
pub struct ReadBuffer(Vec<u8>);

impl ReadBuffer {
    const ALIGNMENT: usize = 64;

    pub fn new(length: usize) -> Self {
        Self(vec![0; length + Self::ALIGNMENT])
    }

    pub fn as_mut_slice(&mut self) -> &mut [u8] {
        let start = self.0.as_ptr().addr().wrapping_neg() % Self::ALIGNMENT;
        let length = self.0.len() - Self::ALIGNMENT;
        &mut self.0[start..][..length]
    }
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
