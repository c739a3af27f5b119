//! The event log: one hash chain for each session, with a signed head.
//!
//! A log is a folder. `events.jsonl` only grows. `head.json` is signed after the events that it
//! covers are on disk, so a head that reaches past the log's end means removal, never a crash.
//! The file `open` exists while a writer may have left events that no head covers.
#![forbid(unsafe_code)]

mod follow;
mod key;
mod line;
mod log;
mod verify;

pub use follow::Follower;
pub use key::Key;
pub use log::{Log, Seal};
pub use verify::{Intact, verify_bundle, verify_log};

/// The version of the format, which every head carries.
pub const FORMAT_VERSION: u32 = 1;

/// The name of the events' file in a log's folder.
pub const EVENTS_FILE: &str = "events.jsonl";
