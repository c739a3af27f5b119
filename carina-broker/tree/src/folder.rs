//! The resident list: a tree of folders, each with its entries in the order of their paths.

use carina_scan::Kind;
use nix::sys::inotify::WatchDescriptor;

use crate::RelativePath;

/// An entry's number, by which a reader can keep tables. It is small, and keeps its meaning until the
/// tree says that any file may have changed.
pub type Id = usize;

#[derive(Default)]
pub struct Folder {
    pub children: Vec<Child>,
    pub ignored: Vec<Child>,
    pub watch: Option<WatchDescriptor>,
    pub has_git: bool,
}

pub struct Child {
    /// A folder's ends with a slash.
    pub path: RelativePath,
    /// What a folder holds, if it is not ignored and can be read.
    pub inside: Option<Box<Folder>>,
    pub id: Id,
    /// `None` for a folder.
    pub kind: Option<Kind>,
    /// Whether it was git's index that had it listed or ignored.
    pub by_index: bool,
}

impl Child {
    pub fn is_file(&self) -> bool {
        self.kind == Some(Kind::File)
    }

    /// Whether readers hear of its changes.
    pub fn is_file_or_link(&self) -> bool {
        matches!(self.kind, Some(Kind::File | Kind::Link))
    }
}

impl Folder {
    /// The listed folders on the way to `path`, and then its own entry, as far as they exist.
    pub fn steps<'a>(&'a self, path: &[u8]) -> impl Iterator<Item = &'a Child> {
        let step = move |folder: &'a Folder| {
            let after = folder.children.partition_point(|child| *child.path <= *path);
            let child = folder.children[..after].last()?;
            (*child.path == *path || child.kind.is_none() && path.starts_with(&child.path))
                .then_some(child)
        };
        std::iter::successors(step(self), move |child| step(child.inside.as_deref()?))
    }

    /// The entry at `path`, unless it is ignored.
    pub fn find(&self, path: &[u8]) -> Option<&Child> {
        self.steps(path).last().filter(|child| *child.path == *path)
    }

    /// The folder at `prefix`, if it has been read.
    pub fn folder(&self, prefix: &[u8]) -> Option<&Folder> {
        if prefix.is_empty() { Some(self) } else { self.find(prefix)?.inside.as_deref() }
    }

    /// All that is listed below it, in the order of the paths.
    pub fn descendants(&self) -> impl Iterator<Item = &Child> {
        let mut open = vec![self.children.iter()];
        std::iter::from_fn(move || {
            loop {
                let Some(child) = open.last_mut()?.next() else {
                    open.pop();
                    continue;
                };
                open.extend(child.inside.as_ref().map(|folder| folder.children.iter()));
                return Some(child);
            }
        })
    }

    /// Numbers all that is below it from `first` on, and returns the next number.
    pub fn renumber(&mut self, first: Id) -> Id {
        self.children.iter_mut().chain(&mut self.ignored).fold(first, |id, child| {
            child.id = id;
            child.inside.as_mut().map_or(id + 1, |folder| folder.renumber(id + 1))
        })
    }

    pub fn files(&self) -> impl Iterator<Item = &Child> {
        self.descendants().filter(|child| child.is_file())
    }

    /// The root, which this must be, and every folder below it, with their prefixes.
    pub fn folders(&self) -> impl Iterator<Item = (&[u8], &Folder)> {
        let below = self.descendants().filter_map(|it| Some((&*it.path, it.inside.as_deref()?)));
        [(&[][..], self)].into_iter().chain(below)
    }

    /// Whether a change to git's index could change which of its entries are listed.
    pub fn depends_on_index(&self) -> bool {
        self.children.iter().chain(&self.ignored).any(|child| child.by_index)
    }
}

/// The prefix of the folder that holds `path`, and the name in it.
pub fn split(path: &[u8]) -> (&[u8], &[u8]) {
    path.split_at(path.iter().rposition(|&byte| byte == b'/').map_or(0, |slash| slash + 1))
}
