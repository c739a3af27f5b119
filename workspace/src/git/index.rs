//! The paths in git's index, versions 2 to 4, as gitformat-index(5) describes it.

use std::ffi::CStr;
use std::io::ErrorKind;
use std::path::Path;

use carina_schemas::{Context, Error, Result};

use super::{Tracked, read_file};

/// The times, device, inode, mode, owner and size that start an entry.
const STAT_LENGTH: usize = 40;
const HAS_EXTENDED_FLAGS: u16 = 0x4000;
/// The bits of an entry's flags that hold its name's length. All are set if it does not fit.
const NAME_LENGTH: u16 = 0x0fff;

pub(super) fn read(git_dir: &Path, hash_length: usize) -> Result<Tracked> {
    let path = git_dir.join("index");
    let bytes = match read_file(&path) {
        Err(cause) if cause.kind() == ErrorKind::NotFound => return Ok(Tracked::default()),
        other => other.context(path.display())?,
    };
    let Index { mut paths, link } = parse(&bytes, hash_length).ok_or_else(|| damaged(&path))?;
    let Some(Link { shared, deleted }) = link else { return Ok(paths) };

    let shared_path = git_dir.join(format!("sharedindex.{}", hex::encode(shared)));
    let shared_bytes = read_file(&shared_path).context(shared_path.display())?;
    let shared = parse(&shared_bytes, hash_length).ok_or_else(|| damaged(&shared_path))?.paths;
    let deleted = expand_bitmap(deleted, shared.iter().count()).ok_or_else(|| damaged(&path))?;
    // An entry that only replaces a shared one has no name of its own.
    let added = std::mem::take(&mut paths);
    let kept = shared.iter().zip(deleted).filter(|(_, gone)| !gone).map(|(name, _)| name);
    for name in kept.chain(added.iter().filter(|name| !name.is_empty())) {
        paths.push(0, name);
    }
    paths.sort();
    Ok(paths)
}

fn damaged(path: &Path) -> Error {
    Error::new("invalid_git_index", format!("{}: not a git index that can be read", path.display()))
        .with_hint("`git status` says whether it is damaged")
}

struct Index<'a> {
    paths: Tracked,
    link: Option<Link<'a>>,
}

/// What a split index says about the shared index that it amends.
struct Link<'a> {
    shared: &'a [u8],
    deleted: &'a [u8],
}

fn parse(bytes: &[u8], hash_length: usize) -> Option<Index<'_>> {
    let before_checksum = &bytes[..bytes.len().checked_sub(hash_length)?];
    let mut input = Input(before_checksum.strip_prefix(b"DIRC")?);
    let version = input.u32().filter(|version| (2..=4).contains(version))?;
    let mut paths = Tracked::default();
    let mut last_length = 0_usize;
    for _ in 0..input.u32()? {
        let before = input.0.len();
        input.take(STAT_LENGTH + hash_length)?;
        let flags = u16::from_be_bytes(input.array()?);
        if flags & HAS_EXTENDED_FLAGS != 0 {
            input.take(2)?;
        }
        let kept = if version == 4 { last_length.checked_sub(input.varint()?)? } else { 0 };
        let suffix_length = match flags & NAME_LENGTH {
            NAME_LENGTH => CStr::from_bytes_until_nul(input.0).ok()?.count_bytes(),
            length => usize::from(length).checked_sub(kept)?,
        };
        paths.push(kept, input.take(suffix_length)?);
        last_length = kept + suffix_length;
        let padding = if version == 4 { 1 } else { 8 - (before - input.0.len()) % 8 };
        input.take(padding).filter(|padding| padding[0] == 0)?;
    }

    let mut link = None;
    while !input.0.is_empty() {
        let signature = input.array::<4>()?;
        let length = input.u32()?;
        let content = input.take(length as usize)?;
        if &signature == b"link" {
            let (shared, deleted) = content.split_at_checked(hash_length)?;
            link = shared.iter().any(|&byte| byte != 0).then_some(Link { shared, deleted });
        }
    }
    Some(Index { paths, link })
}

/// The first `length` bits of an EWAH bitmap, in which each marker word stands for a run of equal
/// words and counts the literal words that follow it.
fn expand_bitmap(bitmap: &[u8], length: usize) -> Option<Vec<bool>> {
    let mut bits = Vec::new();
    if !bitmap.is_empty() {
        let mut input = Input(bitmap.get(4..)?);
        let word_count = input.u32()? as usize;
        let (words, _) = input.take(word_count * 8)?.as_chunks();
        let mut words = words.iter().map(|&word| u64::from_be_bytes(word));
        while let Some(marker) = words.next() {
            let run = (marker >> 1) as u32 as usize * 64;
            bits.resize(length.min(bits.len() + run), marker & 1 == 1);
            for word in words.by_ref().take((marker >> 33) as usize) {
                bits.extend((0..64).map(|bit| word >> bit & 1 == 1));
            }
        }
    }
    bits.resize(length, false);
    Some(bits)
}

/// The bytes that are still to be read.
struct Input<'a>(&'a [u8]);

impl<'a> Input<'a> {
    fn take(&mut self, length: usize) -> Option<&'a [u8]> {
        self.0.split_off(..length)
    }

    fn array<const N: usize>(&mut self) -> Option<[u8; N]> {
        self.take(N)?.try_into().ok()
    }

    fn u32(&mut self) -> Option<u32> {
        self.array().map(u32::from_be_bytes)
    }

    /// The offset encoding of gitformat-pack(5).
    fn varint(&mut self) -> Option<usize> {
        let mut value = 0_usize;
        loop {
            let [byte] = self.array()?;
            value |= usize::from(byte & 0x7f);
            if byte & 0x80 == 0 {
                return Some(value);
            }
            value = value.checked_add(1)?.checked_mul(0x80)?;
        }
    }
}
