//! Calls that wait for the operator, and what the operator has said. Both outlive the daemon.

mod rules;

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use carina_policy::Rule;
use carina_schemas::call::{Pending, PendingKind};
use carina_schemas::{Context, Error, Result};
use carina_workspace::state;
use parking_lot::{Condvar, Mutex};
use serde::{Deserialize, Serialize};

pub use rules::{RememberedRule, Rules};

use crate::cancel::Cancel;
use crate::stamps;

const FORMAT_VERSION: u32 = 1;
const MAX_PENDING_PER_SESSION: usize = 100;
/// How soon a waiting call notices that it was cancelled.
const CANCEL_CHECK: Duration = Duration::from_millis(50);

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(tag = "outcome", rename_all = "snake_case")]
pub enum Settlement {
    Approved { scope: Scope },
    Denied { reason: Option<String> },
    Answered { value: String },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "snake_case")]
pub enum Scope {
    /// This one call
    Once,
    /// Calls like it, until the session ends
    Session,
    /// Calls like it, in every session of this workspace
    Always,
}

/// A held call, as it is stored.
#[derive(Serialize, Deserialize)]
struct Entry {
    version: u32,
    pending: Pending,
    /// A hash of the session, the tool, its arguments, and the detail that the operator is shown.
    fingerprint: String,
    rules: Vec<Rule>,
    settlement: Option<Settlement>,
    #[serde(skip)]
    denial: Denial,
}

/// With its reason. An approval serves one call, but this reaches all the identical ones that wait.
pub type Denial = Arc<OnceLock<Option<String>>>;

pub enum Lookup {
    Waiting(Box<Pending>, Denial),
    /// The operator's word, now used up, and the id of the decision.
    Settled(String, Settlement),
}

pub struct Approvals {
    dir: PathBuf,
    entries: Mutex<BTreeMap<String, Entry>>,
    settled: Condvar,
    pub rules: Rules,
}

impl Approvals {
    pub fn open(state_dir: &Path) -> Result<Self> {
        let dir = state_dir.join("held");
        let mut entries = BTreeMap::new();
        for path in dir.read_dir().into_iter().flatten().flatten().map(|file| file.path()) {
            if path.extension().is_some_and(|extension| extension == "json") {
                let entry: Option<Entry> = state::load(&path, FORMAT_VERSION)?;
                entries.extend(entry.map(|entry| (entry.pending.decision_id.clone(), entry)));
            }
        }
        Ok(Self {
            dir,
            entries: entries.into(),
            settled: Condvar::new(),
            rules: Rules::open(state_dir)?,
        })
    }

    /// The operator's word on exactly this call, or else the question, which is put if it is new.
    pub fn look_up(
        &self,
        fingerprint: String,
        question: Pending,
        rules: Vec<Rule>,
    ) -> Result<Lookup> {
        let mut entries = self.entries.lock();
        let now = stamps::unix_seconds();
        let live = entries.values().find(|entry| {
            let shown = |reason| entry.pending.reasons.contains(reason);
            entry.fingerprint == fingerprint
                && entry.pending.expires_at > now
                && question.reasons.iter().all(shown)
        });
        if let Some(entry) = live {
            let Some(settlement) = entry.settlement.clone() else {
                return Ok(Lookup::Waiting(entry.pending.clone().into(), entry.denial.clone()));
            };
            let decision_id = entry.pending.decision_id.clone();
            self.remove(&mut entries, &decision_id)?;
            return Ok(Lookup::Settled(decision_id, settlement));
        }
        if entries.values().filter(|entry| entry.pending.session_id == question.session_id).count()
            >= MAX_PENDING_PER_SESSION
        {
            return Err(Error::new(
                "too_many_pending",
                format!("{MAX_PENDING_PER_SESSION} calls already wait for the operator"),
            )
            .with_hint("ask the user to go through `carina-broker pending`"));
        }
        let denial = Denial::default();
        let entry = Entry {
            version: FORMAT_VERSION,
            pending: question.clone(),
            fingerprint,
            rules,
            settlement: None,
            denial: denial.clone(),
        };
        self.save(&entry)?;
        entries.insert(question.decision_id.clone(), entry);
        Ok(Lookup::Waiting(question.into(), denial))
    }

    /// Whether the operator spoke before `deadline` and before the question expired.
    pub fn wait(&self, pending: &Pending, deadline: Instant, cancel: &Cancel) -> Result<bool> {
        let mut entries = self.entries.lock();
        while Instant::now() < deadline && stamps::unix_seconds() < pending.expires_at {
            cancel.check()?;
            if entries.get(&pending.decision_id).is_none_or(|entry| entry.settlement.is_some()) {
                return Ok(true);
            }
            self.settled.wait_until(&mut entries, deadline.min(Instant::now() + CANCEL_CHECK));
        }
        Ok(entries.get(&pending.decision_id).is_some_and(|entry| entry.settlement.is_some()))
    }

    /// Oldest first.
    pub fn pending(&self) -> Vec<Pending> {
        let entries = self.entries.lock();
        let mut pending: Vec<_> = entries
            .values()
            .filter(|entry| entry.is_open())
            .map(|entry| entry.pending.clone())
            .collect();
        pending.sort_by_key(|pending| pending.asked_at);
        pending
    }

    /// `record` must succeed for the settlement to count.
    pub fn settle(
        &self,
        decision_id: &str,
        settlement: Settlement,
        record: impl FnOnce(&Pending, &Settlement) -> Result<()>,
    ) -> Result<Pending> {
        let mut entries = self.entries.lock();
        let entry =
            entries.get_mut(decision_id).filter(|entry| entry.is_open()).ok_or_else(|| {
                Error::new("unknown_decision", format!("nothing waits under the id {decision_id}"))
                    .with_hint(
                        "it may be settled or expired; `carina-broker pending` lists what waits",
                    )
            })?;
        let settlement = entry.accept(settlement)?;
        record(&entry.pending, &settlement)?;
        if let Settlement::Approved { scope: scope @ (Scope::Session | Scope::Always) } = settlement
        {
            let session_id = (scope == Scope::Session).then_some(&*entry.pending.session_id);
            self.rules.add(&entry.rules, session_id, decision_id)?;
        }
        entry.settlement = Some(settlement);
        self.save(entry).inspect_err(|_| entry.settlement = None)?;
        if let Some(Settlement::Denied { reason }) = &entry.settlement {
            entry.denial.get_or_init(|| reason.clone());
        }
        self.settled.notify_all();
        Ok(entry.pending.clone())
    }

    /// Withdraws a remembered rule, and the approval that came with it if no call has used that.
    pub fn revoke(&self, rule_id: &str) -> Result<RememberedRule> {
        let rule = self.rules.revoke(rule_id)?;
        self.use_up(&rule.decision_id).map(|()| rule)
    }

    pub fn use_up(&self, decision_id: &str) -> Result<()> {
        self.remove(&mut self.entries.lock(), decision_id)
    }

    /// Drops what is out of time, and returns those of them that the operator never settled.
    pub fn expire(&self) -> Vec<Pending> {
        let now = stamps::unix_seconds();
        let dropped = self.drop_where(|entry| entry.pending.expires_at <= now);
        dropped
            .into_iter()
            .filter(|entry| entry.settlement.is_none())
            .map(|entry| entry.pending)
            .collect()
    }

    pub fn forget_session(&self, session_id: &str) -> Result<()> {
        self.drop_where(|entry| entry.pending.session_id == session_id);
        self.rules.forget_session(session_id)
    }

    fn drop_where(&self, unwanted: impl Fn(&Entry) -> bool) -> Vec<Entry> {
        let mut entries = self.entries.lock();
        let gone = |id: &String, entry: &mut Entry| unwanted(entry) && self.unlink(id).is_ok();
        entries.extract_if(.., gone).map(|(_, entry)| entry).collect()
    }

    fn save(&self, entry: &Entry) -> Result<()> {
        state::create_private(&self.dir)?;
        state::save(&self.path(&entry.pending.decision_id), entry)
    }

    fn remove(&self, entries: &mut BTreeMap<String, Entry>, decision_id: &str) -> Result<()> {
        if entries.contains_key(decision_id) {
            self.unlink(decision_id)?;
            entries.remove(decision_id);
        }
        Ok(())
    }

    /// Durably, or a power cut would make a used approval good again.
    fn unlink(&self, decision_id: &str) -> Result<()> {
        fs::remove_file(self.path(decision_id))
            .and_then(|()| fs::File::open(&self.dir)?.sync_all())
            .context(self.dir.display())
    }

    fn path(&self, decision_id: &str) -> PathBuf {
        self.dir.join(format!("{decision_id}.json"))
    }
}

impl Entry {
    fn is_open(&self) -> bool {
        self.settlement.is_none() && self.pending.expires_at > stamps::unix_seconds()
    }

    /// Checks that `settlement` fits the question. An option may be named by its label.
    fn accept(&self, settlement: Settlement) -> Result<Settlement> {
        let Pending { decision_id, kind, options, .. } = &self.pending;
        let misfit = |message: &str, hint: String| {
            Err(Error::new("wrong_settlement", format!("{decision_id} {message}")).with_hint(hint))
        };
        match (kind, settlement) {
            (PendingKind::Question, Settlement::Approved { .. }) => {
                misfit("is a question", format!("use `answer {decision_id} VALUE`"))
            }
            (PendingKind::Approval, Settlement::Answered { .. }) => {
                misfit("is no question", format!("use `approve {decision_id}`"))
            }
            (_, Settlement::Approved { scope })
                if scope != Scope::Once && self.rules.is_empty() =>
            {
                misfit(
                    "cannot be remembered, since the same words could do something else",
                    "approve it once".into(),
                )
            }
            (_, Settlement::Answered { value }) if !options.is_empty() => {
                let by_value = options.iter().find(|option| option.value == value);
                match by_value.or_else(|| options.iter().find(|option| option.label == value)) {
                    Some(option) => Ok(Settlement::Answered { value: option.value.clone() }),
                    None => {
                        let values: Vec<_> = options.iter().map(|option| &*option.value).collect();
                        misfit(
                            "has no such option",
                            format!("answer one of: {}", values.join(", ")),
                        )
                    }
                }
            }
            (_, settlement) => Ok(settlement),
        }
    }
}
