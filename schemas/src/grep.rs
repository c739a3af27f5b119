//! The records of grep.

pub(crate) fn documents() -> Vec<(&'static str, schemars::Schema)> {
    Vec::new()
}
