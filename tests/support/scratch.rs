//! A workspace, a HOME and a state folder that vanish with the test.

use std::ffi::OsStr;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use tempfile::TempDir;

use crate::{Outcome, Run};

pub struct Scratch {
    pub root: PathBuf,
    pub home: PathBuf,
    pub state: PathBuf,
    /// Holds the three above, and is the place for files that lie outside the workspace.
    pub outside: TempDir,
}

impl Scratch {
    /// A workspace holding `tree`, in which a line `//- path` starts each file.
    pub fn new(tree: &str) -> Self {
        let outside = tempfile::Builder::new().prefix("carina-").tempdir().unwrap();
        let [root, home, state] = ["work", "home", "state"].map(|name| {
            fs::create_dir(outside.path().join(name)).unwrap();
            outside.path().join(name).canonicalize().unwrap()
        });
        fs::write(home.join(".gitconfig"), "[user]\nname = Test\nemail = test@example.com\n")
            .unwrap();
        let scratch = Self { root, home, state, outside };
        for file in tree.split("//- ").skip(1) {
            let (path, content) = file.split_once('\n').unwrap_or((file, ""));
            scratch.write(path, content);
        }
        scratch
    }

    /// The same, as a git repository with `tree` committed.
    pub fn repository(tree: &str) -> Self {
        let scratch = Self::new(tree);
        scratch.git(&["init", "-q", "-b", "main"]);
        scratch.git(&["add", "-A"]);
        scratch.git(&["commit", "-q", "--allow-empty", "-m", "Start"]);
        scratch
    }

    pub fn write(&self, path: impl AsRef<Path>, content: impl AsRef<[u8]>) {
        let path = self.root.join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content).unwrap();
    }

    #[track_caller]
    pub fn read(&self, path: impl AsRef<Path>) -> String {
        fs::read_to_string(self.root.join(path)).unwrap()
    }

    /// Any program, started in the workspace with nothing of the real user's environment but PATH.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        command.current_dir(&self.root).env_clear();
        command.env("PATH", std::env::var_os("PATH").unwrap()).env("LANG", "C.UTF-8");
        command.env("HOME", &self.home).env("CARINA_STATE_DIR", &self.state);
        command
    }

    /// One of our binaries, started as [`Self::command`] does.
    pub fn tool(&self, name: &str) -> Command {
        self.command(crate::binary(name))
    }

    #[track_caller]
    pub fn git(&self, args: &[&str]) -> Outcome {
        self.command("git").args(args).run().exits(0)
    }
}
