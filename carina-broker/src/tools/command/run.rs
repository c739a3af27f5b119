//! `run`: one command, in the foreground or as a job.

use std::collections::BTreeMap;
use std::process::Stdio;
use std::thread;
use std::time::Duration;

use carina_policy::{Capability, Grant, Held, Need};
use carina_schemas::run::Stream;
use carina_schemas::{Context, Error, Result};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::assess::CommandLine;
use super::effects;
use super::invocation::{self, Invocation, Wanted};
use super::jobs::{Job, Jobs, News, Printed};
use super::supervise::{self, Supervised};
use crate::cancel::{self, Cancel};
use crate::fork::{self, Fork, Preview, Proposal};
use crate::pipeline::Call;
use crate::protocol::Update;
use crate::stamps::digest;
use crate::tools::{Question, Rendered, TEXT_BUDGET, Tool, bound, invalid};

/// Long enough for a job that cannot start to say so in the same call.
const FIRST_LOOK: Duration = Duration::from_millis(300);

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Args {
    /// A bash string, or argv
    command: CommandLine,
    cwd: Option<String>,
    #[serde(default)]
    env: BTreeMap<String, String>,
    timeout_ms: Option<u64>,
    stdin: Option<String>,
    /// Return at once, and go on as a job
    #[serde(default)]
    background: bool,
    /// Run it in a fork of the workspace, and return its diff
    #[serde(default)]
    dry_run: bool,
    /// Openings to ask for: host:NAME, secret:VARIABLE|FILE, read:PATH, write:PATH, forward:PORT|ssh-agent, publish:PORT
    #[serde(default)]
    access: Vec<String>,
}

#[derive(Serialize, JsonSchema)]
pub struct Output {
    #[serde(flatten)]
    printed: Printed,
    /// From 0 to 4.
    risk: u8,
    /// What `job` takes: given for a background command, and when output was left out.
    job_id: Option<String>,
    /// A better way to do the same.
    #[serde(skip_serializing_if = "Option::is_none")]
    hint: Option<String>,
    /// After a dry run.
    #[serde(flatten)]
    preview: Option<Preview>,
    #[serde(skip)]
    background: bool,
}

pub struct Run {
    invocation: Invocation,
    stdin: Option<String>,
    background: bool,
    dry_run: bool,
}

impl Tool for Run {
    const NAME: &str = "run";
    const DESCRIPTION: &str = "Run a command in a sandbox: it can write the workspace and /tmp, and has no network. \
        Reading, building and testing need no approval. Change files with edit and patch instead.";
    const CAPABILITIES: &[Capability] = &[Capability::CommandExec];
    type Args = Args;
    type Output = Output;

    fn intent(args: &Args) -> Value {
        let mut intent =
            invocation::intent(&args.command, args.cwd.as_deref(), &args.env, &args.access);
        (intent["stdin"], intent["background"]) =
            (json!(args.stdin.as_ref().map(digest)), args.background.into());
        intent["dry_run"] = args.dry_run.into();
        intent
    }

    fn prepare(args: Args, call: &Call) -> Result<(Self, Vec<Need>)> {
        let Args { command, cwd, env, timeout_ms, stdin, background, dry_run, access } = args;
        if background && dry_run {
            return Err(invalid("a dry run cannot be a background command"));
        }
        if background && stdin.is_some() {
            return Err(invalid(
                "a background command takes its input from `job` with action=feed",
            ));
        }
        let wanted = Wanted {
            command,
            cwd,
            env,
            timeout_ms,
            access,
            lasting: background,
            takes_secrets: true,
            forked: dry_run,
        };
        let (invocation, needs) = Invocation::prepare(wanted, call)?;
        Ok((Self { invocation, stdin, background, dry_run }, needs))
    }

    fn question(&mut self, _: &Held, _: &Call) -> Result<Question> {
        let mut question = self.invocation.question(self.stdin.as_deref());
        question.detail.extend(self.dry_run.then_some(fork::CAVEAT));
        Ok(question)
    }

    fn advise(&self, refusal: Error) -> Error {
        self.invocation.advise(refusal)
    }

    fn execute(self, grant: &Grant, call: &Call) -> Result<Output> {
        let input = self.input(call)?;
        if !self.dry_run {
            return self.run(input, grant, call);
        }
        let (mut output, proposal) = if effects::may_write(call, grant.needs()) {
            let fork = Fork::new(call)?;
            let output = call.within(&fork, |call| self.run(input, grant, call))?;
            (output, fork.proposal(call)?)
        } else {
            (self.run(input, grant, call)?, Proposal::default())
        };
        if let Some(ending) = &mut output.printed.ending {
            ending.effects.changes = proposal.changes();
            ending.effects.cut();
        }
        Ok(Output { preview: Some(proposal.preview(call)?), ..output })
    }

    fn outcome(output: &Output) -> Value {
        // A job's end is an event of its own, even if it came at once.
        let mut outcome = output
            .printed
            .ending
            .as_ref()
            .filter(|_| !output.background)
            .map_or_else(|| json!({"job_id": output.job_id}), |ending| ending.logged());
        outcome["risk"] = output.risk.into();
        if let Some(preview) = &output.preview {
            (outcome["dry_run"], outcome["proposal_id"]) =
                (true.into(), json!(preview.proposal_id));
        }
        outcome
    }

    fn render(output: Output) -> Rendered {
        let hint = output.hint.map(|hint| format!("[{hint}]\n")).unwrap_or_default();
        let mut text = output.printed.render(output.job_id.as_deref().unwrap_or_default());
        if let Some(preview) = output.preview {
            text += &preview.render(TEXT_BUDGET.saturating_sub(text.len()));
            text +=
                &preview.proposal_id.map_or("[dry run; it would change no file]\n".into(), |id| {
                    format!("[dry run; nothing was changed. To apply it: patch proposal_id={id}]\n")
                });
        }
        (text + &hint).into()
    }
}

impl Run {
    fn run(self, input: Option<Stdio>, grant: &Grant, call: &Call) -> Result<Output> {
        let (jobs, job) = (call.session.state::<Jobs>(), Job::new(self.invocation.command.text())?);
        let place = self.background.then(|| jobs.reserve()).transpose()?;
        let redactor = supervise::redactor(grant, call)?;
        let flags = ["--whole-reads".to_owned()]
            .into_iter()
            .chain(input.is_some().then(|| "--stdin".into()));
        let mut launch =
            self.invocation.launch("carina-run", &flags.collect::<Vec<_>>(), grant, call)?;
        launch.command.stdin(input.unwrap_or(Stdio::null()));
        let cancel = if self.background {
            Cancel::default().or(&call.session.ended).or(&job.stop)
        } else {
            call.cancel().clone()
        };
        let watch = self.invocation.watch(call)?;
        let mut tool = Supervised::new(launch.spawn()?, cancel, Self::NAME, grant, call);
        tool.watch = watch;

        let (id, budget) = (job.id.clone(), bound::output_budget(call));
        let printed = if self.background {
            *job.stdin.lock() = tool.running.take_stdin();
            let (busy, followed) = (call.broker.begin_work(call.session), job.clone());
            let follow = move || {
                let ending = followed.collect(&mut tool, &redactor);
                tool.record_end(&followed.id, &ending);
                followed.state.lock().ending = Some(ending);
                drop((tool, followed.stdin.lock().take(), busy));
            };
            thread::Builder::new().spawn(follow).context("a thread for the job")?;
            jobs.keep(job.clone());
            drop(place);
            // The job is running, so this call is complete even if it is cancelled now.
            let _ = job.wait(FIRST_LOOK, call.cancel(), |_| false);
            job.take_printed(budget)?
        } else {
            let ending = Job::follow(&mut tool, &redactor, |news| pass_on(news, &job, call))?;
            if tool.cancelled {
                tool.record_changes(&ending.effects.changes, &ending.effects.patch_id);
                return Err(cancel::cancelled());
            }
            job.conclude(ending, budget, &jobs)?
        };
        let job_id = (self.background || printed.truncated).then_some(id);
        let said = |text: &String| text.contains("cross-device link");
        let met_overlay =
            call.fork().is_some() && [&printed.stdout, &printed.stderr].into_iter().any(said);
        Ok(Output {
            printed,
            risk: grant.risk(),
            job_id,
            hint: met_overlay.then(|| fork::NO_RENAMES.to_owned()).or(self.invocation.advice),
            preview: None,
            background: self.background,
        })
    }

    fn input(&self, call: &Call) -> Result<Option<Stdio>> {
        if self.background {
            return Ok(Some(Stdio::piped()));
        }
        let Some(text) = &self.stdin else {
            return call
                .invocation
                .stdin
                .as_ref()
                .map(|stdin| stdin.try_clone().map(Stdio::from))
                .transpose()
                .context("stdin");
        };
        invocation::input_file(call, text.as_bytes()).map(|file| Some(file.into()))
    }
}

fn pass_on(news: News, job: &Job, call: &Call) {
    match news {
        News::Output(_, []) => {}
        News::Output(Stream::Stdout, bytes) if call.request().live => {
            call.notify(Update::Stdout, bytes)
        }
        News::Output(Stream::Stderr, bytes) if call.request().live => {
            call.notify(Update::Stderr, bytes)
        }
        News::Output(stream, bytes) => job.keep_output(stream, bytes),
        News::Tick(elapsed) if call.request().progress => {
            let bytes: u64 = job.state.lock().unseen().iter().sum();
            call.notify(
                Update::Progress(format!(
                    "running for {} s, {bytes} bytes of output",
                    elapsed.as_secs()
                )),
                &[],
            );
        }
        News::Tick(_) => {}
    }
}
