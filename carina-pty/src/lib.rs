//! Runs a command in a terminal, under carina-run's supervision and in its sandbox.

pub mod command;
mod control;
mod device;
mod emulator;
mod host;
mod keys;
mod recording;
mod session;
