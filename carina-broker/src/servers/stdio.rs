//! A server that is a process in carina-run's sandbox, and speaks on its stdin and stdout.

use std::collections::BTreeMap;
use std::env;
use std::io::Write;
use std::path::Path;
use std::process::{ChildStdin, Stdio};
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, SyncSender};
use std::thread;
use std::time::Duration;

use carina_schemas::event::EventType;
use carina_schemas::run::{GAP_CODE, Options, Outcome, Record, Stream};
use carina_schemas::{Context, Error, Result};
use serde::Serialize;
use serde_json::{Value, json};

use super::switchboard::{self, Delivery, MAX_MESSAGE_BYTES, Switchboard, Transport, failure};
use crate::broker::{Attached, Broker};
use crate::cancel::{CANCELLED, Cancel, Trigger};
use crate::launch::{Launch, Running};
use crate::pipeline::Call;
use crate::protocol::Hello;
use crate::redact::Redactor;
use crate::session::Session;
use crate::stamps::word;
use crate::tools::change::ApprovedWrites;

/// More unread messages than this mean that the server has stopped reading.
const OUTBOX: usize = 1024;
/// How long a server gets to exit by itself once its stdin is closed.
const EXIT_PATIENCE: Duration = Duration::from_millis(300);

/// A line for the server's stdin, or `None` to close that.
type Outbox = SyncSender<Option<String>>;

/// The process ends when this is dropped, or when its session ends.
pub struct Process {
    board: Arc<Switchboard>,
    outbox: Outbox,
    stop: Trigger,
}

struct Reader {
    running: Running,
    board: Arc<Switchboard>,
    outbox: Outbox,
    redactor: Redactor,
    unfinished: Vec<u8>,
    /// Missing in a fork, whose files are not the ones that were approved.
    broker: Option<Arc<Broker>>,
    session: Arc<Session>,
    /// The server, and the call that started it.
    origin: Value,
}

pub struct Start<'a> {
    pub name: &'a str,
    pub options: &'a Options,
    pub argv: &'a [String],
    pub env: &'a BTreeMap<String, String>,
    pub redactor: Redactor,
}

impl Process {
    pub fn start(start: Start, board: Arc<Switchboard>, call: &Call) -> Result<Self> {
        let caller = without_workspace(call);
        let mut launch = Launch::supervisor(call.workspace(), &caller, "carina-run")?;
        launch.give_variables(start.env);
        launch.command.stdin(Stdio::piped()).args(start.options.to_args());
        launch.command.args(["--stdin", "--whole-reads", "--"]).args(start.argv);
        let mut running = launch.spawn()?;
        let stdin = running.take_stdin().expect("stdin is piped");
        let ((outbox, lines), stop) = (mpsc::sync_channel(OUTBOX), Trigger::new()?);
        let reader = Reader {
            running,
            board: board.clone(),
            outbox: outbox.clone(),
            redactor: start.redactor,
            unfinished: Vec::new(),
            broker: call.fork().is_none().then(|| call.broker.clone()),
            session: call.session.clone(),
            origin: json!({"call_id": call.id, "tool": call.request().tool, "server": start.name}),
        };
        let cancel = Cancel::default().or(&stop).or(&call.session.ended);
        let process = Self { board, outbox, stop };
        thread::Builder::new().spawn(move || write(stdin, &lines)).context("a thread")?;
        thread::Builder::new().spawn(move || reader.follow(&cancel)).context("a thread")?;
        Ok(process)
    }
}

/// A search path that leads into the workspace would let a session choose the server's code.
fn without_workspace(call: &Call) -> Hello {
    let (root, mut caller) = (call.workspace().root.path(), call.caller().clone());
    for (name, value) in &call.caller().environment {
        if name.ends_with("PATH") || Path::new(value).starts_with(root) {
            let outside = env::split_paths(value)
                .filter(|path| path.is_absolute() && !path.starts_with(root));
            match env::join_paths(outside) {
                Ok(kept) if !kept.is_empty() => {
                    caller.environment.insert(name.clone(), kept.to_string_lossy().into())
                }
                _ => caller.environment.remove(name),
            };
        }
    }
    caller
}

/// On a thread of its own, so that a server which does not read holds up no call.
fn write(mut stdin: ChildStdin, lines: &Receiver<Option<String>>) {
    while let Ok(Some(line)) = lines.recv() {
        // If the server has gone, the reader learns why.
        let _ = stdin.write_all(line.as_bytes());
    }
}

fn post(outbox: &Outbox, message: &Value) -> Result<()> {
    outbox.try_send(Some(format!("{message}\n"))).map_err(|_| failure("does not read its stdin"))
}

impl Transport for Process {
    fn request(&self, id: u64, message: &Value, _: Vec<(String, String)>) {
        if let Err(error) = self.notify(message) {
            self.board.answer(id, Err(error));
        }
    }

    fn notify(&self, message: &Value) -> Result<()> {
        post(&self.outbox, message)
    }

    fn abandon(&self, id: u64) {
        let _ = self.notify(&switchboard::cancellation(id));
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.stop.pull();
    }
}

impl Reader {
    fn follow(mut self, cancel: &Cancel) {
        let _attached = Attached::to(&self.session);
        let mut is_over = false;
        let reason = loop {
            match self.running.record(cancel).inspect_err(|error| is_over = error.code != CANCELLED)
            {
                Ok(Record::Result(outcome)) => return self.board.close(self.ending(&outcome)),
                Ok(Record::Error(error)) => return self.board.close(not_started(error)),
                Ok(record) => match self.take(record) {
                    Ok(()) => {}
                    Err(error) => break error,
                },
                Err(error) => break error,
            }
        };
        self.board.close(reason);
        let _ = self.outbox.try_send(None);
        if !is_over {
            self.see_out();
        }
    }

    /// Ends the server, and logs what its sandbox reports at the end.
    fn see_out(&mut self) {
        let asked = std::time::Instant::now();
        let mut terminated = false;
        loop {
            match self.running.record_within(&Cancel::default(), Some(EXIT_PATIENCE)) {
                Ok(Some(Record::Result(_) | Record::Error(_))) | Err(_) => return,
                Ok(Some(Record::Output(_)) | None) => {}
                Ok(Some(report)) => drop(self.take(report)),
            }
            if asked.elapsed() >= EXIT_PATIENCE && !std::mem::replace(&mut terminated, true) {
                self.running.terminate();
            }
        }
    }

    fn take(&mut self, record: Record) -> Result<()> {
        match record {
            Record::Output(chunk) => {
                let bytes = chunk.bytes()?;
                self.board.count(bytes.len())?;
                match chunk.stream {
                    Stream::Stdout => return self.take_output(&bytes),
                    Stream::Stderr => self.board.note(&self.redactor.push(&bytes)),
                }
            }
            Record::Network(decision) => {
                self.record(EventType::NetworkDecision, &decision);
                if !decision.allowed {
                    let target = format!("{}:{}", decision.host, decision.port);
                    self.deny(&target, "hosts");
                }
            }
            Record::Protected(change) => {
                let put_back = |broker: &Arc<Broker>| {
                    broker.state::<ApprovedWrites>().put_back(&broker.workspace.root, &change)
                };
                if !self.broker.as_ref().is_some_and(put_back) {
                    self.record(EventType::ProtectedPathChanged, &change);
                }
            }
            _ => {}
        }
        Ok(())
    }

    fn take_output(&mut self, bytes: &[u8]) -> Result<()> {
        for piece in bytes.split_inclusive(|byte| *byte == b'\n') {
            self.unfinished.extend_from_slice(piece);
            if self.unfinished.len() > MAX_MESSAGE_BYTES {
                return Err(switchboard::flood());
            }
            if piece.ends_with(b"\n") {
                let line = std::mem::take(&mut self.unfinished);
                match self.board.deliver(&line)? {
                    Delivery::Taken => {}
                    Delivery::Reply(reply) => post(&self.outbox, &reply)?,
                    // Many servers print a banner or a log line here, and then work.
                    Delivery::Rubbish => {
                        self.board
                            .note(self.redactor.apply(&String::from_utf8_lossy(&line)).as_bytes());
                    }
                }
            }
        }
        Ok(())
    }

    fn ending(&self, outcome: &Outcome) -> Error {
        if let Some(denial) = outcome.denials.first().filter(|_| self.board.denial.lock().is_none())
        {
            self.deny(&denial.subject, "read`, `write` or `hosts");
        }
        let error = failure(match (outcome.stopped, outcome.signal) {
            (Some(limit), _) => format!("was stopped by the sandbox: {}", word(&limit)),
            (None, Some(signal)) => format!("was killed by signal {signal}"),
            (None, None) => format!("exited with code {}", outcome.exit_code),
        });
        match self.board.has_answered() {
            true => error,
            false => error.with_hint("it sees only what its `read`, `write` and `hosts` in config.toml name, its own code included"),
        }
    }

    fn deny(&self, subject: &str, key: &str) {
        let server = self.origin["server"].as_str().unwrap_or_default();
        *self.board.denial.lock() = Some(format!(
            "its sandbox refused {subject}; the user can add that to `{key}` of [mcp_servers.{server}] in config.toml"
        ));
    }

    fn record(&self, kind: EventType, details: &impl Serialize) {
        let mut payload = self.origin.clone();
        if let (Value::Object(members), Value::Object(details)) = (&mut payload, json!(details)) {
            members.extend(details);
        }
        self.session.record(kind, None, payload);
    }
}

/// carina-run's hints name its own flags.
fn not_started(error: Error) -> Error {
    let hint = (error.code == GAP_CODE).then(|| "see `carina-broker doctor`".to_owned());
    Error { message: format!("could not be started: {}", error.message), hint, ..error }
}
