//! The plan as Landlock rules: the only wall of the `landlock` back end, and a second one behind the
//! mounts of `namespaces`.

use std::fs::{self, File};
use std::io::{self, IsTerminal};
use std::net::TcpListener;
use std::os::fd::AsFd;
use std::path::Path;

use carina_schemas::{Context, Result};
use landlock::{
    ABI, Access as _, AccessFs, AccessNet, BitFlags, CompatLevel, Compatible, NetPort, PathBeneath,
    Ruleset, RulesetAttr, RulesetCreated, RulesetCreatedAttr, RulesetError, Scope,
};
use rustix::fs::{FileType, fstat};

use super::plain_home::PlainHome;
use super::{abi, open_without_links};
use crate::sandbox::Sandbox;
use crate::sandbox::view::{Access, View};

/// What the `landlock` back end shares with the host, and `namespaces` has of its own.
const DEVICES: &[&str] =
    &["/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom", "/dev/tty", "/dev/shm"];

pub fn build(
    sandbox: &Sandbox,
    home: Option<&PlainHome>,
    listeners: &[(u16, TcpListener)],
) -> Result<Option<RulesetCreated>> {
    // Later versions add rights that these rules were not written for.
    let version = sandbox.report.landlock_abi.min(abi::UNIX_SOCKETS);
    // Version 1 forbids every move between folders, which is not worth it behind mounts.
    if version < if home.is_some() { 1 } else { 2 } {
        return Ok(None);
    }
    let limits_ports = home.is_some() && !sandbox.options.open_network && version >= abi::TCP;
    let mut rules =
        Rules::new(version, limits_ports).map_err(io::Error::other).context("Landlock")?;
    match home {
        Some(home) => rules.alone(sandbox, home),
        None => rules.behind_mounts(sandbox),
    }
    .and_then(|()| rules.allow_stdio())
    .and_then(|()| if limits_ports { rules.allow_ports(sandbox, listeners) } else { Ok(()) })
    .context("Landlock")?;
    Ok(Some(rules.ruleset))
}

struct Rules {
    ruleset: RulesetCreated,
    abi: ABI,
}

impl Rules {
    fn new(version: u8, limits_ports: bool) -> Result<Self, RulesetError> {
        let abi = ABI::from(i32::from(version));
        let strict = Ruleset::default().set_compatibility(CompatLevel::HardRequirement);
        let mut ruleset = strict.handle_access(AccessFs::from_all(abi))?;
        if version >= abi::SCOPES {
            ruleset = ruleset.scope(Scope::from_all(abi))?;
        }
        if limits_ports {
            ruleset = ruleset.handle_access(AccessNet::from_all(abi))?;
        }
        Ok(Self { ruleset: ruleset.create()?, abi })
    }

    fn behind_mounts(&mut self, sandbox: &Sandbox) -> io::Result<()> {
        self.allow("/".as_ref(), self.rights(Access::Read))?;
        let caches =
            sandbox.caches.iter().filter(|cache| cache.host.is_some()).map(|cache| &*cache.path);
        let own = [Path::new("/dev"), Path::new("/tmp"), &sandbox.home.join(".cache")]
            .map(Path::to_owned);
        for path in own.iter().map(|path| &**path).chain(caches) {
            self.allow(path, self.rights(Access::Write))?;
        }
        let mut beyond_reading = sandbox
            .view
            .entries()
            .filter(|(_, access)| matches!(access, Access::Write | Access::Socket));
        beyond_reading.try_for_each(|(path, access)| self.allow(path, self.rights(access)))
    }

    fn alone(&mut self, sandbox: &Sandbox, home: &PlainHome) -> io::Result<()> {
        for (path, access) in sandbox.view.entries() {
            match access {
                Access::Read => self.allow_around_hidden(&sandbox.view, path)?,
                Access::Write | Access::Socket => self.allow(path, self.rights(access))?,
                _ => {}
            }
        }
        self.allow("/proc".as_ref(), self.rights(Access::Read))?;
        for (_, downloads) in sandbox.caches.iter().flat_map(|cache| cache.downloads()) {
            self.allow(&downloads, self.rights(Access::Read))?;
        }
        let mut writable = home.writable().into_iter().chain(DEVICES.iter().map(Path::new));
        writable.try_for_each(|path| self.allow(path, self.rights(Access::Write)))
    }

    /// Rules only ever add rights, so a folder with something hidden in it is granted child by child.
    fn allow_around_hidden(&mut self, view: &View, path: &Path) -> io::Result<()> {
        let hidden: Vec<_> =
            view.below(path).filter(|(_, access)| *access == Access::Hidden).collect();
        if hidden.is_empty() {
            return self.allow(path, self.rights(Access::Read));
        }
        if !hidden.iter().any(|(path, _)| path.is_dir()) {
            self.allow(path, AccessFs::ReadDir.into())?;
        }
        let children = fs::read_dir(path).into_iter().flatten().flatten().map(|child| child.path());
        children
            .filter(|child| view.access(child) != Access::Hidden)
            .try_for_each(|child| self.allow_around_hidden(view, &child))
    }

    /// `/dev/stdin` and its kin open the file anew, wherever it is.
    fn allow_stdio(&mut self) -> io::Result<()> {
        if io::stdout().is_terminal() {
            self.allow_opened(io::stdout(), self.rights(Access::Write))?;
        }
        if FileType::from_raw_mode(fstat(io::stdin())?.st_mode).is_file() {
            // An anonymous file takes no rule, and needs none.
            let _ = self.allow_opened(io::stdin(), AccessFs::ReadFile.into());
        }
        Ok(())
    }

    fn allow_ports(
        &mut self,
        sandbox: &Sandbox,
        listeners: &[(u16, TcpListener)],
    ) -> io::Result<()> {
        let proxy =
            listeners.iter().filter_map(|(_, listener)| Some(listener.local_addr().ok()?.port()));
        let outward = proxy.chain(sandbox.network.forwarded_ports.iter().copied());
        let own = sandbox
            .network
            .published
            .iter()
            .map(|&(_, port)| NetPort::new(port, AccessNet::from_all(self.abi)));
        for rule in outward
            .map(|port| NetPort::new(port, AccessNet::ConnectTcp))
            .chain(own)
            .collect::<Vec<_>>()
        {
            (&mut self.ruleset).add_rule(rule).map_err(io::Error::other)?;
        }
        Ok(())
    }

    fn rights(&self, access: Access) -> BitFlags<AccessFs> {
        match access {
            Access::Write => {
                AccessFs::from_all(self.abi) & !(AccessFs::MakeChar | AccessFs::MakeBlock)
            }
            Access::Socket => AccessFs::from_all(self.abi) & AccessFs::ResolveUnix,
            _ => AccessFs::from_read(self.abi),
        }
    }

    /// A path that cannot be opened gets no rule, and so stays closed.
    fn allow(&mut self, path: &Path, rights: BitFlags<AccessFs>) -> io::Result<()> {
        open_without_links(path)
            .map_or(Ok(()), |place| self.allow_opened(File::from(place), rights))
    }

    fn allow_opened(&mut self, place: impl AsFd, rights: BitFlags<AccessFs>) -> io::Result<()> {
        let rights = match FileType::from_raw_mode(fstat(&place)?.st_mode) {
            FileType::Directory => rights,
            FileType::Symlink => BitFlags::empty(),
            _ => rights & AccessFs::from_file(self.abi),
        };
        if !rights.is_empty() {
            (&mut self.ruleset)
                .add_rule(PathBeneath::new(place, rights))
                .map_err(io::Error::other)?;
        }
        Ok(())
    }
}
