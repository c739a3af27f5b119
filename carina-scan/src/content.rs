//! Reading a file's first bytes, and what they say about it.

use std::io::{self, Read};

use carina_schemas::scan::File;
use carina_schemas::text::to_wire;
use carina_workspace::encoding::is_utf16;

/// How far git looks for a NUL too.
pub const SNIFF_LENGTH: usize = 8000;
/// A file above this size is large, by default.
pub const LARGE_SIZE: u64 = 5 << 20;

/// The record of `file`. `head` has room for [`SNIFF_LENGTH`] bytes.
pub fn describe(
    file: &std::fs::File,
    path: &[u8],
    large_size: u64,
    head: &mut ReadBuffer,
) -> io::Result<File> {
    let status = rustix::fs::fstat(file)?;
    let (size, head) = (status.st_size as u64, head.as_mut_slice());
    let length = read_at_least(file, head, SNIFF_LENGTH.min(size as usize))?;
    let (text, path_base64) = to_wire(path);
    Ok(File {
        path: text.into_owned(),
        path_base64,
        size,
        binary: is_binary(&head[..length]),
        large: size > large_size,
        language: crate::language(path).into(),
        mtime: status.st_mtime,
    })
}

/// Whether a file that starts with `head` is binary.
pub fn is_binary(head: &[u8]) -> bool {
    !is_utf16(head) && memchr::memchr(0, &head[..head.len().min(SNIFF_LENGTH)]).is_some()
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
