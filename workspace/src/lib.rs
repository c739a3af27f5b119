//! What a workspace is: its root, its repository, its secret and protected paths, and where its
//! state is kept. The tools and the broker all ask here, so that they cannot disagree.

pub mod git;
mod globs;
pub mod protected;
mod root;
pub mod secrets;
pub mod state;
mod visibility;

pub use globs::Globs;
pub use root::Root;
pub use visibility::{Visibility, VisibilityArgs};
