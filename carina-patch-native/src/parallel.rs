//! Work on many files at once, without starting threads for a few.

use carina_schemas::Result;
use rayon::prelude::*;

const WORTH_THREADS: usize = 8;

/// The results in order, or the error of the first item that has one.
pub fn map<T: Send, R: Send>(
    items: impl IntoIterator<Item = T>,
    work: impl Fn(T) -> Result<R> + Send + Sync,
) -> Result<Vec<R>> {
    let items: Vec<T> = items.into_iter().collect();
    if items.len() < WORTH_THREADS {
        return items.into_iter().map(work).collect();
    }
    let results: Vec<_> = items.into_par_iter().with_max_len(16).map(work).collect();
    results.into_iter().collect()
}

/// Frees many items on another thread, so that the result need not wait.
pub fn discard<T: Send + 'static>(items: Vec<T>) {
    if items.len() >= WORTH_THREADS {
        rayon::spawn(|| drop(items));
    }
}

pub fn each<T: Send>(
    items: impl IntoIterator<Item = T>,
    work: impl Fn(T) -> Result<()> + Send + Sync,
) -> Result<()> {
    map(items, work).map(drop)
}
