//! One event as bytes. The two hashes close the line, so checking a chain needs no JSON parser.

use std::io::{BufRead, Read};

use carina_schemas::event::EventType;
use carina_schemas::{Context, Result};
use serde::Serialize;
use serde_json::Value;
use sha2::{Digest, Sha256};

/// SHA-256 in hex.
pub type Hash = [u8; 64];

pub const GENESIS: Hash = [b'0'; 64];
/// No writer produces a longer line, so a reader needs no more memory than this.
pub const MAX_BYTES: usize = 16 << 20;

const PREV_MEMBER: &[u8] = b",\"prev_hash\":\"";
const HASH_MEMBER: &[u8] = b",\"event_hash\":\"";

/// An event before it has a hash. The order of the fields is part of the format.
#[derive(Serialize)]
pub struct Unhashed<'a> {
    pub event_id: String,
    pub session_id: &'a str,
    #[serde(rename = "type")]
    pub kind: EventType,
    pub timestamp: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub permission_decision_id: Option<&'a str>,
    pub payload: &'a Value,
    pub prev_hash: &'a str,
}

impl Unhashed<'_> {
    /// The finished line, with its newline, and its hash.
    pub fn encode(&self) -> (Vec<u8>, Hash) {
        let mut line = serde_json::to_vec(self).expect("an event has only string keys");
        line.pop();
        let hash = hash_members(&line);
        for part in [HASH_MEMBER, &hash, b"\"}\n"] {
            line.extend_from_slice(part);
        }
        (line, hash)
    }
}

/// The two hashes of a line whose own hash is right.
pub struct Link {
    pub previous: Hash,
    pub own: Hash,
}

/// `None` if `line` (without its line ending) is not as it was written.
pub fn check(line: &[u8]) -> Option<Link> {
    let (rest, own) = line.strip_suffix(b"\"}")?.split_last_chunk()?;
    let members = rest.strip_suffix(HASH_MEMBER)?;
    let (rest, previous) = members.strip_suffix(b"\"")?.split_last_chunk()?;
    let intact = rest.ends_with(PREV_MEMBER) && hash_members(members) == *own;
    intact.then_some(Link { previous: *previous, own: *own })
}

/// Appends the next line, with its ending, to `line`. Stops just past [`MAX_BYTES`].
pub fn read(reader: &mut impl BufRead, line: &mut Vec<u8>) -> Result<usize> {
    reader.take(MAX_BYTES as u64 + 1).read_until(b'\n', line).context("the event log")
}

pub fn as_str(hash: &Hash) -> &str {
    str::from_utf8(hash).unwrap_or_default()
}

/// The hash of an object that `members` opens and fills but does not close.
fn hash_members(members: &[u8]) -> Hash {
    let mut hash = GENESIS;
    let digest = Sha256::new().chain_update(members).chain_update(b"}").finalize();
    hex::encode_to_slice(digest, &mut hash).expect("32 bytes fill 64 digits");
    hash
}
