//! The daemon and its sessions.

use carina_schemas::Result;
use serde_json::{Value, json};

use super::{Scope, print};
use crate::client::Client;
use crate::protocol::Request;
use crate::session::Record;
use crate::{daemon, stamps};

#[derive(clap::Subcommand)]
pub enum Command {
    /// List the workspace's sessions, or start or end one
    #[command(
        after_help = "Examples:\n  carina-broker session\n  export CARINA_SESSION=$(carina-broker --profile ci-runner session new | jq -r .session_id)\n  carina-broker session end"
    )]
    Session {
        #[command(subcommand)]
        action: Option<Action>,
    },
    /// Show the workspace's daemon, without starting one
    #[command(after_help = "Examples:\n  carina-broker status | jq .pid")]
    Status,
    /// Stop the workspace's daemon, with its calls and jobs. The next call starts another
    #[command(after_help = "Examples:\n  carina-broker stop")]
    Stop,
}

#[derive(clap::Subcommand)]
pub enum Action {
    /// List the sessions, oldest first
    #[command(after_help = "Examples:\n  carina-broker session list | jq -r .session_id")]
    List,
    /// Start a session under the profile, and print its id
    #[command(after_help = "Examples:\n  carina-broker --profile read-only session new")]
    New,
    /// Stop the session's calls and jobs, and forget what was approved for it. Its log stays
    #[command(after_help = "Examples:\n  carina-broker --session nightly session end")]
    End,
}

impl Command {
    pub fn run(self, scope: &Scope) -> Result<()> {
        match self {
            Self::Session { action: None | Some(Action::List) } => {
                let records = Record::all(&scope.workspace()?)?;
                records.iter().try_for_each(print_session)?;
                print::if_empty(&records, "No session has made a call here.")
            }
            Self::Session { action: Some(Action::New) } => {
                // The variable names the session that this one follows.
                let is_inherited = scope.session == std::env::var("CARINA_SESSION").ok();
                let session = scope.session.clone().filter(|_| !is_inherited);
                let target =
                    Scope { session, ..scope.clone() }.identify(|_| stamps::new_id("s-"))?;
                print_session(&Client::new(std::sync::Arc::new(target)).ask(Request::Join)?)
            }
            Self::Session { action: Some(Action::End) } => {
                let target = scope.target()?;
                let session_id = target.hello.session_id.clone();
                let record = json!({"type": "session_ended", "session_id": session_id});
                Client::new(target)
                    .ask::<()>(Request::EndSession { session_id: session_id.clone() })?;
                print::report(&record, || format!("Ended session {session_id}."))
            }
            Self::Status => status(scope),
            Self::Stop => {
                let target = scope.target()?;
                let pid: Option<u32> = Client::if_running(target.clone())
                    .map(|mut client| client.ask(Request::Stop))
                    .transpose()?;
                if let Some(pid) = pid {
                    daemon::await_exit(&target.workspace, pid)?;
                }
                let readable = || {
                    pid.map_or("No daemon is running.".into(), |pid| {
                        format!("Stopped daemon {pid}.")
                    })
                };
                print::report(&json!({"type": "stopped", "pid": pid}), readable)
            }
        }
    }
}

fn print_session(Record { session_id, profile, started_at, parent, .. }: &Record) -> Result<()> {
    let record = json!({"type": "session", "session_id": session_id, "profile": profile, "started_at": started_at, "parent": parent.as_ref().map(|parent| &parent.session_id)});
    print::report(&record, || {
        format!(
            "{session_id:24} {profile:16} started {} ago",
            print::span(stamps::unix_seconds() - started_at)
        )
    })
}

fn status(scope: &Scope) -> Result<()> {
    let target = scope.target()?;
    let running: Option<Value> = Client::if_running(target.clone())
        .map(|mut client| client.ask(Request::Status))
        .transpose()?;
    let mut status = running.clone().unwrap_or_else(|| json!({"pid": null}));
    (status["type"], status["running"]) = ("status".into(), running.is_some().into());
    status["workspace"] = target.workspace.root.path().to_string_lossy().into();
    status["state"] = target.workspace.state.to_string_lossy().into();
    print::report(&status, || {
        let members = status
            .as_object()
            .into_iter()
            .flatten()
            .filter(|(name, value)| *name != "type" && !value.is_null());
        members
            .map(|(name, value)| {
                format!(
                    "{name:16}{}\n",
                    value.as_str().map_or_else(|| value.to_string(), str::to_owned)
                )
            })
            .collect()
    })
}
