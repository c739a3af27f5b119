//! An agent that the operator declared, run on one task in a child session.

use std::fmt::Write;
use std::sync::Arc;

use carina_policy::{Capability, Grant, Need};
use carina_schemas::call::{CallError, Status};
use carina_schemas::event::EventType;
use carina_schemas::{Error, Result};
use schemars::JsonSchema;
use serde::Serialize;
use serde_json::json;

use super::{Guest, Identity};
use crate::cancel::CANCELLED;
use crate::pipeline::Call;
use crate::session::{CHILD_PREFIX, Parent, Session};
use crate::settings::{self, AgentDeclaration};
use crate::stamps;
use crate::tools::command::Printed;
use crate::wording::unknown;

const MAX_TASK_BYTES: usize = 1 << 20;

/// A declaration that has been checked against this call.
#[derive(Clone)]
pub struct Agent {
    pub name: String,
    declared: AgentDeclaration,
    /// The declared profile, then the one that was asked for.
    profiles: Vec<(String, carina_policy::Policy)>,
}

pub struct Assignment {
    pub agent: Agent,
    pub task: String,
}

/// How one child ended.
#[derive(Serialize, JsonSchema)]
pub struct Child {
    pub agent: String,
    /// Its calls are in this session's log.
    pub session_id: Option<String>,
    /// `completed` if the agent exited with 0.
    pub status: Status,
    pub exit_code: Option<i32>,
    /// What the agent printed on stdout.
    pub answer: String,
    pub stderr: String,
    /// Whether the middle of a long output was left out.
    pub truncated: bool,
    /// What its calls changed, oldest first. `undo` takes each.
    pub patch_ids: Vec<String>,
    pub duration_ms: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<CallError>,
}

impl Agent {
    /// `profile` narrows it further.
    pub fn find(name: &str, profile: Option<&str>, call: &Call) -> Result<Self> {
        let agents = &call.settings.config.agents;
        let declared = agents.get(name).cloned().ok_or_else(|| {
            let if_none = "the operator declares agents under [agents.NAME] in config.toml";
            unknown("unknown_agent", name, agents.keys(), if_none)
        })?;
        // A file's path would have the daemon read, and quote, whatever a caller names.
        if profile.is_some_and(|profile| !stamps::is_plain_name(profile)) {
            return Err(Error::new("unknown_profile", "profile takes a name, not a path"));
        }
        let load = |name: &str| {
            Ok((name.to_owned(), settings::named_policy(call.workspace(), call.caller(), name)?))
        };
        let profiles = declared.profile.as_deref().into_iter().chain(profile).map(load);
        Ok(Self { name: name.to_owned(), profiles: profiles.collect::<Result<_>>()?, declared })
    }

    pub fn need(&self) -> Need {
        Need::Use { capability: Capability::SubagentSpawn, subject: self.name.clone() }
    }

    /// For the operator who is asked to allow it.
    pub fn describe(&self) -> String {
        let mut text =
            format!("agent {}: {}\n", self.name, carina_risk::quoted(&self.declared.command));
        let profiles: Vec<_> = self.profiles.iter().map(|(name, _)| name.clone()).collect();
        let lists = [
            ("within the profiles", &profiles[..]),
            ("with the tools", self.declared.tools.as_deref().unwrap_or_default()),
            ("reaching", &self.declared.hosts),
            ("with the secrets", &self.declared.secrets),
        ];
        for (label, list) in lists.into_iter().filter(|(_, list)| !list.is_empty()) {
            let _ = writeln!(text, "  {label} {}", list.join(", "));
        }
        text
    }

    pub fn assign(&self, task: String) -> Result<Assignment> {
        if task.trim().is_empty() || task.len() > MAX_TASK_BYTES {
            return Err(Error::new("invalid_arguments", "a task has from 1 byte to 1 MiB of text"));
        }
        Ok(Assignment { agent: self.clone(), task })
    }
}

impl Assignment {
    /// Tells the agent which of several attempts at one task it is, so that it can vary its approach.
    pub fn numbered(mut self, index: usize) -> Self {
        self.agent.declared.env.insert("CARINA_CANDIDATE".into(), index.to_string());
        self
    }

    /// Whatever goes wrong is told in the result. The caller has counted this child with
    /// [`super::Mandate::admit_children`].
    pub fn run(self, tool: &str, grant: &Grant, call: &Call) -> Child {
        let mut child = Child {
            agent: self.agent.name.clone(),
            session_id: None,
            status: Status::Completed,
            exit_code: None,
            answer: String::new(),
            stderr: String::new(),
            truncated: false,
            patch_ids: Vec::new(),
            duration_ms: 0,
            error: None,
        };
        let outcome = self.begin(tool, call).and_then(|(guest, mut identity)| {
            let transactions = identity.mandate.collect_transactions();
            let session = identity.session.clone();
            child.session_id = Some(session.id().to_owned());
            let printed = guest.run(identity, tool, grant, call);
            let ended = end(&session, tool, call);
            child.patch_ids = transactions.lock().clone();
            child.take(printed?).and(ended)
        });
        if let Err(error) = outcome {
            child.status = if error.code == CANCELLED { Status::Cancelled } else { Status::Failed };
            child.error = Some(error.into());
        }
        child
    }

    fn begin(self, tool: &str, call: &Call) -> Result<(Guest, Identity)> {
        let Self { agent: Agent { name, declared, profiles }, task } = self;
        let mut mandate = call.mandate().below(call.id)?;
        let profile =
            profiles.last().map_or(&call.session.record.profile, |(name, _)| name).clone();
        profiles.into_iter().for_each(|(_, policy)| mandate.add_profile(policy));
        if let Some(tools) = declared.tools.clone() {
            mandate.add_tool_list(format!("the agent {name}"), tools);
        }
        let mut guest = Guest::new(format!("agent-{name}"), declared.command.clone(), call)?;
        guest.access = declared.access(call.caller())?;
        guest.settings = declared.settings_below_home()?;
        guest.timeout_ms = declared.timeout_ms.get().min(call.policy().limits().max_timeout_ms);
        (guest.env, guest.stdin) = (declared.env, task.into());

        // Each chain names a hash of the other, so neither can be swapped for another one.
        let session_id = stamps::new_id(CHILD_PREFIX);
        let payload = json!({"call_id": call.id, "tool": tool, "child": session_id, "agent": name, "task": stamps::digest(&guest.stdin)});
        let event_hash = {
            let mut log = call.session.log.lock();
            log.append(EventType::ChildStarted, Some(&call.decision_id), &payload)?;
            log.sync()?;
            log.last_hash().to_owned()
        };
        let parent = Parent {
            session_id: call.session.id().to_owned(),
            call_id: call.id.to_owned(),
            event_hash,
        };
        let session = call.broker.start_child(&session_id, &profile, parent)?;
        Ok((guest, Identity { session, mandate, waits: true }))
    }
}

fn end(child: &Arc<Session>, tool: &str, call: &Call) -> Result<()> {
    call.broker.end_session(child)?;
    let event_hash = child.log.lock().last_hash().to_owned();
    let payload =
        json!({"call_id": call.id, "tool": tool, "child": child.id(), "event_hash": event_hash});
    call.session.record(EventType::ChildEnded, Some(&call.decision_id), payload);
    Ok(())
}

impl Child {
    fn take(&mut self, Printed { stdout, stderr, truncated, ending, .. }: Printed) -> Result<()> {
        (self.answer, self.stderr, self.truncated) = (stdout, stderr, truncated);
        let Some(ending) = ending else { return Ok(()) };
        (self.exit_code, self.duration_ms) = (Some(ending.exit_code), ending.duration_ms);
        let Some(how) = ending.failure() else { return Ok(()) };
        let mut error = Error::new(
            if ending.timed_out { "timed_out" } else { "agent_failed" },
            format!("the agent {}: {how}", self.agent),
        );
        error.hint = Some(ending.notes().join("; ")).filter(|notes| !notes.is_empty());
        Err(error)
    }
}
