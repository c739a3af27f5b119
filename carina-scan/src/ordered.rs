//! Runs a growing tree of tasks on several threads, and delivers their output in depth-first order.
//!
//! Threads always take the earliest task, so output rarely waits long. Once too much is waiting,
//! only the earliest task may go on: a slow reader slows the work instead of filling memory.

use std::collections::BTreeMap;
use std::mem;
use std::ops::ControlFlow;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Condvar, LazyLock, Mutex, MutexGuard, PoisonError};
use std::thread::{self, Scope};

/// The bytes of output that may wait for their turn.
const BACKLOG_LIMIT: usize = 16 << 20;
/// Roughly what it costs to keep even an empty output waiting.
const OUTPUT_OVERHEAD: usize = 256;

/// Beyond 16, threads mostly contend for the process's table of descriptors.
static THREADS: LazyLock<usize> =
    LazyLock::new(|| thread::available_parallelism().map_or(1, |cores| cores.get().min(16)));

/// What a task produces.
pub trait Output: Default + Send {
    /// The memory that it holds, in bytes.
    fn weight(&self) -> usize;
}

/// One thread's means of doing tasks.
pub(crate) trait Worker<T, O> {
    /// Returns the tasks whose output is to follow this one's, in order.
    fn perform(&mut self, task: T, outlet: &mut Outlet<'_, O>) -> Vec<T>;
}

/// Where a task puts its output, which is delivered when the task ends.
pub struct Outlet<'a, O> {
    pub output: O,
    send: &'a dyn Fn(O),
    stopped: &'a AtomicBool,
}

impl<O: Output> Outlet<'_, O> {
    /// Hands over the output so far, and waits if too much is undelivered.
    pub fn flush(&mut self) {
        (self.send)(mem::take(&mut self.output));
    }

    /// Whether no more output is wanted.
    pub fn stopped(&self) -> bool {
        self.stopped.load(Ordering::Relaxed)
    }
}

/// A task's place in the tree: its index among its siblings, at each level.
type Rank = Vec<usize>;

struct State<T, O> {
    /// The earliest is last.
    pending: Vec<(Rank, T)>,
    running: Vec<Rank>,
    /// Under its task's rank and a serial number.
    finished: BTreeMap<(Rank, u64), O>,
    serial: u64,
    backlog: usize,
    delivering: bool,
    threads: usize,
    sleeping: usize,
}

impl<T, O> State<T, O> {
    /// Whether every task before `rank` has ended.
    fn is_due(&self, rank: &Rank) -> bool {
        let next = self.pending.last().map(|(rank, _)| rank);
        self.running.iter().chain(next).all(|other| rank <= other)
    }

    fn may_advance(&self, rank: &Rank) -> bool {
        self.backlog < BACKLOG_LIMIT || (self.is_due(rank) && !self.delivering)
    }
}

struct Pool<T, O, S> {
    state: Mutex<State<T, O>>,
    changed: Condvar,
    stopped: AtomicBool,
    sink: Mutex<S>,
}

/// Does `tasks` and all that they lead to, until `sink` breaks. The calling thread takes part, and
/// others start only when there is work for them.
pub(crate) fn run<T: Send, O: Output, W: Worker<T, O>>(
    tasks: Vec<T>,
    new_worker: impl Fn() -> W + Sync,
    sink: impl FnMut(O) -> ControlFlow<()> + Send,
) {
    let state = State {
        pending: ranked(&[], tasks),
        running: Vec::new(),
        finished: BTreeMap::new(),
        serial: 0,
        backlog: 0,
        delivering: false,
        threads: 1,
        sleeping: 0,
    };
    let pool = Pool {
        state: Mutex::new(state),
        changed: Condvar::new(),
        stopped: AtomicBool::new(false),
        sink: Mutex::new(sink),
    };
    thread::scope(|scope| pool.work(scope, &new_worker));
}

fn ranked<T>(parent: &[usize], tasks: Vec<T>) -> Vec<(Rank, T)> {
    let rank = |(index, task)| ([parent, &[index]].concat(), task);
    tasks.into_iter().enumerate().rev().map(rank).collect()
}

type Locked<'a, T, O> = MutexGuard<'a, State<T, O>>;

impl<T: Send, O: Output, S: FnMut(O) -> ControlFlow<()> + Send> Pool<T, O, S> {
    fn work<'scope, W: Worker<T, O>>(
        &'scope self,
        scope: &'scope Scope<'scope, '_>,
        new_worker: &'scope (impl Fn() -> W + Sync),
    ) {
        // A thread leaves when all is done or when it panics. Either way nobody may wait for it.
        let _on_leaving = OnDrop(|| self.stop());
        let mut worker = new_worker();
        let mut state = lock(&self.state);
        while !self.is_stopped() {
            let Some((rank, task)) = Self::take_task(&mut state) else {
                if state.pending.is_empty() && state.running.is_empty() && !state.delivering {
                    break;
                }
                state = self.sleep(state);
                continue;
            };
            let needs_help =
                !state.pending.is_empty() && state.sleeping == 0 && state.threads < *THREADS;
            state.threads += usize::from(needs_help);
            drop(state);
            if needs_help {
                // If no thread can be had, those that exist do the work.
                let _ = thread::Builder::new().spawn_scoped(scope, || self.work(scope, new_worker));
            }

            let send = |output| self.send_early(&rank, output);
            let mut outlet = Outlet { output: O::default(), send: &send, stopped: &self.stopped };
            let children = ranked(&rank, worker.perform(task, &mut outlet));
            let output = outlet.output;

            state = lock(&self.state);
            state.running.retain(|other| *other != rank);
            let place = state.pending.partition_point(|(other, _)| *other > rank);
            state.pending.splice(place..place, children);
            state = self.deliver(state, rank, output);
        }
    }

    fn take_task(state: &mut State<T, O>) -> Option<(Rank, T)> {
        state.pending.last().filter(|(rank, _)| state.may_advance(rank))?;
        state.pending.pop().inspect(|(rank, _)| state.running.push(rank.clone()))
    }

    fn send_early(&self, rank: &Rank, output: O) {
        let mut state = self.deliver(lock(&self.state), rank.clone(), output);
        while !state.may_advance(rank) && !self.is_stopped() {
            state = self.sleep(state);
        }
    }

    /// Queues `output`, and passes all that is due to the sink unless another thread is doing so.
    fn deliver<'a>(
        &'a self,
        mut state: Locked<'a, T, O>,
        rank: Rank,
        output: O,
    ) -> Locked<'a, T, O> {
        state.serial += 1;
        state.backlog += output.weight() + OUTPUT_OVERHEAD;
        let key = (rank, state.serial);
        state.finished.insert(key, output);
        loop {
            if state.sleeping > 0 {
                self.changed.notify_all();
            }
            let due = state.finished.keys().next().is_some_and(|(rank, _)| state.is_due(rank));
            if !due || state.delivering || self.is_stopped() {
                return state;
            }
            let Some((_, output)) = state.finished.pop_first() else { return state };
            let weight = output.weight() + OUTPUT_OVERHEAD;
            state.delivering = true;
            drop(state);
            if lock(&self.sink)(output).is_break() {
                self.stop();
            }
            state = lock(&self.state);
            state.delivering = false;
            state.backlog -= weight;
        }
    }

    fn sleep<'a>(&self, mut state: Locked<'a, T, O>) -> Locked<'a, T, O> {
        state.sleeping += 1;
        state = self.changed.wait(state).unwrap_or_else(PoisonError::into_inner);
        state.sleeping -= 1;
        state
    }

    fn stop(&self) {
        // The lock keeps a thread from going to sleep between its check and this signal.
        let _state = lock(&self.state);
        self.stopped.store(true, Ordering::Relaxed);
        self.changed.notify_all();
    }

    fn is_stopped(&self) -> bool {
        self.stopped.load(Ordering::Relaxed)
    }
}

/// A panic is passed on when the threads are joined.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

struct OnDrop<F: Fn()>(F);

impl<F: Fn()> Drop for OnDrop<F> {
    fn drop(&mut self) {
        self.0();
    }
}
