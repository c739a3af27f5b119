//! Approvals that the operator had remembered, for one session or for the workspace.

use std::path::{Path, PathBuf};

use carina_policy::{Need, Rule};
use carina_schemas::{Error, Result};
use carina_workspace::state;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::stamps;

const FORMAT_VERSION: u32 = 1;

#[derive(Clone, Serialize, Deserialize)]
pub struct RememberedRule {
    pub rule_id: String,
    pub rule: Rule,
    /// The one session that it holds for; otherwise it holds for all.
    pub session_id: Option<String>,
    /// The approval that made it.
    pub decision_id: String,
    /// Unix seconds.
    pub created_at: i64,
}

impl RememberedRule {
    fn holds_for(&self, session_id: &str) -> bool {
        self.session_id.as_ref().is_none_or(|id| id == session_id)
    }
}

#[derive(Serialize, Deserialize)]
struct Stored {
    version: u32,
    rules: Vec<RememberedRule>,
}

pub struct Rules {
    path: PathBuf,
    rules: Mutex<Vec<RememberedRule>>,
}

impl Rules {
    pub fn open(state_dir: &Path) -> Result<Self> {
        let path = state_dir.join("rules.json");
        let stored: Option<Stored> = state::load(&path, FORMAT_VERSION)?;
        Ok(Self { path, rules: stored.map(|stored| stored.rules).unwrap_or_default().into() })
    }

    pub fn all(&self) -> Vec<RememberedRule> {
        self.rules.lock().clone()
    }

    /// The rules that let the session have any of `needs`, each with the approval that made it.
    pub fn behind(&self, session_id: &str, needs: &[Need]) -> Vec<Value> {
        let rules = self.rules.lock();
        let used = rules.iter().filter(|known| {
            known.holds_for(session_id) && needs.iter().any(|need| known.rule.covers(need))
        });
        used.map(|known| json!({"rule_id": known.rule_id, "decision_id": known.decision_id}))
            .collect()
    }

    pub fn for_session(&self, session_id: &str) -> Vec<Rule> {
        let rules = self.rules.lock();
        let holding = rules.iter().filter(|rule| rule.holds_for(session_id));
        holding.map(|remembered| remembered.rule.clone()).collect()
    }

    pub(super) fn add(
        &self,
        new: &[Rule],
        session_id: Option<&str>,
        decision_id: &str,
    ) -> Result<()> {
        self.change(|rules| {
            for rule in new {
                if !rules
                    .iter()
                    .any(|known| known.rule == *rule && known.session_id.as_deref() == session_id)
                {
                    rules.push(RememberedRule {
                        rule_id: stamps::new_id("r"),
                        rule: rule.clone(),
                        session_id: session_id.map(str::to_owned),
                        decision_id: decision_id.to_owned(),
                        created_at: stamps::unix_seconds(),
                    });
                }
            }
        })
    }

    pub(super) fn revoke(&self, rule_id: &str) -> Result<RememberedRule> {
        self.change(|rules| rules.extract_if(.., |rule| rule.rule_id == rule_id).next())?
            .ok_or_else(|| {
                Error::new("unknown_rule", format!("no rule has the id {rule_id}"))
                    .with_hint("`carina-broker rules` lists them")
            })
    }

    pub(super) fn forget_session(&self, session_id: &str) -> Result<()> {
        self.change(|rules| rules.retain(|rule| rule.session_id.as_deref() != Some(session_id)))
    }

    /// A change counts only once it is stored.
    fn change<T>(&self, edit: impl FnOnce(&mut Vec<RememberedRule>) -> T) -> Result<T> {
        let mut rules = self.rules.lock();
        let mut stored = Stored { version: FORMAT_VERSION, rules: rules.clone() };
        let outcome = edit(&mut stored.rules);
        if stored.rules.len() != rules.len() {
            state::save(&self.path, &stored)?;
            *rules = stored.rules;
        }
        Ok(outcome)
    }
}
