//! The sandbox: one plan of what a command may touch, and the back ends that hold it to that.
//!
//! The modules here plan, and check afterwards. Only `linux` tells the kernel anything.

mod caches;
mod denials;
mod gaps;
mod guard;
mod linux;
mod settings;
mod toolchains;
mod view;

use std::env;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::path::{Path, PathBuf};

use carina_schemas::run::{Backend, Denial, Record, SandboxOptions, SandboxReport};
use carina_schemas::{Context, Error, Result};
use carina_workspace::git::Repository;
use carina_workspace::state;
use nix::unistd::Pid;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use tempfile::TempDir;

use crate::Launch;
use crate::environment::Environment;
use crate::network::Network;
use crate::report::Reporter;
use crate::tree::channel::Channel;
use caches::Cache;
use guard::Guard;
pub use linux::{Inside, Layers, hold_fork, hold_network};
pub use settings::without_userinfo;
use view::{Access, View};

pub struct Sandbox<'a> {
    options: &'a SandboxOptions,
    reporter: Reporter,
    /// A probe reports gaps instead of refusing them.
    probing: bool,
    cwd: PathBuf,
    workspace: PathBuf,
    home: PathBuf,
    /// This workspace's caches, quarantine and remembered listing.
    state: PathBuf,
    view: View,
    caches: Vec<Cache>,
    /// Missing if nothing of the workspace is in view.
    guard: Option<Guard>,
    pub network: Network,
    /// The network namespace of `--join-network`.
    joined: Option<OwnedFd>,
    /// HOME and TMPDIR, where there is no private file system to hold them.
    scratch: Option<TempDir>,
    report: SandboxReport,
}

impl<'a> Sandbox<'a> {
    pub fn plan(launch: &Launch<'a>, cwd: &Path) -> Result<Self> {
        let options = &launch.options.sandbox;
        let workspace = match &options.workspace {
            Some(given) => given.join(".").canonicalize().context(given.display())?,
            None => Repository::discover(cwd).map_or_else(|| cwd.into(), |found| found.work_tree),
        };
        let mut state = state::workspace_dir(&workspace)?.join("sandbox");
        if let Some(name) = &options.apart {
            state.push(format!("apart-{}", utf8_percent_encode(name, NON_ALPHANUMERIC)));
        }
        linux::refresh_overlays(&state);
        // Only a process that has never had a second thread is sure to be let in.
        let to_join =
            options.join_network.as_deref().filter(|_| options.backend != Some(Backend::Landlock));
        let joined = to_join.map(linux::join_network).transpose()?;
        let network = Network::plan(options, launch.reporter)?;
        let mut view = View::new(&workspace, options, &network.forwarded_sockets)?;
        let mut cwd = cwd;
        if view.access(cwd) == Access::Hidden && options.apart.is_some() {
            cwd = Path::new("/");
        } else if view.access(cwd) == Access::Hidden {
            let message = format!("the working directory {} is outside the sandbox", cwd.display());
            return Err(
                Error::new("outside_sandbox", message).with_hint("give --cwd or --allow-read")
            );
        }
        let home = view.home.clone();
        toolchains::grant(&mut view, options.open_network);
        let caches = caches::find(&home, &mut view);
        state::create_private(&state)?;
        let state = state.canonicalize().context(state.display())?;
        let guard = view
            .shows_workspace()
            .then(|| Guard::survey(&workspace, &state, options, &mut view))
            .transpose()?;

        let abi = linux::landlock_abi().min(options.max_landlock_abi.unwrap_or(u8::MAX));
        let report = SandboxReport {
            backend: options.backend.unwrap_or(Backend::Namespaces),
            landlock_abi: abi,
            enforced: Vec::new(),
            missing: Vec::new(),
            unaccepted: Vec::new(),
            fallback: None,
            secrets: guard
                .iter()
                .flat_map(Guard::secrets)
                .map(|path| path.to_string_lossy().into())
                .collect(),
            notes: Vec::new(),
        };
        Ok(Self {
            options,
            reporter: launch.reporter,
            probing: launch.command.is_empty(),
            cwd: cwd.into(),
            workspace,
            home,
            state,
            view,
            caches,
            guard,
            network,
            joined,
            scratch: None,
            report,
        })
    }

    /// Gets ready for the current back end, unless it lacks something that this command needs.
    pub fn prepare(&mut self) -> Result<()> {
        gaps::assess(self);
        if !self.report.unaccepted.is_empty() && !self.probing {
            self.reporter.event(&Record::Sandbox(self.report.clone()));
            return Err(gaps::refusal(&self.report));
        }
        let namespaces = self.report.backend == Backend::Namespaces;
        self.network.claim_ports(namespaces)?;
        self.guard.iter_mut().for_each(|guard| guard.remember(namespaces));
        if !namespaces {
            let scratch = tempfile::Builder::new().prefix("carina-sandbox-").tempdir();
            self.scratch = Some(scratch.context(env::temp_dir().display())?);
        }
        Ok(())
    }

    /// Changes to the `landlock` back end, if `error` says that this machine has no usable
    /// namespaces. Any other error comes back, so that a command cannot provoke a weaker sandbox.
    pub fn fall_back(&mut self, error: Error) -> Result<()> {
        if error.code != linux::UNAVAILABLE || self.options.backend.is_some() {
            return Err(error);
        }
        self.report.backend = Backend::Landlock;
        self.report.fallback = Some(error.to_string());
        Ok(())
    }

    /// `/` for a command that is apart from the folder that it was started in.
    pub fn cwd(&self) -> &Path {
        &self.cwd
    }

    /// Starts the keeper.
    pub fn fork(&self, channel: &Channel, keeper: impl FnOnce()) -> Result<Pid> {
        linux::fork(self, channel, keeper)
    }

    /// What the keeper must keep open for [`Self::enter`].
    pub fn descriptor(&self) -> Option<BorrowedFd<'_>> {
        self.joined.as_ref().map(std::os::fd::AsFd::as_fd)
    }

    /// In the keeper: builds the sandbox around it.
    pub fn enter(&self, tool: &Channel, environment: &mut Environment) -> Result<Inside<'_>> {
        toolchains::pass_variables(environment);
        linux::enter(self, tool, environment)
    }

    /// In the keeper, which is there to do this even if the tool was killed.
    pub fn remove_scratch(&self) {
        self.scratch.iter().for_each(|scratch| drop(std::fs::remove_dir_all(scratch)));
    }

    pub fn started(
        &mut self,
        notes: Vec<String>,
        listeners: impl Iterator<Item = (u16, OwnedFd)>,
        dial: Channel,
    ) {
        self.report.notes = notes;
        self.network.serve(listeners, dial);
    }

    /// Once the tree is gone. `complaints` is the last output of a command that failed.
    pub fn finish(self, complaints: &[u8]) -> (SandboxReport, Vec<Denial>) {
        let mut denials = self.network.close();
        denials.extend(denials::infer(&self, complaints));
        for change in self.guard.iter().flat_map(Guard::check) {
            self.reporter.event(&Record::Protected(change));
        }
        (self.report, denials)
    }

    /// Whether the command was granted any way to the host's network, short of all of it.
    fn uses_ports(&self) -> bool {
        let Network { forwarded_ports, published, .. } = &self.network;
        !(self.options.allow_host.is_empty() && forwarded_ports.is_empty() && published.is_empty())
    }
}
