//! The library behind `carina-diff`.
//!
//! [`lines`] compares two texts, [`patch`] writes the result as git does, and [`command`] feeds
//! them files and trees.

pub mod command;
mod compare;
mod files;
pub mod git;
pub mod lines;
pub mod pair;
pub mod patch;
mod printer;
mod records;
mod renames;
mod source;
mod stat;
pub mod terminal;
mod trees;
mod words;
