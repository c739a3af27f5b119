//! The daemon's one index, and a session's view of it.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::SystemTime;

use carina_index::{Changed, Index, Model, View, Viewer};
use carina_schemas::Result;
use carina_tree::Cursor;
use carina_workspace::Visibility;
use carina_workspace::git::Repository;
use parking_lot::Mutex;

use crate::pipeline::Call;
use crate::resident;
use crate::workspace::Workspace;

#[derive(Default)]
struct Service {
    index: Mutex<Option<(Arc<Index>, Cursor)>>,
    /// With the time at which its file was written.
    model: Mutex<Option<(SystemTime, Arc<Model>)>>,
    keeps_daemon: AtomicBool,
}

pub fn index_dir(workspace: &Workspace) -> PathBuf {
    workspace.state.join("code")
}

/// One model serves every workspace.
pub fn model_file(state_home: &Path) -> PathBuf {
    state_home.join("model")
}

/// Answers from the files as they are now, or from those that a long build has reached.
pub fn ask<T>(call: &Call, question: impl FnOnce(&View) -> Result<T>) -> Result<T> {
    with_index(call, |index, viewer| question(&index.view(viewer, false)?))
}

pub fn with_index<T>(
    call: &Call,
    work: impl FnOnce(&Arc<Index>, &Viewer) -> Result<T>,
) -> Result<T> {
    let service = call.broker.state::<Service>();
    let index = service.refreshed(call)?;
    let rules = call.visibility();
    let visibility = Visibility::new(&rules)?;
    // Whether a file is a secret depends on whether git tracks it.
    let tracked = Repository::discover(call.workspace().root.path())
        .and_then(|repository| modified(&repository.git_dir.join("index")));
    let key = format!("{:?}", (rules.hide, rules.only, tracked));
    let result = work(&index, &Viewer { key, may_see: &|path| visibility.allows(path.as_ref()) });
    service.keep_daemon_while_building(call, index);
    result
}

pub fn model(call: &Call) -> Result<Option<Arc<Model>>> {
    let (service, path) =
        (call.broker.state::<Service>(), model_file(&call.workspace().state_home));
    let (mut kept, written) = (service.model.lock(), modified(&path));
    if kept.as_ref().map(|(time, _)| *time) != written {
        *kept =
            written.map(|time| Model::load(&path).map(|it| (time, Arc::new(it)))).transpose()?;
    }
    Ok(kept.as_ref().map(|(_, model)| model.clone()))
}

impl Service {
    fn refreshed(&self, call: &Call) -> Result<Arc<Index>> {
        let (mut slot, workspace) = (self.index.lock(), call.workspace());
        let (index, cursor) = match &mut *slot {
            Some(opened) => opened,
            None => slot.insert((
                Index::open(workspace.root.path(), &index_dir(workspace))?,
                Cursor::default(),
            )),
        };
        resident::with_tree(call, |tree| match tree.changes_since(cursor) {
            Some(changes) => {
                let changes =
                    changes.into_iter().filter_map(|(path, exists)| Some((path.to_str()?, exists)));
                index.update(Changed::Only(&Vec::from_iter(changes)))
            }
            None => index
                .update(Changed::Unknown(&Vec::from_iter(tree.files().filter_map(Path::to_str)))),
        })?;
        Ok(index.clone())
    }

    fn keep_daemon_while_building(self: Arc<Self>, call: &Call, index: Arc<Index>) {
        if index.is_building() && !self.keeps_daemon.swap(true, Ordering::SeqCst) {
            let busy = call.broker.begin_shared_work();
            thread::spawn(move || {
                index.await_builder();
                self.keeps_daemon.store(false, Ordering::SeqCst);
                drop(busy);
            });
        }
    }
}

fn modified(path: &Path) -> Option<SystemTime> {
    path.metadata().and_then(|metadata| metadata.modified()).ok()
}
