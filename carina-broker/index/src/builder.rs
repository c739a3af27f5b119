//! The background work: reading files in batches, and then the graph.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::thread;

use carina_schemas::{Context, Result};

use crate::graph::Graph;
use crate::index::Index;
use crate::ingest::{self, Card, MAX_FILE_BYTES};
use crate::search::Terms;
use crate::store::{Writer, failed};

/// The first batch is small, so that there is soon something to show. They double up to the last.
const FIRST_BATCH_BYTES: u64 = 2 << 20;
const LAST_BATCH_BYTES: u64 = 24 << 20;
/// What a file counts for beyond its size.
const FILE_BYTES: u64 = 1000;
/// Each may hold a syntax tree of 100 MB.
const MAX_THREADS: usize = 8;
const NICENESS: i32 = 5;
const STACK_BYTES: usize = 16 << 20;

pub fn start(index: Arc<Index>) -> Result<()> {
    let work = move || {
        // On Linux this is the priority of one thread, and of those that it starts.
        let _ = rustix::process::nice(NICENESS);
        let built = catch_unwind(AssertUnwindSafe(|| build(&index)));
        if let Err(failure) = built.unwrap_or_else(|_| Err(failed("the builder has a bug"))) {
            let mut state = index.state.lock();
            state.catalog.abandon_work();
            (state.failure, state.building, state.graph_wanted) = (Some(failure), false, false);
        }
        index.progress.notify_all();
    };
    thread::Builder::new().name("index".into()).spawn(work).map(drop).context("a thread")
}

/// The results of `work`, run once on each core.
pub fn in_parallel<T: Send>(work: impl Fn() -> T + Sync) -> Vec<T> {
    let count = thread::available_parallelism().map_or(1, usize::from).min(MAX_THREADS);
    thread::scope(|scope| {
        let spawn = |_| thread::Builder::new().stack_size(STACK_BYTES).spawn_scoped(scope, &work);
        let threads: Vec<_> = (0..count).map(spawn).collect();
        let join = |thread: std::io::Result<thread::ScopedJoinHandle<T>>| {
            thread
                .expect("a thread starts")
                .join()
                .unwrap_or_else(|it| std::panic::resume_unwind(it))
        };
        threads.into_iter().map(join).collect()
    })
}

fn build(index: &Arc<Index>) -> Result<()> {
    loop {
        let mut state = index.state.lock();
        if state.catalog.has_work() {
            drop(state);
            read_files(index)?;
        } else if std::mem::take(&mut state.graph_wanted) {
            let snapshot = state.snapshot();
            if state.graph.as_ref().is_some_and(|graph| graph.digest == snapshot.digest) {
                continue;
            }
            drop(state);
            let interrupted = || index.state.lock().catalog.has_work();
            let graph = Graph::load_or_build(index, snapshot, &interrupted)?;
            let mut state = index.state.lock();
            match graph {
                Some(graph) => state.graph = Some(Arc::new(graph)),
                None => state.graph_wanted = true,
            }
            index.progress.notify_all();
        } else {
            state.building = false;
            return Ok(());
        }
    }
}

fn read_files(index: &Index) -> Result<()> {
    let mut writer = index.store.writer()?;
    let mut batch_bytes = FIRST_BATCH_BYTES;
    while index.state.lock().catalog.has_work() {
        index.state.lock().catalog.take_obsolete().into_iter().for_each(|id| writer.remove(id));
        let spent = AtomicU64::new(0);
        let parts = in_parallel(|| read_part(index, &writer, &spent, batch_bytes));
        let cards = parts.into_iter().collect::<Result<Vec<_>>>()?.concat();
        writer.commit()?;
        let reader = Arc::new(index.store.reader()?);
        let mut state = index.state.lock();
        state.catalog.publish(&index.root, cards);
        state.reader = reader;
        index.progress.notify_all();
        batch_bytes = LAST_BATCH_BYTES.min(batch_bytes * 2);
    }
    writer.close()
}

fn read_part(index: &Index, writer: &Writer, spent: &AtomicU64, budget: u64) -> Result<Vec<Card>> {
    let (mut cards, mut terms) = (Vec::new(), Terms::default());
    while spent.load(Ordering::Relaxed) < budget {
        let Some(job) = index.state.lock().catalog.next_job() else { break };
        let (card, entry) =
            ingest::ingest(&index.root, &job.path, job.known.as_deref(), &mut terms);
        spent.fetch_add(FILE_BYTES + card.stamp.size.min(MAX_FILE_BYTES), Ordering::Relaxed);
        if let Some(entry) = entry {
            job.known.iter().for_each(|known| writer.remove(known.id));
            writer.add(&card, entry)?;
        }
        cards.push(card);
    }
    Ok(cards)
}
