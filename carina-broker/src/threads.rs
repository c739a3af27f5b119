//! Doing several things at once within one call.

use std::{panic, thread};

/// Gives each item a thread, and returns their results in order. For work that mostly waits.
pub fn each_at_once<T: Send, R: Send>(
    items: impl IntoIterator<Item = T>,
    work: impl Fn(T) -> R + Sync,
) -> Vec<R> {
    thread::scope(|scope| {
        let running = Vec::from_iter(items.into_iter().map(|item| scope.spawn(|| work(item))));
        let results = running.into_iter().map(thread::ScopedJoinHandle::join);
        results.map(|result| result.unwrap_or_else(|panic| panic::resume_unwind(panic))).collect()
    })
}
