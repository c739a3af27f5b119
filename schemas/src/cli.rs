//! The one place where a command line's errors become output and exit codes.

use std::io::{self, Write};
use std::process::ExitCode;

use clap::{Parser, ValueEnum};

use crate::error::Record;
use crate::text::printable;
use crate::{Error, JsonLines, Result};

/// The value of `--format`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, ValueEnum)]
pub enum Format {
    /// JSON Lines
    #[default]
    Json,
    /// The form that people know
    Text,
}

/// Parses the command line and runs `tool`, which returns its exit code. Any error, bad usage
/// included, is reported and exits with `error_exit`.
pub fn main<A: Parser>(error_exit: u8, tool: impl FnOnce(A) -> Result<u8>) -> ExitCode {
    match parse().and_then(tool) {
        Ok(code) => code.into(),
        Err(error) if error.is_closed_pipe() => ExitCode::SUCCESS,
        Err(error) => {
            report(A::command().get_name(), &error);
            error_exit.into()
        }
    }
}

/// Prints `error` as a record on stdout and as a line on stderr.
pub fn report(program: &str, error: &Error) {
    // With either stream gone there is nobody left to tell.
    let _ = JsonLines(io::stdout().lock()).write(&Record::Error(error));
    complain(program, error);
}

/// Prints `error` on stderr alone, for output that a record would corrupt.
pub fn complain(program: &str, error: &Error) {
    let _ = writeln!(io::stderr(), "{program}: {}", printable(&error.to_string()));
}

/// The arguments of this process. `--help` and `--version` print and exit.
pub fn parse<A: Parser>() -> Result<A> {
    A::try_parse().map_err(|cause| {
        if !cause.use_stderr() {
            cause.exit();
        }
        let rendered = cause.to_string();
        let problem = rendered.split("\n\n").next().unwrap_or_default();
        let words: Vec<_> = problem.trim_start_matches("error:").split_whitespace().collect();
        let tip = rendered.lines().find_map(|line| line.trim().strip_prefix("tip: "));
        Error::new("usage", words.join(" ")).with_hint(tip.unwrap_or("see --help"))
    })
}

/// Whether text output should be coloured: on a terminal, unless `NO_COLOR` is set.
pub fn wants_colour() -> bool {
    io::IsTerminal::is_terminal(&io::stdout())
        && std::env::var_os("NO_COLOR").is_none_or(|v| v.is_empty())
}
