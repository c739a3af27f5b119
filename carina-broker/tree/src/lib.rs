//! The files that a walk of the workspace would list, and which of them may have changed.
//!
//! Nothing runs in the background. The kernel queues an event before the call that caused it
//! returns, so [`Tree::refresh`] sees every change that was made before it, and reads only the
//! folders concerned. Where events cannot be had or trusted, every refresh lists the tree again and
//! says that anything may have changed.
#![forbid(unsafe_code)]

mod folder;
mod listing;
mod rule_files;
mod tour;
mod watcher;

use std::collections::{BTreeMap, BTreeSet};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::thread;

use carina_scan::Surveyor;
use carina_workspace::as_path;

pub use crate::folder::Id;
use crate::folder::{Child, Folder};
use crate::listing::Outdated;
use crate::rule_files::{Change, RuleFiles};
use crate::tour::Verdicts;
pub use crate::tour::{Route, Stop, Tour};
use crate::watcher::{Notice, Watcher};

/// A reader that is further behind than this starts again from the whole list.
const MAX_CHANGES_KEPT: usize = 50_000;
/// A tree that has not settled after this many listings cannot be followed by its events.
const MAX_LISTINGS: usize = 6;
const MIN_FILES_TO_SHARE: usize = 1000;

/// Relative to the root.
type RelativePath = Box<[u8]>;

pub struct Tree {
    root: PathBuf,
    /// Those that say where git's global settings are.
    variables: BTreeMap<String, String>,
    surveyor: Surveyor,
    top: Folder,
    next_id: Id,
    renumber_at: Id,
    /// The folders that have a `.git`.
    repositories: BTreeSet<RelativePath>,
    outdated: Outdated,
    /// Whether the last listing failed somewhere, for a cause that may pass without an event.
    has_gaps: bool,
    /// Missing once events have proved unavailable.
    watcher: Option<Watcher>,
    rule_files: RuleFiles,
    /// Files with several names: a write through a name outside the tree raises no event here.
    linked: BTreeSet<RelativePath>,
    /// Finding them all takes a `stat` of each file, so it waits for the first reader that needs it.
    knows_all_linked: bool,
    changes: Vec<RelativePath>,
    /// The position of `changes[0]`. Nothing is known of what came before it.
    first_change: u64,
    verdicts: Verdicts,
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
            surveyor: Surveyor::default(),
            top: Folder::default(),
            next_id: 0,
            renumber_at: MAX_CHANGES_KEPT,
            repositories: root.join(".git").exists().then(Box::default).into_iter().collect(),
            outdated: Outdated::default(),
            has_gaps: true,
            watcher: Watcher::new(),
            rule_files: RuleFiles::default(),
            linked: BTreeSet::new(),
            knows_all_linked: false,
            changes: Vec::new(),
            first_change: 1,
            verdicts: Verdicts::default(),
        }
    }

    /// Takes in all that has happened. `variables` are the caller's, for git's global ignore file.
    pub fn refresh(&mut self, variables: BTreeMap<String, String>) {
        let mut change = self.rule_files.change();
        if std::mem::take(&mut self.has_gaps) || variables != self.variables {
            (self.variables, change) = (variables, Some(Change::Rules));
        }
        match self.watcher.as_mut().and_then(Watcher::drain) {
            Some(events) => {
                events.notices.into_iter().for_each(|(path, notice)| self.heed(path, notice));
                if events.has_fleeting_write {
                    self.lose_track();
                }
            }
            None => {
                change = Some(Change::Rules);
                self.lose_track();
            }
        }
        change.into_iter().for_each(|change| self.follow_rules(change));
        self.list();
        if self.changes.len() > MAX_CHANGES_KEPT {
            self.lose_track();
        }
        if self.next_id > self.renumber_at {
            self.renumber();
        }
    }

    /// Readers size their tables by the highest id, which files that come and go would raise for ever.
    fn renumber(&mut self) {
        self.next_id = self.top.renumber(0);
        self.renumber_at = 2 * self.next_id + MAX_CHANGES_KEPT;
        self.verdicts = Verdicts::default();
        self.lose_track();
    }

    /// Whether events keep it current and complete. If not, each refresh is a whole walk.
    pub fn is_followed(&self) -> bool {
        self.is_watched() && !self.has_gaps
    }

    /// Once false, it stays so.
    pub fn is_watched(&self) -> bool {
        self.watcher.is_some()
    }

    /// The regular files, in the order of their paths' bytes.
    pub fn files(&self) -> impl Iterator<Item = &Path> {
        self.numbered_files().map(|(path, _)| as_path(path))
    }

    pub fn numbered_files(&self) -> impl Iterator<Item = (&[u8], Id)> {
        self.top.files().map(|file| (&*file.path, file.id))
    }

    /// With the symbolic links, which are among the changes too.
    pub fn files_and_links(&self) -> impl Iterator<Item = &[u8]> {
        self.top.descendants().filter(|child| child.is_file_or_link()).map(|child| &*child.path)
    }

    pub fn has_file_or_link(&self, path: &[u8]) -> bool {
        self.top.find(path).is_some_and(Child::is_file_or_link)
    }

    /// The number of the listed file at `path`.
    pub fn id(&self, path: &[u8]) -> Option<Id> {
        self.top.find(path).filter(|child| child.is_file()).map(|file| file.id)
    }

    /// Each file or link that may have changed since `cursor`, and whether it is a listed file now.
    /// `None` if any file may have.
    pub fn changes_since(&mut self, cursor: &mut Cursor) -> Option<Vec<(&Path, bool)>> {
        let unseen = self.advance(cursor)?;
        let unchecked: Vec<_> = if std::mem::replace(&mut self.knows_all_linked, true) {
            self.changes[unseen..].iter().collect()
        } else {
            self.top.files().map(|file| &file.path).collect()
        };
        self.linked.extend(with_several_names(&self.root, &unchecked));
        self.linked.retain(|path| self.top.find(path).is_some());
        let paths: BTreeSet<_> = self.changes[unseen..].iter().chain(&self.linked).collect();
        Some(paths.into_iter().map(|path| (as_path(path), self.id(path).is_some())).collect())
    }

    /// As [`Self::changes_since`], for a reader that itself distrusts files with several names.
    pub fn events_since(&self, cursor: &mut Cursor) -> Option<BTreeSet<&[u8]>> {
        Some(self.changes[self.advance(cursor)?..].iter().map(|path| &**path).collect())
    }

    /// Where the changes that `cursor` had not seen begin.
    fn advance(&self, cursor: &mut Cursor) -> Option<usize> {
        let seen = std::mem::replace(cursor, Cursor(self.first_change + self.changes.len() as u64));
        Some(seen.0.checked_sub(self.first_change)? as usize).filter(|&at| at <= self.changes.len())
    }

    fn heed(&mut self, path: RelativePath, notice: Notice) {
        let (parent, name) = folder::split(&path);
        if carina_scan::steers_walk(name) {
            self.outdated.trees.insert(parent.into());
        }
        if notice == Notice::Folder {
            // Another folder may have taken its place, with the same names in it.
            let prefix = [&path[..], b"/"].concat();
            let below = self.top.folder(&prefix).into_iter().flat_map(Folder::descendants);
            self.changes.extend(below.filter(|it| it.is_file_or_link()).map(|it| it.path.clone()));
            self.outdated.trees.insert(prefix.into());
        }
        let Some(folder) = self.top.folder(parent) else { return };
        let known = folder.find(&path);
        if known.is_none() && notice == Notice::Written {
            return;
        }
        let now = self.root.join(as_path(&path)).symlink_metadata().ok();
        let was_ignored = folder.ignored.binary_search_by(|it| it.path.cmp(&path)).is_ok();
        // An editor's temporary file has come and gone by now, and the saved one is still a file.
        let is_as_listed = match (&now, known) {
            (None, None) => !was_ignored,
            (Some(now), None) => was_ignored && !now.is_dir(),
            (Some(now), Some(known)) => now.is_file() && known.is_file(),
            (None, Some(_)) => false,
        };
        if !is_as_listed {
            self.outdated.folders.insert(parent.into());
        }
        if known.is_some_and(Child::is_file_or_link) {
            self.changes.push(path.clone());
        }
        // The file's older names get no event for a new one, nor for what is written through it.
        let has_links = now.is_some_and(|now| now.is_file() && now.nlink() > 1);
        if has_links && notice != Notice::Written {
            self.lose_track();
        }
    }

    fn follow_rules(&mut self, change: Change) {
        match change {
            Change::Index => {
                let concerned = self.top.folders().filter(|(_, it)| it.depends_on_index());
                self.outdated.folders.extend(concerned.map(|(prefix, _)| prefix.into()));
            }
            Change::Rules => {
                self.rule_files = RuleFiles::find(&self.root, &self.repositories, &self.variables);
                self.outdated.add_everything();
            }
        }
        self.surveyor = Surveyor::new(self.variables.clone());
        self.verdicts.forget_secrets();
    }

    fn list(&mut self) {
        for _ in 0..MAX_LISTINGS {
            if self.outdated.is_empty() {
                return;
            }
            self.read_outdated();
            if self.is_watched() && self.repositories != self.rule_files.repositories {
                // A new repository's own rules were read before they were being followed.
                self.follow_rules(Change::Rules);
            }
        }
        self.watcher = None;
        self.lose_track();
    }

    fn lose_track(&mut self) {
        self.first_change += self.changes.len() as u64 + 1;
        (self.changes, self.linked, self.knows_all_linked) = Default::default();
    }
}

/// Those of `paths` that have other hard links. Many are looked at on all cores.
fn with_several_names(root: &Path, paths: &[&RelativePath]) -> Vec<RelativePath> {
    let sift = |paths: &[&RelativePath]| -> Vec<_> {
        let is_linked = |path: &&RelativePath| {
            root.join(as_path(path)).symlink_metadata().is_ok_and(|file| file.nlink() > 1)
        };
        paths.iter().copied().filter(is_linked).cloned().collect()
    };
    if paths.len() < MIN_FILES_TO_SHARE {
        return sift(paths);
    }
    let share = paths.len().div_ceil(thread::available_parallelism().map_or(1, usize::from).min(8));
    thread::scope(|scope| {
        let parts: Vec<_> =
            paths.chunks(share).map(|part| scope.spawn(move || sift(part))).collect();
        parts.into_iter().flat_map(|part| part.join().expect("it does not panic")).collect()
    })
}
