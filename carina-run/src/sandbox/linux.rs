//! The seam behind which the sandbox speaks to Linux.

mod covers;
mod fork;
mod layout;
mod mount;
mod namespaces;
mod overlays;
mod plain_home;
mod root;
mod rules;
mod seccomp;

use std::net::TcpListener;
use std::os::fd::OwnedFd;
use std::path::Path;
use std::{io, mem};

use carina_schemas::run::Backend;
use carina_schemas::{Context, Result};
use landlock::RulesetCreated;
use nix::sched::CloneFlags;
use nix::unistd::{Pid, geteuid};
use rustix::fs::{
    AtFlags, CWD, FileType, Mode, OFlags, ResolveFlags, StatxAttributes, StatxFlags, openat2, statx,
};
use rustix::thread::{CapabilitySet, CapabilitySets, capabilities, set_capabilities};

use super::Sandbox;
use crate::environment::Environment;
use crate::sys;
pub use crate::sys::confinement::landlock_abi;
use crate::tree::channel::Channel;
pub use fork::{Layers, hold_fork};
pub use namespaces::{UNAVAILABLE, hold_network, join_network};
pub use overlays::refresh_overlays;
use overlays::{Lender, Overlays};
use plain_home::PlainHome;

/// The versions of Landlock that brought each feature.
pub mod abi {
    pub const TRUNCATE: u8 = 3;
    pub const TCP: u8 = 4;
    /// Signals and abstract sockets.
    pub const SCOPES: u8 = 6;
    pub const UNIX_SOCKETS: u8 = 9;
}

/// The sandbox as the keeper holds it.
pub struct Inside<'a> {
    sandbox: &'a Sandbox<'a>,
    notes: Vec<String>,
    listeners: Vec<(u16, TcpListener)>,
    rules: Option<RulesetCreated>,
    home: Option<PlainHome<'a>>,
    overlays: Overlays<'a>,
}

pub fn fork(sandbox: &Sandbox, channel: &Channel, keeper: impl FnOnce()) -> Result<Pid> {
    match sandbox.report.backend {
        Backend::Namespaces => namespaces::fork(sandbox, channel, keeper),
        Backend::Landlock => sys::process::fork(CloneFlags::empty(), keeper).context("fork"),
    }
}

pub fn enter<'a>(
    sandbox: &'a Sandbox,
    tool: &Channel,
    environment: &mut Environment,
) -> Result<Inside<'a>> {
    let mut inside = Inside {
        sandbox,
        notes: Vec::new(),
        listeners: Vec::new(),
        rules: None,
        home: None,
        overlays: Overlays::new(sandbox),
    };
    let Sandbox { options, network, .. } = sandbox;
    // The keeper filters itself too, so that the command inherits a filter that is already compiled.
    let program = seccomp::filter(sandbox);
    let filter = || sys::confinement::install_filter(&program).context("seccomp");
    if sandbox.report.backend == Backend::Namespaces {
        namespaces::enter(sandbox, tool, filter, || {
            layout::build(sandbox, environment, &mut inside.overlays, &mut inside.notes)?;
            inside.overlays.finish();
            covers::apply(&sandbox.view)
        })?;
        if !options.open_network {
            inside.listeners = network.open_forwards(&mut inside.notes);
            // With no host allowed it is still there, to name the host that it refuses.
            inside.listeners.push(network.open_proxy(environment)?);
        }
    } else {
        filter()?;
        inside.home = Some(PlainHome::new(sandbox, environment)?);
        if !options.allow_host.is_empty() {
            inside.listeners.push(network.open_proxy(environment)?);
        }
    }
    inside.rules = rules::build(sandbox, inside.home.as_ref(), &inside.listeners)?;
    // The keeper's memory holds the caller's whole environment.
    nix::sys::prctl::set_dumpable(false).context("prctl")?;
    Ok(inside)
}

impl Inside<'_> {
    /// In the command's process, just before exec. There is no way back from here.
    pub fn confine(&mut self) -> Result<()> {
        drop_capabilities().context("dropping capabilities")?;
        if let Some(rules) = self.rules.take() {
            rules.restrict_self().map_err(io::Error::other).context("Landlock")?;
        }
        self.home.iter().for_each(|home| home.furnish(&mut self.notes));
        Ok(())
    }

    /// What the tool needs from the keeper once the command has started.
    pub fn hand_over(&mut self) -> (Vec<String>, Vec<(u16, TcpListener)>) {
        (mem::take(&mut self.notes), mem::take(&mut self.listeners))
    }

    /// What can wait until the command runs.
    pub fn tidy(&self) {
        self.overlays.tidy();
    }

    /// Shares this command's package caches with those that start while it runs.
    pub fn lender(&self) -> Option<&Lender> {
        self.overlays.lender.as_ref()
    }

    pub fn has_covers(&self) -> bool {
        self.home.is_none() && covers::list(&self.sandbox.view).next().is_some()
    }

    /// Returns whether all that should be covered is.
    pub fn renew_covers(&self) -> bool {
        !self.has_covers() || covers::renew(&self.sandbox.view).is_ok()
    }
}

/// Root keeps what it needs to work on files that others own, as in a CI container. With
/// `no_new_privs`, exec gives none of the rest back.
fn drop_capabilities() -> rustix::io::Result<()> {
    let on_files = CapabilitySet::DAC_OVERRIDE | CapabilitySet::FOWNER | CapabilitySet::CHOWN;
    let kept = if geteuid().is_root() {
        capabilities(None)?.permitted & on_files
    } else {
        CapabilitySet::empty()
    };
    set_capabilities(
        None,
        CapabilitySets { effective: kept, permitted: kept, inheritable: CapabilitySet::empty() },
    )
}

/// Opens the place that `path` names. A link at its end is opened itself; any other is an error.
pub fn open_without_links(path: &Path) -> io::Result<OwnedFd> {
    let flags = OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    Ok(openat2(CWD, path, flags, Mode::empty(), ResolveFlags::NO_SYMLINKS)?)
}

/// Fails if `path` is missing.
pub fn has_links(path: &Path) -> io::Result<bool> {
    let flags = OFlags::PATH | OFlags::CLOEXEC;
    match openat2(CWD, path, flags, Mode::empty(), ResolveFlags::NO_SYMLINKS) {
        Err(rustix::io::Errno::LOOP) => Ok(true),
        opened => Ok(opened.map(|_| false)?),
    }
}

pub fn is_link_or_mount(path: &Path) -> bool {
    statx(CWD, path, AtFlags::SYMLINK_NOFOLLOW, StatxFlags::TYPE).is_ok_and(|about| {
        FileType::from_raw_mode(about.stx_mode.into()) == FileType::Symlink
            || about.stx_attributes.contains(StatxAttributes::MOUNT_ROOT)
    })
}
