//! End-to-end tests of pty.

mod control;
#[path = "../run/machine.rs"]
mod machine;
mod transparent;
