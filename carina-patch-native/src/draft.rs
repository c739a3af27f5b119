//! Carries out a plan in memory, which gives the changes that it would make.

use std::collections::{BTreeMap, HashMap};
use std::path::{Path, PathBuf};

use carina_schemas::patch::Entry;
use carina_schemas::{Error, Result};

use crate::change::{Change, Source};
use crate::limits::{self, Budget};
use crate::matching::{Rewrite, within};
use crate::state::Kind;
use crate::tree::Tree;
use crate::{entry, parallel};

/// An entry, its resolved path and its destination.
type Task<'a> = (&'a Entry, PathBuf, Option<PathBuf>);

/// One change for each path that `entries` name, in the order of the paths.
pub fn changes(tree: &Tree, entries: &[Entry]) -> Result<Vec<Change>> {
    let drafted = parallel::map(independent_runs(entries)?, |tasks| {
        let mut draft =
            Draft { tree, changes: BTreeMap::new(), budget: Budget(limits::REWORKED_BYTES) };
        for (entry, path, destination) in tasks {
            draft.carry_out(entry, &path, destination.as_deref())?;
        }
        Ok(draft.changes.into_values())
    })?;
    let mut changes: Vec<_> = drafted.into_iter().flatten().collect();
    changes.sort_by(|a, b| a.step.path.as_os_str().cmp(b.step.path.as_os_str()));
    Ok(changes)
}

/// An entry that shares no path with another is a run of its own. The rest make one, in order.
fn independent_runs(entries: &[Entry]) -> Result<Vec<Vec<Task<'_>>>> {
    let tasks = entries.iter().map(|entry| {
        entry::validate(entry).map_err(|error| within(&entry.path, error))?;
        Ok((entry, entry.path()?, entry.destination()?))
    });
    let tasks: Vec<Task> = tasks.collect::<Result<_>>()?;
    let mut uses = HashMap::<_, usize>::with_capacity(tasks.len());
    for path in tasks.iter().flat_map(|(_, path, destination)| destination.iter().chain([path])) {
        *uses.entry(path.clone().into_os_string()).or_default() += 1;
    }
    let mut runs = vec![Vec::new()];
    for task in tasks {
        if task.2.iter().chain([&task.1]).all(|path| uses[path.as_os_str()] == 1) {
            runs.push(vec![task]);
        } else {
            runs[0].push(task);
        }
    }
    Ok(runs)
}

struct Draft<'a> {
    tree: &'a Tree,
    changes: BTreeMap<PathBuf, Change>,
    budget: Budget,
}

impl Draft<'_> {
    /// Takes out what has become of `path` so far.
    fn take(&mut self, path: &Path) -> Result<Change> {
        match self.changes.remove(path) {
            Some(change) => {
                self.budget.spend(change.old.len() + change.splices.0.len())?;
                Ok(change)
            }
            None => Ok(Change::keeping(path.to_owned(), self.tree.read(path)?)),
        }
    }

    fn carry_out(&mut self, entry: &Entry, path: &Path, destination: Option<&Path>) -> Result<()> {
        let mut change = self.take(path)?;
        let mut target =
            destination.filter(|to| *to != path).map(|to| self.take(to)).transpose()?;
        self.rewrite(entry, &mut change, target.as_mut())
            .map_err(|error| within(path.display(), error))?;
        for change in target.into_iter().chain([change]) {
            self.changes.insert(change.step.path.clone(), change);
        }
        Ok(())
    }

    fn rewrite(
        &mut self,
        entry: &Entry,
        change: &mut Change,
        target: Option<&mut Change>,
    ) -> Result<()> {
        let content = change.new_content();
        let mut kind = self.kind_after(entry, change)?;
        entry::check_expectations(entry, change.step.after.as_ref(), &content)?;
        let Rewrite { splices, matched } = entry::rewrite(entry, &content, &mut self.budget)?;
        let size = splices.pieces(&content).map(<[u8]>::len).sum();
        limits::check_size("the result", size, limits::FILE_BYTES)?;
        let was_matched = !entry.edits.is_empty() || !entry.hunks.is_empty();
        let matched = change.step.matched.max(was_matched.then_some(matched));
        if entry.delete {
            if was_matched && size > 0 {
                return Err(Error::new("no_match", "it holds more than the patch deletes")
                    .with_hint("read it again, or delete it without naming its lines"));
            }
            change.delete();
        } else if let Some(target) = target {
            if target.step.after.is_some() {
                let problem = format!("{} already exists", target.step.path.display());
                return Err(Error::new("already_exists", problem).with_hint("delete it first"));
            }
            if let (Kind::File(attributes), true) = (&mut kind, entry.copies()) {
                attributes.owner = None;
                attributes.permissions &= 0o777;
            }
            target.set_content(&splices.apply(&content), kind);
            let source = change.step.from.clone().unwrap_or(Source(change.step.path.clone()));
            (target.step.from, target.step.matched) = (Some(source), matched);
            if entry.moves() {
                change.delete();
            }
        } else {
            if change.splices.is_empty() && content.len() == change.old.len() {
                change.set(splices, kind);
            } else {
                let new = splices.apply(&content).into_owned();
                change.set_content(&new, kind);
            }
            change.step.matched = matched;
        }
        Ok(())
    }

    /// What sort of file `entry` leaves, if it can work on what is there.
    fn kind_after(&self, entry: &Entry, change: &Change) -> Result<Kind> {
        let has_content =
            entry.replaces_whole_file() || !entry.edits.is_empty() || !entry.hunks.is_empty();
        let mut kind = match change.step.after.as_ref().map(|state| &state.kind) {
            Some(_) if entry.existed == Some(false) => {
                return Err(Error::new(
                    "already_exists",
                    "it is to be created, but already exists",
                )
                .with_hint("change it, or delete it first"));
            }
            Some(Kind::Symlink) if has_content && !entry.symlink => {
                return Err(Error::new("link_refused", "it is a symbolic link")
                    .with_hint("name the file that it leads to, or set `symlink`"));
            }
            Some(kind) if entry.symlink && *kind != Kind::Symlink => {
                return Err(Error::new("no_match", "it is not a symbolic link"));
            }
            Some(kind) => kind.clone(),
            None if !entry::can_create(entry) => {
                return Err(if self.tree.is_folder(&change.step.path) {
                    Error::new("is_a_directory", "it is a folder").with_hint("name each file in it")
                } else {
                    Error::new("not_found", "there is no such file")
                        .with_hint("paths start at the root; for a diff, -p strips leading folders")
                });
            }
            None if entry.symlink => Kind::Symlink,
            // A file that is deleted and added again is being rewritten.
            None => match change.step.before.as_ref().map(|state| &state.kind) {
                Some(kind @ Kind::File(_)) => kind.clone(),
                _ => Kind::NewFile { executable: false },
            },
        };
        if let Some(executable) = entry.executable {
            kind.set_executable(executable);
        }
        Ok(kind)
    }
}
