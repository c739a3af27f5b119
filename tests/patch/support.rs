//! Calls to the patch tool, and trees compared byte for byte.

use std::collections::BTreeMap;
use std::fs::{self, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use carina_tests::{Outcome, Run, Scratch};
use serde_json::{Value, json};

pub const TOOL: &str = "carina-patch-native";

#[derive(Clone, PartialEq, Eq)]
pub enum Node {
    File(u32, Vec<u8>),
    Link(PathBuf),
    Folder(u32),
}

impl std::fmt::Debug for Node {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::File(mode, content) => write!(f, "{mode:o} \"{}\"", content.escape_ascii()),
            Self::Link(target) => write!(f, "-> {target:?}"),
            Self::Folder(mode) => write!(f, "folder {mode:o}"),
        }
    }
}

pub type Tree = BTreeMap<PathBuf, Node>;

/// Everything beneath `root` but `.git`.
pub fn read_tree(root: &Path) -> Tree {
    let (mut tree, mut folders) = (Tree::new(), vec![root.to_owned()]);
    while let Some(folder) = folders.pop() {
        for path in folder.read_dir().unwrap().map(|entry| entry.unwrap().path()) {
            let metadata = path.symlink_metadata().unwrap();
            let mode = metadata.mode() & 0o7777;
            let node = if path.ends_with(".git") {
                continue;
            } else if metadata.is_symlink() {
                Node::Link(path.read_link().unwrap())
            } else if metadata.is_dir() {
                folders.push(path.clone());
                Node::Folder(mode)
            } else {
                Node::File(mode, fs::read(&path).unwrap())
            };
            tree.insert(path.strip_prefix(root).unwrap().to_owned(), node);
        }
    }
    tree
}

/// Makes `root` hold the files and links of `tree`, and nothing else.
pub fn write_tree(root: &Path, tree: &Tree) {
    if root.exists() {
        fs::remove_dir_all(root).unwrap();
    }
    fs::create_dir(root).unwrap();
    for (path, node) in tree {
        let path = root.join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        match node {
            Node::File(mode, content) => {
                fs::write(&path, content).unwrap();
                chmod(&path, *mode);
            }
            Node::Link(target) => symlink(target, path).unwrap(),
            Node::Folder(_) => {}
        }
    }
}

/// What a git patch can say of a tree, whatever the umask.
pub fn as_git_sees(tree: Tree) -> Tree {
    let seen = |(path, node)| match node {
        Node::File(mode, content) => Some((path, Node::File(mode & 0o100, content))),
        Node::Folder(_) => Some((path, Node::Folder(0))),
        link => Some((path, link)),
    };
    tree.into_iter().filter_map(seen).collect()
}

#[track_caller]
pub fn assert_same(found: &Tree, wanted: &Tree, when: &str) {
    for path in found.keys().chain(wanted.keys()) {
        assert_eq!(found.get(path), wanted.get(path), "{when}, {path:?}");
    }
}

pub fn chmod(path: &Path, mode: u32) {
    fs::set_permissions(path, Permissions::from_mode(mode)).unwrap();
}

pub fn plan(entries: Value) -> String {
    json!({ "files": entries }).to_string()
}

pub fn edit(path: &str, old: &str, new: &str) -> String {
    plan(json!([{"path": path, "edits": [{"old": old, "new": new}]}]))
}

pub trait Patching {
    fn tree(&self) -> Tree;
    fn call(&self, args: &[&str], input: impl AsRef<[u8]>) -> Outcome;

    /// Returns the id of the patch.
    #[track_caller]
    fn applies(&self, patch: impl AsRef<[u8]>) -> String {
        let result = self.call(&["apply"], patch).exits(0).last();
        assert_eq!(result["status"], "applied");
        result["patch_id"].as_str().unwrap().to_owned()
    }

    /// Asserts that the call fails with `code` and changes nothing. Returns the reason and hint.
    #[track_caller]
    fn fails(&self, args: &[&str], input: impl AsRef<[u8]>, exit: i32, code: &str) -> String {
        let before = self.tree();
        let outcome = self.call(args, input).exits(exit);
        let result = outcome.last();
        assert_eq!([&result["status"], &result["code"]], ["failed", code], "{result}");
        assert_eq!(result["reason"], result["error"]);
        assert_eq!(self.tree(), before);
        outcome.stderr
    }

    #[track_caller]
    fn refuses(&self, patch: impl AsRef<[u8]>, code: &str) -> String {
        self.fails(&["apply"], patch, 1, code)
    }

    #[track_caller]
    fn cannot_parse(&self, patch: impl AsRef<[u8]>) -> String {
        self.fails(&["apply"], patch, 2, "invalid_patch")
    }
}

impl Patching for Scratch {
    fn tree(&self) -> Tree {
        read_tree(&self.root)
    }

    fn call(&self, args: &[&str], input: impl AsRef<[u8]>) -> Outcome {
        self.tool(TOOL).args(args).run_with(input)
    }
}

/// A workspace whose one file is `f`.
pub fn with_file(content: impl AsRef<[u8]>) -> Scratch {
    let scratch = Scratch::new("");
    scratch.write("f", content);
    scratch
}

/// Asserts what `patch` makes of the file `f`, and how it says that it matched.
#[track_caller]
pub fn check(before: impl AsRef<[u8]>, patch: &str, after: impl AsRef<[u8]>, matched: &str) {
    let scratch = with_file(before);
    let outcome = scratch.call(&["apply"], patch).exits(0);
    let found = fs::read(scratch.root.join("f")).unwrap();
    assert_eq!(
        found.escape_ascii().to_string(),
        after.as_ref().escape_ascii().to_string(),
        "{patch}"
    );
    assert_eq!(outcome.of_type("file")[0]["matched"], matched, "{patch}");
}

pub fn diff(hunks: &str) -> String {
    format!("--- a/f\n+++ b/f\n{hunks}")
}

pub fn envelope(hunks: &str) -> String {
    format!("*** Begin Patch\n*** Update File: f\n{hunks}*** End Patch\n")
}

pub fn block(search: &str, replace: &str) -> String {
    format!("f\n<<<<<<< SEARCH\n{search}=======\n{replace}>>>>>>> REPLACE\n")
}

/// The journal's folder.
pub fn journal(scratch: &Scratch) -> PathBuf {
    let mut workspaces = scratch.state.join("workspaces").read_dir().unwrap();
    workspaces.next().unwrap().unwrap().path().join("journal")
}

#[track_caller]
pub fn assert_has(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "`{part}` is not in: {text}");
    }
}
