//! Making processes, and the descriptors that they start with.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::ffi::{CString, OsStr, OsString};
use std::io::{self, IoSliceMut};
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};
use std::os::unix::ffi::OsStrExt;
use std::panic::{self, AssertUnwindSafe};

use carina_schemas::{Context, Error, Result};
use nix::errno::Errno;
use nix::sched::{self, CloneFlags};
use nix::sys::socket::{ControlMessageOwned, MsgFlags, recv, recvmsg};
use nix::unistd::{self, Pid};

/// The most that one message can carry, by unix(7).
const MAX_DESCRIPTORS: usize = 253;

/// Runs `child` in a copy of this process, in new `namespaces`. The caller must have one thread.
pub fn fork(namespaces: CloneFlags, child: impl FnOnce()) -> nix::Result<Pid> {
    let flags = libc::c_long::from(namespaces.bits() | libc::SIGCHLD);
    // SAFETY: with no stack given this is fork(2). There is no other thread, so no lock is held in
    // the copy, and the copy never returns into the caller.
    match Errno::result(unsafe {
        libc::syscall(libc::SYS_clone, flags, 0usize, 0usize, 0usize, 0usize)
    })? {
        0 => exit(i32::from(panic::catch_unwind(AssertUnwindSafe(child)).is_err())),
        pid => Ok(Pid::from_raw(pid as i32)),
    }
}

/// Runs `child` in a new process, and returns once it has called exec or failed. Memory is shared
/// until then, which saves copying it and lets the error come straight back.
pub fn spawn(mut child: impl FnMut() -> Result<Infallible>) -> Result<Pid> {
    let mut failure: Option<Error> = None;
    let body = Box::new(|| {
        failure = child().err();
        exit(127)
    });
    let mut stack = vec![0; 1 << 20];
    let flags = CloneFlags::CLONE_VM | CloneFlags::CLONE_VFORK;
    // SAFETY: the caller's only thread sleeps until the child is done with their memory, so the
    // two never touch it at once. No signal handler is installed, and nothing recurses.
    let pid = unsafe { sched::clone(body, &mut stack, flags, Some(libc::SIGCHLD)) };
    failure.map_or(pid.context("starting the command"), Err)
}

pub fn exit(code: i32) -> ! {
    // SAFETY: ends the process without running the destructors that belong to its parent.
    unsafe { libc::_exit(code) }
}

/// Becomes `command`, which is looked up in the PATH of `variables`. The caller has one thread.
pub fn exec(
    command: &[OsString],
    variables: &BTreeMap<OsString, OsString>,
) -> io::Result<Infallible> {
    let arguments = command.iter().map(|word| CString::new(word.as_bytes()));
    let arguments = arguments.collect::<Result<Vec<_>, _>>()?;
    let pair = |(name, value): (&OsString, &OsString)| {
        CString::new([name.as_bytes(), b"=", value.as_bytes()].concat())
    };
    let pairs = variables.iter().map(pair).collect::<Result<Vec<_>, _>>()?;
    if let Some(path) = variables.get(OsStr::new("PATH")) {
        // SAFETY: no other thread reads the environment. execvpe searches the caller's own PATH.
        unsafe { std::env::set_var("PATH", path) };
    }
    Ok(unistd::execvpe(&arguments[0], &arguments, &pairs)?)
}

/// Closes every descriptor but those in `keep`. For a forked child, which drops none of the values
/// that own them.
pub fn close_all_but(mut keep: Vec<RawFd>) -> nix::Result<()> {
    keep.sort_unstable();
    let mut first = 0;
    for kept in keep.into_iter().chain([RawFd::MAX]) {
        if first < kept {
            // SAFETY: takes only numbers; the owners of what it closes are never used again.
            Errno::result(unsafe { libc::syscall(libc::SYS_close_range, first, kept - 1, 0) })?;
        }
        first = kept.saturating_add(1);
    }
    Ok(())
}

/// Receives one message, and the descriptors that came with it.
pub fn receive(socket: BorrowedFd) -> nix::Result<(Vec<u8>, Vec<OwnedFd>)> {
    let whole_length = MsgFlags::MSG_PEEK | MsgFlags::MSG_TRUNC;
    let mut bytes = vec![0; recv(socket.as_raw_fd(), &mut [], whole_length)?];
    let mut space = nix::cmsg_space!([RawFd; MAX_DESCRIPTORS]);
    let mut slices = [IoSliceMut::new(&mut bytes)];
    let flags = MsgFlags::MSG_CMSG_CLOEXEC;
    let message = recvmsg::<()>(socket.as_raw_fd(), &mut slices, Some(&mut space), flags)?;
    let mut descriptors = Vec::new();
    for control in message.cmsgs()? {
        if let ControlMessageOwned::ScmRights(numbers) = control {
            // SAFETY: the kernel has just opened these for this process, and nothing else owns them.
            descriptors.extend(numbers.into_iter().map(|fd| unsafe { OwnedFd::from_raw_fd(fd) }));
        }
    }
    Ok((bytes, descriptors))
}
