//! The library behind `carina-diff`.

pub mod git;
pub mod lines;
pub mod pair;
pub mod patch;
pub mod terminal;
