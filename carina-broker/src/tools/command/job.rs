//! `job`: background commands, and the pages of a long output.

use std::io::{ErrorKind, Write};
use std::time::{Duration, Instant};

use carina_policy::{Capability, Grant, Need};
use carina_schemas::{Context, Error, Result};
use nix::fcntl::{FcntlArg, OFlag, fcntl};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::jobs::{Job, Jobs, Printed};
use crate::pipeline::Call;
use crate::stamps::digest;
use crate::tools::{Rendered, Tool, bound, files, invalid};

const FEED_PATIENCE: Duration = Duration::from_secs(5);
const STOP_PATIENCE: Duration = Duration::from_secs(30);
/// How long `feed` waits for a response, unless told otherwise.
const RESPONSE_WAIT_MS: u32 = 300;

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum Action {
    List,
    Read,
    Feed,
    Stop,
}

#[derive(Clone, Copy, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum Stream {
    #[default]
    Stdout,
    Stderr,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct JobTool {
    action: Action,
    id: Option<String>,
    /// For feed; leave it out to close stdin
    text: Option<String>,
    /// Wait this long for new output or the end
    wait_ms: Option<u32>,
    /// Read a page of stream from this byte, instead of what is new
    offset: Option<u64>,
    #[serde(default)]
    stream: Stream,
}

#[derive(Default, Serialize, JsonSchema)]
pub struct Output {
    #[serde(skip_serializing_if = "Option::is_none")]
    id: Option<String>,
    #[serde(flatten)]
    printed: Option<Printed>,
    /// Where the next page starts.
    #[serde(skip_serializing_if = "Option::is_none")]
    next_offset: Option<u64>,
    /// For `list`, oldest first.
    #[serde(skip_serializing_if = "Option::is_none")]
    jobs: Option<Vec<Listed>>,
}

#[derive(Serialize, JsonSchema)]
struct Listed {
    id: String,
    command: String,
    running: bool,
    exit_code: Option<i32>,
}

impl Tool for JobTool {
    const NAME: &str = "job";
    const DESCRIPTION: &str =
        "List, read, feed or stop background commands, or page through a long output.";
    const CAPABILITIES: &[Capability] = &[Capability::CommandExec];
    type Args = Self;
    type Output = Output;

    fn intent(args: &Self) -> Value {
        json!({"action": args.action, "id": args.id.as_deref().map(files::logged), "text": args.text.as_ref().map(digest)})
    }

    /// A job can do no more than the grant that started it, whatever it is fed.
    fn prepare(args: Self, _: &Call) -> Result<(Self, Vec<Need>)> {
        if args.id.is_none() && args.action != Action::List {
            return Err(invalid("id is missing"));
        }
        Ok((args, Vec::new()))
    }

    fn execute(self, _: &Grant, call: &Call) -> Result<Output> {
        let jobs = call.session.state::<Jobs>();
        let Some(id) = self.id.as_ref().filter(|_| self.action != Action::List) else {
            return Ok(Output {
                jobs: Some(jobs.all().iter().map(|job| list(job)).collect()),
                ..Output::default()
            });
        };
        let (job, budget) = (jobs.find(id)?, bound::output_budget(call));
        let wait_ms =
            self.wait_ms.unwrap_or(if self.action == Action::Feed { RESPONSE_WAIT_MS } else { 0 });
        match self.action {
            Action::Feed => feed(&job, self.text.as_deref(), call)?,
            Action::Stop => {
                job.stop.pull();
                job.wait(STOP_PATIENCE, call.cancel(), |_| false)?;
            }
            Action::Read | Action::List => {}
        }
        job.wait(Duration::from_millis(wait_ms.into()), call.cancel(), |state| {
            state.unseen() != [0, 0]
        })?;
        let Some(offset) = self.offset else {
            return Ok(Output {
                id: self.id,
                printed: Some(job.take_printed(budget)?),
                ..Output::default()
            });
        };
        let page = job.state.lock().transcripts[usize::from(self.stream == Stream::Stderr)]
            .page(offset, budget);
        let mut printed =
            Printed { truncated: page.truncated, running: job.is_running(), ..Printed::default() };
        *(if self.stream == Stream::Stderr { &mut printed.stderr } else { &mut printed.stdout }) =
            page.text;
        Ok(Output {
            id: self.id,
            printed: Some(printed),
            next_offset: page.truncated.then_some(page.end),
            jobs: None,
        })
    }

    fn outcome(_: &Output) -> Value {
        Value::Null
    }

    fn render(Output { id, printed, next_offset, jobs }: Output) -> Rendered {
        let mut text =
            printed.map(|printed| printed.render(&id.unwrap_or_default())).unwrap_or_default();
        text.extend(next_offset.map(|offset| format!("[go on with offset={offset}]\n")));
        for Listed { id, command, exit_code, running } in jobs.iter().flatten() {
            let status = exit_code
                .map_or((if *running { "running" } else { "failed" }).into(), |code| {
                    format!("exit {code}")
                });
            text += &format!(
                "{id} {status}: {}\n",
                files::shown(&command[..command.floor_char_boundary(200)])
            );
        }
        if text.is_empty() { "[nothing]".to_owned() } else { text }.into()
    }
}

fn list(job: &Job) -> Listed {
    let state = job.state.lock();
    let exit_code = state.ending.as_ref().and_then(|ending| Some(ending.as_ref().ok()?.exit_code));
    Listed {
        id: job.id.clone(),
        command: job.command.clone(),
        running: state.ending.is_none(),
        exit_code,
    }
}

fn feed(job: &Job, text: Option<&str>, call: &Call) -> Result<()> {
    let mut stdin = job.stdin.lock();
    let Some(text) = text else {
        *stdin = None;
        return Ok(());
    };
    let closed = || Error::new("stdin_closed", "the job has ended, or its stdin is closed");
    let pipe = stdin.as_mut().ok_or_else(closed)?;
    fcntl(&*pipe, FcntlArg::F_SETFL(OFlag::O_NONBLOCK)).context("the job's stdin")?;
    let (mut rest, started) = (text.as_bytes(), Instant::now());
    while !rest.is_empty() {
        match pipe.write(rest) {
            Ok(written) => rest = &rest[written..],
            Err(cause) if cause.kind() != ErrorKind::WouldBlock => return Err(closed()),
            Err(_) if started.elapsed() < FEED_PATIENCE => {
                call.cancel().sleep(Duration::from_millis(2))?
            }
            Err(_) => {
                return Err(Error::new(
                    "stdin_full",
                    format!("the job took only the first {} bytes", text.len() - rest.len()),
                ));
            }
        }
    }
    Ok(())
}
