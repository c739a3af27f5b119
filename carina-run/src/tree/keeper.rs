//! The process between the tool and the command: the command's init, or else its subreaper.
//!
//! It writes no output, so a stalled reader cannot keep it from holding the deadline and the limits.

use std::collections::VecDeque;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::path::Path;
use std::time::{Duration, Instant};
use std::{env, io};

use carina_schemas::run::{Limits, Stop, Usage};
use carina_schemas::{Context, Error, Result};
use nix::poll::PollFlags;
use nix::sys::resource::{Resource, UsageWho, getrusage, setrlimit};
use nix::sys::signal::{SigSet, Signal, killpg};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use nix::sys::time::TimeValLike;
use nix::unistd::{self, Pid};
use rustix::process::WaitStatus;

use super::channel::{Channel, Ending, Message};
use super::{Launch, descendants, ready};
use crate::environment::Environment;
use crate::report::{CANNOT_EXECUTE, COMMAND_NOT_FOUND};
use crate::sandbox::{Inside, Sandbox};
use crate::{network, sys};

const DEFAULT_TIMEOUT_MS: u64 = 120_000;
const DEFAULT_GRACE_MS: u64 = 2000;
/// What the main process leaves behind gets this long to finish, as `tee` needs to.
const LEFTOVER_GRACE: Duration = Duration::from_millis(200);
/// How often limits are sampled and covers are checked.
const INSPECTION_PERIOD: Duration = Duration::from_millis(50);

pub struct Keeper<'a> {
    pub launch: &'a Launch<'a>,
    pub cwd: &'a Path,
    pub environment: Environment,
    pub sandbox: Option<&'a Sandbox<'a>>,
    pub tool: Channel,
    /// Asks for connections to published ports.
    pub dialler: Channel,
}

impl Keeper<'_> {
    pub fn run(self) {
        let last_word = self.start_and_watch().map_or_else(Message::Failed, Message::Ended);
        descendants::kill_all(|_, _| {});
        self.sandbox.inspect(|sandbox| sandbox.remove_scratch());
        self.tool.send(&last_word, &[]);
    }

    fn start_and_watch(&self) -> Result<Ending> {
        self.detach().context("starting the keeper")?;
        let exits = SigSet::from(Signal::SIGCHLD);
        let exits = SignalFd::with_flags(&exits, SfdFlags::SFD_CLOEXEC).context("signalfd")?;
        let mut environment = self.environment.clone();
        let mut inside = match self.sandbox {
            Some(sandbox) => Some(sandbox.enter(&self.tool, &mut environment)?),
            None => None,
        };
        env::set_current_dir(self.cwd).context(self.cwd.display())?;
        environment.set("PWD", self.cwd);

        let started = Instant::now();
        let main = self.spawn(environment, inside.as_mut())?;
        // Whoever writes to the command's stdin must notice when the command closes it.
        let null = std::fs::File::open("/dev/null").context("/dev/null")?;
        redirect([null.as_fd(); 3]).context("stdio")?;
        let (notes, listeners) = inside.as_mut().map(Inside::hand_over).unwrap_or_default();
        let (ports, sockets): (_, Vec<_>) =
            listeners.iter().map(|(port, l)| (*port, l.as_fd())).unzip();
        self.tool.send(&Message::Started { notes, ports }, &sockets);
        drop(listeners);
        inside.iter().for_each(Inside::tidy);

        let watch =
            Watch { keeper: self, main, status: None, stopped: None, steps: VecDeque::new() };
        watch.until_the_end(started, &exits, inside.as_ref())
    }

    /// Leaves the caller's session and terminal, and lets go of all of the caller's descriptors.
    fn detach(&self) -> nix::Result<()> {
        SigSet::all().thread_block()?;
        unistd::setsid()?;
        nix::sys::prctl::set_child_subreaper(true)?;
        redirect(self.launch.stdio.each_ref().map(AsFd::as_fd))?;
        let own = [self.tool.as_fd(), self.dialler.as_fd()].into_iter();
        let kept = own.chain(self.sandbox.and_then(Sandbox::descriptor));
        sys::process::close_all_but(kept.map(|fd| fd.as_raw_fd()).chain(0..3).collect())
    }

    fn spawn(&self, environment: Environment, mut inside: Option<&mut Inside>) -> Result<Pid> {
        let Launch { options, command, terminal, .. } = *self.launch;
        let variables = environment.into_variables();
        sys::process::spawn(|| {
            unistd::setsid().context("setsid")?;
            if terminal {
                rustix::process::ioctl_tiocsctty(io::stdin()).context("the terminal")?;
            }
            inside.as_mut().map_or(Ok(()), |inside| inside.confine())?;
            let Some(program) = command.first() else { sys::process::exit(0) };
            if let Some(max) = options.limits.max_process_memory {
                setrlimit(Resource::RLIMIT_DATA, max, max).context("--max-process-memory")?;
            }
            Signal::iterator().for_each(sys::signals::restore_default);
            SigSet::empty().thread_set_mask().context("the signal mask")?;
            sys::process::exec(command, &variables)
                .map_err(|cause| cannot_run(program.as_ref(), &cause, self.sandbox.is_some()))
        })
    }
}

fn redirect([stdin, stdout, stderr]: [BorrowedFd; 3]) -> nix::Result<()> {
    unistd::dup2_stdin(stdin)?;
    unistd::dup2_stdout(stdout)?;
    unistd::dup2_stderr(stderr)
}

fn cannot_run(program: &Path, cause: &io::Error, sandboxed: bool) -> Error {
    let found = cause.kind() != io::ErrorKind::NotFound;
    let code = if found { CANNOT_EXECUTE } else { COMMAND_NOT_FOUND };
    let error = Error::new(code, format!("{}: {cause}", program.display()));
    if !found && program.is_file() {
        error.with_hint("its interpreter is missing, or its #! line ends in a carriage return")
    } else if !found && program.to_string_lossy().contains(' ') {
        error.with_hint("give each argument separately, or use sh -c")
    } else if sandboxed {
        error.with_hint("a program outside the system, the workspace and PATH needs --allow-read")
    } else {
        error
    }
}

struct Watch<'a> {
    keeper: &'a Keeper<'a>,
    main: Pid,
    status: Option<WaitStatus>,
    stopped: Option<Stop>,
    /// The signals that are still to be sent to a tree that is being ended.
    steps: VecDeque<(Instant, Signal)>,
}

impl Watch<'_> {
    fn until_the_end(
        mut self,
        started: Instant,
        exits: &SignalFd,
        inside: Option<&Inside>,
    ) -> Result<Ending> {
        let Keeper { launch, tool, dialler, .. } = self.keeper;
        let limits = launch.options.limits;
        let timeout_ms = launch.options.timeout_ms.unwrap_or(DEFAULT_TIMEOUT_MS);
        let deadline =
            started.checked_add(Duration::from_millis(timeout_ms)).filter(|_| timeout_ms > 0);
        let inspects = limits.max_memory.or(limits.max_processes).is_some()
            || inside.is_some_and(Inside::has_covers);
        let mut inspection = inspects.then_some(started + INSPECTION_PERIOD);
        let mut dialler = Some(dialler);
        let lender = inside.and_then(Inside::lender);

        while descendants::reap(|pid, status| self.exited(pid, status)) {
            let now = Instant::now();
            if self.status.is_some() {
                self.end(Signal::SIGTERM, self.grace().min(LEFTOVER_GRACE));
            } else if deadline.is_some_and(|deadline| deadline <= now) {
                self.stop(Stop::Timeout, Signal::SIGTERM);
            }
            if inspection.is_some_and(|due| due <= now) {
                let exposed = inside.is_some_and(|inside| !inside.renew_covers());
                if let Some(reason) = exposed.then_some(Stop::Exposed).or_else(|| exceeded(limits))
                {
                    // Grace would only be more time to allocate, fork or read.
                    self.stopped.get_or_insert(reason);
                    break;
                }
                inspection = Some(Instant::now() + INSPECTION_PERIOD);
            }
            match self.steps.pop_front_if(|(due, _)| *due <= now) {
                Some((_, Signal::SIGKILL)) => break,
                Some((_, signal)) => drop(descendants::signal(signal)),
                None => {}
            }

            let next_step = self.steps.front().map(|(due, _)| *due).or(deadline);
            let sources = [
                Some(exits.as_fd()),
                Some(tool.as_fd()),
                dialler.map(AsFd::as_fd),
                lender.map(AsFd::as_fd),
            ];
            let sources = sources.map(|fd| Some((fd?, PollFlags::POLLIN)));
            let events = ready(&sources, next_step.into_iter().chain(inspection).min())?;
            if !events[0].is_empty() {
                exits.read_signal().context("signalfd")?;
            }
            if !events[1].is_empty() {
                let Some((order, _)) = tool.receive() else { break };
                self.obey(order);
            }
            lender.filter(|_| !events[3].is_empty()).inspect(|lender| lender.lend());
            dialler.take_if(|dialler| !events[2].is_empty() && !network::answer_dial(dialler));
        }
        descendants::kill_all(|pid, status| self.exited(pid, status));

        let used = getrusage(UsageWho::RUSAGE_CHILDREN).context("getrusage")?;
        Ok(Ending {
            exit_code: self.status.and_then(WaitStatus::exit_status).unwrap_or(-1),
            signal: self.status.and_then(WaitStatus::terminating_signal),
            stopped: self.stopped,
            duration_ms: started.elapsed().as_millis() as u64,
            usage: Usage {
                user_ms: used.user_time().num_milliseconds() as u64,
                system_ms: used.system_time().num_milliseconds() as u64,
                max_rss_bytes: (used.max_rss() as u64) << 10,
                output_bytes: 0,
            },
        })
    }

    fn exited(&mut self, pid: Pid, status: WaitStatus) {
        if pid == self.main {
            self.status.get_or_insert(status);
        }
    }

    fn obey(&mut self, order: Message) {
        match order {
            Message::Stop(reason) => self.stop(reason, Signal::SIGTERM),
            Message::HangUp => self.stop(Stop::Requested, Signal::SIGHUP),
            Message::Signal(number) => match Signal::try_from(number) {
                Ok(signal @ (Signal::SIGTERM | Signal::SIGHUP)) => {
                    self.stop(Stop::Requested, signal)
                }
                // As a terminal would, for the command to handle as it likes.
                Ok(signal) if self.status.is_none() => drop(killpg(self.main, signal)),
                _ => {}
            },
            _ => {}
        }
    }

    fn stop(&mut self, reason: Stop, signal: Signal) {
        if self.status.is_none() {
            self.stopped.get_or_insert(reason);
        }
        self.end(signal, self.grace());
    }

    /// Asks now, and kills after `grace`. Does nothing to a tree that is already being ended.
    fn end(&mut self, signal: Signal, grace: Duration) {
        if !self.steps.is_empty() {
            return;
        }
        let now = Instant::now();
        // A stopped process handles no signal, and an interactive shell heeds only a hang-up.
        self.steps.extend([(now, signal), (now, Signal::SIGCONT)]);
        self.steps.extend(self.keeper.launch.terminal.then_some((now + grace / 4, Signal::SIGHUP)));
        self.steps.push_back((now + grace, Signal::SIGKILL));
    }

    fn grace(&self) -> Duration {
        Duration::from_millis(self.keeper.launch.options.grace_ms.unwrap_or(DEFAULT_GRACE_MS))
    }
}

fn exceeded(limits: Limits) -> Option<Stop> {
    limits.max_memory.or(limits.max_processes)?;
    let processes = descendants::list();
    let over = |max: u64, size: fn(&descendants::Process) -> u64| {
        processes.iter().map(size).sum::<u64>() > max
    };
    if limits.max_processes.is_some_and(|max| over(max, |_| 1)) {
        return Some(Stop::Processes);
    }
    let max = limits.max_memory?;
    (over(max, |p| p.resident_bytes) && over(max, |p| p.proportional_bytes()))
        .then_some(Stop::Memory)
}
