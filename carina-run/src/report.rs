//! How run and pty tell their caller what happened, in JSON or beside the command's own output.

use std::io::{self, Write};
use std::process::ExitCode;

use carina_schemas::cli::{self, Format};
use carina_schemas::run::{DenialKind, Outcome, ProtectedOutcome, Record, Stop};
use carina_schemas::{Context, Error, JsonLines, Result};
use clap::Parser;
use serde::Serialize;

pub(crate) const COMMAND_NOT_FOUND: &str = "command_not_found";
pub(crate) const CANNOT_EXECUTE: &str = "cannot_execute";

/// Parses the command line, runs `tool`, and turns its error into output and an exit code.
pub fn main<A: Parser>(format: fn(&A) -> Format, tool: fn(A) -> Result<u8>) -> ExitCode {
    let args = cli::parse();
    let format = args.as_ref().map_or(Format::Json, format);
    let error = match args.and_then(tool) {
        Ok(code) => return code.into(),
        Err(error) if error.is_closed_pipe() => return ExitCode::SUCCESS,
        Err(error) => error,
    };
    let tell = if format == Format::Json { cli::report } else { cli::complain };
    tell(A::command().get_name(), &error);
    ExitCode::from(match &*error.code {
        COMMAND_NOT_FOUND => 127,
        CANNOT_EXECUTE => 126,
        _ => 125,
    })
}

/// Writes whole records to stdout, from any thread.
pub fn write(bytes: &[u8]) -> Result<()> {
    let mut stdout = io::stdout().lock();
    stdout.write_all(bytes).and_then(|()| stdout.flush()).context("output")
}

pub fn record(record: &impl Serialize) -> Result<()> {
    let mut line = JsonLines(Vec::new());
    line.write(record)?;
    write(&line.0)
}

/// What [`crate::Tree::start`] and the proxy are given, to report as things happen.
#[derive(Clone, Copy)]
pub struct Reporter {
    pub program: &'static str,
    pub format: Format,
}

impl Reporter {
    /// A reader that has gone is noticed by the loop that moves the output.
    pub(crate) fn event(self, event: &Record) {
        match (self.format, event) {
            (Format::Json, _) => drop(record(event)),
            (Format::Text, Record::Protected(change)) => {
                let what = match change.outcome {
                    ProtectedOutcome::Added => "was added",
                    ProtectedOutcome::Modified => "was modified",
                    ProtectedOutcome::Removed => "was removed",
                    ProtectedOutcome::Quarantined => "was moved to",
                    ProtectedOutcome::Restored => "was put back; the command's version is",
                };
                let detail = change.quarantine.as_ref().or(change.problem.as_ref());
                let detail = detail.map(|detail| format!(" {detail}")).unwrap_or_default();
                self.say(format!("the protected path {} {what}{detail}", change.path), None);
            }
            (Format::Text, _) => {}
        }
    }

    /// Says on stderr what the result record would have said.
    pub fn explain(self, outcome: &Outcome) {
        for denial in &outcome.denials {
            let what = match denial.kind {
                DenialKind::Host => "blocked the host",
                DenialKind::Network => "has no network:",
                DenialKind::Read => "does not show",
                DenialKind::Write => "does not allow writing to",
                DenialKind::Secret => "hides",
                DenialKind::Protected => "protects",
            };
            self.say(format!("the sandbox {what} {}", denial.subject), Some(&denial.hint));
        }
        if let Some(report) = outcome.sandbox.as_ref().filter(|_| outcome.exit_code != 0) {
            report.notes.iter().for_each(|note| self.say(note.clone(), None));
        }
        if let Some(report) = outcome.sandbox.as_ref().filter(|report| !report.missing.is_empty()) {
            let gaps: Vec<_> = report.missing.iter().map(ToString::to_string).collect();
            self.say(format!("the sandbox ran without {}", gaps.join(", ")), None);
        }
        let (why, flag) = match outcome.stopped {
            None | Some(Stop::Requested) => return,
            Some(Stop::Timeout) => ("it ran out of time", Some("see --timeout-ms")),
            Some(Stop::Memory) => ("it used too much memory", Some("see --max-memory")),
            Some(Stop::Processes) => ("it had too many processes", Some("see --max-processes")),
            Some(Stop::Output) => ("it printed too much", Some("see --max-output")),
            Some(Stop::Exposed) => ("a hidden or protected path was uncovered", None),
        };
        self.say(format!("ended the command: {why}"), flag);
    }

    fn say(self, message: String, hint: Option<&str>) {
        let notice = Error { hint: hint.map(Into::into), ..Error::new("notice", message) };
        cli::complain(self.program, &notice);
    }
}
