//! Starting a tool binary, confined to what its call was granted, and reading its records.

use std::env;
use std::ffi::OsStr;
use std::io::{self, BufRead, BufReader};
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::process::{Child, ChildStdin, ChildStdout, Command, Stdio};
use std::sync::LazyLock;
use std::thread;
use std::time::Duration;

use carina_schemas::run::ENV_PREFIX;
use carina_schemas::{Context, Error, Result};
use landlock::{
    ABI, Access as _, AccessFs, AccessNet, Ruleset, RulesetAttr, RulesetCreatedAttr, RulesetStatus,
    Scope,
};
use nix::sched::{CloneFlags, unshare};
use nix::sys::signal::{Signal, kill};
use nix::sys::stat::{Mode, umask};
use nix::sys::wait::{WaitPidFlag, WaitStatus, waitpid};
use nix::unistd::Pid;
use parking_lot::Mutex;
use serde::de::DeserializeOwned;

use crate::cancel::Cancel;
use crate::pipeline::Call;
use crate::protocol::Hello;
use crate::settings::Gap;
use crate::workspace::Workspace;

const LANDLOCK_ABI: ABI = ABI::V6;
/// What a dynamically linked program needs in order to start.
const LIBRARIES: [&str; 7] =
    ["/usr/lib", "/usr/lib64", "/lib", "/lib64", "/etc/ld.so.cache", "/nix/store", "/gnu/store"];
const LIBRARY_PATH: &str = "LD_LIBRARY_PATH";
/// Where git's settings are found, and with them its global ignore file.
pub const GIT_VARIABLES: [&str; 5] =
    ["HOME", "XDG_CONFIG_HOME", "GIT_CONFIG_GLOBAL", "GIT_CONFIG_SYSTEM", "GIT_CONFIG_NOSYSTEM"];

/// Fixed at first use, while the executable is still known to exist.
static BINARY_DIR: LazyLock<PathBuf> = LazyLock::new(|| {
    env::current_exe().ok().and_then(|path| Some(path.parent()?.to_owned())).unwrap_or_default()
});

static DYING: Mutex<Vec<Pid>> = Mutex::new(Vec::new());

/// A tool that is about to be started, in the workspace and with an empty environment.
pub struct Launch {
    pub command: Command,
    name: &'static str,
    umask: u32,
    confinement: Option<Confinement>,
}

struct Confinement {
    read: Vec<PathBuf>,
    write: Vec<PathBuf>,
    required: bool,
}

/// A tool that is killed when this is dropped, unless it has been waited for.
pub struct Running {
    child: Child,
    name: &'static str,
    output: BufReader<ChildStdout>,
    line: Vec<u8>,
}

pub fn binary_dir() -> &'static Path {
    &BINARY_DIR
}

/// The path of a tool binary. PATH is never searched: a session may be able to write there.
pub fn locate(workspace: &Path, name: &str) -> Result<PathBuf> {
    let beside = binary_dir().join(name);
    let path = beside.canonicalize().map_err(|cause| {
        Error::new("tool_missing", format!("{}: {cause}", beside.display()))
            .with_hint("install all seven binaries into one folder")
    })?;
    if path.starts_with(workspace) || beside.starts_with(workspace) {
        return Err(Error::new(
            "unsafe_install",
            format!("{} lies in the workspace, where a session could replace it", beside.display()),
        )
        .with_hint(
            "install the tools outside the workspace (`make install`), and run that carina-broker",
        ));
    }
    Ok(path)
}

impl Launch {
    /// For carina-run and carina-pty, which build a sandbox of their own around the command, and
    /// choose its variables from the operator's.
    pub fn supervisor(workspace: &Workspace, caller: &Hello, name: &'static str) -> Result<Self> {
        let mut launch = Self::new(workspace, caller, name)?;
        launch.command.envs(&caller.environment).env("CARINA_STATE_DIR", &workspace.state_home);
        // It may name a folder that commands write, so it is for them and not for their supervisor.
        launch.command.env_remove(LIBRARY_PATH);
        launch.give_variables(caller.environment.get_key_value(LIBRARY_PATH));
        Ok(launch)
    }

    /// Variables for a supervisor's command, which do not affect the supervisor.
    pub fn give_variables<'a>(
        &mut self,
        variables: impl IntoIterator<Item = (&'a String, &'a String)>,
    ) {
        let prefixed = |(name, value)| (format!("{ENV_PREFIX}{name}"), value);
        self.command.envs(variables.into_iter().map(prefixed));
    }

    fn new(workspace: &Workspace, caller: &Hello, name: &'static str) -> Result<Self> {
        let mut command = Command::new(locate(workspace.root.path(), name)?);
        command.env_clear().current_dir(workspace.root.path());
        workspace.entrance.iter().for_each(|entrance| entrance.lead_in(&mut command));
        // Whatever a tool says on stderr, it also says in a record.
        command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::null());
        Ok(Self { command, name, umask: caller.umask, confinement: None })
    }

    /// A tool that can read and write beneath these paths and nowhere else, and has no network.
    pub fn confined(
        call: &Call,
        name: &'static str,
        mut read: Vec<PathBuf>,
        write: Vec<PathBuf>,
    ) -> Result<Self> {
        let mut launch = Self::new(call.workspace(), call.caller(), name)?;
        read.extend(
            LIBRARIES.map(PathBuf::from).into_iter().chain([launch.command.get_program().into()]),
        );
        let required =
            !call.settings.config.sandbox.accept.iter().any(|gap| gap.0 == Gap::LANDLOCK);
        launch.confinement = Some(Confinement { read, write, required });
        Ok(launch)
    }

    /// A tool that walks the workspace, and sees of it what the session may read.
    pub fn reader(call: &Call, name: &'static str) -> Result<Self> {
        let (root, environment) = (call.workspace().root.path(), &call.caller().environment);
        let mut read =
            carina_scan::outside_reads(root, &|name| environment.get(name).map(Into::into));
        read.push(call.workspace().root.location().to_owned());
        let mut launch = Self::confined(call, name, read, Vec::new())?;
        launch
            .command
            .envs(environment.iter().filter(|(name, _)| GIT_VARIABLES.contains(&name.as_str())));
        launch.command.args(call.visibility().to_flags());
        Ok(launch)
    }

    /// `--name=value`, which stays one argument whatever `value` starts with.
    pub fn option(&mut self, name: &str, value: impl AsRef<OsStr>) -> &mut Self {
        self.command.arg([format!("--{name}=").as_ref(), value.as_ref()].join(OsStr::new("")));
        self
    }

    pub fn flag(&mut self, name: &str, present: bool) -> &mut Self {
        self.command.args(present.then(|| format!("--{name}")));
        self
    }

    /// Landlock and the umask are set on a thread of its own, which then spawns the tool. Unlike a
    /// hook between fork and exec, that does not copy the daemon's page tables.
    pub fn spawn(mut self) -> Result<Running> {
        let spawn = || {
            if unshare(CloneFlags::CLONE_FS).is_ok() {
                umask(Mode::from_bits_truncate(self.umask));
            }
            self.confinement.iter().try_for_each(Confinement::enter)?;
            self.command.spawn().map_err(|cause| match cause.kind() {
                io::ErrorKind::ArgumentListTooLong => {
                    Error::new("too_large", "the arguments are too long to start a program with")
                }
                io::ErrorKind::InvalidInput => {
                    Error::new("invalid_arguments", "an argument contains a NUL byte")
                }
                _ => Error::io(self.name, cause),
            })
        };
        let mut child = thread::scope(|scope| scope.spawn(spawn).join())
            .unwrap_or_else(|panic| std::panic::resume_unwind(panic))?;
        let output =
            BufReader::with_capacity(1 << 16, child.stdout.take().expect("stdout is piped"));
        Ok(Running { child, name: self.name, output, line: Vec::new() })
    }
}

impl Confinement {
    /// Confines the calling thread, and what it starts.
    fn enter(&self) -> Result<()> {
        let [read, all] = [AccessFs::from_read(LANDLOCK_ABI), AccessFs::from_all(LANDLOCK_ABI)];
        let restrict = || {
            Ruleset::default()
                .handle_access(all)?
                .handle_access(AccessNet::from_all(LANDLOCK_ABI))?
                .scope(Scope::from_all(LANDLOCK_ABI))?
                .create()?
                .add_rules(landlock::path_beneath_rules(&self.read, read))?
                .add_rules(landlock::path_beneath_rules(&self.write, all))?
                .add_rules(landlock::path_beneath_rules(["/dev/null"], all))?
                .restrict_self()
        };
        let status =
            restrict().map_err(|cause| Error::new("confinement_failed", cause.to_string()))?;
        if status.ruleset == RulesetStatus::NotEnforced && self.required {
            return Err(Error::new(
                "sandbox_gap",
                "this kernel has no Landlock, so the tool cannot be confined",
            )
            .with_hint(format!(
                "enable Landlock, or put {:?} in `sandbox.accept` in config.toml",
                Gap::LANDLOCK
            )));
        }
        Ok(())
    }
}

impl Running {
    pub fn take_stdin(&mut self) -> Option<ChildStdin> {
        self.child.stdin.take()
    }

    /// The next record. Every tool ends with a summary, a result or an error, so running out of
    /// records means that it died.
    pub fn record<T: DeserializeOwned>(&mut self, cancel: &Cancel) -> Result<T> {
        self.record_within(cancel, None)
            .map(|record| record.expect("only a time limit gives no record"))
    }

    /// As [`Self::record`], or `None` if no record starts within `time`.
    pub fn record_within<T: DeserializeOwned>(
        &mut self,
        cancel: &Cancel,
        time: Option<Duration>,
    ) -> Result<Option<T>> {
        if self.output.buffer().is_empty()
            && !cancel.wait(Some(self.output.get_ref().as_fd()), time)?
        {
            return Ok(None);
        }
        self.line.clear();
        self.output.read_until(b'\n', &mut self.line).context(self.name)?;
        if !self.line.ends_with(b"\n") {
            let status = self.child.wait().context(self.name)?;
            return Err(Error::new(
                "tool_crashed",
                format!("{} ended without a result ({status})", self.name),
            ));
        }
        serde_json::from_slice(&self.line).map(Some).map_err(|cause| {
            serde_json::from_slice(&self.line).unwrap_or_else(|_| {
                Error::new(
                    "tool_mismatch",
                    format!("{} printed an unknown record: {cause}", self.name),
                )
                .with_hint("install all seven binaries from one release")
            })
        })
    }

    /// Up to `limit` bytes of plain output, and the exit code unless there is more.
    pub fn text(mut self, limit: usize, cancel: &Cancel) -> Result<(Vec<u8>, Option<i32>)> {
        let mut text = Vec::new();
        while text.len() <= limit {
            cancel.wait(Some(self.output.get_ref().as_fd()), None)?;
            let chunk = self.output.fill_buf().context(self.name)?;
            if chunk.is_empty() {
                return Ok((
                    text,
                    Some(self.child.wait().context(self.name)?.code().unwrap_or(-1)),
                ));
            }
            text.extend_from_slice(chunk);
            self.output.consume(self.output.buffer().len());
        }
        text.truncate(limit);
        Ok((text, None))
    }

    pub fn has_exited(&mut self) -> bool {
        !matches!(self.child.try_wait(), Ok(None))
    }

    /// Asks the tool to finish. It has not been waited for, so its id cannot have been reused.
    pub fn terminate(&mut self) {
        if !self.has_exited() {
            let _ = kill(Pid::from_raw(self.child.id() as i32), Signal::SIGTERM);
        }
    }
}

impl Drop for Running {
    /// A process takes longer to die than a small call takes, so nobody waits for it here.
    fn drop(&mut self) {
        let _ = self.child.kill();
        reap();
        if !self.has_exited() {
            DYING.lock().push(Pid::from_raw(self.child.id() as i32));
        }
    }
}

/// Collects the tools that have died since they were dropped.
pub fn reap() {
    DYING
        .lock()
        .retain(|pid| waitpid(*pid, Some(WaitPidFlag::WNOHANG)) == Ok(WaitStatus::StillAlive));
}
