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
}

impl<'a> Feed<'a> {
    pub fn new(workspace: &'a Workspace, only: Option<&'a str>) -> Self {
        Self { workspace, only, followers: BTreeMap::new() }
    }

    /// Calls `each` with every new event and its exact line, session by session.
    pub fn read_new(&mut self, mut each: impl FnMut(Event, &[u8]) -> Result<()>) -> Result<()> {
        let sessions: Vec<_> = self
            .only
            .map_or_else(|| Record::ids(self.workspace).collect(), |id| vec![id.to_owned()]);
        for session_id in sessions {
            let dir = self.workspace.sessions_dir().join(&session_id);
            if !self.followers.contains_key(&session_id) && dir.join(EVENTS_FILE).exists() {
                self.followers.insert(session_id, Follower::new(&dir));
            }
        }
        self.followers.values_mut().try_for_each(|follower| follower.read_new(&mut each))
    }
}
