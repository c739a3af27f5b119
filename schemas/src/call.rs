//! A call to the broker, as its caller sees it.

use schemars::{JsonSchema, Schema, schema_for};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use serde_json::value::RawValue;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Status {
    Completed,
    Failed,
    Cancelled,
    Denied,
    ApprovalRequired,
}

impl Status {
    /// The exit code of `carina-broker call`. 2 is bad usage, which makes no call.
    pub fn exit_code(self) -> u8 {
        match self {
            Self::Completed => 0,
            Self::Failed | Self::Cancelled => 1,
            Self::Denied => 3,
            Self::ApprovalRequired => 4,
        }
    }
}

/// How a call ended.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "type", rename = "result")]
pub struct CallResult {
    pub call_id: String,
    pub session_id: String,
    pub tool: String,
    pub status: Status,
    /// Names the decision in the log. For a held call, it is what `approve` and `deny` take.
    pub decision_id: String,
    /// Described by the tool's own schema.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<Value>")]
    pub output: Option<Box<RawValue>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub error: Option<CallError>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct CallError {
    pub code: String,
    pub message: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub hint: Option<String>,
}

impl From<crate::Error> for CallError {
    fn from(error: crate::Error) -> Self {
        Self { code: error.code.into_owned(), message: error.message, hint: error.hint }
    }
}

impl From<CallError> for crate::Error {
    fn from(error: CallError) -> Self {
        Self { code: error.code.into(), message: error.message, hint: error.hint }
    }
}

/// A call that waits for the operator.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "type", rename = "pending")]
pub struct Pending {
    pub decision_id: String,
    pub session_id: String,
    pub tool: String,
    pub kind: PendingKind,
    /// One line for each thing that needs a yes.
    pub reasons: Vec<String>,
    /// The exact command, diff, text or question.
    pub detail: String,
    /// What an approval for the session, or for good, would allow from then on.
    pub remembers: Vec<String>,
    /// The answers on offer. A question without any takes free text.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub options: Vec<Choice>,
    /// A way for the caller to do without the approval.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub advice: Option<String>,
    /// Unix seconds.
    pub asked_at: i64,
    pub expires_at: i64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum PendingKind {
    /// Settled by `approve` or `deny`.
    Approval,
    /// Settled by `answer` or `deny`.
    Question,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Choice {
    pub label: String,
    pub value: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub description: Option<String>,
}

pub(crate) fn documents() -> Vec<(&'static str, Schema)> {
    vec![("call", schema_for!(CallResult)), ("pending", schema_for!(Pending))]
}
