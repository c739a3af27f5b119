//! The key that signs heads.

use std::io::{ErrorKind, Write};
use std::path::Path;
use std::{fs, io};

use carina_schemas::event::Head;
use carina_schemas::{Context, Error, Result};
use ed25519_dalek::{Signature, Signer, SigningKey, VerifyingKey};
use hex::FromHex;
use tempfile::NamedTempFile;

const KEY_FILE: &str = "audit.key";
/// Opens the key's file, and names its format.
const KEY_LABEL: &str = "carina-ed25519-v1 ";

pub struct Key(SigningKey);

impl Key {
    /// The key in `state_dir`, which is made on first use.
    pub fn load(state_dir: &Path) -> Result<Self> {
        let path = state_dir.join(KEY_FILE);
        if !path.exists() {
            create(state_dir, &path).context(path.display())?;
        }
        let text = fs::read_to_string(&path).context(path.display())?;
        let seed = text
            .trim()
            .strip_prefix(KEY_LABEL)
            .and_then(|digits| <[u8; 32]>::from_hex(digits).ok());
        seed.map(|seed| Self(SigningKey::from_bytes(&seed))).ok_or_else(|| {
            Error::new("invalid_key", format!("{} is not a signing key", path.display()))
                .with_hint("restore it, or move it away to have a new one made")
        })
    }

    /// In hex.
    pub fn public(&self) -> String {
        hex::encode(self.0.verifying_key())
    }

    pub(crate) fn sign(&self, head: &mut Head) {
        head.public_key = self.public();
        head.signature = hex::encode(self.0.sign(&signed_bytes(head)).to_bytes());
    }
}

/// Whether the key that `head` names has signed it.
pub(crate) fn is_signed(head: &Head) -> bool {
    let key = <[u8; 32]>::from_hex(&head.public_key)
        .ok()
        .and_then(|key| VerifyingKey::from_bytes(&key).ok());
    let signature =
        <[u8; 64]>::from_hex(&head.signature).ok().map(|bytes| Signature::from_bytes(&bytes));
    key.zip(signature)
        .is_some_and(|(key, signature)| key.verify_strict(&signed_bytes(head), &signature).is_ok())
}

fn signed_bytes(head: &Head) -> Vec<u8> {
    let Head { version, session_id, events, bytes, event_hash, open_calls, .. } = head;
    let claims = ("carina-head", version, session_id, events, bytes, event_hash, open_calls);
    serde_json::to_vec(&claims).expect("a head has only string keys")
}

/// Daemons of several workspaces may get here at once: the first key stays.
fn create(dir: &Path, path: &Path) -> io::Result<()> {
    let mut seed = [0; 32];
    getrandom::fill(&mut seed).map_err(io::Error::other)?;
    let mut file = NamedTempFile::new_in(dir)?;
    writeln!(file, "{KEY_LABEL}{}", hex::encode(seed))?;
    file.as_file().sync_all()?;
    match file.persist_noclobber(path) {
        Err(refused) if refused.error.kind() != ErrorKind::AlreadyExists => Err(refused.error),
        _ => fs::File::open(dir)?.sync_all(),
    }
}
