//! A process that the operator declared, in a sandbox that does not show the workspace.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use carina_policy::{Access, Grant, Need};
use carina_schemas::Result;
use carina_schemas::run::{DenialKind, Options};

use super::jobs::{Job, Jobs, Printed};
use super::supervise::Supervised;
use super::{access, invocation, sandbox};
use crate::cancel;
use crate::launch::Launch;
use crate::pipeline::Call;
use crate::session::Session;
use crate::tools::bound;

pub struct Apart {
    pub name: String,
    pub command: Vec<String>,
    pub stdin: Vec<u8>,
    pub env: BTreeMap<String, String>,
    pub access: Vec<Access>,
    /// Values to redact from its output.
    pub secrets: Vec<String>,
    pub temp_dir: PathBuf,
    /// In `temp_dir`.
    pub socket: PathBuf,
    pub timeout_ms: u64,
}

impl Apart {
    /// It is stopped with `call`, or when `session`, in which it acts, ends.
    pub fn run(
        self,
        session: &Arc<Session>,
        tool: &str,
        grant: &Grant,
        call: &Call,
    ) -> Result<Printed> {
        let remembered = call.broker.approvals.rules.for_session(call.session.id());
        let gaps = call
            .policy()
            .standing_access(&remembered)
            .into_iter()
            .filter(|access| matches!(access, Access::Gap(_)));
        self.access.iter().try_for_each(|access| access::check_apart(call, access))?;
        let needs: Vec<_> = self.access.iter().cloned().chain(gaps).map(Need::Access).collect();
        let mut sandbox = sandbox::options(call, &needs, false);
        (sandbox.apart, sandbox.temp_dir) = (Some(self.name.clone()), Some(self.temp_dir));
        sandbox.forward.push(self.socket.to_string_lossy().into());
        let options = Options {
            timeout_ms: Some(self.timeout_ms),
            sandbox,
            ..invocation::supervision(call, self.access.iter())
        };
        let mut launch = Launch::supervisor(call.workspace(), call.caller(), "carina-run")?;
        launch.give_variables(&self.env);
        launch
            .command
            .args(options.to_args())
            .args(["--whole-reads", "--stdin", "--"])
            .args(&self.command);
        launch.command.stdin(invocation::input_file(call, &self.stdin)?);

        let redactor = session.redactor(self.secrets)?;
        let (job, cancel) = (Job::new(self.name)?, call.cancel().clone().or(&session.ended));
        let mut process = Supervised::new(launch.spawn()?, cancel, tool, grant, call);
        let mut ending = job.collect(&mut process, &redactor)?;
        if process.cancelled {
            return Err(cancel::cancelled());
        }
        for denial in &mut ending.denials {
            denial.hint = match denial.kind {
                DenialKind::Host | DenialKind::Network => "it reaches only the hosts that are declared for it",
                _ => "it sees only the paths that are declared for it, and the workspace through `carina-broker call`",
            }.into();
        }
        job.conclude(ending, bound::output_budget(call), &call.session.state::<Jobs>())
    }
}
