//! Finds the files whose bytes git already has. Git is never run, and nothing of it is written.

mod conversion;
mod objects;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use carina_diff::git::{blob_name, blob_name_by};
use carina_workspace::Root;
use carina_workspace::git::{IndexEntry, Repository};
use rayon::prelude::*;
use sha2::Sha256;

use crate::capture::{Found, Rules};
use crate::version::{Source, Stamp};
use crate::{Key, as_bytes, as_path};
use conversion::Conversions;

/// From this size on, a file is hashed only if its blob is as long. That of a file in LFS is not.
const LARGE_FILE_BYTES: u64 = 4 << 20;
const SHA1_BYTES: usize = 20;

#[derive(Clone, PartialEq)]
pub struct Blob {
    objects: Arc<PathBuf>,
    name: Box<[u8]>,
}

/// What an index says of one of the files that were found.
struct Claim {
    position: usize,
    blob: Blob,
    /// The file is as git last saw it.
    is_fresh: bool,
}

impl Blob {
    /// `None` if git has dropped it, or it is damaged.
    pub fn read(&self) -> Option<Vec<u8>> {
        objects::read(&self.objects, &self.name).filter(|bytes| self.names(bytes))
    }

    fn names(&self, bytes: &[u8]) -> bool {
        let name = if self.name.len() == SHA1_BYTES { blob_name } else { blob_name_by::<Sha256> };
        name(bytes) == hex::encode(&self.name)
    }
}

/// Changes when the workspace's index does.
pub fn index_version(root: &Root) -> Option<carina_workspace::Stamp> {
    let about = Repository::discover(root.path())?.git_dir.join("index").metadata().ok()?;
    Some((&about).into())
}

/// The workspace's tracked paths for which `wanted` holds.
pub fn tracked_where(root: &Root, wanted: impl Fn(&[u8]) -> bool) -> Vec<Key> {
    let Some(repository) = Repository::discover(root.path()) else { return Vec::new() };
    let (above, mut paths) = (prefix(&repository.work_tree, root.path()), Vec::new());
    // An index that cannot be read tracks nothing.
    let _ = repository.visit_index(|entry| {
        paths.extend(entry.path.strip_prefix(&*above).filter(|path| wanted(path)).map(Key::from));
    });
    paths
}

/// Gives a blob to each of `found`, which is sorted, that lacks a source and equals one.
pub fn vouch(root: &Root, found: &mut [Found], rules: &Rules) {
    if let Some(repository) = Repository::discover(root.path()) {
        vouch_in(root, &repository, &repository.common_dir, found, rules);
    }
}

/// `lasting` is the folder that no command can delete. A nested repository's objects may lie elsewhere.
fn vouch_in(
    root: &Root,
    repository: &Repository,
    lasting: &Path,
    found: &mut [Found],
    rules: &Rules,
) {
    // One of the two is empty: the workspace lies in the repository, or that in the workspace.
    let (above, below) =
        (prefix(&repository.work_tree, root.path()), prefix(root.path(), &repository.work_tree));
    let objects = Arc::new(repository.common_dir.join("objects"));
    let (mut claims, mut attribute_files, mut submodules) = (Vec::new(), Vec::new(), Vec::new());
    let (mut path, mut next) = (Vec::new(), 0);
    // An index that cannot be read vouches for nothing more.
    let _ = repository.visit_index(|entry| {
        if entry.path.ends_with(b".gitattributes") {
            attribute_files.push(as_path(entry.path).to_owned());
        }
        let Some(within) = entry.path.strip_prefix(&*above) else { return };
        if entry.is_submodule {
            return submodules.push(repository.work_tree.join(as_path(entry.path)));
        }
        path.clear();
        path.extend(below.iter().chain(within));
        // Both lists are sorted, so the file is mostly the next one.
        let position = match found.get(next).filter(|file| *file.path == *path) {
            Some(_) => Ok(next),
            None => found.binary_search_by(|file| file.path[..].cmp(&path)),
        };
        let Ok(position) = position else { return };
        next = position + 1;
        if let Some(stamp) = found[position].wants_source() {
            let blob = Blob { objects: objects.clone(), name: entry.object.into() };
            claims.push(Claim { position, blob, is_fresh: is_fresh(&entry, stamp) });
        }
    });
    let untracked = found.iter().filter(|file| file.path.ends_with(b".gitattributes"));
    attribute_files.extend(untracked.filter_map(|file| {
        Some(as_path(&[&above, file.path.strip_prefix(&*below)?].concat()).to_owned())
    }));
    attribute_files.push(".gitattributes".into());
    attribute_files.sort();
    attribute_files.dedup();

    let config = repository.config(&|name| rules.variables.get(name).map(Into::into));
    let conversions = Conversions::of(repository, &config, &attribute_files);
    let holds = |Claim { position, blob, is_fresh }: &Claim| {
        let file = &found[*position];
        let in_repository = [&above, &file.path[below.len()..]].concat();
        (*is_fresh && !conversions.may_apply(as_path(&in_repository)))
            || file.wants_source().is_some_and(|stamp| equals(root, file, stamp, blob))
    };
    for Claim { position, blob, .. } in claims.into_par_iter().filter(holds).collect::<Vec<_>>() {
        found[position].set_source(Source::Git(blob));
    }
    for submodule in submodules.iter().filter_map(|folder| Repository::at(folder)) {
        if submodule.common_dir.starts_with(lasting) {
            vouch_in(root, &submodule, lasting, found, rules);
        }
    }
}

/// What the paths in `inner` start with when they are relative to `outer`.
fn prefix(outer: &Path, inner: &Path) -> Vec<u8> {
    match inner.strip_prefix(outer).map(as_bytes) {
        Ok(path @ [_, ..]) => [path, b"/"].concat(),
        _ => Vec::new(),
    }
}

fn is_fresh(entry: &IndexEntry, stamp: &Stamp) -> bool {
    let cut = |(seconds, nanoseconds): (i64, u32)| (seconds as u32, nanoseconds);
    !entry.racy
        && (entry.changed, entry.modified) == (cut(stamp.changed), cut(stamp.modified))
        && (entry.inode, u64::from(entry.size)) == (stamp.inode as u32, stamp.size)
}

fn equals(root: &Root, file: &Found, stamp: &Stamp, blob: &Blob) -> bool {
    let is_as_long = |bytes: Vec<u8>| bytes.len() as u64 == stamp.size;
    (stamp.size < LARGE_FILE_BYTES || blob.read().is_some_and(is_as_long))
        && stamp.read(root, as_path(&file.path)).is_ok_and(|bytes| blob.names(&bytes))
}
