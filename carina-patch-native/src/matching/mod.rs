//! Finds the text that an edit or hunk means, and works out what replaces it. Does no I/O.

mod body;
mod edits;
mod fit;
mod hunks;
mod locate;
mod refusal;
mod text;

use carina_schemas::patch::Matched;

use crate::splices::Splices;

pub use edits::apply_edits;
pub use hunks::apply_hunks;
pub use refusal::within;

pub struct Rewrite {
    pub splices: Splices,
    pub matched: Matched,
}

impl Rewrite {
    pub fn exact(splices: Splices) -> Self {
        Self { splices, matched: Matched::Exact }
    }
}
