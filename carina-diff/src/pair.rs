//! The two versions of one file.

use memchr::memchr;

/// As many bytes as git looks at to tell binary from text.
const SNIFFED_BYTES: usize = 8000;

/// The kinds of file that a git patch can tell apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Mode {
    File,
    Executable,
    Symlink,
}

impl Mode {
    /// Of a regular file with these permission bits.
    pub fn of_file(permissions: u32) -> Self {
        if permissions & 0o100 == 0 { Self::File } else { Self::Executable }
    }

    pub fn as_str(self) -> &'static str {
        match self {
            Self::File => "100644",
            Self::Executable => "100755",
            Self::Symlink => "120000",
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Side<'a> {
    pub path: &'a [u8],
    pub mode: Mode,
    /// For a symbolic link, where it points.
    pub content: &'a [u8],
}

/// How the paths of two sides relate.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Relation {
    /// They name one file, even if they are spelled differently.
    Same,
    Renamed,
    Copied,
}

/// A side is absent if the file was added or deleted.
#[derive(Clone, Copy, Debug)]
pub struct Pair<'a> {
    pub old: Option<Side<'a>>,
    pub new: Option<Side<'a>>,
    pub relation: Relation,
}

impl<'a> Pair<'a> {
    pub fn contents(&self) -> [&'a [u8]; 2] {
        [self.old, self.new].map(|side| side.map_or(&[][..], |side| side.content))
    }

    /// The old and new path; an absent side borrows the other's.
    pub fn paths(&self) -> [&'a [u8]; 2] {
        [self.old.or(self.new), self.new.or(self.old)]
            .map(|side| side.map_or(&[][..], |side| side.path))
    }

    pub fn is_binary(&self) -> bool {
        self.contents().into_iter().any(is_binary)
    }

    /// The pair itself or, since a patch cannot turn a file into a link or back, a deletion and
    /// an addition.
    pub fn steps(self) -> Vec<Self> {
        match (self.old, self.new) {
            (Some(old), Some(new))
                if (old.mode == Mode::Symlink) != (new.mode == Mode::Symlink) =>
            {
                let whole = Self { relation: Relation::Same, ..self };
                vec![Self { new: None, ..whole }, Self { old: None, ..whole }]
            }
            _ => vec![self],
        }
    }
}

pub fn is_binary(content: &[u8]) -> bool {
    memchr(0, &content[..content.len().min(SNIFFED_BYTES)]).is_some()
}
