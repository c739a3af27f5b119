//! Making and joining namespaces, as root and as an ordinary user.

use std::fmt::Display;
use std::fs::{self, File};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::fs::MetadataExt;
use std::{io, thread};

use carina_schemas::{Context, Error, Result};
use nix::sched::{CloneFlags, setns, unshare};
use nix::sys::signal::{Signal, kill};
use nix::sys::wait::waitpid;
use nix::unistd::{Pid, getegid, geteuid};

use crate::sandbox::Sandbox;
use crate::sys;
use crate::tree::channel::{Channel, Message};

/// The code of an error in a step that depends on the machine alone.
pub const UNAVAILABLE: &str = "namespaces_unavailable";

/// Only trying tells: Ubuntu lets a namespace be made, and then refuses the steps that follow.
pub fn unavailable<E: Into<io::Error>>(step: impl Display) -> impl FnOnce(E) -> Error {
    move |cause| {
        Error::new(UNAVAILABLE, format!("namespaces are not usable here: {step}: {}", cause.into())).with_hint(
            "allow unprivileged user namespaces: on Ubuntu with an AppArmor profile that gives carina-run and \
             carina-pty `userns`, in a container with a seccomp profile that allows them and an unmasked /proc",
        )
    }
}

pub fn fork(sandbox: &Sandbox, channel: &Channel, keeper: impl FnOnce()) -> Result<Pid> {
    let mut namespaces =
        CloneFlags::CLONE_NEWNS | CloneFlags::CLONE_NEWPID | CloneFlags::CLONE_NEWIPC;
    namespaces.set(CloneFlags::CLONE_NEWUSER, sandbox.joined.is_none());
    fork_mapped(namespaces, channel, keeper)
}

fn fork_mapped(namespaces: CloneFlags, channel: &Channel, child: impl FnOnce()) -> Result<Pid> {
    let pid = sys::process::fork(namespaces, child).map_err(unavailable("clone"))?;
    if namespaces.contains(CloneFlags::CLONE_NEWUSER)
        && let Err(cause) = map_ids(pid)
    {
        let _ = kill(pid, Signal::SIGKILL).and_then(|()| waitpid(pid, None));
        return Err(unavailable("mapping ids")(cause));
    }
    channel.send(&Message::Mapped, &[]);
    Ok(pid)
}

/// Ids mean the same inside as outside. Root maps all of them; anyone else may map only their own.
fn map_ids(child: Pid) -> io::Result<()> {
    fs::write(format!("/proc/{child}/setgroups"), "deny")?;
    for (file, own) in [("uid_map", geteuid().as_raw()), ("gid_map", getegid().as_raw())] {
        let write = |map: &str| fs::write(format!("/proc/{child}/{file}"), map);
        // In a container, all ids may be fewer.
        let known = |_| {
            let known = fs::read_to_string(format!("/proc/self/{file}"))?;
            let fields: Vec<_> = known.split_whitespace().collect();
            let same = |range: &[&str]| format!("{0} {0} {1}\n", range[0], range[2]);
            write(&String::from_iter(fields.chunks_exact(3).map(same)))
        };
        if !(geteuid().is_root() && write("0 0 4294967295").or_else(known).is_ok()) {
            write(&format!("{own} {own} 1"))?;
        }
    }
    Ok(())
}

/// In the keeper: enters the sandbox's network, and runs `mount` once the ids are mapped. Making a
/// network takes as long as all the mounts, so a second thread does that, and `meanwhile` too.
pub fn enter(
    sandbox: &Sandbox,
    tool: &Channel,
    meanwhile: impl FnOnce() -> Result<()> + Send,
    mount: impl FnOnce() -> Result<()>,
) -> Result<()> {
    let needs_network = sandbox.joined.is_none() && !sandbox.options.open_network;
    let made = thread::scope(|scope| {
        let beside = || {
            let made = needs_network.then(make_network).transpose()?;
            meanwhile().map(|()| made)
        };
        let helper = thread::Builder::new().spawn_scoped(scope, beside).context("a thread")?;
        let mapped = tool.receive().ok_or_else(|| Error::new("io_error", "the tool has gone"));
        let mounted = mapped.and_then(|_| mount());
        let made = helper.join().expect("it does not panic")?;
        mounted.map(|()| made)
    })?;
    match made.as_ref().or(sandbox.joined.as_ref()) {
        Some(network) => setns(network, CloneFlags::CLONE_NEWNET).context("entering the network"),
        None => Ok(()),
    }
}

/// Moves this thread into a new network namespace, and returns that.
fn make_network() -> Result<OwnedFd> {
    unshare(CloneFlags::CLONE_NEWNET).map_err(unavailable("making a network"))?;
    sys::confinement::raise_loopback().map_err(unavailable("raising the loopback"))
}

/// A process that does nothing but live in new namespaces, until this is dropped or its owner dies.
pub struct Holder {
    pub pid: Pid,
    lifeline: Channel,
}

impl Holder {
    /// It gets a user namespace beside `namespaces`, and runs `furnish` once its ids are mapped.
    pub fn start(namespaces: CloneFlags, furnish: impl FnOnce() -> Result<()>) -> Result<Self> {
        let (lifeline, owner) = Channel::pair()?;
        let pid = fork_mapped(CloneFlags::CLONE_NEWUSER | namespaces, &lifeline, || {
            let _ = sys::process::close_all_but(vec![owner.as_fd().as_raw_fd()]);
            let started = |()| Message::Started { notes: Vec::new(), ports: Vec::new() };
            if owner.receive().is_some() {
                owner.send(&furnish().map_or_else(Message::Failed, started), &[]);
            }
            while owner.receive().is_some() {}
        })?;
        drop(owner);
        let holder = Self { pid, lifeline };
        match holder.lifeline.receive() {
            Some((Message::Started { .. }, _)) => Ok(holder),
            Some((Message::Failed(error), _)) => Err(error),
            _ => Err(Error::new("io_error", "the holder of the namespaces has died")),
        }
    }
}

impl Drop for Holder {
    fn drop(&mut self) {
        let _ = kill(self.pid, Signal::SIGKILL).and_then(|()| waitpid(self.pid, None));
    }
}

/// The handle is the process, and the namespace's inode, which tells if the id has gone to another.
pub fn hold_network() -> Result<(Holder, String)> {
    let holder = Holder::start(CloneFlags::empty(), || make_network().map(drop))?;
    let pid = holder.pid;
    let namespace = fs::metadata(format!("/proc/{pid}/ns/net")).map_err(unavailable("/proc"))?;
    Ok((holder, format!("{pid}:{}", namespace.ino())))
}

/// Returns the network namespace for the keeper to enter. That takes rights in the user namespace
/// which owns it, so this process joins that one now; its own network stays the host's.
pub fn join_network(handle: &str) -> Result<OwnedFd> {
    let join = || {
        let (pid, inode) = handle.split_once(':')?;
        let open = |kind| File::open(format!("/proc/{}/ns/{kind}", pid.parse::<u32>().ok()?)).ok();
        let (user, network) = (open("user")?, open("net")?);
        (network.metadata().ok()?.ino() == inode.parse::<u64>().ok()?).then_some(())?;
        setns(user, CloneFlags::CLONE_NEWUSER).ok().map(|()| network.into())
    };
    join().ok_or_else(|| {
        Error::new("network_gone", format!("no network is held under the handle {handle}"))
            .with_hint("start carina-run --hold-network, and keep its stdin open")
    })
}
