//! The daemon's one ledger of what the workspace's files hold, from which a command's changes are told.

use std::collections::{BTreeMap, HashSet};
use std::path::PathBuf;
use std::sync::Arc;

use carina_schemas::Result;
use carina_snapshot::{Author, Ledger, Recorded, Role, Rules, Ticket};
use parking_lot::Mutex;

use crate::broker::Broker;
use crate::pipeline::Call;
use crate::resident;
use crate::tools::Secrets;

#[derive(Default)]
struct Kept(Mutex<Option<Ledger>>);

/// A way to the ledger that outlasts the call which made it.
#[derive(Clone)]
pub struct Snapshots {
    pub broker: Arc<Broker>,
    variables: BTreeMap<String, String>,
    pub cap: u64,
}

/// Hears of changes until it is finished or dropped.
pub struct Recording {
    pub snapshots: Snapshots,
    ticket: Option<Ticket>,
}

const OPEN: &str = "a recording has its ticket until it is consumed";

impl Snapshots {
    pub fn of(call: &Call) -> Self {
        Self {
            broker: call.broker.clone(),
            variables: resident::variables(call),
            cap: call.settings.config.undo.max_copy_mb.saturating_mul(1 << 20),
        }
    }

    /// The ledger has taken in every change that was made before this call.
    pub fn current<T>(&self, work: impl FnOnce(&mut Ledger) -> T) -> Result<T> {
        let (kept, workspace) = (self.broker.state::<Kept>(), &self.broker.workspace);
        let mut slot = kept.0.lock();
        let ledger = match &mut *slot {
            Some(ledger) => ledger,
            None => slot.insert(Ledger::new(workspace.root.path(), &workspace.state)?),
        };
        self.catch_up(ledger, Author::Unknown)?;
        Ok(work(ledger))
    }

    pub fn record(self, role: Role) -> Result<Recording> {
        Ok(Recording { ticket: Some(self.current(|ledger| ledger.open(role))?), snapshots: self })
    }

    /// Runs `patch` so that the paths which it says it `wrote` count for no command that is running.
    pub fn apart<T>(
        &self,
        patch: impl FnOnce() -> Result<T>,
        wrote: impl FnOnce(&T) -> HashSet<PathBuf>,
    ) -> Result<T> {
        let kept = self.broker.state::<Kept>();
        let mut slot = kept.0.lock();
        let Some(ledger) = slot.as_mut().filter(|ledger| ledger.is_recording_commands()) else {
            return patch();
        };
        self.catch_up(ledger, Author::Unknown)?;
        let done = patch()?;
        // The patch stands in any case.
        let _ = self.catch_up(ledger, Author::Patch(&wrote(&done)));
        Ok(done)
    }

    fn catch_up(&self, ledger: &mut Ledger, author: Author) -> Result<()> {
        let Self { broker, variables, cap } = self;
        let secrets = Secrets::now(broker.workspace.root.path())?;
        let news = resident::with_tree_of(broker, variables.clone(), |tree| ledger.news(tree));
        let rules = Rules { cap: *cap, is_secret: &|path| secrets.contains(path), variables };
        ledger.take_in(news, &rules, author);
        Ok(())
    }
}

impl Recording {
    pub fn ticket(&self) -> &Ticket {
        self.ticket.as_ref().expect(OPEN)
    }

    pub fn finish(mut self) -> Result<Recorded> {
        self.snapshots.current(|ledger| ledger.close(self.ticket.take().expect(OPEN)))
    }
}

impl Drop for Recording {
    fn drop(&mut self) {
        if let Some(ticket) = self.ticket.take()
            && let Some(ledger) = &mut *self.snapshots.broker.state::<Kept>().0.lock()
        {
            ledger.close(ticket);
        }
    }
}
