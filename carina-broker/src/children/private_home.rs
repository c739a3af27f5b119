//! A private copy of an agent's settings, which it may change without touching the operator's.

use std::fs;
use std::path::{Path, PathBuf};

use carina_schemas::{Context, Error, Result};
use carina_workspace::secrets::looks_secret;
use carina_workspace::state;

use crate::pipeline::Call;
use crate::redact;

const MAX_BYTES: u64 = 64 << 20;
const MAX_ENTRIES: usize = 10_000;
/// In a file of credentials, anything shorter is a name, a date or a scope.
const SHORTEST_KEY: usize = 20;

#[derive(Default)]
struct Copier {
    bytes: u64,
    entries: usize,
    keys: Vec<String>,
}

/// Copies `paths`, which are relative to the operator's HOME, to the same places below `home`.
/// Returns the keys in those that are named like credentials.
pub fn copy(paths: &[PathBuf], home: &Path, call: &Call) -> Result<Vec<String>> {
    let operator = call.caller().home().unwrap_or("/".as_ref());
    let mut copier = Copier::default();
    for path in paths {
        let target = home.join(path);
        state::create_private(target.parent().unwrap_or(home))?;
        copier.copy(&operator.join(path), &target)?;
    }
    Ok(copier.keys)
}

impl Copier {
    /// Links are followed, since people keep their settings in a repository of dotfiles.
    fn copy(&mut self, source: &Path, target: &Path) -> Result<()> {
        let about = source.metadata().context(source.display())?;
        self.entries += 1;
        self.bytes += if about.is_file() { about.len() } else { 0 };
        if self.bytes > MAX_BYTES || self.entries > MAX_ENTRIES {
            let message = format!(
                "an agent's settings are over 64 MiB or {MAX_ENTRIES} files, at {}",
                source.display()
            );
            return Err(Error::new("too_large", message)
                .with_hint("list the files that it needs, not their folder"));
        }
        if about.is_dir() {
            state::create_private(target)?;
            for entry in source.read_dir().context(source.display())? {
                let entry = entry.context(source.display())?;
                // A link that leads nowhere is no setting.
                if entry.path().exists() {
                    self.copy(&entry.path(), &target.join(entry.file_name()))?;
                }
            }
        } else if about.is_file() {
            fs::copy(source, target).context(source.display())?;
            if holds_credentials(source) {
                let bytes = fs::read(target).context(source.display())?;
                self.keys
                    .extend(redact::long_words(&String::from_utf8_lossy(&bytes), SHORTEST_KEY));
            }
        }
        Ok(())
    }
}

fn holds_credentials(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    looks_secret(path.as_os_str().as_encoded_bytes()) || crate::redact::may_name_credential(&name)
}
