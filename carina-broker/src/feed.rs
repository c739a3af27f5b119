//! The events of one session, or of all, as they are written. It reads the logs themselves, so it
//! shows what is on record, and goes on across a restart of the daemon.

use std::collections::BTreeMap;

use carina_audit::{EVENTS_FILE, Follower};
use carina_schemas::Result;
use carina_schemas::event::Event;

use crate::session::Record;
use crate::workspace::Workspace;

pub struct Feed<'a> {
    workspace: &'a Workspace,
    only: Option<&'a str>,
    followers: BTreeMap<String, Follower>,
    /// How many bytes of each log's past to read, if not all.
    pub history: Option<u64>,
}

impl<'a> Feed<'a> {
    pub fn new(workspace: &'a Workspace, only: Option<&'a str>) -> Self {
        Self { workspace, only, followers: BTreeMap::new(), history: None }
    }

    /// Calls `each` with every new event and its exact line, session by session.
    pub fn read_new(&mut self, mut each: impl FnMut(Event, &[u8]) -> Result<()>) -> Result<()> {
        let sessions: Vec<_> = self
            .only
            .map_or_else(|| Record::ids(self.workspace).collect(), |id| vec![id.to_owned()]);
        for session_id in sessions {
            let dir = self.workspace.sessions_dir().join(&session_id);
            if !self.followers.contains_key(&session_id) && dir.join(EVENTS_FILE).exists() {
                let follower = self.followers.entry(session_id).or_insert(Follower::new(&dir));
                self.history.map(|bytes| follower.skip_to_last(bytes)).transpose()?;
            }
        }
        self.followers.values_mut().try_for_each(|follower| follower.read_new(&mut each))
    }
}
