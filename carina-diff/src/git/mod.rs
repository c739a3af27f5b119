//! The encodings inside a git patch, each in both directions.

pub mod binary;
pub mod delta;
pub mod quote;

use sha1::{Digest, Sha1};

/// The name that git gives `content` in a SHA-1 repository.
pub fn blob_name(content: &[u8]) -> String {
    blob_name_by::<Sha1>(content)
}

pub fn blob_name_by<D: Digest>(content: &[u8]) -> String {
    let header = format!("blob {}\0", content.len());
    hex::encode(D::new().chain_update(header).chain_update(content).finalize())
}
