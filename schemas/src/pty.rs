//! The records of pty.

pub(crate) fn documents() -> Vec<(&'static str, schemars::Schema)> {
    Vec::new()
}
