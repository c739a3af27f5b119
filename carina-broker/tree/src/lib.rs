//! The files that a walk of the workspace would list, and which of them may have changed.
//!
//! Nothing runs in the background. The kernel queues an event before the call that caused it
//! returns, so [`Tree::refresh`] sees every change that was made before it. Where events cannot be
//! had or trusted, every refresh lists the tree again and says that anything may have changed.
#![forbid(unsafe_code)]

mod listing;
mod rule_files;
mod watcher;

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use carina_schemas::Result;

use crate::rule_files::RuleFiles;
use crate::watcher::{Notice, Watcher};

/// A reader that is further behind than this starts again from the whole list.
const MAX_CHANGES_KEPT: usize = 50_000;
/// A tree that gains folders faster than they can be watched is swept instead, this once.
const MAX_LISTINGS: usize = 4;

/// Relative to the root.
type RelativePath = Box<[u8]>;

pub struct Tree {
    root: PathBuf,
    /// Those that say where git's global settings are.
    variables: BTreeMap<String, String>,
    files: BTreeSet<RelativePath>,
    /// Missing once events have proved unavailable.
    watcher: Option<Watcher>,
    rule_files: RuleFiles,
    /// Files with several names: a write through a name outside the tree raises no event here.
    /// Finding them takes a `stat` of each file, so it waits for the first reader that needs it.
    linked: Option<BTreeSet<RelativePath>>,
    changes: Vec<RelativePath>,
    /// The position of `changes[0]`. Nothing is known of what came before it.
    first_change: u64,
    needs_listing: bool,
}

/// How much of a tree's history one reader has seen. The default has seen none.
#[derive(Clone, Copy, Default)]
pub struct Cursor(u64);

impl Tree {
    /// `root` is absolute and free of links. Nothing is read until the first refresh.
    pub fn new(root: &Path) -> Self {
        Self {
            root: root.to_owned(),
            variables: BTreeMap::new(),
            files: BTreeSet::new(),
            watcher: Watcher::new(),
            rule_files: RuleFiles::default(),
            linked: None,
            changes: Vec::new(),
            first_change: 1,
            needs_listing: true,
        }
    }

    /// Takes in all that has happened. `variables` are the caller's, for git's global ignore file.
    pub fn refresh(&mut self, variables: BTreeMap<String, String>) -> Result<()> {
        self.needs_listing |= variables != self.variables || self.rule_files.have_changed();
        self.variables = variables;
        match self.watcher.as_mut().and_then(Watcher::drain) {
            Some(notices) => notices.into_iter().for_each(|(path, notice)| self.heed(path, notice)),
            None => {
                self.needs_listing = true;
                self.lose_track();
            }
        }
        if self.needs_listing {
            self.list()?;
        }
        if self.changes.len() > MAX_CHANGES_KEPT {
            self.lose_track();
        }
        Ok(())
    }

    /// The regular files, in the order of their paths' bytes.
    pub fn files(&self) -> impl Iterator<Item = &Path> {
        self.files.iter().map(|path| as_path(path))
    }

    /// Each path that may have changed since `cursor`, and whether it is a listed file now.
    /// `None` if any file may have.
    pub fn changes_since(&mut self, cursor: &mut Cursor) -> Option<Vec<(&Path, bool)>> {
        let seen = std::mem::replace(cursor, Cursor(self.first_change + self.changes.len() as u64));
        let unseen = self.changes.get(seen.0.checked_sub(self.first_change)? as usize..)?;
        let has_links = |path: &&RelativePath| {
            self.root.join(as_path(path)).symlink_metadata().is_ok_and(|file| file.nlink() > 1)
        };
        let linked = self
            .linked
            .get_or_insert_with(|| self.files.iter().filter(has_links).cloned().collect());
        linked.extend(unseen.iter().filter(has_links).cloned());
        linked.retain(|path| self.files.contains(path));
        let paths: BTreeSet<_> = unseen.iter().chain(&*linked).collect();
        Some(paths.into_iter().map(|path| (as_path(path), self.files.contains(path))).collect())
    }

    fn heed(&mut self, path: RelativePath, notice: Notice) {
        self.needs_listing |=
            carina_scan::steers_walk(path.rsplit(|&byte| byte == b'/').next().unwrap_or_default());
        if notice == Notice::Folder {
            // Another folder may have taken its place, with the same names in it.
            let prefix = [&path[..], b"/"].concat();
            let below = self
                .files
                .range(RelativePath::from(&*prefix)..)
                .take_while(|file| file.starts_with(&prefix));
            self.changes.extend(below.cloned().chain([path]));
            self.needs_listing = true;
            return;
        }
        let is_file =
            || self.root.join(as_path(&path)).symlink_metadata().is_ok_and(|file| file.is_file());
        if self.files.contains(&path) {
            if !is_file() {
                self.files.remove(&path);
            }
            self.changes.push(path);
        } else if notice == Notice::Named {
            // Only a walk knows whether it is ignored. An editor's temporary file is gone by now.
            self.needs_listing |= is_file();
        }
    }

    /// A folder can change between being read and being watched, and is then read again.
    fn list(&mut self) -> Result<()> {
        for _ in 0..MAX_LISTINGS {
            self.rule_files = RuleFiles::find(
                &self.root,
                self.watcher.iter().flat_map(Watcher::repositories),
                &self.variables,
            );
            let listed = SystemTime::now();
            let listing = listing::walk(&self.root, &self.variables)?;
            let files = BTreeSet::from_iter(listing.files);
            // With no list before it, this is the first, and no reader has anything to compare.
            if self.files.is_empty() {
                self.lose_track()
            } else {
                self.changes.extend(files.symmetric_difference(&self.files).cloned())
            }
            self.files = files;
            match self
                .watcher
                .as_mut()
                .map(|watcher| watcher.watch_only(&self.root, listing.folders, listed))
            {
                Some(Some(0)) => {
                    self.needs_listing = false;
                    return Ok(());
                }
                Some(Some(_)) => {}
                Some(None) | None => {
                    self.watcher = None;
                    break;
                }
            }
        }
        self.lose_track();
        Ok(())
    }

    fn lose_track(&mut self) {
        self.first_change += self.changes.len() as u64 + 1;
        (self.changes, self.linked) = (Vec::new(), None);
    }
}

fn as_path(bytes: &[u8]) -> &Path {
    Path::new(OsStr::from_bytes(bytes))
}
