//! A workspace's index: what callers and the builder share, and how a caller gets a fresh view.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use carina_schemas::{Error, Result};
use carina_workspace::Root;
use parking_lot::{Condvar, Mutex, MutexGuard};

use crate::builder;
use crate::catalog::Catalog;
use crate::graph::Graph;
use crate::store::{Reader, Store};
use crate::view::{Outlines, Sight, Snapshot, View};

const MAX_SIGHTS: usize = 16;

/// What has happened to the files since the last update. Paths are relative to the root.
pub enum Changed<'a> {
    /// Anything may have. These are all the files that there are, in order.
    Unknown(&'a [&'a str]),
    /// Only these may have, each with whether it exists now.
    Only(&'a [(&'a str, bool)]),
}

/// Whoever asks. A file is read into the index only once a viewer may see it.
pub struct Viewer<'a> {
    /// Differs whenever `may_see` might.
    pub key: String,
    pub may_see: &'a (dyn Fn(&str) -> bool + Sync),
}

pub struct Index {
    pub(crate) root: Root,
    pub(crate) dir: PathBuf,
    pub(crate) store: Store,
    pub(crate) outlines: Outlines,
    pub(crate) state: Mutex<State>,
    /// Announces each batch, each graph and the builder's end.
    pub(crate) progress: Condvar,
}

pub(crate) struct State {
    pub catalog: Catalog,
    pub reader: Arc<Reader>,
    pub graph: Option<Arc<Graph>>,
    pub graph_wanted: bool,
    pub building: bool,
    pub failure: Option<Error>,
    /// Whether some viewer's files have all been indexed at one time.
    has_been_complete: bool,
    snapshot: Option<Arc<Snapshot>>,
    sights: HashMap<String, Arc<Sight>>,
}

impl Index {
    /// Only one may be open on `dir` at a time. Call [`Index::update`] before the first view.
    pub fn open(root: &Path, dir: &Path) -> Result<Arc<Self>> {
        let (store, cards) = Store::open(dir)?;
        let state = State {
            catalog: Catalog::new(cards),
            reader: Arc::new(store.reader()?),
            graph: None,
            graph_wanted: false,
            building: false,
            failure: None,
            has_been_complete: false,
            snapshot: None,
            sights: HashMap::new(),
        };
        Ok(Arc::new(Self {
            root: Root::open(root)?,
            dir: dir.to_owned(),
            store,
            outlines: Outlines::default(),
            state: Mutex::new(state),
            progress: Condvar::new(),
        }))
    }

    pub fn update(&self, changed: Changed) {
        let catalog = &mut self.state.lock().catalog;
        match changed {
            Changed::Unknown(listed) => catalog.sweep(&self.root, listed),
            Changed::Only(paths) => paths.iter().for_each(|&(path, exists)| {
                if exists { catalog.check(&self.root, path) } else { catalog.forget(path) }
            }),
        }
    }

    /// Starts on whatever `viewer` lacks. It waits for edits to be read, but not for a long build.
    pub fn view<'a>(self: &'a Arc<Self>, viewer: &'a Viewer, ranked: bool) -> Result<View<'a>> {
        let now = self.view_within(viewer, ranked, Duration::ZERO)?;
        let (pending, has_been_complete) =
            (now.coverage().pending_files, self.state.lock().has_been_complete);
        let is_small = now.coverage().symbols < 50_000;
        let milliseconds = match pending {
            0 if !ranked || now.is_ranked() => return Ok(now),
            0 if !is_small => 250,
            _ if pending <= 64 || (has_been_complete && pending <= 5000) => 10_000,

            1..=1000 if !ranked => 2000,
            1..=1000 => 250,
            _ => return Ok(now),
        };
        let patience = Duration::from_millis(milliseconds);
        if ranked && !is_small {
            self.view_within(viewer, false, patience)?;
            return self.view_within(viewer, true, Duration::from_millis(250));
        }
        self.view_within(viewer, ranked, patience)
    }

    /// Waits this long at most for the index, and with `ranked` for the graph, to be complete.
    pub fn view_within<'a>(
        self: &'a Arc<Self>,
        viewer: &'a Viewer,
        ranked: bool,
        patience: Duration,
    ) -> Result<View<'a>> {
        let deadline = Instant::now() + patience;
        let mut state = self.state.lock();
        loop {
            if let Some(failure) = state.failure.take() {
                return Err(failure);
            }
            let sight = state.sight(viewer);
            let view = View::new(self, sight, state.graph.clone(), viewer.may_see);
            let is_read = view.coverage().pending_files == 0;
            state.has_been_complete |= is_read;
            state.graph_wanted |= ranked && !view.is_ranked();
            self.start_builder(&mut state)?;
            if (is_read && (!ranked || view.is_ranked())) || Instant::now() >= deadline {
                return Ok(view);
            }
            self.progress.wait_until(&mut state, deadline);
        }
    }

    pub fn is_building(&self) -> bool {
        self.state.lock().building
    }

    pub fn await_builder(&self) {
        self.progress.wait_while(&mut self.state.lock(), |state| state.building);
    }

    fn start_builder(self: &Arc<Self>, state: &mut MutexGuard<State>) -> Result<()> {
        if !state.building && (state.catalog.has_work() || state.graph_wanted) {
            builder::start(self.clone())?;
            state.building = true;
        }
        Ok(())
    }
}

impl State {
    pub fn snapshot(&mut self) -> Arc<Snapshot> {
        self.snapshot.take_if(|snapshot| snapshot.generation != self.catalog.generation);
        let snapshot = self.snapshot.get_or_insert_with(|| {
            self.sights.clear();
            Arc::new(Snapshot::new(&self.catalog, self.reader.clone()))
        });
        snapshot.clone()
    }

    fn sight(&mut self, viewer: &Viewer) -> Arc<Sight> {
        let snapshot = self.snapshot();
        if let Some(sight) = self.sights.get(&viewer.key) {
            return sight.clone();
        }
        let sight = Arc::new(Sight::new(snapshot, viewer.may_see));
        sight.pending().for_each(|path| self.catalog.want(path));
        if self.sights.len() == MAX_SIGHTS {
            self.sights.clear();
        }
        self.sights.insert(viewer.key.clone(), sight.clone());
        sight
    }
}
