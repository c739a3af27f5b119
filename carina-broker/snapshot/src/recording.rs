//! The versions that came and went while something ran, and what they add up to.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use carina_patch_native::{Content, Difference};
use carina_schemas::patch::Action;
use carina_schemas::{Error, Result};
use carina_workspace::Root;
use rayon::prelude::*;
use rustix::fs::{FileType, Stat};

use crate::capture::FILES_PER_TASK;
use crate::version::{Source, Version};
use crate::{Key, as_bytes, as_path, folders_above};

/// The clock that stamps files lags the real one by up to a tick.
const CLOCK_LAG: Duration = Duration::from_millis(10);
/// Of a file that a job and others change by turns, the job's latest turns are kept.
const MAX_SPANS: usize = 16;
/// How much content is in memory at once.
const BATCH_BYTES: u64 = 32 << 20;

#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub struct Ticket(pub(crate) u64);

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Role {
    /// Hears of every change, whoever made it.
    Witness,
    Background,
    Foreground,
}

#[derive(Clone, Copy)]
pub struct Folder {
    inode: u64,
    permissions: u32,
}

/// One unbroken run of changes to a path.
struct Span {
    before: Option<Version>,
    after: Option<Version>,
}

pub struct Recording {
    pub role: Role,
    started: SystemTime,
    spans: BTreeMap<Key, Vec<Span>>,
    /// The folders above deleted files, as they were.
    emptied: BTreeMap<Key, Folder>,
}

/// A recording that has ended. Its contents are read as they are asked for.
pub struct Recorded {
    spans: Vec<(Key, Vec<Span>)>,
    /// Ignored files that were moved into sight, or added to git. Undo would delete their only copy.
    pub moved_in: Vec<PathBuf>,
    pub made_folders: Vec<PathBuf>,
    /// With their permissions.
    pub removed_folders: Vec<(PathBuf, u32)>,
}

pub enum Observation {
    Captured(Difference),
    /// The old or the new content could not be kept.
    Uncaptured(PathBuf, Action),
}

impl Folder {
    pub fn of(stat: Stat) -> Option<Self> {
        let is_folder = FileType::from_raw_mode(stat.st_mode).is_dir();
        is_folder.then_some(Self { inode: stat.st_ino, permissions: stat.st_mode & 0o7777 })
    }
}

impl Recording {
    pub fn new(role: Role) -> Self {
        let started = SystemTime::now() - CLOCK_LAG;
        Self { role, started, spans: BTreeMap::new(), emptied: BTreeMap::new() }
    }

    pub fn note(
        &mut self,
        path: &[u8],
        before: Option<&Version>,
        after: Option<&Version>,
        folders: &HashMap<Key, Folder>,
    ) {
        if after.is_none() {
            for (name, folder) in folders_above(path).filter_map(|name| folders.get_key_value(name))
            {
                self.emptied.entry(name.clone()).or_insert(*folder);
            }
        }
        let (spans, stamp) =
            (self.spans.entry(path.into()).or_default(), before.map(|it| it.stamp));
        match spans.last_mut() {
            Some(last)
                if self.role == Role::Witness
                    || last.after.as_ref().map(|it| it.stamp) == stamp =>
            {
                last.after = after.cloned()
            }
            _ => spans.push(Span { before: before.cloned(), after: after.cloned() }),
        }
        spans.drain(..spans.len().saturating_sub(MAX_SPANS));
    }

    /// A file that came and went, as an editor's temporary one does, is no change.
    pub fn is_empty(&self) -> bool {
        self.spans.values().flatten().all(|span| span.versions().next().is_none())
    }

    pub fn former(&self, path: &Path) -> Option<Result<Option<Content>>> {
        let lost = || {
            let message = format!("{} changed meanwhile, and what it held is lost", path.display());
            Error::new("concurrent_change", message).with_hint("try again")
        };
        let before = self.spans.get(as_bytes(path))?[0].before.as_ref();
        Some(before.map(|before| before.content().ok_or_else(lost)).transpose())
    }

    pub fn finish(self, root: &Root) -> Recorded {
        let Self { started, spans, emptied, .. } = self;
        let about = |path: &[u8]| root.path().join(as_path(path)).symlink_metadata().ok();
        let is_older =
            |path: &[u8]| about(path).and_then(|it| it.created().ok()).map(|born| born < started);
        let befores = spans.values().flatten().filter_map(|span| span.before.as_ref());
        let inodes = befores.map(|before| before.stamp.inode);
        let known: HashSet<_> = inodes.chain(emptied.values().map(|folder| folder.inode)).collect();
        let is_rule = |path: &Key| {
            as_path(path)
                .file_name()
                .is_some_and(|name| carina_scan::steers_walk(name.as_encoded_bytes()))
        };
        let rules_changed = spans.keys().any(is_rule);

        // A file that is no longer ignored is new to the list, and undoing that must not delete it.
        let was_ignored = |path: &[u8], Span { before, after }: &Span| {
            let (None, Some(Version { stamp, .. })) = (before, after) else { return false };
            let changed =
                UNIX_EPOCH + Duration::new(stamp.changed.0.max(0) as u64, stamp.changed.1);
            // A new link to an old file is not its only name.
            let may_be_the_old = rules_changed || !stamp.has_other_links;
            !known.contains(&stamp.inode)
                && (changed < started || (may_be_the_old && is_older(path) == Some(true)))
        };
        let is_secret =
            |span: &Span| span.versions().any(|version| version.source == Source::Secret);
        let mut moved_in = Vec::new();
        let spans = spans.into_iter().filter_map(|(path, mut spans)| {
            if was_ignored(&path, &spans[0]) && !is_secret(&spans.remove(0)) && !rules_changed {
                moved_in.push(as_path(&path).to_owned());
            }
            (!spans.is_empty() && !spans.iter().any(is_secret)).then_some((path, spans))
        });
        let spans: Vec<_> = spans.collect();

        let created = spans.iter().filter(|(_, spans)| spans[0].before.is_none());
        let above: BTreeSet<_> =
            created.flat_map(|(path, _)| folders_above(path)).map(as_path).collect();
        let was_made = |folder: &&Path| {
            let (path, inode) = (as_bytes(folder), about(as_bytes(folder)).map(|it| it.ino()));
            let was_moved = inode.is_some_and(|inode| known.contains(&inode));
            !emptied.contains_key(path) && (was_moved || is_older(path) != Some(true))
        };
        let made_folders = above.into_iter().filter(was_made).map(Path::to_owned).collect();
        let removed = emptied.iter().filter(|(path, _)| !about(path).is_some_and(|it| it.is_dir()));
        let mut removed_folders: Vec<_> =
            removed.map(|(path, folder)| (as_path(path).to_owned(), folder.permissions)).collect();
        removed_folders.sort();
        Recorded { spans, moved_in, made_folders, removed_folders }
    }
}

impl Span {
    fn versions(&self) -> impl Iterator<Item = &Version> {
        self.before.iter().chain(&self.after)
    }

    fn difference(&self, path: &Path) -> Option<Difference> {
        let content = |version: &Option<Version>| match version {
            Some(version) => version.content().map(Some),
            None => Some(None),
        };
        Some(Difference {
            path: path.into(),
            before: content(&self.before)?,
            after: content(&self.after)?,
        })
    }
}

impl Recorded {
    pub fn retain(&mut self, wanted: impl Fn(&Path) -> bool) {
        self.spans.retain(|(path, _)| wanted(as_path(path)));
        self.moved_in.retain(|path| wanted(path));
    }

    pub fn is_empty(&self) -> bool {
        self.spans.is_empty() && self.moved_in.is_empty()
    }

    /// What happened to each path, in their order, a few at a time.
    pub fn batches(&self) -> impl Iterator<Item = Vec<Observation>> {
        let mut rest = &self.spans[..];
        std::iter::from_fn(move || {
            let mut bytes = 0;
            let fits = |(_, spans): &&(Key, Vec<Span>)| {
                bytes += spans.iter().flat_map(Span::versions).map(|it| it.stamp.size).sum::<u64>();
                bytes <= BATCH_BYTES
            };
            let batch = rest.split_off(..rest.iter().take_while(fits).count().max(1))?;
            let batch = batch.par_iter().with_min_len(FILES_PER_TASK);
            Some(batch.filter_map(|(path, spans)| observe(as_path(path), spans)).collect())
        })
    }
}

/// Between two spans somebody else wrote the file. What they wrote is kept out of the difference by
/// taking the earlier span back from the start of the later one, for as long as that merges.
fn observe(path: &Path, spans: &[Span]) -> Option<Observation> {
    let (last, earlier) = spans.split_last()?;
    let Some(mut whole) = last.difference(path) else {
        let action = match (&last.before, &last.after) {
            (None, _) => Action::Create,
            (_, None) => Action::Delete,
            _ => Action::Modify,
        };
        return Some(Observation::Uncaptured(path.into(), action));
    };
    for span in earlier.iter().rev() {
        let reversed = span.difference(path).map(|Difference { path, before, after }| Difference {
            path,
            before: after,
            after: before,
        });
        let Some(merged) = reversed.and_then(|reversed| reversed.onto(whole.before.clone())) else {
            break;
        };
        whole.before = merged.after;
    }
    (!whole.changes_nothing()).then_some(Observation::Captured(whole))
}
