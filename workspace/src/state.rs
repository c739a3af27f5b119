//! Where state and settings live: always outside the workspace.

use std::env;
use std::fs::{self, DirBuilder, File};
use std::io::{ErrorKind, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::{self, Path, PathBuf};

use carina_schemas::{Context, Error, Result};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use tempfile::NamedTempFile;

/// `$CARINA_STATE_DIR`, else `$XDG_STATE_HOME/carina`.
pub fn state_dir() -> Result<PathBuf> {
    match env::var_os("CARINA_STATE_DIR").filter(|dir| !dir.is_empty()) {
        Some(dir) => path::absolute(dir).context("CARINA_STATE_DIR"),
        None => xdg_dir("XDG_STATE_HOME", ".local/state"),
    }
}

/// `$XDG_CONFIG_HOME/carina`.
pub fn config_dir() -> Result<PathBuf> {
    xdg_dir("XDG_CONFIG_HOME", ".config")
}

/// The state of the workspace whose canonical path is `root`. The folder may not exist yet.
pub fn workspace_dir(root: &Path) -> Result<PathBuf> {
    Ok(workspace_dir_in(&state_dir()?, root))
}

/// As [`workspace_dir`], for a process whose [`state_dir`] is `home`.
pub fn workspace_dir_in(home: &Path, root: &Path) -> PathBuf {
    let digest = hex::encode(&Sha256::digest(root.as_os_str().as_encoded_bytes())[..8]);
    // The name is only there for a person who looks through the folders.
    let name = root.file_name().unwrap_or_default().to_string_lossy();
    let name: String = name.chars().filter(char::is_ascii_alphanumeric).take(24).collect();
    home.join("workspaces").join(format!("{name}-{digest}"))
}

/// Creates `dir` and its parents for their owner alone, since state holds copies of source.
pub fn create_private(dir: &Path) -> Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(dir).context(dir.display())
}

/// Replaces the file at `path` with `document` as JSON, durably and in one step.
pub fn save(path: &Path, document: &impl Serialize) -> Result<()> {
    let dir = path.parent().unwrap_or(Path::new("."));
    let write = || {
        let mut file = NamedTempFile::new_in(dir)?;
        file.write_all(&serde_json::to_vec(document)?)?;
        file.as_file().sync_data()?;
        file.persist(path)?;
        File::open(dir)?.sync_all()
    };
    write().context(path.display())
}

/// Reads what [`save`] wrote, if anything, refusing a `version` above `newest_version`.
pub fn load<T: DeserializeOwned>(path: &Path, newest_version: u32) -> Result<Option<T>> {
    #[derive(Deserialize)]
    struct Versioned {
        version: u32,
    }
    let text = match fs::read(path) {
        Err(cause) if cause.kind() == ErrorKind::NotFound => return Ok(None),
        read => read.context(path.display())?,
    };
    let damaged = |cause| Error::new("state_damaged", format!("{}: {cause}", path.display()));
    let Versioned { version } = serde_json::from_slice(&text).map_err(damaged)?;
    if version > newest_version {
        let message = format!("{} has format {version}, from a newer release", path.display());
        return Err(Error::new("newer_format", message).with_hint("upgrade the Carina tools"));
    }
    serde_json::from_slice(&text).map_err(damaged)
}

fn xdg_dir(variable: &str, below_home: &str) -> Result<PathBuf> {
    // The XDG specification has a relative value ignored.
    let given = env::var_os(variable).map(PathBuf::from).filter(|dir| dir.is_absolute());
    let base =
        given.or_else(|| Some(crate::names::home_dir()?.join(below_home))).ok_or_else(|| {
            Error::new("no_home", "there is no home directory")
                .with_hint(format!("set HOME or {variable}"))
        })?;
    Ok(base.join("carina"))
}
