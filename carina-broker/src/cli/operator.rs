//! The operator's side: held calls, remembered rules and trusted settings.

use std::path::{self, PathBuf};

use carina_schemas::call::Pending;
use carina_schemas::text::one_line;
use carina_schemas::{Context, Error, Result};
use carina_workspace::secrets;
use serde_json::json;

use super::{Scope, print};
use crate::approvals::{self, RememberedRule, Settlement};
use crate::protocol::Request;
use crate::settings::{Source, Trusted, WORKSPACE_PROFILE};
use crate::stamps;

#[derive(clap::Subcommand)]
pub enum Command {
    /// List the calls and questions that wait for you, in every session
    #[command(
        after_help = "Examples:\n  carina-broker pending\n  carina-broker pending | jq -r .detail"
    )]
    Pending,
    /// Let a held call run. A waiting call goes on; otherwise the session has to repeat it
    #[command(
        after_help = "Examples:\n  carina-broker approve d4f1c09a7be21\n  carina-broker approve d4f1c09a7be21 --for session"
    )]
    Approve {
        decision_id: String,
        /// How long it holds; `pending` shows what would be remembered
        #[arg(long = "for", value_enum, default_value = "once", value_name = "SCOPE")]
        scope: approvals::Scope,
    },
    /// Refuse a held call or a question
    #[command(
        after_help = "Examples:\n  carina-broker deny d4f1c09a7be21 --reason 'use the vendored copy'"
    )]
    Deny {
        decision_id: String,
        /// What the agent is told
        #[arg(long)]
        reason: Option<String>,
    },
    /// Answer an agent's question
    #[command(after_help = "Examples:\n  carina-broker answer d4f1c09a7be21 postgres")]
    Answer {
        decision_id: String,
        /// An option's value or label, or free text
        #[arg(allow_hyphen_values = true)]
        value: String,
    },
    /// List the approvals that are remembered
    #[command(after_help = "Examples:\n  carina-broker rules")]
    Rules,
    /// Forget a remembered approval
    #[command(after_help = "Examples:\n  carina-broker revoke r9c2e5d10aa47")]
    Revoke { rule_id: String },
    /// Stop hiding a secret file that a command moved or added to git's index
    #[command(after_help = "Examples:\n  carina-broker reveal fixtures/test.key")]
    Reveal { file: PathBuf },
    /// Let a settings file inside the workspace widen rights, in exactly its present content
    #[command(
        after_help = "Examples:\n  carina-broker trust\n  carina-broker trust ci/profile.toml\n  carina-broker trust --revoke"
    )]
    Trust {
        /// [default: the workspace's .carina/profile.toml]
        file: Option<PathBuf>,
        /// Stop trusting it
        #[arg(long)]
        revoke: bool,
    },
}

impl Command {
    pub fn run(self, scope: &Scope) -> Result<()> {
        match self {
            Self::Pending => {
                let waiting: Vec<Pending> = scope.client()?.ask(Request::Pending)?;
                waiting
                    .iter()
                    .try_for_each(|pending| print::report(pending, || print::pending(pending)))?;
                print::if_empty(&waiting, "Nothing is waiting.")
            }
            Self::Approve { decision_id, scope: lasting } => {
                settle(scope, decision_id, Settlement::Approved { scope: lasting }, "Approved")
            }
            Self::Deny { decision_id, reason } => {
                settle(scope, decision_id, Settlement::Denied { reason }, "Denied")
            }
            Self::Answer { decision_id, value } => {
                settle(scope, decision_id, Settlement::Answered { value }, "Answered")
            }
            Self::Rules => {
                let rules: Vec<RememberedRule> = scope.client()?.ask(Request::Rules)?;
                rules.iter().try_for_each(|rule| print_rule("rule", rule))?;
                print::if_empty(&rules, "Nothing is remembered.")
            }
            Self::Revoke { rule_id } => {
                print_rule("revoked", &scope.client()?.ask(Request::Revoke { rule_id })?)
            }
            Self::Reveal { file } => {
                let root = scope.workspace()?.root;
                let path = root.resolve(&path::absolute(&file).context(file.display())?)?;
                secrets::release(root.path(), &path)?;
                let readable = || {
                    format!(
                        "{} is now hidden only if it is untracked and named like a secret.",
                        path.display()
                    )
                };
                print::report(
                    &json!({"type": "revealed", "path": path.to_string_lossy()}),
                    readable,
                )
            }
            Self::Trust { file, revoke } => trust(scope, file, revoke),
        }
    }
}

fn settle(scope: &Scope, decision_id: String, settlement: Settlement, verb: &str) -> Result<()> {
    let mut record = json!(settlement);
    let pending: Pending =
        scope.client()?.ask(Request::Settle { decision_id, settlement, via: "cli".into() })?;
    for (name, value) in [
        ("type", "settled"),
        ("decision_id", &pending.decision_id),
        ("session_id", &pending.session_id),
        ("tool", &pending.tool),
    ] {
        record[name] = value.into();
    }
    print::report(&record, || {
        format!("{verb} {} for session {}.", pending.tool, pending.session_id)
    })
}

fn print_rule(kind: &str, remembered: &RememberedRule) -> Result<()> {
    let RememberedRule { rule_id, rule, session_id, .. } = remembered;
    let mut record = json!(remembered);
    (record["type"], record["allows"]) = (kind.into(), rule.to_string().into());
    print::report(&record, || {
        let holder =
            session_id.as_ref().map_or("every session".into(), |id| format!("session {id}"));
        format!("{kind} {rule_id}: {holder} may {}", one_line(&rule.to_string()))
    })
}

fn trust(scope: &Scope, file: Option<PathBuf>, revoke: bool) -> Result<()> {
    let workspace = scope.workspace()?;
    let path = file.map_or(Ok(WORKSPACE_PROFILE.into()), |file| {
        path::absolute(&file).context(file.display())
    })?;
    let mut trusted = Trusted::load(&workspace)?;
    if revoke {
        let path = workspace.root.path().join(workspace.root.resolve(&path)?);
        let record = json!({"type": "trust", "path": path.to_string_lossy(), "sha256": trusted.remove(&path)?, "trusted": false});
        return print::report(&record, || format!("{} is no longer trusted.", path.display()));
    }
    let source = Source::of_workspace(&workspace, &path)?
        .ok_or_else(|| Error::new("not_found", format!("there is no {}", path.display())))?;
    trusted.add(&source)?;
    let path = source.path.to_string_lossy();
    let record = json!({"type": "trust", "path": path, "sha256": stamps::sha256(&source.text), "trusted": true});
    print::report(&record, || {
        format!("{}\n\nTrusted {path} as shown above.", source.text.trim_end())
    })
}
