//! Giving memory back after a burst of calls. glibc keeps the peak of each thread's arena otherwise.
#![allow(unsafe_code)]

use std::time::{Duration, Instant};

/// Calls that come closer together than this would only fault the pages in again.
const QUIET: Duration = Duration::from_secs(1);
/// The size from which a block is mapped by itself, and the most that an arena keeps free at its top.
#[cfg(target_env = "gnu")]
const SLACK: libc::c_int = 512 << 10;

pub struct Heap {
    work_ended: u64,
    /// When work was last seen, unless the heap has been trimmed since.
    last_work: Option<Instant>,
}

impl Heap {
    /// Fixes two thresholds that glibc would raise as far as 64 MiB, whenever a large block is freed.
    /// Trimming does not reach the top of a thread's arena: see mallopt(3) and malloc_trim(3).
    pub fn bounded() -> Self {
        #[cfg(target_env = "gnu")]
        for threshold in [libc::M_MMAP_THRESHOLD, libc::M_TRIM_THRESHOLD] {
            // SAFETY: takes only numbers, under the allocator's own lock.
            unsafe { libc::mallopt(threshold, SLACK) };
        }
        Self { work_ended: 0, last_work: None }
    }

    /// `work_ended` counts the calls and jobs so far.
    pub fn trim_if_quiet(&mut self, work_ended: u64) {
        if std::mem::replace(&mut self.work_ended, work_ended) != work_ended {
            self.last_work = Some(Instant::now());
        } else if self.last_work.take_if(|last| last.elapsed() > QUIET).is_some() {
            // SAFETY: it takes the allocator's own locks, and touches only memory that is free.
            #[cfg(target_env = "gnu")]
            unsafe {
                libc::malloc_trim(0)
            };
        }
    }
}
