//! Checking arguments against a JSON Schema that somebody else wrote.
//!
//! A schema can be made to take any time, memory or stack, so a process of its own does the work.

use std::io::{self, Write};
use std::process::Stdio;
use std::time::Duration;

use carina_schemas::{Context, Error, Result};
use nix::sys::resource::{Resource, setrlimit};
use serde_json::{Value, json};

use crate::launch::Launch;
use crate::pipeline::Call;
use crate::wording::abridged;

const PATIENCE: Duration = Duration::from_secs(10);
const MAX_MEMORY_BYTES: u64 = 2 << 30;
const MISTAKES_SHOWN: usize = 5;
const MAX_HINT_BYTES: usize = 2000;

pub fn check(schema: &Value, arguments: &Value, call: &Call) -> Result<()> {
    let mut launch = Launch::confined(call, "carina-broker", Vec::new(), Vec::new())?;
    launch.command.arg("conform").stdin(Stdio::piped());
    let mut running = launch.spawn()?;
    let mut stdin = running.take_stdin().expect("stdin is piped");
    // If it has died, reading tells.
    let _ = stdin.write_all(format!("{schema}\n{arguments}").as_bytes());
    drop(stdin);
    match running.record_within::<Result<()>>(call.cancel(), Some(PATIENCE)) {
        Ok(Some(verdict)) => verdict,
        Err(error) if error.code != "tool_crashed" => Err(error),
        _ => Err(unusable("it takes too much time or memory")),
    }
}

/// The process that [`check`] starts.
pub fn serve() -> Result<()> {
    let limits = [
        (Resource::RLIMIT_AS, MAX_MEMORY_BYTES),
        (Resource::RLIMIT_CPU, PATIENCE.as_secs()),
        (Resource::RLIMIT_CORE, 0),
    ];
    for (resource, most) in limits {
        // It fails only where the limit is lower already.
        let _ = setrlimit(resource, most, most);
    }
    let input = io::read_to_string(io::stdin()).context("stdin")?;
    let (schema, arguments) = input.split_once('\n').unwrap_or_default();
    let parse = |text| serde_json::from_str(text).context("stdin");
    writeln!(io::stdout(), "{}", json!(judge(&parse(schema)?, &parse(arguments)?)))
        .context("stdout")
}

pub fn compile(schema: &Value) -> Result<jsonschema::Validator> {
    jsonschema::validator_for(schema).map_err(|cause| unusable(&cause.masked().to_string()))
}

fn judge(schema: &Value, arguments: &Value) -> Result<()> {
    let validator = compile(schema)?;
    let describe = |mistake: jsonschema::ValidationError| {
        abridged(format!("args{}: {}", mistake.instance_path(), mistake.masked_with("it")), 300)
    };
    let mistakes: Vec<_> =
        validator.iter_errors(arguments).take(MISTAKES_SHOWN).map(describe).collect();
    if mistakes.is_empty() {
        return Ok(());
    }
    Err(Error::new("invalid_arguments", mistakes.join("; "))
        .with_hint(abridged(format!("the schema of args is {schema}"), MAX_HINT_BYTES)))
}

fn unusable(why: &str) -> Error {
    Error::new(
        "invalid_schema",
        abridged(format!("no arguments can be checked against the schema: {why}"), 400),
    )
}
