//! End-to-end tests of patch.

mod crashes;
mod diffs;
mod history;
mod journal;
mod limits;
mod matching;
mod models;
mod plans;
mod properties;
mod random;
mod rollback;
mod support;
