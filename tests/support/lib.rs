//! What every end-to-end test needs: a scratch machine, the real binaries, and their output parsed.

mod output;
mod schema;
mod scratch;

use std::path::{Path, PathBuf};

pub use output::{Outcome, Run};
pub use schema::assert_conforms;
pub use scratch::Scratch;

/// The checkout that is being tested.
pub fn project_root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap()
}

/// One of our binaries, from the same build as this test.
pub fn binary(name: &str) -> PathBuf {
    let test = std::env::current_exe().unwrap();
    installed(test.ancestors().nth(2).unwrap().join(name))
}

/// A program that `tests/setup.sh` installs, by its path below `.cache`.
pub fn peer(path: &str) -> PathBuf {
    installed(project_root().join(".cache").join(path))
}

fn installed(path: PathBuf) -> PathBuf {
    assert!(path.exists(), "{} is missing: `make test` builds and installs it", path.display());
    path
}
