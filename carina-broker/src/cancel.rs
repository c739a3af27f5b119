//! Cancellation as descriptors, so that a call can wait for its work and its cancellation at once.

use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;
use std::time::Duration;

use carina_schemas::{Context, Error, Result};
use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::eventfd::{EfdFlags, EventFd};

pub const CANCELLED: &str = "cancelled";

pub fn cancelled() -> Error {
    Error::new(CANCELLED, "the call was cancelled")
}

/// Cancelled as soon as any of its descriptors is readable.
#[derive(Clone, Default)]
pub struct Cancel(Vec<Arc<dyn AsFd + Send + Sync>>);

/// Cancels, for good, every [`Cancel`] that watches it.
#[derive(Clone)]
pub struct Trigger(Arc<EventFd>);

impl Trigger {
    pub fn new() -> Result<Self> {
        Ok(Self(Arc::new(EventFd::from_flags(EfdFlags::EFD_CLOEXEC).context("eventfd")?)))
    }

    pub fn pull(&self) {
        // Only an overflow of the counter can fail this, and then it is readable already.
        let _ = self.0.write(1);
    }

    pub fn is_pulled(&self) -> bool {
        Cancel::default().or(self).check().is_err()
    }
}

impl Cancel {
    pub fn when_readable(descriptor: Arc<dyn AsFd + Send + Sync>) -> Self {
        Self(vec![descriptor])
    }

    #[must_use]
    pub fn or(mut self, trigger: &Trigger) -> Self {
        self.0.push(trigger.0.clone());
        self
    }

    pub fn check(&self) -> Result<()> {
        self.sleep(Duration::ZERO)
    }

    pub fn sleep(&self, time: Duration) -> Result<()> {
        self.wait(None, Some(time)).map(drop)
    }

    /// Whether `work` became readable within `time`. Fails if the call is cancelled first.
    pub fn wait(&self, work: Option<BorrowedFd>, time: Option<Duration>) -> Result<bool> {
        let watched = self.0.iter().map(|descriptor| descriptor.as_fd()).chain(work);
        let mut polled: Vec<_> =
            watched.map(|descriptor| PollFd::new(descriptor, PollFlags::POLLIN)).collect();
        let timeout =
            time.map_or(PollTimeout::NONE, |time| time.try_into().unwrap_or(PollTimeout::MAX));
        while let Err(cause) = poll(&mut polled, timeout) {
            if cause != Errno::EINTR {
                return Err(Error::io("poll", cause));
            }
        }
        match polled.iter().position(|descriptor| descriptor.any() != Some(false)) {
            Some(first) if first < self.0.len() => Err(cancelled()),
            ready => Ok(ready.is_some()),
        }
    }
}
