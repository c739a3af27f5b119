//! The records of run.

pub(crate) fn documents() -> Vec<(&'static str, schemars::Schema)> {
    Vec::new()
}
