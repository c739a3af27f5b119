//! The records of scan.

pub(crate) fn documents() -> Vec<(&'static str, schemars::Schema)> {
    Vec::new()
}
