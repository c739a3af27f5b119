//! Running a command to its end, and reading what it printed.

use std::io::Write;
use std::process::{Command, Stdio};

use serde_json::Value;

#[derive(Debug)]
pub struct Outcome {
    /// -1 after a signal.
    pub code: i32,
    pub stdout: Vec<u8>,
    pub stderr: String,
}

pub trait Run {
    fn run(&mut self) -> Outcome {
        self.run_with("")
    }

    fn run_with(&mut self, stdin: impl AsRef<[u8]>) -> Outcome;
}

impl Run for Command {
    fn run_with(&mut self, stdin: impl AsRef<[u8]>) -> Outcome {
        let input = stdin.as_ref();
        self.stdin(if input.is_empty() { Stdio::null() } else { Stdio::piped() });
        let spawned = self.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn();
        let mut child = spawned.unwrap_or_else(|cause| panic!("{self:?}: {cause}"));
        let pipe = child.stdin.take();
        let output = std::thread::scope(|scope| {
            // A program may refuse its input without reading all of it.
            scope.spawn(move || pipe.map(|mut pipe| pipe.write_all(input)));
            child.wait_with_output().unwrap()
        });
        Outcome {
            code: output.status.code().unwrap_or(-1),
            stdout: output.stdout,
            stderr: String::from_utf8_lossy(&output.stderr).into_owned(),
        }
    }
}

impl Outcome {
    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        assert_eq!(self.code, code, "stdout: {}\nstderr: {}", self.text(), self.stderr);
        self
    }

    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.stdout).into_owned()
    }

    #[track_caller]
    pub fn records(&self) -> Vec<Value> {
        let text = str::from_utf8(&self.stdout).expect("JSON Lines are UTF-8");
        let parse =
            |line| serde_json::from_str(line).unwrap_or_else(|cause| panic!("{cause}: {line}"));
        text.lines().map(parse).collect()
    }

    /// The records whose `type` is `kind`.
    #[track_caller]
    pub fn of_type(&self, kind: &str) -> Vec<Value> {
        self.records().into_iter().filter(|record| record["type"] == kind).collect()
    }

    /// The closing summary, result or error.
    #[track_caller]
    pub fn last(&self) -> Value {
        self.records().pop().unwrap_or_else(|| panic!("no output; stderr: {}", self.stderr))
    }
}
