//! The pseudo-terminal itself. portable-pty makes and sizes it; carina-run starts the program,
//! since it must be supervised and confined.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, ErrorKind, Read, Write};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::OpenOptionsExt;

use carina_schemas::{Context, Error, Result};
use nix::errno::Errno;
use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;
use portable_pty::{MasterPty, PtySize, native_pty_system};
use rustix::termios::{
    InputModes, LocalModes, OptionalActions, SpecialCodeIndex, tcgetattr, tcsetattr,
};

use crate::host::HostTerminal;

/// Bounds the emulator's memory.
pub const MAX_SIDE: u16 = 1000;

#[derive(Clone, Copy, PartialEq)]
pub struct Size {
    pub cols: u16,
    pub rows: u16,
}

impl Size {
    pub const DEFAULT: Self = Self { cols: 80, rows: 24 };

    pub fn new(cols: u16, rows: u16) -> Result<Self> {
        if [cols, rows].iter().all(|side| (1..=MAX_SIDE).contains(side)) {
            return Ok(Self { cols, rows });
        }
        Err(Error::new(
            "invalid_size",
            format!("a terminal has from 1 to {MAX_SIDE} columns and rows"),
        ))
    }
}

impl From<Size> for PtySize {
    fn from(Size { cols, rows }: Size) -> Self {
        Self { cols, rows, pixel_width: 0, pixel_height: 0 }
    }
}

pub struct Device {
    pty: Box<dyn MasterPty + Send>,
    /// Never blocks, so that a program which does not read cannot keep its output from being read.
    master: File,
    /// Held open, so that the terminal outlives a program that closes and reopens it.
    _slave: File,
    unwritten: VecDeque<u8>,
    pub size: Size,
}

impl Device {
    /// Also returns the program's stdin, stdout and stderr.
    pub fn open(size: Size, host: Option<&HostTerminal>) -> Result<(Self, [OwnedFd; 3])> {
        let open = || {
            let pair = native_pty_system().openpty(size.into()).map_err(io::Error::other)?;
            let name = pair.master.tty_name().ok_or(ErrorKind::NotFound)?;
            let slave = File::options()
                .read(true)
                .write(true)
                .custom_flags(OFlag::O_NOCTTY.bits())
                .open(name)?;
            let master = duplicate_master(&*pair.master)?;
            fcntl(&master, FcntlArg::F_SETFL(OFlag::O_NONBLOCK))?;
            let mut modes =
                host.map_or_else(|| tcgetattr(&slave), |host| Ok(host.modes.clone()))?;
            // So that Backspace erases a whole character.
            modes.input_modes |= InputModes::IUTF8;
            tcsetattr(&slave, OptionalActions::Now, &modes)?;
            let stdio =
                [slave.try_clone()?, slave.try_clone()?, slave.try_clone()?].map(Into::into);
            io::Result::Ok((
                Self { pty: pair.master, master, _slave: slave, unwritten: VecDeque::new(), size },
                stdio,
            ))
        };
        open().context("opening a terminal")
    }

    /// 0 if there is nothing to read now.
    pub fn read(&mut self, buffer: &mut [u8]) -> Result<usize> {
        match self.master.read(buffer) {
            Err(cause) if is_transient(&cause) => Ok(0),
            other => other.context("the terminal"),
        }
    }

    pub fn type_in(&mut self, bytes: &[u8]) {
        self.unwritten.extend(bytes);
    }

    /// How much has been typed that the terminal has not yet taken.
    pub fn backlog(&self) -> usize {
        self.unwritten.len()
    }

    pub fn write_backlog(&mut self) -> Result<()> {
        match self.master.write(self.unwritten.as_slices().0) {
            Err(cause) if is_transient(&cause) => {}
            other => drop(self.unwritten.drain(..other.context("the terminal")?)),
        }
        Ok(())
    }

    /// Types Ctrl+D. After an unfinished line the first only ends the line.
    pub fn end_input(&mut self, mid_line: bool) {
        if let Ok(modes) = tcgetattr(&self.master) {
            let twice = mid_line && modes.local_modes.contains(LocalModes::ICANON);
            self.type_in(
                &[modes.special_codes[SpecialCodeIndex::VEOF]; 2][..1 + usize::from(twice)],
            );
        }
    }

    pub fn resize(&mut self, size: Size) -> Result<()> {
        self.pty.resize(size.into()).map_err(io::Error::other).context("resizing the terminal")?;
        self.size = size;
        Ok(())
    }

    pub fn signal_foreground(&self, signal: Signal) -> Result<()> {
        let group = self.pty.process_group_leader().ok_or(Errno::ESRCH);
        group.and_then(|group| killpg(Pid::from_raw(group), signal)).context(signal)
    }
}

impl AsFd for Device {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.master.as_fd()
    }
}

fn is_transient(cause: &io::Error) -> bool {
    matches!(cause.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted)
        || cause.raw_os_error() == Some(Errno::EIO as i32)
}

/// portable-pty's own reader cannot be polled, and its writer types a newline when it is dropped.
#[allow(unsafe_code)]
fn duplicate_master(pty: &dyn MasterPty) -> io::Result<File> {
    let number = pty.as_raw_fd().ok_or(ErrorKind::Unsupported)?;
    // SAFETY: `pty` owns the descriptor, and is borrowed for longer than this is.
    unsafe { BorrowedFd::borrow_raw(number) }.try_clone_to_owned().map(File::from)
}
