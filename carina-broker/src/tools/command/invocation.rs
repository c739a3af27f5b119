//! What `run` and `terminal` share: from a caller's command to its needs, and on to its process.

use std::collections::BTreeMap;
use std::fmt::Write as _;
use std::fs::File;
use std::io::{Seek, Write};
use std::path::{Path, PathBuf};

use carina_policy::{Access, Grant, Need};
use carina_risk::{quoted, without_documents};
use carina_schemas::run::{Limits, Options};
use carina_schemas::{Context, Error, Result};
use carina_snapshot::Role;
use serde_json::{Value, json};

use super::assess::{CommandLine, assess};
use super::effects::{self, Watch};
use super::{access, sandbox};
use crate::launch::Launch;
use crate::pipeline::Call;
use crate::settings::Gap;
use crate::stamps::digest;
use crate::tools::{Question, files, invalid};

/// Linux takes no longer argument.
const MAX_COMMAND_BYTES: usize = 128 << 10;

/// A command as it was asked for.
pub struct Wanted {
    pub command: CommandLine,
    pub cwd: Option<String>,
    pub env: BTreeMap<String, String>,
    pub timeout_ms: Option<u64>,
    pub access: Vec<String>,
    /// A job or a terminal, which may stay for as long as the profile allows.
    pub lasting: bool,
    /// A screen cannot be redacted, since a value may wrap or be drawn in pieces.
    pub takes_secrets: bool,
    /// It will run in a fork, so there is nothing to undo.
    pub forked: bool,
}

pub struct Invocation {
    pub command: CommandLine,
    /// Relative to the workspace.
    cwd: PathBuf,
    env: BTreeMap<String, String>,
    timeout_ms: u64,
    pub advice: Option<String>,
    /// How its changes are recorded, if it can make any.
    role: Option<Role>,
    /// Which files undo could not bring back, unless that has been accepted.
    beyond_undo: Option<String>,
}

pub fn intent(
    command: &CommandLine,
    cwd: Option<&str>,
    env: &BTreeMap<String, String>,
    access: &[String],
) -> Value {
    let text = command.text();
    let shown = match command {
        CommandLine::Shell(script) => without_documents(script),
        CommandLine::Argv(words) => {
            quoted(&words.iter().map(|word| without_documents(word)).collect::<Vec<_>>())
        }
    };
    let start = &shown[..shown.floor_char_boundary(MAX_COMMAND_BYTES)];
    let shown = if start.len() < shown.len() { format!("{start}…") } else { shown };
    json!({
        "command": shown,
        "whole_command": (shown != text).then(|| digest(&text)),
        "cwd": cwd.map(files::logged),
        "env": env.keys().collect::<Vec<_>>(),
        "access": access,
    })
}

impl Invocation {
    pub fn prepare(wanted: Wanted, call: &Call) -> Result<(Self, Vec<Need>)> {
        let Wanted { command, cwd, env, .. } = &wanted;
        check_words(command, env)?;
        let root = &call.workspace().root;
        let folder = files::resolve(call, cwd.as_deref().unwrap_or_default().as_bytes())?;
        let cwd = root.path().join(&folder);
        if !root.location().join(&folder).is_dir() {
            return Err(Error::new("not_found", format!("cwd: {} is not a folder", cwd.display())));
        }
        let limits = call.policy().limits();
        let timeout_ms = wanted.timeout_ms.unwrap_or(if wanted.lasting {
            limits.max_timeout_ms
        } else {
            limits.timeout_ms
        });
        if !(1..=limits.max_timeout_ms).contains(&timeout_ms) {
            return Err(invalid(format!(
                "the profile allows a timeout_ms from 1 to {}",
                limits.max_timeout_ms
            )));
        }

        let mut access = access::gather(call, &wanted.access)?;
        let assessment =
            assess(call.workspace(), command, &cwd, &call.caller().environment, env, &access);
        if !wanted.takes_secrets {
            access.retain(|access| !matches!(access, Access::Secret(_) | Access::SecretFile(_)));
        }
        let mut needs: Vec<_> = assessment
            .parts
            .into_iter()
            .map(Need::Run)
            .chain(access.into_iter().map(Need::Access))
            .collect();
        needs.extend(
            sandbox::gaps(call, &needs)?.into_iter().map(|gap| Need::Access(Access::Gap(gap))),
        );
        let role = if wanted.lasting { Role::Background } else { Role::Foreground };
        let is_real = !wanted.forked && call.fork().is_none();
        let role = (is_real && effects::may_write(call, &needs)).then_some(role);
        let lacks_undo = Need::Access(Access::Gap(Gap::UNDO.into()));
        let must_ask = role.is_some() && !needs.contains(&lacks_undo);
        let beyond_undo = if must_ask { effects::beyond_cap(call)? } else { None };
        needs.extend(beyond_undo.is_some().then_some(lacks_undo));
        Ok((
            Self {
                command: wanted.command,
                cwd: folder,
                env: wanted.env,
                timeout_ms,
                advice: assessment.hint,
                role,
                beyond_undo,
            },
            needs,
        ))
    }

    /// All that decides what will run, as it could be typed.
    pub fn question(&self, stdin: Option<&str>) -> Question {
        let mut detail = String::new();
        if self.cwd != Path::new("") {
            let _ = writeln!(detail, "cd {}", quoted(&[self.cwd.to_string_lossy()]));
        }
        for (name, value) in &self.env {
            let _ = writeln!(detail, "export {name}={}", quoted(&[value]));
        }
        detail += &self.command.text();
        detail.extend(stdin.map(|input| format!("\n# with this on stdin:\n{input}")));
        detail.extend(self.beyond_undo.as_ref().map(|note| format!("\n# {note}")));
        Question {
            advice: self.beyond_undo.clone().or(self.advice.clone()),
            ..Question::approval(detail)
        }
    }

    pub fn advise(&self, refusal: Error) -> Error {
        let is_about_undo = refusal.message.contains(&Access::Gap(Gap::UNDO.into()).to_string());
        match self.beyond_undo.as_ref().filter(|_| is_about_undo).or(self.advice.as_ref()) {
            Some(advice) => refusal.with_hint(advice),
            None => refusal,
        }
    }

    /// To be called just before the command starts.
    pub fn watch(&self, call: &Call) -> Result<Option<Watch>> {
        self.role.map(|role| Watch::begin(call, role)).transpose()
    }

    /// `flags` are the tool's own, beside those that carina-run and carina-pty share.
    pub fn launch(
        &self,
        tool: &'static str,
        flags: &[String],
        grant: &Grant,
        call: &Call,
    ) -> Result<Launch> {
        if let Some(fork) = call.fork() {
            fork.check_words(self.env.values().chain([&self.command.text()]), call)?;
        }
        let options = Options {
            cwd: Some(call.workspace().root.path().join(&self.cwd)),
            timeout_ms: Some(self.timeout_ms),
            sandbox: sandbox::for_grant(call, grant)?,
            ..supervision(call, grant.access())
        };
        let mut launch = Launch::supervisor(call.workspace(), call.caller(), tool)?;
        launch.give_variables(&self.env);
        launch.command.args(options.to_args()).args(flags).arg("--");
        if call.request().merge_stderr {
            launch.command.args(["/bin/sh", "-c", r#"exec "$0" "$@" 2>&1"#]);
        }
        launch.command.args(self.command.argv());
        Ok(launch)
    }
}

/// The profile's limits, and the variables that `access` passes on.
pub fn supervision<'a>(call: &Call, access: impl Iterator<Item = &'a Access>) -> Options {
    let limits = call.policy().limits();
    let passed = access.filter_map(|access| match access {
        Access::Variable(name) | Access::Secret(name) => Some(name.into()),
        _ => None,
    });
    Options {
        env: passed.collect(),
        limits: Limits {
            max_memory: limits.memory_mb.map(|mebibytes| mebibytes.saturating_mul(1 << 20)),
            max_process_memory: None,
            max_processes: limits.processes,
            max_output: limits.output_mb.map(|mebibytes| mebibytes.saturating_mul(1 << 20)),
        },
        ..Options::default()
    }
}

/// A file, so that a command that never reads its input holds nothing up.
pub fn input_file(call: &Call, input: &[u8]) -> Result<File> {
    let mut file = tempfile::tempfile_in(&call.workspace().state).context("stdin")?;
    file.write_all(input).and_then(|()| file.rewind()).context("stdin")?;
    Ok(file)
}

fn check_words(command: &CommandLine, env: &BTreeMap<String, String>) -> Result<()> {
    let text = command.text();
    if text.trim().is_empty() {
        return Err(invalid("command is empty"));
    }
    if matches!(command, CommandLine::Shell(_)) && text.len() >= MAX_COMMAND_BYTES {
        return Err(Error::new("too_large", "a shell command has under 128 KiB")
            .with_hint("write files with `patch`"));
    }
    let is_name = |name: &str| {
        !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
    };
    match env.keys().find(|name| !is_name(name)) {
        Some(name) => {
            Err(invalid(format!("env: {:?} is not a variable's name", files::logged(name))))
        }
        None => Ok(()),
    }
}
