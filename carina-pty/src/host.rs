//! The user's own terminal: raw while the program runs, and as it was afterwards.

use std::io::{self, IsTerminal};
use std::os::fd::{AsFd, BorrowedFd};

use carina_run::report;
use carina_schemas::{Context, Result};
use nix::sys::signal::{SigSet, Signal};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use rustix::termios::{OptionalActions, Termios, tcgetattr, tcgetwinsize, tcsetattr};

use crate::device::{MAX_SIDE, Size};

/// Leaves the alternate screen, shows the cursor, and turns off colours, mouse reports, bracketed
/// paste and application keys. Leaving restores a cursor, so the present one is saved first.
const RESET: &[u8] = b"\x1b7\x1b[?1049l\x1b[?25h\x1b[0m\x1b[?1000l\x1b[?1002l\x1b[?1003l\x1b[?1006l\x1b[?2004l\x1b[?1l\x1b>";

pub struct HostTerminal {
    /// As they were.
    pub modes: Termios,
    /// The sides that were given outright, which do not follow the window.
    fixed: (Option<u16>, Option<u16>),
    resizes: SignalFd,
}

impl HostTerminal {
    /// None unless both stdin and stdout are a terminal.
    pub fn take(cols: Option<u16>, rows: Option<u16>) -> Result<Option<Self>> {
        if !(io::stdin().is_terminal() && io::stdout().is_terminal()) {
            return Ok(None);
        }
        Size::new(cols.unwrap_or(1), rows.unwrap_or(1))?;
        let take = || {
            let resize = SigSet::from(Signal::SIGWINCH);
            resize.thread_block()?;
            let resizes =
                SignalFd::with_flags(&resize, SfdFlags::SFD_CLOEXEC | SfdFlags::SFD_NONBLOCK)?;
            io::Result::Ok(Self { modes: tcgetattr(io::stdin())?, fixed: (cols, rows), resizes })
        };
        take().map(Some).context("the user's terminal")
    }

    pub fn make_raw(&self) -> Result<()> {
        let mut raw = self.modes.clone();
        raw.make_raw();
        tcsetattr(io::stdin(), OptionalActions::Now, &raw).context("the user's terminal")
    }

    pub fn size(&self) -> Size {
        let _ = self.resizes.read_signal();
        let window = tcgetwinsize(io::stdin()).ok();
        // A terminal that nobody has sized says 0.
        let side = |side: Option<u16>| side.filter(|&side| side > 0).map(|side| side.min(MAX_SIDE));
        Size {
            cols: self
                .fixed
                .0
                .or(side(window.map(|window| window.ws_col)))
                .unwrap_or(Size::DEFAULT.cols),
            rows: self
                .fixed
                .1
                .or(side(window.map(|window| window.ws_row)))
                .unwrap_or(Size::DEFAULT.rows),
        }
    }

    /// Readable when the window has changed.
    pub fn resizes(&self) -> BorrowedFd<'_> {
        self.resizes.as_fd()
    }

    /// Undoes what a program that was cut short could not.
    pub fn reset_screen(&self) {
        let _ = report::write(RESET);
    }
}

impl Drop for HostTerminal {
    fn drop(&mut self) {
        let _ = tcsetattr(io::stdin(), OptionalActions::Drain, &self.modes);
    }
}
