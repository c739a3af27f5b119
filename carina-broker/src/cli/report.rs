//! `audit report`.

use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};

use carina_schemas::cli::complain;
use carina_schemas::{Context, Error, Result};
use carina_workspace::Globs;

use super::{NAME, Scope, audit, print, standing_session};
use crate::feed::Feed;
use crate::report;
use crate::session::Record;
use crate::timeline::Timeline;

const EXAMPLES: &str = "\
Exit status: 0; 1 if the log is not intact, or as a --fail-on flag says.

Examples:
  carina-broker audit report --all --format html > report.html
  carina-broker audit report --format markdown --fail-on-denial >> \"$GITHUB_STEP_SUMMARY\"
  carina-broker audit report --fail-on-changes-outside /src --fail-on-changes-outside '*.md'";

/// Verify the log and summarise it: denials, commands, changed files and a timeline
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Report {
    /// An exported bundle, instead of the session's log
    file: Option<PathBuf>,
    /// Every session of the workspace
    #[arg(long, conflicts_with = "file")]
    all: bool,
    /// [default: text on a terminal, else json]
    #[arg(long, value_enum)]
    format: Option<Format>,
    /// Fail if a call was denied, or the sandbox blocked a host or a protected path
    #[arg(long)]
    fail_on_denial: bool,
    /// Fail if an edit, a patch or a command changed a file that matches no such GLOB (repeatable)
    #[arg(long, value_name = "GLOB")]
    fail_on_changes_outside: Option<Vec<String>>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    Json,
    Text,
    Markdown,
    Html,
}

impl Report {
    pub fn run(self, scope: &Scope) -> Result<u8> {
        let allowed = self.fail_on_changes_outside.as_deref().map(Globs::new).transpose()?;
        if (self.fail_on_denial || allowed.is_some()) && !self.all && self.file.is_none() {
            check_unambiguous(scope)?;
        }
        let report =
            self.file.as_deref().map_or_else(|| of_sessions(scope, self.all), of_bundle)?;
        match self.format {
            None => print::report(&report, || report::text(&report)),
            Some(Format::Json) => print::json(&report),
            Some(Format::Text) => print::text(&report::text(&report)),
            Some(Format::Markdown) => print::text(&report::markdown(&report)),
            Some(Format::Html) => print::text(&report::html(&report)),
        }?;
        let failures = [
            (!report.intact).then(|| "the log is not intact".to_owned()),
            (self.fail_on_denial && !report.denials.is_empty())
                .then(|| format!("{} calls met a denial", report.denials.len())),
            allowed.and_then(|allowed| report.changes_outside(&allowed)),
        ];
        Ok(failures
            .into_iter()
            .flatten()
            .map(|failure| complain(NAME, &Error::new("report_failed", failure)))
            .count()
            .min(1) as u8)
    }
}

/// A gate on the default profile's session would pass whatever ran under another profile.
fn check_unambiguous(scope: &Scope) -> Result<()> {
    if scope.profile.is_some() || scope.named_session().is_some() {
        return Ok(());
    }
    let target = scope.target()?;
    let is_other = |record: &Record| {
        record.session_id == standing_session(&record.profile)
            && record.session_id != target.hello.session_id
    };
    match Record::all(&target.workspace)?.into_iter().find(is_other) {
        Some(other) => {
            Err(Error::new("usage", format!("calls were also made under {}", other.profile))
                .with_hint("say which to judge, with --profile, --session or --all"))
        }
        None => Ok(()),
    }
}

fn of_sessions(scope: &Scope, all: bool) -> Result<report::Report> {
    let (target, mut timeline, mut proofs) = (scope.target()?, Timeline::default(), Vec::new());
    for session in audit::sessions(&target, all)? {
        let proof = audit::verify(&target, &session.session_id, None);
        let read = Feed::new(&target.workspace, Some(&session.session_id)).read_new(|event, _| {
            timeline.add(event);
            Ok(())
        });
        proofs.push(proof.and_then(|intact| read.map(|()| intact)));
    }
    Ok(report::Report::new(timeline, &proofs))
}

/// The bundle is read twice, so it cannot come from a pipe.
fn of_bundle(file: &Path) -> Result<report::Report> {
    if !file.metadata().context(file.display())?.is_file() {
        return Err(Error::new("not_a_file", format!("{} is not a regular file", file.display())));
    }
    let (proof, mut timeline) =
        (carina_audit::verify_bundle(audit::open_bundle(file)?, None), Timeline::default());
    for line in BufReader::new(audit::open_bundle(file)?).split(b'\n') {
        // The head is no event, and any other such line has already failed the proof.
        serde_json::from_slice(&line.context(file.display())?)
            .into_iter()
            .for_each(|event| timeline.add(event));
    }
    Ok(report::Report::new(timeline, &[proof]))
}
