//! Putting a held call to the operator.

use std::time::Instant;

use carina_policy::{Grant, Held, Rule};
use carina_schemas::call::{Pending, PendingKind};
use carina_schemas::event::EventType;
use carina_schemas::{Error, Result};
use serde_json::{Value, json};

use super::{Call, Stop, Trail};
use crate::approvals::{Lookup, Settlement};
use crate::protocol::Update;
use crate::stamps;
use crate::tools::{Action, Declaration};

/// A grant if the operator has approved this very call; `None` if they spoke while it waited.
pub fn consult(
    tool: &Declaration,
    action: &mut dyn Action,
    held: Held,
    call: &mut Call,
    trail: &mut Trail,
    deadline: Instant,
) -> Result<Option<Grant>, Stop> {
    let question = action.question(&held, call)?;
    let arguments: Value = serde_json::from_slice(call.invocation.arguments).unwrap_or_default();
    let fingerprint = stamps::sha256(
        json!([call.session.id(), tool.name, arguments, question.detail]).to_string(),
    );
    let (rules, asked_at) = (held.rules(), stamps::unix_seconds());
    let pending = Pending {
        decision_id: stamps::new_id("d"),
        session_id: call.session.id().to_owned(),
        tool: tool.name.to_owned(),
        kind: question.kind,
        reasons: [held.reasons(), changes(&rules, call)].concat(),
        detail: question.detail,
        remembers: rules.iter().map(ToString::to_string).collect(),
        options: question.options,
        advice: question.advice,
        asked_at,
        expires_at: asked_at + i64::from(call.settings.config.approvals.expire_seconds),
    };
    match call.broker.approvals.look_up(fingerprint, pending, rules)? {
        Lookup::Settled(decision_id, settlement) => {
            trail.decision_id = decision_id;
            match settlement {
                Settlement::Approved { .. } => {}
                Settlement::Answered { value } => call.answer = Some(value),
                Settlement::Denied { reason } => {
                    return Err(Stop::Denied(operator_refusal(reason)));
                }
            }
            Ok(Some(held.approved()))
        }
        Lookup::Waiting(pending, denial) => {
            trail.decision_id.clone_from(&pending.decision_id);
            let payload =
                json!({"reasons": pending.reasons, "detail": stamps::digest(&pending.detail)});
            trail.append(EventType::ToolCallApprovalRequired, payload)?;
            if Instant::now() < deadline {
                call.notify(Update::Held(pending.clone()), &[]);
            }
            let spoke = call.broker.approvals.wait(&pending, deadline, call.cancel())?;
            if let Some(reason) = denial.get() {
                call.broker.approvals.use_up(&pending.decision_id)?;
                return Err(Stop::Denied(operator_refusal(reason.clone())));
            }
            if spoke { Ok(None) } else { Err(Stop::Held(pending)) }
        }
    }
}

/// The operator might otherwise take the question for one that they have answered.
fn changes(wanted: &[Rule], call: &Call) -> Vec<String> {
    let known = call.broker.approvals.rules.for_session(call.session.id());
    let changed =
        wanted.iter().filter_map(|rule| known.iter().find_map(|it| rule.changed_since(it)));
    changed.map(|name| format!("{name} has changed since it was approved")).collect()
}

fn operator_refusal(reason: Option<String>) -> Error {
    let message = reason
        .map_or("the operator said no".into(), |reason| format!("the operator said no: {reason}"));
    Error::new("operator_denied", message)
        .with_hint("do not repeat this call; find another way, or ask the user")
}

pub fn waiting(pending: &Pending) -> Error {
    let id = &pending.decision_id;
    let (message, command) = match pending.kind {
        PendingKind::Approval => (
            format!("the operator must approve: {}", pending.reasons.join("; ")),
            format!("approve {id}"),
        ),
        PendingKind::Question => {
            ("the question waits for the operator".into(), format!("answer {id} VALUE"))
        }
    };
    let advice =
        pending.advice.as_ref().map(|advice| format!("{advice}. Otherwise ")).unwrap_or_default();
    let hint = format!(
        "{advice}tell the user to run `carina-broker {command}` in the workspace, then repeat this exact call"
    );
    Error::new("approval_required", message).with_hint(hint)
}
