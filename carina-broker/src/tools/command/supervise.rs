//! Following a command to its end, and logging what its sandbox reports on the way.

use std::io::Read;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use carina_policy::{Access, Grant};
use carina_schemas::event::EventType;
use carina_schemas::patch::FileChange;
use carina_schemas::run::{
    Denial, DenialKind, NetworkDecision, Outcome, ProtectedChange, SandboxReport, Stop, Usage,
};
use carina_schemas::{Context, Error, Result};
use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::effects::{Effects, MAX_CHANGES, Watch};
use crate::broker::Broker;
use crate::cancel::{CANCELLED, Cancel};
use crate::fork::Fork;
use crate::launch::Running;
use crate::pipeline::Call;
use crate::redact::{self, Redactor};
use crate::session::Session;
use crate::stamps::word;
use crate::tools::change::{ApprovedWrites, logged_changes};

const MAX_SECRET_FILE_BYTES: u64 = 1 << 20;
const PROTECTED_CHANGES_SHOWN: usize = 50;

pub struct Supervised {
    pub running: Running,
    cancel: Cancel,
    pub cancelled: bool,
    broker: Arc<Broker>,
    session: Arc<Session>,
    origin: Value,
    decision_id: String,
    protected: Vec<ProtectedChange>,
    /// Why the proxy last refused a host.
    refusal: Option<NetworkDecision>,
    from_shell: bool,
    read_only: bool,
    /// Which has to last as long as the command.
    fork: Option<Arc<Fork>>,
    /// Until the command has ended.
    pub watch: Option<Watch>,
}

/// How a command ended.
#[derive(Clone, Serialize, Deserialize, JsonSchema)]
pub struct Ending {
    /// -1 after a signal.
    pub exit_code: i32,
    pub signal: Option<i32>,
    pub timed_out: bool,
    /// Why it was ended early, if it was.
    pub stopped: Option<Stop>,
    /// What a shell would report: 128 plus a signal's number, or 124 after a time-out.
    pub shell_status: u8,
    pub duration_ms: u64,
    pub usage: Usage,
    /// What was enforced, and what was missing.
    pub sandbox: Option<SandboxReport>,
    /// What the sandbox refused, with how to allow it.
    pub denials: Vec<Denial>,
    /// The first few protected paths that changed.
    pub protected: Vec<ProtectedChange>,
    #[serde(flatten)]
    pub effects: Effects,
}

impl Supervised {
    pub fn new(running: Running, cancel: Cancel, tool: &str, grant: &Grant, call: &Call) -> Self {
        Self {
            running,
            cancel,
            cancelled: false,
            broker: call.broker.clone(),
            session: call.session.clone(),
            origin: json!({"call_id": call.id, "tool": tool}),
            decision_id: call.decision_id.clone(),
            protected: Vec::new(),
            fork: call.fork().cloned(),
            watch: None,
            refusal: None,
            from_shell: call.request().live,
            read_only: grant.risk() == 0,
        }
    }

    /// The next record, if one starts within `time`. A cancelled command is asked to end, and still
    /// followed, so that what it did is on record.
    pub fn next<T: DeserializeOwned>(&mut self, time: Option<Duration>) -> Result<Option<T>> {
        match self.running.record_within(&self.cancel, time) {
            Err(error) if error.code == CANCELLED => {
                (self.cancelled, self.cancel) = (true, Cancel::default());
                self.running.terminate();
                Ok(None)
            }
            record => record,
        }
    }

    /// Logs `details` under the call and the decision that started the command.
    pub fn record(&self, kind: EventType, details: &impl Serialize) {
        let mut payload = self.origin.clone();
        if let (Value::Object(members), Value::Object(details)) = (&mut payload, json!(details)) {
            members.extend(details);
        }
        self.session.record(kind, Some(&self.decision_id), payload);
    }

    pub fn note_network(&mut self, decision: NetworkDecision) {
        self.record(EventType::NetworkDecision, &decision);
        if !decision.allowed {
            self.refusal = Some(decision);
        }
    }

    pub fn note_protected(&mut self, change: ProtectedChange) {
        if self.fork.is_none()
            && self.broker.state::<ApprovedWrites>().put_back(&self.broker.workspace.root, &change)
        {
            return;
        }
        self.record(EventType::ProtectedPathChanged, &change);
        self.protected.extend((self.protected.len() < PROTECTED_CHANGES_SHOWN).then_some(change));
    }

    pub fn ending(&mut self, outcome: Outcome, redactor: &Redactor) -> Ending {
        let shell_status = outcome.status();
        let Outcome {
            exit_code,
            duration_ms,
            timed_out,
            signal,
            stopped,
            usage,
            denials,
            sandbox,
            ..
        } = outcome;
        let denials = denials.into_iter().map(|denial| {
            let denial = Denial { subject: redactor.apply(&denial.subject), ..denial };
            Denial { hint: self.remedy(&denial), ..denial }
        });
        let denials = denials.collect();
        let protected = std::mem::take(&mut self.protected);
        Ending {
            exit_code,
            signal,
            timed_out,
            stopped,
            shell_status,
            duration_ms,
            usage,
            sandbox,
            denials,
            protected,
            effects: self.effects(),
        }
    }

    /// Journals what the command changed. Those changes that no result holds are logged here.
    fn effects(&mut self) -> Effects {
        let mut effects = self.watch.take().map(Watch::finish).unwrap_or_default();
        self.record_changes(&effects.cut(), &effects.patch_id);
        effects
    }

    /// For changes that will be in no call's outcome.
    pub fn record_changes(&self, changes: &[FileChange], patch_id: &Option<String>) {
        for changes in changes.chunks(MAX_CHANGES) {
            let outcome = json!({"patch_id": patch_id, "changes": logged_changes(changes)});
            self.record(EventType::FilesChanged, &json!({"outcome": outcome}));
        }
    }

    /// Logs the end of a job or a terminal, whose call has long returned.
    pub fn record_end(&self, id: &str, ending: &Result<Ending>) {
        let outcome = ending
            .as_ref()
            .map_or_else(|error| json!({"error": {"code": error.code}}), Ending::logged);
        self.record(EventType::JobEnded, &json!({"id": id, "outcome": outcome}));
    }

    /// carina-run's hints name its own flags, which the broker's callers do not have.
    fn remedy(&self, Denial { kind, subject, hint }: &Denial) -> String {
        let ask = |kind: &str, flag: &str, value: &str| match self.from_shell {
            true => format!("allow it with --{flag} {value}"),
            false => format!("to ask for it, repeat the call with access: [\"{kind}:{value}\"]"),
        };
        // The proxy knows whether it is the name or its address that has to be listed.
        let listed = hint.rsplit(' ').next().unwrap_or(subject);
        // An address is likely this machine or a neighbour, whose other ports should stay closed.
        let port = subject.rsplit(':').next().and_then(|port| port.parse().ok());
        let host = &listed.parse().ok().zip(port).map_or_else(
            || listed.to_owned(),
            |(address, port)| SocketAddr::new(address, port).to_string(),
        );
        match kind {
            DenialKind::Host => {
                let refusal =
                    self.refusal.as_ref().filter(|refusal| subject.contains(&refusal.host));
                refusal.map(|refusal| format!("{}; ", refusal.reason)).unwrap_or_default()
                    + &ask("host", "allow-host", host)
            }
            DenialKind::Network => {
                format!("there is no network; {}", ask("host", "allow-host", "HOST"))
            }
            DenialKind::Read => format!(
                "only the workspace, the system and toolchains can be read; {}",
                ask("read", "allow-read", "PATH")
            ),
            DenialKind::Write | DenialKind::Protected if self.read_only => {
                "the command was ranked read-only, so it could write nothing".into()
            }
            DenialKind::Write => format!(
                "only the workspace and /tmp can be written; {}",
                ask("write", "allow-write", "PATH")
            ),
            DenialKind::Secret => {
                format!("secret files are hidden; {}", ask("secret", "secret", "FILE"))
            }
            DenialKind::Protected => {
                "protected paths are read-only to commands: use git's own commands, or `patch`"
                    .into()
            }
        }
    }
}

impl Drop for Supervised {
    /// A command whose supervisor failed may have changed files all the same.
    fn drop(&mut self) {
        let Effects { changes, patch_id, .. } = self.effects();
        self.record_changes(&changes, &patch_id);
    }
}

impl Ending {
    /// A denial's subject can be a line of output, so only its kind is logged.
    pub fn logged(&self) -> Value {
        let sandbox = self
            .sandbox
            .as_ref()
            .map(|report| json!({"backend": report.backend, "missing": report.missing}));
        json!({
            "exit_code": self.exit_code,
            "signal": self.signal,
            "timed_out": self.timed_out,
            "output_bytes": self.usage.output_bytes,
            "sandbox": sandbox,
            "denials": self.denials.iter().map(|denial| denial.kind).collect::<Vec<_>>(),
            "patch_id": self.effects.patch_id,
            "changes": logged_changes(&self.effects.changes),
            "unrecorded": self.effects.unrecorded.is_some(),
        })
    }

    /// The closing lines for a model.
    pub fn render(&self) -> String {
        let advice =
            if self.timed_out { ": raise timeout_ms, or run it in the background" } else { "" };
        let status = self
            .stop_note()
            .map_or_else(|| format!("exit {}", self.exit_code), |note| note + advice);
        let notes = [status].into_iter().chain(self.notes()).map(|note| format!("[{note}]\n"));
        notes.collect::<String>() + &self.effects.render()
    }

    /// What ended the command, unless it exited by itself.
    pub fn stop_note(&self) -> Option<String> {
        Some(match (self.stopped, self.signal) {
            (Some(Stop::Timeout), _) => format!("timed out after {} ms", self.duration_ms),
            (Some(Stop::Requested), _) => "stopped".to_owned(),
            (Some(limit), _) => format!("stopped by the sandbox: {}", word(&limit)),
            (None, signal) => format!("killed by signal {}", signal?),
        })
    }

    /// How it ended, unless that was with success.
    pub fn failure(&self) -> Option<String> {
        let exited = || format!("exited with {}", self.exit_code);
        (self.shell_status != 0).then(|| self.stop_note().unwrap_or_else(exited))
    }

    /// What the sandbox did, in words.
    pub fn notes(&self) -> Vec<String> {
        let denials = self
            .denials
            .iter()
            .map(|denial| format!("the sandbox refused {}: {}", denial.subject, denial.hint));
        let protected = self.protected.iter().map(describe_protected);
        let missing =
            self.sandbox.iter().filter(|report| !report.missing.is_empty()).map(|report| {
                format!(
                    "the sandbox lacks {}",
                    report.missing.iter().map(ToString::to_string).collect::<Vec<_>>().join(", ")
                )
            });
        let unrecorded = self
            .effects
            .unrecorded
            .iter()
            .map(|why| format!("its changes cannot be undone: {why}"));
        let causes =
            self.sandbox.iter().filter(|_| self.exit_code != 0).flat_map(|it| it.notes.clone());
        denials.chain(causes).chain(protected).chain(missing).chain(unrecorded).collect()
    }
}

pub fn describe_protected(change: &ProtectedChange) -> String {
    let place =
        change.quarantine.as_ref().map(|path| format!(", now at {path}")).unwrap_or_default();
    format!("protected path {}: {}{place}", change.path, word(&change.outcome))
}

/// Learns the values that this command is given. Those of earlier commands stay redacted too, since
/// one of them may have left a copy.
pub fn redactor(grant: &Grant, call: &Call) -> Result<Redactor> {
    call.session.redactor(secret_values(grant.access(), call)?)
}

pub fn secret_values<'a>(
    access: impl IntoIterator<Item = &'a Access>,
    call: &Call,
) -> Result<Vec<String>> {
    let mut values = Vec::new();
    for access in access {
        match access {
            Access::Secret(name) => values.extend(call.caller().environment.get(name).cloned()),
            Access::SecretFile(path) => {
                let Ok(file) = call.workspace().open_file(path) else { continue };
                let mut bytes = Vec::new();
                if file
                    .take(MAX_SECRET_FILE_BYTES + 1)
                    .read_to_end(&mut bytes)
                    .context(path.display())? as u64
                    > MAX_SECRET_FILE_BYTES
                {
                    return Err(Error::new(
                        "too_large",
                        format!("{} is over 1 MiB, too large to redact", path.display()),
                    ));
                }
                values.extend(redact::values_in_file(&String::from_utf8_lossy(&bytes)));
            }
            _ => {}
        }
    }
    values.retain(|value| !value.is_empty());
    Ok(values)
}
