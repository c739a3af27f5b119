//! Where state and settings live: always outside the workspace.

use std::env;
use std::fs::DirBuilder;
use std::os::unix::fs::DirBuilderExt;
use std::path::{self, Path, PathBuf};

use carina_schemas::{Context, Error, Result};
use sha2::{Digest, Sha256};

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
    let digest = hex::encode(&Sha256::digest(root.as_os_str().as_encoded_bytes())[..8]);
    // The name is only there for a person who looks through the folders.
    let name = root.file_name().unwrap_or_default().to_string_lossy();
    let name: String = name.chars().filter(char::is_ascii_alphanumeric).take(24).collect();
    Ok(state_dir()?.join("workspaces").join(format!("{name}-{digest}")))
}

/// Creates `dir` and its parents for their owner alone, since state holds copies of source.
pub fn create_private(dir: &Path) -> Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(dir).context(dir.display())
}

fn xdg_dir(variable: &str, below_home: &str) -> Result<PathBuf> {
    // The XDG specification has a relative value ignored.
    let given = env::var_os(variable).map(PathBuf::from).filter(|dir| dir.is_absolute());
    let base = given.or_else(|| Some(env::home_dir()?.join(below_home))).ok_or_else(|| {
        Error::new("no_home", "there is no home directory")
            .with_hint(format!("set HOME or {variable}"))
    })?;
    Ok(base.join("carina"))
}
