//! The daemon's one watcher, with the list of the workspace's files that it keeps current.

use carina_schemas::Result;
use carina_tree::Tree;
use parking_lot::Mutex;

use crate::launch::GIT_VARIABLES;
use crate::pipeline::Call;

#[derive(Default)]
struct Resident(Mutex<Option<Tree>>);

/// The tree has taken in every change that was made before this call.
pub fn with_tree<T>(call: &Call, work: impl FnOnce(&mut Tree) -> T) -> Result<T> {
    let resident = call.broker.state::<Resident>();
    let mut slot = resident.0.lock();
    let tree = slot.get_or_insert_with(|| Tree::new(call.workspace().root.path()));
    let environment = call.caller().environment.iter();
    let variables = environment.filter(|(name, _)| GIT_VARIABLES.contains(&name.as_str()));
    tree.refresh(variables.map(|(name, value)| (name.clone(), value.clone())).collect())?;
    Ok(work(tree))
}
