//! A session's commands whose output can still be read: those in the background, and long ones.

use std::process::ChildStdin;
use std::sync::Arc;
use std::time::{Duration, Instant};

use carina_schemas::run::{Record, Stream};
use carina_schemas::{Error, Result};
use parking_lot::{Mutex, MutexGuard};
use schemars::JsonSchema;
use serde::Serialize;

use super::supervise::{Ending, Supervised};
use super::transcript::Transcript;
use crate::cancel::{Cancel, Trigger};
use crate::redact::Redactor;
use crate::stamps;

const MAX_RUNNING: usize = 16;
/// Beyond either of these, the oldest finished jobs are forgotten.
const MAX_KEPT: usize = 50;
const MAX_KEPT_BYTES: usize = 64 << 20;
const TICK: Duration = Duration::from_secs(1);
const POLL_INTERVAL: Duration = Duration::from_millis(10);
const STREAMS: [Stream; 2] = [Stream::Stdout, Stream::Stderr];

#[derive(Default)]
pub struct Jobs(Mutex<Vec<Arc<Job>>>, Mutex<()>);

pub struct Job {
    pub id: String,
    pub command: String,
    pub stop: Trigger,
    pub stdin: Mutex<Option<ChildStdin>>,
    pub state: Mutex<State>,
}

#[derive(Default)]
pub struct State {
    /// Stdout, then stderr.
    pub transcripts: [Transcript; 2],
    /// How far the caller has been shown each.
    shown: [u64; 2],
    pub ending: Option<Result<Ending>>,
}

/// What a command has printed since its caller last looked, and whether it has ended.
#[derive(Default, Serialize, JsonSchema)]
pub struct Printed {
    pub stdout: String,
    pub stderr: String,
    /// Whether output was left out. `job` reads it in pages.
    pub truncated: bool,
    pub running: bool,
    #[serde(flatten)]
    pub ending: Option<Ending>,
}

/// What [`Job::follow`] tells as it goes.
pub enum News<'a> {
    Output(Stream, &'a [u8]),
    /// Another second has passed.
    Tick(Duration),
}

impl Jobs {
    /// Holds a place for one more running job, until it has been kept.
    pub fn reserve(&self) -> Result<MutexGuard<'_, ()>> {
        let starting = self.1.lock();
        if self.0.lock().iter().filter(|job| job.is_running()).count() < MAX_RUNNING {
            return Ok(starting);
        }
        Err(Error::new("too_many_jobs", format!("{MAX_RUNNING} jobs are running"))
            .with_hint("stop one with `job`"))
    }

    pub fn keep(&self, job: Arc<Job>) {
        let mut jobs = self.0.lock();
        jobs.push(job);
        let memory = |jobs: &[Arc<Job>]| {
            jobs.iter()
                .map(|job| {
                    job.state.lock().transcripts.iter().map(Transcript::memory).sum::<usize>()
                })
                .sum::<usize>()
        };
        while jobs.len() > MAX_KEPT || memory(&jobs) > MAX_KEPT_BYTES {
            let Some(oldest) = jobs[..jobs.len() - 1].iter().position(|job| !job.is_running())
            else {
                break;
            };
            jobs.remove(oldest);
        }
    }

    pub fn all(&self) -> Vec<Arc<Job>> {
        self.0.lock().clone()
    }

    pub fn find(&self, id: &str) -> Result<Arc<Job>> {
        self.all().into_iter().find(|job| job.id == id).ok_or_else(|| {
            Error::new("unknown_job", "this session has no such job")
                .with_hint("action=list shows those that are kept")
        })
    }
}

impl Job {
    pub fn new(command: String) -> Result<Arc<Self>> {
        let id = stamps::new_id("j");
        Ok(Arc::new(Self {
            id,
            command,
            stop: Trigger::new()?,
            stdin: Mutex::default(),
            state: Mutex::default(),
        }))
    }

    pub fn is_running(&self) -> bool {
        self.state.lock().ending.is_none()
    }

    pub fn keep_output(&self, stream: Stream, bytes: &[u8]) {
        self.state.lock().transcripts[usize::from(stream == Stream::Stderr)].push(bytes);
    }

    /// Reads carina-run's records to their end. Output is redacted before `tell` sees it.
    pub fn follow(
        tool: &mut Supervised,
        redactor: &Redactor,
        mut tell: impl FnMut(News),
    ) -> Result<Ending> {
        let mut redactors = [redactor.clone(), redactor.clone()];
        let (started, mut ticks) = (Instant::now(), 1);
        loop {
            match tool.next(Some(TICK))? {
                Some(Record::Output(chunk)) => {
                    let redactor = &mut redactors[usize::from(chunk.stream == Stream::Stderr)];
                    tell(News::Output(chunk.stream, &redactor.push(&chunk.bytes()?)));
                }
                Some(Record::Network(decision)) => tool.note_network(decision),
                Some(Record::Protected(change)) => tool.note_protected(change),
                Some(Record::Result(outcome)) => {
                    for (stream, redactor) in STREAMS.into_iter().zip(&mut redactors) {
                        tell(News::Output(stream, &redactor.finish()));
                    }
                    return Ok(tool.ending(outcome, redactor));
                }
                Some(Record::Error(error)) => return Err(error),
                Some(Record::Sandbox(_) | Record::NetworkHeld { .. } | Record::ForkHeld { .. })
                | None => {}
            }
            if started.elapsed() >= TICK * ticks {
                ticks = started.elapsed().as_secs() as u32 + 1;
                tell(News::Tick(started.elapsed()));
            }
        }
    }

    /// As [`Self::follow`], keeping all output.
    pub fn collect(&self, tool: &mut Supervised, redactor: &Redactor) -> Result<Ending> {
        Self::follow(tool, redactor, |news| {
            if let News::Output(stream, bytes) = news {
                self.keep_output(stream, bytes);
            }
        })
    }

    /// Ends a job that ran in the foreground. The session keeps it if `budget` leaves output out.
    pub fn conclude(
        self: Arc<Self>,
        ending: Ending,
        budget: usize,
        jobs: &Jobs,
    ) -> Result<Printed> {
        self.state.lock().ending = Some(Ok(ending));
        let printed = self.take_printed(budget)?;
        if printed.truncated {
            jobs.keep(self);
        }
        Ok(printed)
    }

    /// Returns when `done` holds, the job has ended, or `time` is over.
    pub fn wait(
        &self,
        time: Duration,
        cancel: &Cancel,
        done: impl Fn(&State) -> bool,
    ) -> Result<()> {
        let started = Instant::now();
        while started.elapsed() < time && self.is_running() && !done(&self.state.lock()) {
            cancel.sleep(POLL_INTERVAL)?;
        }
        Ok(())
    }

    /// The new output, within `budget` bytes for both streams together.
    pub fn take_printed(&self, budget: usize) -> Result<Printed> {
        let mut state = self.state.lock();
        let new = state.unseen().map(|bytes| bytes.min(budget as u64) as usize);
        let [stdout, stderr] = [0, 1].map(|at| {
            let share = budget - new[1 - at].min(budget / 2);
            let stream = if at == 0 { "" } else { " stream=stderr" };
            let resume = |offset| format!("job action=read id={}{stream} offset={offset}", self.id);
            let excerpt = state.transcripts[at].ends(state.shown[at], share, resume);
            state.shown[at] = excerpt.end;
            excerpt
        });
        let ending = state.ending.clone().transpose()?;
        let truncated = stdout.truncated || stderr.truncated;
        Ok(Printed {
            stdout: stdout.text,
            stderr: stderr.text,
            truncated,
            running: ending.is_none(),
            ending,
        })
    }
}

impl State {
    pub fn unseen(&self) -> [u64; 2] {
        [0, 1].map(|at| self.transcripts[at].length() - self.shown[at])
    }
}

impl Printed {
    pub fn render(&self, id: &str) -> String {
        // Some programs colour and erase even in a pipe, which costs a model tokens.
        let line = |text: &str| {
            let plain = anstream::adapter::strip_str(text).to_string();
            if plain.is_empty() || plain.ends_with('\n') { plain } else { plain + "\n" }
        };
        let heading =
            if self.stdout.is_empty() || self.stderr.is_empty() { "" } else { "[stderr]\n" };
        let status = match &self.ending {
            Some(ending) => ending.render(),
            None if self.running => format!("[running as job {id}]\n"),
            None => String::new(),
        };
        format!("{}{heading}{}{status}", line(&self.stdout), line(&self.stderr))
    }
}
