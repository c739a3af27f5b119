//! The system calls that a sandboxed command is refused, and the filter that refuses them.
//!
//! The filter is assembled here because the kernel compiles it for every command: one short program
//! with several error codes costs far less than one general program for each code.

use carina_schemas::run::Backend;
use libc::{
    BPF_ABS, BPF_ALU, BPF_AND, BPF_JEQ, BPF_JGE, BPF_JMP, BPF_JSET, BPF_K, BPF_LD, BPF_RET, BPF_W,
    EACCES, EAFNOSUPPORT, ENOSYS, EPERM, c_int, c_long, sock_filter,
};

use super::abi;
use crate::sandbox::Sandbox;
use Test::{AnyBit, Is, Not, TypeIsNot};

#[cfg(target_arch = "x86_64")]
const ARCHITECTURE: u32 = 0xc000_003e;
#[cfg(target_arch = "aarch64")]
const ARCHITECTURE: u32 = 0xc000_00b7;
/// x32 has the same architecture, and the same calls under numbers from here up.
const FOREIGN_NUMBERS: u32 = 0x4000_0000;

/// About the low half of an argument, which is all that the kernel reads of these.
#[derive(Clone, Copy)]
enum Test {
    Is(u32, c_int),
    Not(u32, c_int),
    AnyBit(u32, c_int),
    /// The type of a socket, without its flags.
    TypeIsNot(c_int),
}

/// The call fails with the error if all of the tests hold.
struct Rule(c_long, &'static [Test], c_int);

const ALWAYS: &[Rule] = &[
    // Their requests pass no filter. Programs fall back to the ordinary calls.
    Rule(libc::SYS_io_uring_setup, &[], ENOSYS),
    Rule(libc::SYS_clone3, &[], ENOSYS),
    // A new user namespace would bring back every capability.
    Rule(libc::SYS_clone, &[AnyBit(0, libc::CLONE_NEWUSER)], EPERM),
    Rule(libc::SYS_unshare, &[AnyBit(0, libc::CLONE_NEWUSER)], EPERM),
    // The keeper enters a network, which takes a capability that no command has.
    Rule(libc::SYS_setns, &[Not(1, libc::CLONE_NEWNET)], EPERM),
    // Typing into a terminal, for the shell outside to read.
    Rule(libc::SYS_ioctl, &[Is(1, libc::TIOCSTI as c_int)], EPERM),
    Rule(libc::SYS_ioctl, &[Is(1, libc::TIOCLINUX as c_int)], EPERM),
    // The user's keyrings and the kernel's log belong to no namespace.
    Rule(libc::SYS_keyctl, &[], ENOSYS),
    Rule(libc::SYS_add_key, &[], ENOSYS),
    Rule(libc::SYS_request_key, &[], ENOSYS),
    Rule(libc::SYS_syslog, &[], EPERM),
    // Wide doors into the kernel, which no build needs.
    Rule(libc::SYS_bpf, &[], EPERM),
    Rule(libc::SYS_perf_event_open, &[], EPERM),
    Rule(libc::SYS_userfaultfd, &[], EPERM),
    // Other families, such as vsock, reach past a network namespace.
    Rule(
        libc::SYS_socket,
        &[
            Not(0, libc::AF_UNIX),
            Not(0, libc::AF_INET),
            Not(0, libc::AF_INET6),
            Not(0, libc::AF_NETLINK),
        ],
        EAFNOSUPPORT,
    ),
];

/// Without an IPC namespace, these objects are the host's.
const NO_HOST_IPC: &[Rule] = &[
    Rule(libc::SYS_shmget, &[], EACCES),
    Rule(libc::SYS_shmat, &[], EACCES),
    Rule(libc::SYS_shmctl, &[], EACCES),
    Rule(libc::SYS_semget, &[], EACCES),
    Rule(libc::SYS_semop, &[], EACCES),
    Rule(libc::SYS_semtimedop, &[], EACCES),
    Rule(libc::SYS_semctl, &[], EACCES),
    Rule(libc::SYS_msgget, &[], EACCES),
    Rule(libc::SYS_msgsnd, &[], EACCES),
    Rule(libc::SYS_msgrcv, &[], EACCES),
    Rule(libc::SYS_msgctl, &[], EACCES),
    Rule(libc::SYS_mq_open, &[], EACCES),
    Rule(libc::SYS_mq_unlink, &[], EACCES),
];

/// Connected pairs stay, but not of datagrams, which can be sent to any address.
const NO_UNIX_SOCKETS: &[Rule] = &[
    Rule(libc::SYS_socket, &[Is(0, libc::AF_UNIX)], EACCES),
    Rule(
        libc::SYS_socketpair,
        &[TypeIsNot(libc::SOCK_STREAM), TypeIsNot(libc::SOCK_SEQPACKET)],
        EACCES,
    ),
];

const NO_NETWORK: &[Rule] = &[Rule(libc::SYS_socket, &[Not(0, libc::AF_UNIX)], EACCES)];

/// Landlock judges plain TCP connections, and no other way of sending.
const ONLY_TCP: &[Rule] = &[
    Rule(libc::SYS_socket, &[Not(0, libc::AF_UNIX), TypeIsNot(libc::SOCK_STREAM)], EACCES),
    Rule(libc::SYS_socket, &[Not(0, libc::AF_UNIX), Not(2, 0), Not(2, libc::IPPROTO_TCP)], EACCES),
    Rule(libc::SYS_sendto, &[AnyBit(3, libc::MSG_FASTOPEN)], libc::EOPNOTSUPP),
    Rule(libc::SYS_sendmsg, &[AnyBit(2, libc::MSG_FASTOPEN)], libc::EOPNOTSUPP),
    Rule(libc::SYS_sendmmsg, &[AnyBit(3, libc::MSG_FASTOPEN)], libc::EOPNOTSUPP),
];

pub fn filter(sandbox: &Sandbox) -> Vec<sock_filter> {
    let version = sandbox.report.landlock_abi;
    let alone = sandbox.report.backend == Backend::Landlock;
    let open = sandbox.options.open_network;
    let sockets_in_reach =
        if alone { version < abi::UNIX_SOCKETS } else { open && version < abi::SCOPES };
    let groups = [
        (ALWAYS, true),
        (NO_HOST_IPC, alone),
        (NO_UNIX_SOCKETS, sockets_in_reach && sandbox.network.forwarded_sockets.is_empty()),
        (NO_NETWORK, alone && !open && !sandbox.uses_ports()),
        (ONLY_TCP, alone && !open && sandbox.uses_ports()),
    ];
    assemble(groups.into_iter().filter(|(_, applies)| *applies).flat_map(|(rules, _)| rules))
}

// Offsets in `struct seccomp_data`, on a little-endian machine.
const NUMBER: u32 = 0;
const ARCH: u32 = 4;
const ARGUMENTS: u32 = 16;

fn assemble<'a>(rules: impl Iterator<Item = &'a Rule>) -> Vec<sock_filter> {
    let mut program = vec![
        load(ARCH),
        jump(BPF_JEQ, ARCHITECTURE, 1, 0),
        statement(BPF_RET, libc::SECCOMP_RET_KILL_PROCESS),
        load(NUMBER),
        jump(BPF_JGE, FOREIGN_NUMBERS, 0, 1),
        fail(ENOSYS),
    ];
    for Rule(number, tests, error) in rules {
        // Built backwards, so that each test knows how far it is to the end of the rule.
        let mut body = vec![fail(*error)];
        for test in tests.iter().rev() {
            let rest = body.len() as u8;
            let argument = |index| load(ARGUMENTS + 8 * index);
            let code = match *test {
                Is(index, value) => vec![argument(index), jump(BPF_JEQ, value as u32, 0, rest)],
                Not(index, value) => vec![argument(index), jump(BPF_JEQ, value as u32, rest, 0)],
                AnyBit(index, bits) => vec![argument(index), jump(BPF_JSET, bits as u32, 0, rest)],
                TypeIsNot(kind) => vec![
                    argument(1),
                    statement(BPF_ALU | BPF_AND, 0xf),
                    jump(BPF_JEQ, kind as u32, rest, 0),
                ],
            };
            body.splice(..0, code);
        }
        body.extend((!tests.is_empty()).then(|| load(NUMBER)));
        program.push(jump(BPF_JEQ, *number as u32, 0, body.len() as u8));
        program.extend(body);
    }
    program.push(statement(BPF_RET, libc::SECCOMP_RET_ALLOW));
    program
}

fn statement(code: u32, k: u32) -> sock_filter {
    sock_filter { code: (code | BPF_K) as u16, jt: 0, jf: 0, k }
}

fn load(offset: u32) -> sock_filter {
    statement(BPF_LD | BPF_W | BPF_ABS, offset)
}

fn jump(condition: u32, value: u32, jt: u8, jf: u8) -> sock_filter {
    sock_filter { jt, jf, ..statement(BPF_JMP | condition, value) }
}

fn fail(error: c_int) -> sock_filter {
    statement(BPF_RET, libc::SECCOMP_RET_ERRNO | error as u32)
}
