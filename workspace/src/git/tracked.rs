//! The set of paths that an index holds.

use std::ops::Range;

/// Paths relative to the top of a work tree. A submodule is one path, that of its folder.
///
/// A sparse index names a folder that is not checked out instead of its files, so those files do
/// not count as tracked.
#[derive(Debug, Default)]
pub struct Tracked {
    names: Vec<u8>,
    /// Where each path lies in `names`, in the order of the paths' bytes.
    spans: Vec<Range<usize>>,
}

impl Tracked {
    pub fn contains(&self, path: &[u8]) -> bool {
        self.first_from(path) == Some(path)
    }

    /// Whether `folder` is a submodule or has a tracked path somewhere below it.
    pub fn any_under(&self, folder: &[u8]) -> bool {
        if folder.is_empty() {
            return !self.spans.is_empty();
        }
        let prefix = [folder, b"/"].concat();
        self.first_from(&prefix).is_some_and(|path| path.starts_with(&prefix))
            || self.contains(folder)
    }

    /// Every path, sorted. One that has a merge conflict comes up to three times.
    pub fn iter(&self) -> impl Iterator<Item = &[u8]> {
        self.spans.iter().map(|span| &self.names[span.clone()])
    }

    pub(super) fn push(&mut self, path: &[u8]) {
        let start = self.names.len();
        self.names.extend_from_slice(path);
        self.spans.push(start..self.names.len());
    }

    pub(super) fn sort(&mut self) {
        self.spans.sort_by_key(|span| &self.names[span.clone()]);
    }

    fn first_from(&self, path: &[u8]) -> Option<&[u8]> {
        let position = self.spans.partition_point(|span| &self.names[span.clone()] < path);
        self.spans.get(position).map(|span| &self.names[span.clone()])
    }
}
