//! The broker on a scratch machine, driven through its command line.

use std::fs;
use std::ops::Deref;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::Value;

use crate::{Outcome, Run, Scratch};

/// Stops its daemon when it is dropped.
pub struct Broker {
    scratch: Scratch,
    /// Added to every command's environment.
    pub variables: Vec<(&'static str, String)>,
}

impl Broker {
    /// For a git repository with `tree` committed.
    pub fn new(tree: &str) -> Self {
        Scratch::repository(tree).into()
    }

    /// From here on, every command runs under `profile`.
    pub fn under(mut self, profile: &str) -> Self {
        self.variables.push(("CARINA_PROFILE", profile.to_owned()));
        self
    }

    /// From here on, every command runs under a profile with this text.
    pub fn under_custom(self, profile: &str) -> Self {
        self.configure("profiles/custom.toml", profile);
        self.under("custom")
    }

    /// Writes a file of the operator's settings.
    pub fn configure(&self, name: &str, text: impl AsRef<[u8]>) {
        self.write(self.home.join(".config/carina").join(name), text);
    }

    pub fn prepare(&self, args: &[&str]) -> Command {
        let mut command = self.tool("carina-broker");
        command.args(args).envs(self.variables.iter().cloned());
        command
    }

    pub fn cli(&self, args: &[&str]) -> Outcome {
        self.prepare(args).run()
    }

    /// The result of one call, whose exit code is checked against its status.
    #[track_caller]
    pub fn call(&self, tool: &str, arguments: Value) -> Value {
        result_of(self.prepare(&["call", tool, "-"]).run_with(arguments.to_string()))
    }

    /// The output of a call that must complete.
    #[track_caller]
    pub fn output(&self, tool: &str, arguments: Value) -> Value {
        let mut result = self.call(tool, arguments);
        assert_eq!(result["status"], "completed", "{result}");
        result["output"].take()
    }

    /// The error of a call that must end with this status and code.
    #[track_caller]
    pub fn refused(&self, tool: &str, arguments: Value, status: &str, code: &str) -> Value {
        let mut result = self.call(tool, arguments);
        assert_eq!(
            (&result["status"], &result["error"]["code"]),
            (&status.into(), &code.into()),
            "{result}"
        );
        result["error"].take()
    }

    /// The decision id of a call that must be held.
    #[track_caller]
    pub fn held(&self, tool: &str, arguments: Value) -> String {
        let result = self.call(tool, arguments);
        assert_eq!(result["status"], "approval_required", "{result}");
        result["decision_id"].as_str().unwrap().to_owned()
    }

    /// The output of a call that must be held, and complete once it is approved.
    #[track_caller]
    pub fn approved(&self, tool: &str, arguments: Value) -> Value {
        self.cli(&["approve", &self.held(tool, arguments.clone())]).exits(0);
        self.output(tool, arguments)
    }

    /// What a model would be shown.
    pub fn text(&self, tool: &str, arguments: Value) -> String {
        let outcome =
            self.prepare(&["call", "--format=text", tool, "-"]).run_with(arguments.to_string());
        outcome.text() + &outcome.stderr
    }

    /// Starts a call that waits for the operator. [`finish`] gives its result.
    pub fn start(&self, tool: &str, arguments: Value) -> Child {
        let mut command = self.prepare(&["call", "--wait=60", tool, &arguments.to_string()]);
        command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap()
    }

    /// The one call that is, or soon will be, waiting for the operator.
    #[track_caller]
    pub fn await_pending(&self) -> Value {
        eventually("a pending call", || self.cli(&["pending"]).exits(0).records().pop())
    }

    /// The events of every session.
    #[track_caller]
    pub fn events(&self) -> Vec<Value> {
        self.cli(&["audit", "show", "--all"]).exits(0).records()
    }

    /// The types of one call's events, in order.
    #[track_caller]
    pub fn lifecycle(&self, call_id: &Value) -> Vec<String> {
        let events =
            self.events().into_iter().filter(|event| event["payload"]["call_id"] == *call_id);
        events.map(|event| event["type"].as_str().unwrap().to_owned()).collect()
    }

    pub fn pid(&self) -> Option<i32> {
        self.cli(&["status"]).exits(0).last()["pid"].as_i64().map(|pid| pid as i32)
    }

    /// Ends the daemon as a crash would.
    #[track_caller]
    pub fn kill_daemon(&self) {
        let pid = self.pid().expect("a daemon is running");
        kill(Pid::from_raw(pid), Signal::SIGKILL).unwrap();
        await_exit(pid);
    }

    /// This workspace's own folder in the state.
    pub fn state_dir(&self) -> PathBuf {
        self.cli(&["status"]).exits(0).last()["state"].as_str().unwrap().into()
    }

    pub fn log_file(&self, session_id: &str) -> PathBuf {
        self.state_dir().join("sessions").join(session_id).join("events.jsonl")
    }
}

impl From<Scratch> for Broker {
    fn from(scratch: Scratch) -> Self {
        Self { scratch, variables: Vec::new() }
    }
}

impl Deref for Broker {
    type Target = Scratch;

    fn deref(&self) -> &Scratch {
        &self.scratch
    }
}

impl Drop for Broker {
    fn drop(&mut self) {
        // Failing that, the daemon still exits when it finds its workspace gone.
        if !std::thread::panicking() {
            let _ = self.tool("carina-broker").args(["--profile=safe-edit", "stop"]).output();
        }
    }
}

/// The result of a call that [`Broker::start`] began.
#[track_caller]
pub fn finish(call: Child) -> Value {
    let output = call.wait_with_output().unwrap();
    result_of(Outcome {
        code: output.status.code().unwrap_or(-1),
        stdout: output.stdout,
        stderr: String::new(),
    })
}

#[track_caller]
fn result_of(outcome: Outcome) -> Value {
    let result = outcome.last();
    let code = match result["status"].as_str() {
        Some("completed") => 0,
        Some("failed" | "cancelled") => 1,
        Some("denied") => 3,
        Some("approval_required") => 4,
        _ => panic!("no result: {result}"),
    };
    outcome.exits(code);
    result
}

/// Polls `probe` until it gives something. The limit only ends a test that has failed.
#[track_caller]
pub fn eventually<T>(what: &str, mut probe: impl FnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + Duration::from_secs(30);
    loop {
        if let Some(found) = probe() {
            return found;
        }
        assert!(Instant::now() < deadline, "gave up waiting for {what}");
        std::thread::sleep(Duration::from_millis(10));
    }
}

#[track_caller]
pub fn await_exit(pid: i32) {
    let running =
        || fs::read_to_string(format!("/proc/{pid}/stat")).is_ok_and(|stat| !stat.contains(") Z "));
    eventually("a process to exit", || (!running()).then_some(()));
}
