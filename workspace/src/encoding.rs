//! A file's text as searches and edits see it, and back again.

use std::borrow::Cow;

use carina_schemas::{Error, Result};

pub const UTF8_MARK: &[u8] = b"\xef\xbb\xbf";

/// Whether a byte-order mark says so.
pub fn is_utf16(head: &[u8]) -> bool {
    matches!(Encoding::of(head), Encoding::Utf16 { .. })
}

/// What a byte-order mark says.
#[derive(Clone, Copy)]
pub enum Encoding {
    Unmarked,
    Utf8,
    Utf16 { read: fn([u8; 2]) -> u16, write: fn(u16) -> [u8; 2] },
}

impl Encoding {
    pub fn of(content: &[u8]) -> Self {
        match content {
            [0xff, 0xfe, ..] => Self::Utf16 { read: u16::from_le_bytes, write: u16::to_le_bytes },
            [0xfe, 0xff, ..] => Self::Utf16 { read: u16::from_be_bytes, write: u16::to_be_bytes },
            _ if content.starts_with(UTF8_MARK) => Self::Utf8,
            _ => Self::Unmarked,
        }
    }

    /// The text after the mark. Damaged UTF-16 is decoded lossily.
    pub fn decode(self, content: &[u8]) -> Cow<'_, [u8]> {
        match self {
            Self::Unmarked => content.into(),
            Self::Utf8 => content[UTF8_MARK.len()..].into(),
            Self::Utf16 { read, .. } => {
                let units: Vec<_> = content[2..].as_chunks().0.iter().copied().map(read).collect();
                String::from_utf16_lossy(&units).into_bytes().into()
            }
        }
    }

    /// Refuses `content` whose `text` would not be written back as it was.
    pub fn check_intact(self, text: &[u8], content: &[u8]) -> Result<()> {
        match self {
            // Its mark starts as that of UTF-16 does.
            Self::Utf16 { .. } if text.starts_with(b"\0") => {
                Err(Error::new("invalid_encoding", "it is UTF-32"))
            }
            Self::Utf16 { .. } if self.encode(text.into()) != content => {
                Err(Error::new("invalid_encoding", "its UTF-16 is damaged"))
            }
            _ => Ok(()),
        }
    }

    pub fn encode(self, text: Vec<u8>) -> Vec<u8> {
        match self {
            Self::Unmarked => text,
            Self::Utf8 => [UTF8_MARK, &text].concat(),
            Self::Utf16 { write, .. } => {
                let text = String::from_utf8_lossy(&text);
                [0xfeff].into_iter().chain(text.encode_utf16()).flat_map(write).collect()
            }
        }
    }
}
