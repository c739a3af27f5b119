//! The daemon's one text index, and the thread that keeps it up.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};
use std::thread;

use carina_schemas::Result;
use carina_text::TextIndex;

use crate::broker::Broker;
use crate::pipeline::Call;
use crate::resident;

/// A smaller workspace is searched about as quickly without an index.
const MIN_FILES: usize = 500;
const NICENESS: i32 = 5;

#[derive(Default)]
pub struct Service {
    /// Set once it has been told of every file.
    pub index: OnceLock<TextIndex>,
    is_working: AtomicBool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Effort {
    IfLarge,
    Always,
}

impl Service {
    pub fn is_working(&self) -> bool {
        self.is_working.load(Ordering::SeqCst)
    }

    fn work(
        &self,
        broker: &Arc<Broker>,
        variables: BTreeMap<String, String>,
        effort: Effort,
    ) -> Result<()> {
        if self.index.get().is_none() {
            let is_wanted = resident::with_tree_of(broker, variables.clone(), |tree| {
                tree.is_followed()
                    && (effort == Effort::Always || tree.files().nth(MIN_FILES).is_some())
            });
            if !is_wanted {
                return Ok(());
            }
            let workspace = &broker.workspace;
            let index = TextIndex::open(workspace.root.path(), workspace.state.join("text/index"))?;
            resident::with_tree_of(broker, variables, |tree| index.follow(tree));
            self.index.get_or_init(|| index);
        }
        let _busy = broker.begin_shared_work();
        // On Linux this is the priority of one thread, and of those that it starts.
        let _ = rustix::process::nice(NICENESS);
        self.index.get().map_or(Ok(()), TextIndex::build)
    }
}

/// Starts on whatever the index lacks, in the background.
pub fn keep_up(call: &Call, effort: Effort) {
    let service = call.broker.state::<Service>();
    if resident::is_unwatchable(call.broker) {
        return;
    }
    let Some(index) = service.index.get() else { return start(call, service, effort) };
    if index.has_work() {
        start(call, service, effort);
    } else {
        resident::start_following(call);
    }
}

fn start(call: &Call, service: Arc<Service>, effort: Effort) {
    if service.is_working.swap(true, Ordering::SeqCst) {
        return;
    }
    let (broker, variables, working) =
        (call.broker.clone(), resident::variables(call), Working(service));
    // Without a thread or an index, searches go on scanning.
    let _ = thread::Builder::new().name("text index".into()).spawn(move || {
        if let Err(error) = working.0.work(&broker, variables, effort) {
            eprintln!("the text index: {error}");
        }
        drop(working);
    });
}

/// Lets another thread start, however this one ends.
struct Working(Arc<Service>);

impl Drop for Working {
    fn drop(&mut self) {
        self.0.is_working.store(false, Ordering::SeqCst);
    }
}
