//! The command line. Whoever runs it outside a sandbox is the operator.

mod amend;
mod audit;
mod call;
mod doctor;
mod exec;
mod explain;
mod index;
mod inspect;
mod operator;
mod plugin;
pub mod print;
mod prompt;
mod report;
mod servers;
mod sessions;
mod setup;
mod undo;
mod workflow;

use std::env;
use std::path::{self, PathBuf};
use std::process::ExitCode;
use std::sync::Arc;

use carina_schemas::{Context, Result};
use carina_workspace::{Root, state};
use clap::{Parser, Subcommand};
use nix::sys::stat::{Mode, umask};

use crate::client::{self, Client, Endpoint, Target};
use crate::protocol::Hello;
use crate::session::Record;
use crate::workspace::Workspace;
use crate::{daemon, mcp, settings, stamps};

const NAME: &str = "carina-broker";
const BAD_USAGE: u8 = 2;

const EXAMPLES: &str = "\
Examples:
  carina-broker call search pattern=TODO glob='*.rs'
  carina-broker exec -- cargo test
  carina-broker --profile read-only mcp
  carina-broker pending
  carina-broker audit verify";

/// Checks, runs and records the tool calls of agents, scripts and pipelines
#[derive(Parser)]
#[command(name = NAME, version, after_help = EXAMPLES)]
pub struct Cli {
    #[command(flatten)]
    scope: Scope,
    #[command(subcommand)]
    command: Command,
}

/// Which workspace, profile and session a command is about.
#[derive(Clone, clap::Args)]
#[command(about = None, long_about = None, next_help_heading = "Scope")]
pub struct Scope {
    /// [default: the enclosing git repository, else the current directory]
    #[arg(long, global = true, value_name = "DIR")]
    workspace: Option<PathBuf>,
    /// read-only, safe-edit, full-workspace, ci-runner, or your own [default: safe-edit]
    #[arg(long, global = true, value_name = "NAME|FILE", env = "CARINA_PROFILE")]
    profile: Option<String>,
    /// A session to start or join [default: the standing one of the workspace and profile]
    #[arg(long, global = true, value_name = "ID", env = "CARINA_SESSION")]
    session: Option<String>,
}

#[derive(Subcommand)]
enum Command {
    Call(call::Call),
    Exec(exec::Exec),
    Undo(undo::Undo),
    /// Serve the tools over MCP, on stdin and stdout
    #[command(
        after_help = "Examples:\n  carina-broker --workspace ~/src/app mcp\n  carina-broker --profile read-only mcp --structured"
    )]
    Mcp {
        /// Add each call's JSON result as structuredContent
        #[arg(long)]
        structured: bool,
    },
    #[command(subcommand)]
    Workflow(workflow::Command),
    #[command(flatten)]
    Operator(operator::Command),
    /// A console of live calls, in which you approve, answer and undo
    #[command(
        after_help = "Examples:\n  carina-broker watch\n  carina-broker --session nightly watch"
    )]
    Watch,
    #[command(subcommand)]
    Audit(audit::Command),
    #[command(subcommand)]
    Policy(explain::Command),
    #[command(subcommand)]
    Index(index::Command),
    #[command(subcommand)]
    Servers(servers::Command),
    #[command(subcommand)]
    Plugin(plugin::Command),
    Setup(setup::Setup),
    /// Show what this machine can enforce; exit with 1 if something is in the way
    #[command(
        after_help = "Examples:\n  carina-broker doctor\n  carina-broker doctor | jq .sandbox.missing"
    )]
    Doctor,
    #[command(flatten)]
    Inspect(inspect::Command),
    #[command(flatten)]
    Sessions(sessions::Command),
    /// What the first client starts
    #[command(hide = true)]
    Daemon,
    /// What the daemon starts to check arguments against a schema
    #[command(hide = true)]
    Conform,
}

pub fn main() -> ExitCode {
    // Bad usage of `exec` must not pass for the command's own output and exit code.
    if env::args_os().take_while(|word| word != "--").any(|word| word == "exec")
        && let Err(error) = carina_schemas::cli::parse::<Cli>()
    {
        carina_schemas::cli::complain(NAME, &error);
        return exec::REFUSED.into();
    }
    carina_schemas::cli::main(BAD_USAGE, |Cli { scope, command }| match command {
        Command::Call(call) => call.run(&scope),
        Command::Exec(exec) => Ok(exec.run(&scope)),
        Command::Undo(undo) => undo.run(&scope),
        Command::Policy(command) => command.run(&scope).map(|()| 0),
        Command::Watch => crate::watch::run(scope.target()?, scope.named_session()).map(|()| 0),
        Command::Index(command) => command.run(&scope),
        Command::Workflow(command) => command.run(&scope),
        Command::Servers(command) => command.run(&scope).map(|()| 0),
        Command::Plugin(command) => command.run().map(|()| 0),
        Command::Setup(setup) => setup.run(&scope).map(|()| 0),
        Command::Conform => crate::conform::serve().map(|()| 0),
        Command::Doctor => doctor::run(&scope),
        Command::Mcp { structured } => Ok(serve_mcp(&scope, structured)),
        Command::Operator(command) => command.run(&scope).map(|()| 0),
        Command::Audit(command) => command.run(&scope),
        Command::Inspect(command) => command.run(&scope),
        Command::Sessions(command) => command.run(&scope).map(|()| 0),
        Command::Daemon => {
            daemon::detach::close_inherited();
            daemon::run(Workspace::at(Root::open(&scope.workspace.unwrap_or_default())?)?)
                .map(|()| 0)
        }
    })
}

/// Stdout is the protocol's, so an error goes to stderr alone.
fn serve_mcp(scope: &Scope, structured: bool) -> u8 {
    let own_session = || {
        let mut target = scope.identify(|_| stamps::new_id("mcp-"))?;
        target.hello.transient = scope.named_session().is_none();
        Ok(Arc::new(target).into())
    };
    let served = Endpoint::of_guest()
        .map_or_else(own_session, Ok)
        .and_then(|endpoint| mcp::serve(endpoint, structured));
    served.inspect_err(|error| carina_schemas::cli::complain(NAME, error)).map_or(BAD_USAGE, |()| 0)
}

impl Scope {
    pub fn workspace(&self) -> Result<Workspace> {
        if Endpoint::of_guest().is_some() {
            return Err(client::not_operator());
        }
        Workspace::find(self.workspace.as_deref())
    }

    pub fn target(&self) -> Result<Arc<Target>> {
        self.identify(standing_session).map(Arc::new)
    }

    pub fn client(&self) -> Result<Client> {
        self.endpoint().map(Client::new)
    }

    /// A guest has its workspace, profile and session, whatever it names.
    pub fn endpoint(&self) -> Result<Endpoint> {
        Endpoint::of_guest().map_or_else(|| self.target().map(Into::into), Ok)
    }

    pub fn named_session(&self) -> Option<&str> {
        self.session.as_deref().filter(|id| !id.is_empty())
    }

    /// A session that exists keeps its profile.
    fn identify(&self, name_session: impl FnOnce(&str) -> String) -> Result<Target> {
        let (workspace, config_dir) = (self.workspace()?, state::config_dir()?);
        let known =
            self.named_session().map(|id| Record::load(&workspace, id)).transpose()?.flatten();
        let profile = match (self.profile.as_deref().filter(|name| !name.is_empty()), &known) {
            (Some(file), _) if file.contains('/') || file.ends_with(".toml") => {
                path::absolute(file).context(file)?.to_string_lossy().into_owned()
            }
            (Some(name), _) => name.to_owned(),
            (None, Some(record)) => record.profile.clone(),
            (None, None) => settings::default_profile(&workspace, &config_dir)?,
        };
        known.iter().try_for_each(|record| record.check_profile(&profile))?;
        // The umask can only be read by setting it. No other thread runs yet.
        let mask = umask(Mode::empty());
        umask(mask);
        let text = |(name, value): (std::ffi::OsString, std::ffi::OsString)| {
            name.into_string().ok().zip(value.into_string().ok())
        };
        let hello = Hello {
            session_id: self.named_session().map_or_else(|| name_session(&profile), str::to_owned),
            profile,
            transient: false,
            config_dir,
            environment: env::vars_os().filter_map(text).collect(),
            umask: mask.bits(),
        };
        Ok(Target { workspace, hello })
    }
}

fn standing_session(profile: &str) -> String {
    let plain = stamps::is_plain_name(profile);
    format!(
        "cli-{}",
        if plain { profile.to_owned() } else { stamps::sha256(profile)[..12].to_owned() }
    )
}
