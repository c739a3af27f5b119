//! The workspace that a broker governs, and the folder that holds its state.

use std::env;
use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use carina_patch_native::Journal;
use carina_schemas::{Context, Error, Result};
use carina_workspace::git::Repository;
use carina_workspace::{Root, state};
use nix::fcntl::OFlag;
use nix::sys::stat::Mode;

use crate::fork::Entrance;

pub struct Workspace {
    pub root: Root,
    /// The state of all workspaces.
    pub state_home: PathBuf,
    /// The state of this one.
    pub state: PathBuf,
    /// Stands in for `state_home` with the patch tool, since a fork has a journal of its own.
    pub journal_home: PathBuf,
    /// The way into a fork that has the workspace's own path.
    pub entrance: Option<Arc<Entrance>>,
}

impl Workspace {
    /// `given`, else the enclosing git repository, else the current directory.
    pub fn find(given: Option<&Path>) -> Result<Self> {
        let root = match given {
            Some(path) => Root::open(path)?,
            None => {
                let here = env::current_dir().context("the current directory")?;
                Root::open(
                    &Repository::discover(&here).map_or(here, |repository| repository.work_tree),
                )?
            }
        };
        let guarded = [
            ("HOME", carina_workspace::names::home_dir()),
            ("the state", state::state_dir().ok()),
            ("the settings", state::config_dir().ok()),
        ];
        for (name, path) in guarded {
            // A link in the workspace could be made to lead elsewhere.
            let passes_through = |path: &PathBuf| {
                path.strip_prefix(root.path()).is_ok_and(|rest| !rest.starts_with(".."))
            };
            if let Some(path) =
                path.filter(|path| root.resolve(path).is_ok() || passes_through(path))
            {
                let message = format!(
                    "the workspace {} contains {name}, {}",
                    root.path().display(),
                    path.display()
                );
                return Err(Error::new("unsafe_workspace", message)
                    .with_hint("work in a project's own folder, or name one with --workspace"));
            }
        }
        Self::at(root)
    }

    pub fn at(root: Root) -> Result<Self> {
        Ok(Self {
            state_home: state::state_dir()?,
            state: state::workspace_dir(root.path())?,
            journal_home: state::state_dir()?,
            entrance: None,
            root,
        })
    }

    pub fn journal(&self) -> Journal {
        Journal::within(&state::workspace_dir_in(&self.journal_home, self.root.path()))
    }

    pub fn sessions_dir(&self) -> PathBuf {
        self.state.join("sessions")
    }

    /// Opens a resolved path for reading. A FIFO or a device is refused without being waited for.
    pub fn open_file(&self, path: &Path) -> Result<File> {
        let flags = OFlag::O_RDONLY | OFlag::O_NONBLOCK | OFlag::O_NOCTTY;
        let file =
            File::from(self.root.open_at(path, flags, Mode::empty()).context(path.display())?);
        let kind = file.metadata().context(path.display())?.file_type();
        if kind.is_dir() {
            return Err(Error::new("is_a_directory", format!("./{} is a folder", path.display()))
                .with_hint("use `list`"));
        }
        if !kind.is_file() {
            return Err(Error::new(
                "not_a_file",
                format!("{} is not a regular file", path.display()),
            ));
        }
        Ok(file)
    }
}
