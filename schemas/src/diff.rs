//! The records of diff.

pub(crate) fn documents() -> Vec<(&'static str, schemars::Schema)> {
    Vec::new()
}
