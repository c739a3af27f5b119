//! The outside MCP servers of a session: each is started on first use, and again after it fails.
//!
//! This is a client of its own and not rmcp's, because a call is a blocking thread here, and all
//! that a server sends has to be bounded.

pub mod catalog;
mod connection;
mod declaration;
mod events;
mod http;
pub mod import;
mod plan;
mod routing;
mod stdio;
mod switchboard;

use std::collections::HashMap;
use std::sync::atomic::Ordering;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use carina_schemas::run::SandboxOptions;
use carina_schemas::{Error, Result};
use parking_lot::{Mutex, MutexGuard};
use serde_json::Value;

use catalog::Catalog;
use connection::Connection;
pub use declaration::{Declaration, Name};
use plan::Plan;

use crate::cancel::CANCELLED;
use crate::pipeline::Call;
use crate::settings::Settings;
use crate::wording::unknown;

const TIMEOUT: &str = "server_timeout";
const CALL_PATIENCE: Duration = Duration::from_secs(60);
/// A search makes do with a list of this age, though its server does not vouch for it.
const SEARCH_FRESHNESS: Duration = Duration::from_secs(10);
/// One bad server must not hold up every search: it is waited for this long, and then left alone.
const SEARCH_PATIENCE: Duration = Duration::from_secs(20);
const FAILURE_MEMORY: Duration = Duration::from_secs(300);
/// How soon a server must show that it has got over a cancelled call.
const DOUBT_PATIENCE: Duration = Duration::from_secs(3);
/// How soon a call that waits for another notices that it was cancelled.
const LOCK_TICK: Duration = Duration::from_millis(25);

/// By name, and by whether the caller has fewer rights than its session, as a plugin has.
#[derive(Default)]
struct Pool(Mutex<HashMap<(String, bool), SharedSlot>>);

type SharedSlot = Arc<Mutex<Slot>>;

#[derive(Default)]
struct Slot {
    plan: Option<Plan>,
    planned_under: Weak<Settings>,
    live: Option<Live>,
    failure: Option<(Instant, Error)>,
}

struct Live {
    connection: Arc<Connection>,
    catalog: Arc<Catalog>,
    listed: Instant,
    fresh_for: Duration,
    /// Whether a tool was called since, which is how tools usually come to change.
    was_called: bool,
    hidden: Vec<String>,
}

/// A declared server, as one call sees it.
pub struct Server {
    name: String,
    pub declaration: Declaration,
    slot: SharedSlot,
}

/// A server that is running, with the tools that it has now.
pub struct Ready {
    pub connection: Arc<Connection>,
    pub catalog: Arc<Catalog>,
    /// Its sandbox, if that lets it write the real workspace.
    pub writer: Option<SandboxOptions>,
}

impl Server {
    pub fn named(name: &str, call: &Call) -> Result<Self> {
        let declared = &call.settings.config.mcp_servers;
        let declaration = declared.get(name).cloned().ok_or_else(|| {
            let if_none = "the operator declares servers under [mcp_servers.NAME] in config.toml";
            unknown("unknown_server", name, declared.keys().map(|name| &**name), if_none)
        })?;
        // In a fork a server runs on the fork's files, and ends with it.
        let pool: Arc<Pool> = call.fork().map_or_else(|| call.session.state(), |fork| fork.state());
        let mut slots = pool.0.lock();
        slots.retain(|(name, _), _| declared.contains_key(&**name));
        let slot = slots.entry((name.to_owned(), call.mandate().narrows())).or_default().clone();
        Ok(Self { name: name.to_owned(), declaration, slot })
    }

    /// What a search can use without speaking to the server, be it the memory of a failure.
    pub fn known_tools(&self, call: &Call) -> Option<Result<Arc<Catalog>>> {
        let mut slot = self.slot.try_lock()?;
        // Planning looks at the file system, which is most of the work of a search.
        let stands = slot.planned_under.ptr_eq(&Arc::downgrade(&call.settings))
            && slot.live.as_ref().is_some_and(|live| !live.connection.is_closed());
        if !stands && let Err(error) = self.replan(&mut slot, call) {
            return Some(Err(error));
        }
        if let Some((_, error)) =
            slot.failure.as_ref().filter(|(at, _)| at.elapsed() < FAILURE_MEMORY)
        {
            return Some(Err(error.clone()));
        }
        let live = slot.live.as_ref()?;
        // A server that is in a call may do nothing else until that ends.
        let is_busy = Arc::strong_count(&live.connection) > 1;
        (is_busy || live.suits_search()).then(|| Ok(live.catalog.clone()))
    }

    pub fn fetch_tools(&self, call: &Call) -> Result<Arc<Catalog>> {
        let patience = self.declaration.timeout_or(SEARCH_PATIENCE);
        self.ready(call, patience, |live| live.suits_search()).map(|ready| ready.catalog)
    }

    /// With a list in which `tool` is as the server would describe it now.
    pub fn ready_for(&self, tool: &str, call: &Call) -> Result<Ready> {
        self.ready(call, self.declaration.timeout_or(CALL_PATIENCE), |live| {
            live.is_fresh()
                && live.catalog.tool(tool).is_some()
                && !live.connection.in_doubt.load(Ordering::SeqCst)
        })
    }

    pub fn call(
        &self,
        ready: &Ready,
        tool: &Value,
        arguments: Value,
        call: &Call,
    ) -> Result<Value> {
        let (name, patience) = (catalog::name_of(tool), self.declaration.timeout_or(CALL_PATIENCE));
        let result = ready.connection.call(name, &tool["inputSchema"], arguments, call, patience);
        // Whoever holds the slot is listing the tools, and finds out by itself.
        if let Some(mut slot) = self.slot.try_lock_for(LOCK_TICK) {
            let timed_out = result.as_ref().is_err_and(|error| error.code == TIMEOUT);
            // Other calls keep the connection until they end, and the next gets a new one.
            slot.live.take_if(|live| timed_out && Arc::ptr_eq(&live.connection, &ready.connection));
            slot.live.iter_mut().for_each(|live| live.was_called = true);
        }
        result
    }

    fn lock(&self, call: &Call) -> Result<MutexGuard<'_, Slot>> {
        loop {
            match self.slot.try_lock_for(LOCK_TICK) {
                Some(slot) => return Ok(slot),
                None => call.cancel().check()?,
            }
        }
    }

    fn replan(&self, slot: &mut Slot, call: &Call) -> Result<()> {
        let plan = Plan::new(&self.name, &self.declaration, call)
            .inspect_err(|_| *slot = Slot::default())?;
        if slot.plan.as_ref() != Some(&plan) {
            *slot = Slot { plan: Some(plan), ..Slot::default() };
        }
        slot.live.take_if(|live| live.connection.is_closed());
        slot.planned_under = Arc::downgrade(&call.settings);
        Ok(())
    }

    fn ready(
        &self,
        call: &Call,
        patience: Duration,
        suffices: impl Fn(&Live) -> bool,
    ) -> Result<Ready> {
        let mut slot = self.lock(call)?;
        self.replan(&mut slot, call)?;
        let Slot { plan, live, failure, .. } = &mut *slot;
        let plan = plan.as_ref().expect("just planned");
        // A sandbox hides the secret files that were there when it started.
        let secret_files = plan.secret_files(call)?;
        live.take_if(|live| secret_files.iter().any(|file| !live.hidden.contains(file)));
        if let Some(known) = live.as_mut().filter(|live| !suffices(live)) {
            let in_doubt = known.connection.in_doubt.swap(false, Ordering::SeqCst);
            match known
                .list_again(call, if in_doubt { patience.min(DOUBT_PATIENCE) } else { patience })
            {
                Ok(()) => {}
                Err(error) if error.code == CANCELLED => return Err(error),
                Err(_) => *live = None,
            }
        }
        let live = match live {
            Some(live) => live,
            None => {
                let started = Live::start(&self.name, plan, call, patience);
                let error = started.as_ref().err().filter(|error| error.code != CANCELLED);
                *failure = error.map(|error| (Instant::now(), error.clone()));
                live.insert(Live { hidden: secret_files, ..started? })
            }
        };
        Ok(Ready {
            connection: live.connection.clone(),
            catalog: live.catalog.clone(),
            writer: plan
                .sandbox_if_writing(call.workspace().root.path())
                .filter(|_| call.fork().is_none())
                .cloned(),
        })
    }
}

impl Live {
    fn start(name: &str, plan: &Plan, call: &Call, patience: Duration) -> Result<Self> {
        let connection = Connection::open(name, plan, call, patience)?;
        let listing = connection.list(call, patience)?;
        Ok(Self {
            connection: connection.into(),
            catalog: Catalog::new(name, listing.tools).into(),
            listed: Instant::now(),
            fresh_for: listing.fresh_for,
            was_called: false,
            hidden: Vec::new(),
        })
    }

    fn is_fresh(&self) -> bool {
        !self.connection.tools_changed() && self.listed.elapsed() < self.fresh_for
    }

    fn suits_search(&self) -> bool {
        let is_recent = !self.was_called && self.listed.elapsed() < SEARCH_FRESHNESS;
        self.is_fresh() || (is_recent && !self.connection.tools_changed())
    }

    fn list_again(&mut self, call: &Call, patience: Duration) -> Result<()> {
        // If this is cancelled, the old list must not pass for current.
        (self.fresh_for, self.was_called) = (Duration::ZERO, true);
        let listing = self.connection.list(call, patience)?;
        let catalog = Catalog::new(&self.catalog.server, listing.tools);
        // The old one may have its index already.
        if catalog.tools != self.catalog.tools {
            self.catalog = catalog.into();
        }
        (self.listed, self.fresh_for, self.was_called) = (Instant::now(), listing.fresh_for, false);
        Ok(())
    }
}
