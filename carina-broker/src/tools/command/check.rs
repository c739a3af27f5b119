//! A command that another tool runs in forks, as often as it needs, under one decision.

use std::collections::BTreeMap;

use carina_policy::{Grant, Need};
use carina_schemas::Result;
use schemars::JsonSchema;
use serde::Serialize;

use super::assess::CommandLine;
use super::invocation::{Invocation, Wanted};
use super::jobs::{Job, Jobs};
use super::supervise::{self, Supervised};
use crate::cancel;
use crate::pipeline::Call;

/// Of both streams together. There is one such output for each candidate.
const OUTPUT_BYTES: usize = 16 << 10;

pub struct Check(Invocation);

/// How one run of a command ended.
#[derive(Serialize, JsonSchema)]
pub struct Verdict {
    /// -1 after a signal.
    pub exit_code: i32,
    pub timed_out: bool,
    pub duration_ms: u64,
    /// A long output has its start and its end, and says how to read the rest.
    pub stdout: String,
    pub stderr: String,
    /// What the sandbox stopped or refused.
    pub notes: Vec<String>,
}

impl Verdict {
    pub fn passed(&self) -> bool {
        self.exit_code == 0 && !self.timed_out
    }
}

impl Check {
    pub fn prepare(
        command: CommandLine,
        cwd: Option<String>,
        env: BTreeMap<String, String>,
        timeout_ms: Option<u64>,
        access: Vec<String>,
        call: &Call,
    ) -> Result<(Self, Vec<Need>)> {
        let wanted = Wanted {
            command,
            cwd,
            env,
            timeout_ms,
            access,
            lasting: false,
            takes_secrets: true,
            forked: true,
        };
        Invocation::prepare(wanted, call).map(|(invocation, needs)| (Self(invocation), needs))
    }

    /// As it could be typed.
    pub fn describe(&self) -> String {
        self.0.question(None).detail
    }

    pub fn run(&self, tool: &str, grant: &Grant, call: &Call) -> Result<Verdict> {
        let (job, redactor) = (Job::new(self.0.command.text())?, supervise::redactor(grant, call)?);
        let launch = self.0.launch("carina-run", &["--whole-reads".into()], grant, call)?;
        let mut process =
            Supervised::new(launch.spawn()?, call.cancel().clone(), tool, grant, call);
        let ending = job.collect(&mut process, &redactor)?;
        if process.cancelled {
            return Err(cancel::cancelled());
        }
        let notes = ending.stop_note().into_iter().chain(ending.notes()).collect();
        let (exit_code, timed_out, duration_ms) =
            (ending.exit_code, ending.timed_out, ending.duration_ms);
        let printed = job.conclude(ending, OUTPUT_BYTES, &call.session.state::<Jobs>())?;
        Ok(Verdict {
            exit_code,
            timed_out,
            duration_ms,
            stdout: printed.stdout,
            stderr: printed.stderr,
            notes,
        })
    }
}
