//! `audit`: reading, exporting and proving the event log.

use std::fs::File;
use std::io::{self, BufWriter, Read, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use carina_audit::{EVENTS_FILE, Intact, Key, Seal};
use carina_schemas::cli::Format;
use carina_schemas::event::{Event, EventType};
use carina_schemas::{Context, Error, JsonLines, Result};
use carina_workspace::state;
use serde_json::json;

use super::{NAME, Scope, print};
use crate::client::{Client, Target};
use crate::feed::Feed;
use crate::protocol::Request;
use crate::session::Record;

const FOLLOW_INTERVAL: Duration = Duration::from_millis(50);

/// Show, export and verify a session's event log
#[derive(clap::Subcommand)]
#[command(
    after_help = "Examples:\n  carina-broker audit show\n  carina-broker audit export bundle.jsonl\n  carina-broker audit verify bundle.jsonl"
)]
pub enum Command {
    /// Print the session's events
    #[command(
        after_help = "Examples:\n  carina-broker audit show --type ToolCallDenied\n  carina-broker audit show --all --follow --tool run"
    )]
    Show(Show),
    /// Write the session's events and their signed head to one file, which verifies anywhere
    #[command(after_help = "Examples:\n  carina-broker audit export bundle.jsonl")]
    Export {
        /// Where to write, or - for stdout
        file: PathBuf,
    },
    /// Exit with 0 only if the session's log, or an exported bundle, is intact
    #[command(
        after_help = "Examples:\n  carina-broker audit verify --all\n  carina-broker audit verify bundle.jsonl --public-key \"$KEY\""
    )]
    Verify {
        /// A bundle, or - for stdin
        file: Option<PathBuf>,
        /// Require this signer, as `audit key` prints it
        #[arg(long, value_name = "HEX")]
        public_key: Option<String>,
        /// Verify every session of the workspace
        #[arg(long, conflicts_with = "file")]
        all: bool,
    },
    Report(super::report::Report),
    /// Print the public key that this machine's logs are signed with
    #[command(after_help = "Examples:\n  carina-broker audit key | jq -r .public_key")]
    Key,
}

#[derive(clap::Args)]
pub struct Show {
    /// Every session of the workspace
    #[arg(long)]
    all: bool,
    /// Keep printing events as they happen
    #[arg(short, long)]
    follow: bool,
    /// Only events of this type (repeatable)
    #[arg(long = "type", value_name = "TYPE", value_parser = event_type)]
    types: Vec<EventType>,
    /// Only events of this tool (repeatable)
    #[arg(long = "tool", value_name = "TOOL")]
    tools: Vec<String>,
    /// Only events of this call or decision
    #[arg(long, value_name = "ID")]
    call: Option<String>,
    /// Only events from this time on, such as 2027-01-02T09:00:00Z
    #[arg(long, value_name = "TIME")]
    since: Option<jiff::Timestamp>,
    /// [default: text on a terminal, else json]
    #[arg(long, value_enum)]
    format: Option<Format>,
}

impl Command {
    pub fn run(self, scope: &Scope) -> Result<u8> {
        match self {
            Self::Show(show) => show.run(scope)?,
            Self::Export { file } => export(&scope.target()?, &file)?,
            Self::Verify { file: Some(file), public_key, .. } => {
                return verdict(carina_audit::verify_bundle(
                    open_bundle(&file)?,
                    public_key.as_deref(),
                ));
            }
            Self::Verify { file: None, public_key, all } => {
                let target = scope.target()?;
                let sessions = sessions(&target, all)?;
                let verdicts = sessions.iter().map(|session| {
                    verdict(verify(&target, &session.session_id, public_key.as_deref()))
                });
                return Ok(verdicts.collect::<Result<Vec<_>>>()?.into_iter().max().unwrap_or(0));
            }
            Self::Report(report) => return report.run(scope),
            Self::Key => {
                let state_home = state::state_dir()?;
                state::create_private(&state_home)?;
                let public_key = Key::load(&state_home)?.public();
                print::report(&json!({"type": "key", "public_key": public_key}), || {
                    public_key.clone()
                })?;
            }
        }
        Ok(0)
    }
}

impl Show {
    fn run(self, scope: &Scope) -> Result<()> {
        let target = scope.target()?;
        let only = (!self.all).then_some(&*target.hello.session_id);
        if let Some(session_id) = only.filter(|_| !self.follow) {
            Record::require(&target.workspace, session_id)?;
        }
        // A daemon that died left calls without an outcome, and the next one ends them.
        for session_id in
            Record::ids(&target.workspace).filter(|id| only.is_none_or(|only| only == id))
        {
            if carina_audit::Log::was_left_open(&target.workspace.sessions_dir().join(&session_id))
            {
                let _ = seal(&target, &session_id);
            }
        }
        let (mut feed, readable) = (
            Feed::new(&target.workspace, only),
            self.format.map_or_else(print::on_terminal, |format| format == Format::Text),
        );
        let mut stdout = BufWriter::new(io::stdout().lock());
        loop {
            feed.read_new(|event, line| match (self.selects(&event), readable) {
                (false, _) => Ok(()),
                (true, false) => stdout.write_all(line).context("output"),
                (true, true) if self.all => {
                    print::line(&format!("{:16} {}", event.session_id, print::event(&event)))
                }
                (true, true) => print::line(&print::event(&event)),
            })?;
            stdout.flush().context("output")?;
            if !self.follow {
                return Ok(());
            }
            thread::sleep(FOLLOW_INTERVAL);
        }
    }

    fn selects(&self, event: &Event) -> bool {
        let ids = [event.call_id(), event.permission_decision_id.as_deref()];
        (self.types.is_empty() || self.types.contains(&event.kind))
            && (self.tools.is_empty() || self.tools.iter().any(|tool| event.tool() == Some(tool)))
            && self.call.as_deref().is_none_or(|id| ids.contains(&Some(id)))
            && self.since.is_none_or(|since| {
                event.timestamp.parse().is_ok_and(|time: jiff::Timestamp| time >= since)
            })
    }
}

/// All of the workspace's sessions, or else the one in scope with its children.
pub fn sessions(target: &Target, all: bool) -> Result<Vec<Record>> {
    if all {
        Record::all(&target.workspace)
    } else {
        Record::family(&target.workspace, &target.hello.session_id)
    }
}

fn event_type(name: &str) -> Result<EventType, serde_json::Error> {
    serde_json::from_value(name.into())
}

fn seal(target: &Arc<Target>, session_id: &str) -> Result<Seal> {
    Client::new(target.clone()).ask(Request::Seal { session_id: session_id.to_owned() })
}

pub fn verify(target: &Arc<Target>, session_id: &str, public_key: Option<&str>) -> Result<Intact> {
    let proof = seal(target, session_id).and_then(|seal| {
        carina_audit::verify_log(&Record::dir(&target.workspace, session_id)?, seal, public_key)
    });
    let proof = proof.and_then(|intact| {
        let check = |(child, event_hash): &(String, String)| check_link(target, child, event_hash);
        intact.children.iter().try_for_each(check).map(|()| intact)
    });
    proof.map_err(|error| Error {
        message: format!("session {session_id}: {}", error.message),
        ..error
    })
}

/// The child's own chain is verified by itself, so finding the hash in it is enough.
fn check_link(target: &Target, child: &str, event_hash: &str) -> Result<()> {
    let (mut events, mut linked) = (0, false);
    if Record::load(&target.workspace, child)?.is_some() {
        Feed::new(&target.workspace, Some(child)).read_new(|event, _| {
            (events, linked) = (events + 1, linked || event.event_hash == event_hash);
            Ok(())
        })?;
    }
    let fault = if events == 0 { "is missing" } else { "is not the one that it recorded" };
    linked
        .then_some(())
        .ok_or_else(|| Error::new("log_damaged", format!("the log of its child {child} {fault}")))
}

/// A log that is not intact exits with 1, like any other answer of "no".
fn verdict(proof: Result<Intact>) -> Result<u8> {
    match proof {
        Ok(intact) => {
            let Intact { session_id, events, public_key, .. } = &intact;
            print::report(&intact, || {
                format!("Intact: {events} events of session {session_id}, signed by {public_key}.")
            })
            .map(|()| 0)
        }
        Err(error) if error.code == "log_damaged" => {
            carina_schemas::cli::report(NAME, &error);
            Ok(1)
        }
        Err(error) => Err(error),
    }
}

pub fn open_bundle(file: &Path) -> Result<impl Read + use<>> {
    let bundle: Box<dyn Read> = if file == "-" {
        Box::new(io::stdin())
    } else {
        Box::new(File::open(file).context(file.display())?)
    };
    Ok(encoding_rs_io::DecodeReaderBytesBuilder::new()
        .utf8_passthru(true)
        .strip_bom(true)
        .build(bundle))
}

/// A damaged log is exported as it is, since that is the evidence.
fn export(target: &Arc<Target>, file: &Path) -> Result<()> {
    // A log starts as a bundle does.
    let state = target.workspace.state_home.canonicalize();
    if file.canonicalize().is_ok_and(|file| state.is_ok_and(|state| file.starts_with(state))) {
        let message = format!("{} is part of the broker's state", file.display());
        return Err(Error::new("already_exists", message).with_hint("name another file"));
    }
    let mut start = Vec::new();
    if file.is_file()
        && open_bundle(file)?.take(16).read_to_end(&mut start).context(file.display())? > 0
        && !start.starts_with(b"{\"event_id\"")
    {
        return Err(Error::new(
            "already_exists",
            format!("{} exists, and is no bundle", file.display()),
        )
        .with_hint("name another file"));
    }
    let session_id = &target.hello.session_id;
    let Seal { head, file_bytes } = seal(target, session_id)?;
    let log = Record::dir(&target.workspace, session_id)?.join(EVENTS_FILE);
    let mut events = File::open(&log).context(log.display())?.take(file_bytes);
    let bundle: Box<dyn Write> = if file == "-" {
        Box::new(io::stdout())
    } else {
        Box::new(File::create(file).context(file.display())?)
    };
    let mut bundle = JsonLines(BufWriter::new(bundle));
    io::copy(&mut events, &mut bundle.0).context(file.display())?;
    bundle.write(&head)?;
    bundle.flush()?;
    if file == "-" {
        return Ok(());
    }
    let record = json!({"type": "exported", "session_id": session_id, "events": head.events, "public_key": head.public_key});
    print::report(&record, || format!("Wrote {} events to {}.", head.events, file.display()))
}
