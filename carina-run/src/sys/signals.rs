//! Signal handlers. One passes a signal to the keeper, even while output is stuck in a write.

use std::os::fd::{AsRawFd, BorrowedFd};
use std::sync::atomic::{AtomicI32, Ordering};

use nix::errno::Errno;
use nix::sys::signal::{self, SaFlags, SigAction, SigHandler, SigSet, Signal};
use nix::sys::socket::{self, MsgFlags};

static KEEPER: AtomicI32 = AtomicI32::new(-1);

/// Sends each of `signals` that arrives to `keeper`, as a message of one byte.
pub fn relay(signals: &SigSet, keeper: BorrowedFd) -> nix::Result<()> {
    KEEPER.store(keeper.as_raw_fd(), Ordering::Relaxed);
    let action = SigAction::new(SigHandler::Handler(pass_on), SaFlags::SA_RESTART, SigSet::empty());
    for signal in signals {
        // SAFETY: the handler calls only send(2), which is async-signal-safe.
        let previous = unsafe { signal::sigaction(signal, &action) }?;
        if signal == Signal::SIGHUP && matches!(previous.handler(), SigHandler::SigIgn) {
            // SAFETY: puts back what nohup(1) asked for, which is no handler at all.
            unsafe { signal::sigaction(signal, &previous) }?;
        }
    }
    Ok(())
}

/// Call before the keeper's socket closes, since its number may then be given to another.
pub fn stop_relaying() {
    KEEPER.store(-1, Ordering::Relaxed);
}

extern "C" fn pass_on(number: libc::c_int) {
    let errno = Errno::last_raw();
    let flags = MsgFlags::MSG_DONTWAIT | MsgFlags::MSG_NOSIGNAL;
    let _ = socket::send(KEEPER.load(Ordering::Relaxed), &[number as u8], flags);
    Errno::set_raw(errno);
}

/// Undoes an inherited "ignore", which would outlive exec.
pub fn restore_default(signal: Signal) {
    // SAFETY: installs no handler. It fails only for the signals that cannot be changed.
    let _ = unsafe { signal::signal(signal, SigHandler::SigDfl) };
}
