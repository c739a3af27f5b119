//! Works out the changes that take a transaction back, keeping whatever was edited since.

use std::collections::HashMap;
use std::fs;

use carina_diff::pair::is_binary;
use carina_schemas::patch::{Entry, Matched};
use carina_schemas::{Context, Error, Result};

use crate::change::{Change, Source};
use crate::state::{Kind, State};
use crate::tree::Tree;
use crate::{entry, limits, parallel};

pub fn changes(tree: &Tree, done: &[Change]) -> Result<Vec<Change>> {
    let moves =
        done.iter().filter_map(|change| Some((&change.step.from.as_ref()?.0, &change.step.path)));
    let moved_to: HashMap<_, _> = moves.collect();
    parallel::map(done, |done| {
        let path = &done.step.path;
        let mut change = Change::keeping(path.clone(), tree.read(path)?);
        reverse(done, &mut change)?;
        let destination = moved_to.get(path).filter(|_| done.step.after.is_none());
        change.step.from = destination.map(|&path| Source(path.clone()));
        Ok(change)
    })
}

/// Makes `change`, which so far keeps the file as it is now, take `done` back.
fn reverse(done: &Change, change: &mut Change) -> Result<()> {
    let now = change.step.before.clone();
    let (before, after) = (done.step.before.as_ref(), done.step.after.as_ref());
    let conflict = |problem: &str| {
        let path = done.step.path.display();
        Err(Error::new(
            "rollback_conflict",
            format!("{path} {problem}, and a rollback would lose that"),
        )
        .with_hint("roll back the later change first; `show` prints what to undo by hand"))
    };
    let (before, after, now) = match (before, after, now.as_ref()) {
        (None, _, None) => return Ok(()),
        (None, _, now) if same_content(after, now) => {
            change.delete();
            return Ok(());
        }
        (None, _, Some(_)) => return conflict("was edited after it was created"),
        (Some(before), None, None) => {
            change.set_content(&done.old, before.kind.clone());
            return Ok(());
        }
        (before, None, now) if same_content(before, now) => return Ok(()),
        (Some(_), None, Some(_)) => return conflict("was created again"),
        (Some(_), Some(_), None) => return conflict("was deleted since"),
        (Some(before), Some(after), Some(now)) => (before, after, now),
    };
    let kind = match (&before.kind, &now.kind) {
        (Kind::File(old), Kind::File(current)) => {
            // Whatever else was done to the file since, such as a chmod, stays.
            let mut attributes = current.clone();
            if now.kind.agrees_with(&after.kind) {
                attributes.permissions = old.permissions;
            }
            Kind::File(attributes)
        }
        (kind, _) => kind.clone(),
    };
    if same_content(Some(now), Some(after)) || same_content(Some(now), Some(before)) {
        change.set_content(&done.old, kind);
        return Ok(());
    }
    let patched = done.new_content();
    let has_link = [before, after, now].iter().any(|state| state.kind == Kind::Symlink);
    if has_link || [&*patched, &done.old, &change.old].into_iter().any(is_binary) {
        return conflict("is not text and was changed since");
    }
    let Ok(merged) = diffy::merge_bytes(&patched, &change.old, &done.old) else {
        return conflict("was edited since in or beside the same lines");
    };
    change.set_content(&merged, kind);
    change.step.matched = Some(Matched::Merged);
    Ok(())
}

fn same_content(a: Option<&State>, b: Option<&State>) -> bool {
    let [a, b] =
        [a, b].map(|state| state.map(|state| (&state.sha256, state.kind == Kind::Symlink)));
    a == b
}

/// What applying `entry` did, going by the caller's own snapshot. Where the entry does not say
/// what it wrote, `last_written` may know.
pub fn from_snapshot(
    tree: &Tree,
    entry: &Entry,
    last_written: impl Fn(&std::path::Path) -> Result<Option<Vec<u8>>>,
) -> Result<Change> {
    let path = entry.path()?;
    let mut done = Change::keeping(path.clone(), tree.read(&path)?);
    let written = match entry::whole_content(entry)? {
        Some(content) => content.into_owned(),
        None => last_written(&path)?.unwrap_or_else(|| done.old.clone()),
    };
    let kind = done.step.before.take().map_or(Kind::NewFile { executable: false }, |now| now.kind);
    done.old.clear();
    if let Some(snapshot) = entry.snapshot.as_ref().filter(|_| entry.existed != Some(false)) {
        let snapshot = tree.root.path().join(snapshot);
        let metadata = fs::metadata(&snapshot).context(snapshot.display())?;
        if !metadata.is_file() {
            return Err(Error::new(
                "not_a_file",
                format!("{} is not a regular file", snapshot.display()),
            ));
        }
        limits::check_size(snapshot.display(), metadata.len() as usize, limits::FILE_BYTES)?;
        done.old = fs::read(&snapshot).context(snapshot.display())?;
        done.step.before = Some(State::of([&done.old[..]], kind.clone()));
    }
    done.set_content(&written, kind);
    Ok(done)
}

/// Whether `entry` says enough to be rolled back without the journal.
pub fn has_snapshot(entry: &Entry) -> bool {
    let in_place = !entry.moves() && !entry.copies() && !entry.delete && !entry.symlink;
    in_place && (entry.uses_snapshot() || entry.existed == Some(false))
}
