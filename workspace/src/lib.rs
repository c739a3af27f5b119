//! What a workspace is: its root, its repository, its secret and protected paths, and where its
//! state is kept. The tools and the broker all ask here, so that they cannot disagree.

pub mod encoding;
pub mod git;
mod globs;
pub mod names;
pub mod protected;
mod root;
pub mod secrets;
mod stamp;
pub mod state;
mod visibility;

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

pub use globs::Globs;
pub use root::Root;
pub use stamp::Stamp;
pub use visibility::{Visibility, VisibilityArgs};

/// The path that these bytes spell.
pub fn as_path(bytes: &[u8]) -> &Path {
    Path::new(OsStr::from_bytes(bytes))
}
