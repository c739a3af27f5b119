//! The calls that build a sandbox.

use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd};
use std::{mem, ptr};

use nix::errno::Errno;
use nix::sys::socket::{AddressFamily, SockFlag, SockType, socket};
use rustix::mount::MountAttrFlags;

/// 0 if the kernel has no Landlock, or has it switched off.
pub fn landlock_abi() -> u8 {
    const VERSION: u32 = 1;
    // SAFETY: with this flag the kernel reads no memory, and only returns a number.
    let abi = unsafe {
        libc::syscall(libc::SYS_landlock_create_ruleset, ptr::null::<u8>(), 0usize, VERSION)
    };
    u8::try_from(abi).unwrap_or(0)
}

/// Adds `flags` to the mount at `mount`, and to those below it if `recursive`.
pub fn restrict_mount(
    mount: BorrowedFd,
    flags: MountAttrFlags,
    recursive: bool,
) -> nix::Result<()> {
    let attributes = libc::mount_attr {
        attr_set: flags.bits().into(),
        attr_clr: 0,
        propagation: 0,
        userns_fd: 0,
    };
    let at = libc::AT_EMPTY_PATH | if recursive { libc::AT_RECURSIVE } else { 0 };
    let (fd, size) = (mount.as_raw_fd(), mem::size_of_val(&attributes));
    // SAFETY: the path and the structure outlive the call, and `size` is the structure's own.
    let done =
        unsafe { libc::syscall(libc::SYS_mount_setattr, fd, c"".as_ptr(), at, &attributes, size) };
    Errno::result(done).map(drop)
}

/// A new network namespace has a loopback, but it is down. Returns the namespace.
pub fn raise_loopback() -> nix::Result<OwnedFd> {
    let socket = socket(AddressFamily::Inet, SockType::Datagram, SockFlag::SOCK_CLOEXEC, None)?;
    let mut ifr_name = [0; libc::IFNAMSIZ];
    (ifr_name[0], ifr_name[1]) = (b'l' as _, b'o' as _);
    let ifr_ifru = libc::__c_anonymous_ifr_ifru { ifru_flags: libc::IFF_UP as _ };
    let request = libc::ifreq { ifr_name, ifr_ifru };
    // SAFETY: SIOCSIFFLAGS reads the name and the flags of one ifreq, which outlives the call.
    Errno::result(unsafe { libc::ioctl(socket.as_raw_fd(), libc::SIOCSIFFLAGS as _, &request) })?;
    // SAFETY: SIOCGSKNS takes no argument.
    let namespace =
        Errno::result(unsafe { libc::ioctl(socket.as_raw_fd(), libc::SIOCGSKNS as _) })?;
    // SAFETY: the kernel has just opened it, and nothing else owns it.
    Ok(unsafe { OwnedFd::from_raw_fd(namespace) })
}

/// Filters the system calls of all this process's threads and descendants, and keeps exec from giving
/// any of them a privilege.
pub fn install_filter(program: &[libc::sock_filter]) -> nix::Result<()> {
    nix::sys::prctl::set_no_new_privs()?;
    let program =
        libc::sock_fprog { len: program.len() as u16, filter: program.as_ptr().cast_mut() };
    // Before Linux 5.16 a filter would otherwise turn on mitigations that slow every build.
    let flags = libc::SECCOMP_FILTER_FLAG_SPEC_ALLOW
        | libc::SECCOMP_FILTER_FLAG_TSYNC
        | libc::SECCOMP_FILTER_FLAG_TSYNC_ESRCH;
    // SAFETY: the kernel copies `len` instructions from `filter`, and writes nothing.
    let done =
        unsafe { libc::syscall(libc::SYS_seccomp, libc::SECCOMP_SET_MODE_FILTER, flags, &program) };
    Errno::result(done).map(drop)
}
