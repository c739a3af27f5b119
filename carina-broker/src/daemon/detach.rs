//! Cutting the daemon loose from the client that started it.
#![allow(unsafe_code)]

use std::fs::File;
use std::path::Path;

use carina_schemas::{Context, Result};
use nix::sys::signal::{SigHandler, SigSet, Signal, signal};
use nix::sys::stat::{Mode, umask};
use nix::unistd;

const MAX_LOG_BYTES: u64 = 1 << 20;

/// Sheds what the client left open or ignored. Must come before any thread is started.
pub fn close_inherited() {
    // SAFETY: this runs first thing, when nothing in this process owns a descriptor above stderr.
    unsafe { libc::syscall(libc::SYS_close_range, 3, u32::MAX, 0) };
    // `nohup` and a shell's `&` ignore these, and every command would inherit that.
    for inherited in
        [Signal::SIGHUP, Signal::SIGINT, Signal::SIGQUIT, Signal::SIGTERM, Signal::SIGCHLD]
    {
        // SAFETY: the default action runs no code of ours.
        let _ = unsafe { signal(inherited, SigHandler::SigDfl) };
    }
    let _ = SigSet::empty().thread_set_mask();
}

/// Leaves the client's session, and lets the process that the client waits for exit.
pub(super) fn from_client() -> Result<()> {
    umask(Mode::from_bits_truncate(0o077));
    unistd::daemon(false, true).context("the daemon")
}

/// Closes the client's pipes, which tells it that the daemon is ready.
pub(super) fn from_pipes(log: &Path) -> Result<()> {
    let full = log.metadata().is_ok_and(|file| file.len() > MAX_LOG_BYTES);
    let file = File::options()
        .create(true)
        .write(true)
        .append(!full)
        .truncate(full)
        .open(log)
        .context(log.display())?;
    unistd::dup2_stdout(&file).and_then(|()| unistd::dup2_stderr(&file)).context(log.display())
}
