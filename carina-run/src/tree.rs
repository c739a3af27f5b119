//! A running command and all its descendants, as the tool sees them.

pub(crate) mod channel;
mod descendants;
mod keeper;

use std::ffi::OsString;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::time::Instant;

use carina_schemas::run::{Limit, Options, Outcome, Resource, SandboxOptions, Scope, Stop, Usage};
use carina_schemas::{Context, Error, Result};
use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, ppoll};
use nix::sched::CloneFlags;
use nix::sys::signal::{SigSet, Signal};
use nix::sys::wait::waitpid;
use nix::unistd::Pid;

use crate::environment::Environment;
use crate::report::Reporter;
use crate::sandbox::Sandbox;
use crate::sys;
use channel::{Channel, Ending, Message};
use keeper::Keeper;

/// How much of the last output is kept, to look for the sandbox's refusals in.
const TAIL: usize = 16 << 10;

pub struct Launch<'a> {
    pub options: &'a Options,
    /// If empty, everything is set up and nothing is run.
    pub command: &'a [OsString],
    pub stdio: [OwnedFd; 3],
    /// Whether `stdio` is a terminal, for the command to control.
    pub terminal: bool,
    /// Whether anyone can answer a prompt.
    pub interactive: bool,
    pub reporter: Reporter,
}

/// A descriptor to wait on, if it is still open, and what for.
pub type Interest<'a> = Option<(BorrowedFd<'a>, PollFlags)>;

/// One to a process: it takes over the process's signals, and reaps all its children.
pub struct Tree<'a> {
    options: &'a Options,
    keeper: Pid,
    channel: Channel,
    sandbox: Option<Sandbox<'a>>,
    ending: Option<Result<Ending>>,
    output_bytes: u64,
    output_cut: bool,
    tail: Vec<u8>,
}

impl<'a> Tree<'a> {
    /// Returns once the command has been executed. The process must not yet have a second thread.
    pub fn start(launch: Launch<'a>) -> Result<Self> {
        let options = launch.options;
        if !options.sandbox.enabled && options.sandbox != SandboxOptions::default() {
            return Err(Error::new(
                "usage",
                "an option of the sandbox was given without --sandbox",
            ));
        }
        use Signal::{SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2};
        let relayed = SigSet::from_iter([SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2]);
        relayed.thread_block().context("the signal mask")?;
        sys::signals::restore_default(Signal::SIGCHLD);
        nix::sys::prctl::set_child_subreaper(true).context("becoming a subreaper")?;

        let cwd = working_directory(options)?;
        let environment = Environment::new(&launch)?;
        let mut sandbox =
            options.sandbox.enabled.then(|| Sandbox::plan(&launch, &cwd)).transpose()?;
        let (keeper, channel) = loop {
            match (start_keeper(&launch, &cwd, &environment, sandbox.as_mut()), &mut sandbox) {
                (Err(error), Some(sandbox)) => sandbox.fall_back(error)?,
                (started, _) => break started?,
            }
        };
        sys::signals::relay(&relayed, channel.as_fd()).context("signal handlers")?;
        relayed.thread_unblock().context("the signal mask")?;
        let (ending, tail) = (None, Vec::new());
        Ok(Self {
            options,
            keeper,
            channel,
            sandbox,
            ending,
            output_bytes: 0,
            output_cut: false,
            tail,
        })
    }

    /// Whether every process is gone. Their last output may still be unread.
    pub fn has_ended(&self) -> bool {
        self.ending.is_some()
    }

    /// Whether the command ended in its own way, and so has had the chance to tidy up.
    pub fn has_exited_by_itself(&self) -> bool {
        matches!(self.ending, Some(Ok(Ending { signal: None, stopped: None, .. })))
    }

    /// Waits for one of `interests`, for `deadline`, or for the tree to end; after that it does not
    /// wait at all. Fails with a closed pipe when the reader of this process's stdout has gone.
    pub fn wait<const N: usize>(
        &mut self,
        interests: [Interest; N],
        deadline: Option<Instant>,
    ) -> Result<[PollFlags; N]> {
        let stdout = io::stdout();
        let mut all = interests.to_vec();
        all.push(Some((stdout.as_fd(), PollFlags::empty())));
        all.push((!self.has_ended()).then(|| (self.channel.as_fd(), PollFlags::POLLIN)));
        let proxy = self.sandbox.as_ref().and_then(|sandbox| sandbox.network.idle_proxy());
        all.push(proxy.map(|listener| (listener, PollFlags::POLLIN)));
        let events = ready(&all, if self.has_ended() { Some(Instant::now()) } else { deadline })?;
        if !events[N].is_empty() {
            return Err(Error::io("output", Errno::EPIPE));
        }
        if !events[N + 1].is_empty() {
            self.ending = Some(self.last_word());
        }
        if let Some(sandbox) = self.sandbox.as_mut().filter(|_| !events[N + 2].is_empty()) {
            sandbox.network.wake_proxy();
        }
        Ok(std::array::from_fn(|index| events[index]))
    }

    /// Counts output against its limit, and returns the part that is within it.
    pub fn admit<'b>(&mut self, output: &'b [u8]) -> &'b [u8] {
        let room = self.options.limits.max_output.unwrap_or(u64::MAX) - self.output_bytes;
        let admitted = &output[..room.min(output.len() as u64) as usize];
        if admitted.len() < output.len() && !std::mem::replace(&mut self.output_cut, true) {
            self.channel.send(&Message::Stop(Stop::Output), &[]);
        }
        self.output_bytes += admitted.len() as u64;
        if self.sandbox.is_some() {
            self.tail.extend_from_slice(&admitted[admitted.len().saturating_sub(TAIL)..]);
            self.tail.drain(..self.tail.len().saturating_sub(TAIL));
        }
        admitted
    }

    /// Ends the tree as the closing of its terminal would.
    pub fn hang_up(&self) {
        self.channel.send(&Message::HangUp, &[]);
    }

    /// Ends the tree if it still runs, and checks what it did to protected paths.
    pub fn finish(mut self) -> Result<Outcome> {
        let ending = self.ending.take().unwrap_or_else(|| {
            self.channel.send(&Message::Stop(Stop::Requested), &[]);
            self.last_word()
        });
        sys::signals::stop_relaying();
        let failed = !ending.as_ref().is_ok_and(|ending| ending.exit_code == 0);
        let complaints = if failed { &self.tail[..] } else { &[] };
        let verdict = self.sandbox.take().map(|sandbox| sandbox.finish(complaints));
        let _ = waitpid(self.keeper, None);
        let (sandbox, denials) = verdict.unzip();

        let Ending { exit_code, signal, stopped, duration_ms, usage } = ending?;
        let stopped = stopped.or(self.output_cut.then_some(Stop::Output));
        let asked = self.options.limits;
        let limits = [
            (Resource::Memory, asked.max_memory, Scope::Tree),
            (Resource::Memory, asked.max_process_memory, Scope::Process),
            (Resource::Processes, asked.max_processes, Scope::Tree),
            (Resource::Output, asked.max_output, Scope::Tree),
        ];
        let limit = |(resource, max, scope): (_, Option<u64>, _)| {
            Some(Limit { resource, max: max?, scope })
        };
        Ok(Outcome {
            exit_code,
            duration_ms,
            timed_out: stopped == Some(Stop::Timeout),
            signal,
            stopped,
            usage: Usage { output_bytes: self.output_bytes, ..usage },
            limits: limits.into_iter().filter_map(limit).collect(),
            denials: denials.unwrap_or_default(),
            sandbox,
        })
    }

    fn last_word(&self) -> Result<Ending> {
        match self.channel.receive() {
            Some((Message::Ended(ending), _)) => Ok(ending),
            Some((Message::Failed(error), _)) => Err(error),
            _ => {
                // The keeper was killed, and its orphans have come to this process.
                descendants::kill_all(|_, _| {});
                Ok(Ending::killed())
            }
        }
    }
}

fn working_directory(options: &Options) -> Result<PathBuf> {
    let given = options.cwd.as_deref().unwrap_or(Path::new("."));
    // The final dot makes a file an error.
    given
        .join(".")
        .canonicalize()
        .context(format_args!("the working directory {}", given.display()))
}

fn start_keeper(
    launch: &Launch,
    cwd: &Path,
    environment: &Environment,
    mut sandbox: Option<&mut Sandbox>,
) -> Result<(Pid, Channel)> {
    sandbox.as_mut().map_or(Ok(()), |sandbox| sandbox.prepare())?;
    let (channel, tool) = Channel::pair()?;
    let (dial, dialler) = Channel::pair()?;
    let environment = environment.clone();
    let cwd = sandbox.as_deref().map_or(cwd, Sandbox::cwd);
    let keeper = Keeper { launch, cwd, environment, sandbox: sandbox.as_deref(), tool, dialler };
    let pid = match sandbox.as_deref() {
        Some(sandbox) => sandbox.fork(&channel, || keeper.run())?,
        None => sys::process::fork(CloneFlags::empty(), || keeper.run()).context("fork")?,
    };
    let error = match channel.receive() {
        Some((Message::Started { notes, ports }, listeners)) => {
            if let Some(sandbox) = sandbox {
                sandbox.started(notes, ports.into_iter().zip(listeners), dial);
            }
            return Ok((pid, channel));
        }
        Some((Message::Failed(error), _)) => error,
        // It may have been the command that killed it, so this is no reason to try again.
        _ => return Ok((pid, channel)),
    };
    let _ = waitpid(pid, None);
    Err(error)
}

/// What happened to each of `interests` by `deadline`.
fn ready(interests: &[Interest], deadline: Option<Instant>) -> Result<Vec<PollFlags>> {
    let mut polled: Vec<_> =
        interests.iter().flatten().map(|&(fd, wanted)| PollFd::new(fd, wanted)).collect();
    loop {
        let timeout =
            deadline.map(|deadline| deadline.saturating_duration_since(Instant::now()).into());
        match ppoll(&mut polled, timeout, None) {
            Err(Errno::EINTR) => {}
            other => break other.map(drop).context("poll")?,
        }
    }
    let mut events = polled.iter().map(PollFd::revents);
    let of =
        |interest: &Interest| interest.and_then(|_| events.next()?).unwrap_or(PollFlags::empty());
    Ok(interests.iter().map(of).collect())
}
