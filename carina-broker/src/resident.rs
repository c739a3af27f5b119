//! The daemon's one watcher, with the list of the workspace's files that it keeps current.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;

use carina_schemas::{Error, Result};
use carina_tree::Tree;
use parking_lot::Mutex;

use crate::broker::Broker;
use crate::launch::GIT_VARIABLES;
use crate::pipeline::Call;

#[derive(Default)]
struct Resident {
    tree: Mutex<Option<Tree>>,
    /// As of the last refresh, and known without waiting for the next.
    is_followed: AtomicBool,
    is_unwatchable: AtomicBool,
    is_starting: AtomicBool,
}

/// The tree has taken in every change that was made before this call.
pub fn with_tree<T>(call: &Call, work: impl FnOnce(&mut Tree) -> T) -> Result<T> {
    if call.fork().is_some() {
        return Err(Error::new(
            "in_fork",
            "the index knows the workspace, and not this fork of it",
        )
        .with_hint("use `search`, `list` and `read`"));
    }
    Ok(with_tree_of(call.broker, variables(call), work))
}

/// The same for work that outlasts its call, from which it has kept the [`variables`].
pub fn with_tree_of<T>(
    broker: &Broker,
    variables: BTreeMap<String, String>,
    work: impl FnOnce(&mut Tree) -> T,
) -> T {
    let resident = broker.state::<Resident>();
    let mut slot = resident.tree.lock();
    let tree = slot.get_or_insert_with(|| Tree::new(broker.workspace.root.path()));
    tree.refresh(variables);
    resident.is_followed.store(tree.is_followed(), Ordering::Relaxed);
    resident.is_unwatchable.store(!tree.is_watched(), Ordering::Relaxed);
    work(tree)
}

/// Those of the caller's that bear on what is ignored.
pub fn variables(call: &Call) -> BTreeMap<String, String> {
    let environment = call.caller().environment.iter();
    let variables = environment.filter(|(name, _)| GIT_VARIABLES.contains(&name.as_str()));
    variables.map(|(name, value)| (name.clone(), value.clone())).collect()
}

/// For a call that can walk instead: `None`, rather than a wait for the whole tree to be listed.
pub fn if_followed<T>(
    call: &Call,
    work: impl FnOnce(&mut Tree) -> Result<Option<T>>,
) -> Result<Option<T>> {
    if call.fork().is_some() || !call.broker.state::<Resident>().is_followed.load(Ordering::Relaxed)
    {
        return Ok(None);
    }
    with_tree(call, work)?
}

/// Whether change events have proved unavailable here.
pub fn is_unwatchable(broker: &Broker) -> bool {
    broker.state::<Resident>().is_unwatchable.load(Ordering::Relaxed)
}

/// Lists the tree in the background, for later calls.
pub fn start_following(call: &Call) {
    let resident = call.broker.state::<Resident>();
    if resident.is_followed.load(Ordering::Relaxed)
        || is_unwatchable(call.broker)
        || resident.is_starting.swap(true, Ordering::Relaxed)
    {
        return;
    }
    let (broker, variables) = (Arc::clone(call.broker), variables(call));
    // Without a thread, later calls go on walking.
    let _ = thread::Builder::new().spawn(move || {
        with_tree_of(&broker, variables, |_| ());
        resident.is_starting.store(false, Ordering::Relaxed);
    });
}
