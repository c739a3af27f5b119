//! What the tools print, and the conventions that they share.
//!
//! Each module named after a tool holds that tool's records. The `*.schema.json` files beside this
//! crate are generated from them by [`documents`].

pub mod cli;
mod error;
mod jsonl;
pub mod text;

pub mod call;
pub mod diff;
pub mod event;
pub mod grep;
pub mod patch;
pub mod pty;
pub mod run;
pub mod scan;

pub use error::{Context, Error, Result};
pub use jsonl::JsonLines;

use schemars::{Schema, schema_for};

/// Every published schema, under the stem of its file name.
pub fn documents() -> Vec<(&'static str, Schema)> {
    [
        scan::documents,
        grep::documents,
        diff::documents,
        patch::documents,
        run::documents,
        pty::documents,
        call::documents,
        event::documents,
    ]
    .iter()
    .flat_map(|documents| documents())
    .chain([("error", schema_for!(error::Record))])
    .collect()
}
