//! Runs a command so that it can be timed, limited, confined, and ended without a survivor.
//!
//! Three processes take part. The caller, through [`Tree`], moves output and serves the network.
//! Its child, the *keeper*, builds the sandbox, starts the command, holds the deadline and reaps.
//! Each of the two ends the tree if the other dies.

pub mod command;
mod environment;
mod lines;
mod network;
pub mod report;
mod sandbox;
mod sys;
mod tree;

pub use lines::whole_characters;
pub use tree::{Launch, Tree};
