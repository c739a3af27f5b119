//! Tells the sandbox's refusals from ordinary failures. The kernel reports them only to the
//! command, so this reads the command's complaints and checks each against the plan.

use std::path::{Path, PathBuf};

use carina_schemas::run::{Backend, Denial, DenialKind};

use super::Sandbox;
use super::view::Access;

const MAX_DENIALS: usize = 10;

#[derive(Clone, Copy, PartialEq)]
enum Complaint {
    ReadOnly,
    Forbidden,
    Missing,
    Offline,
    /// An overlay cannot copy a file whose owner or group has no id in the sandbox.
    Unmapped,
}

const PHRASES: &[(&str, Complaint)] = &[
    ("read-only file system", Complaint::ReadOnly),
    ("permission denied", Complaint::Forbidden),
    ("resource busy", Complaint::Forbidden),
    ("no such file", Complaint::Missing),
    ("directory nonexistent", Complaint::Missing),
    ("network is unreachable", Complaint::Offline),
    ("could not resolve host", Complaint::Offline),
    ("failure in name resolution", Complaint::Offline),
    ("eai_again", Complaint::Offline),
    ("enetunreach", Complaint::Offline),
    ("value too large for defined data type", Complaint::Unmapped),
];

pub fn infer(sandbox: &Sandbox, output: &[u8]) -> Vec<Denial> {
    let mut denials = Vec::new();
    for denial in
        String::from_utf8_lossy(output).lines().filter_map(|line| judge(sandbox, line.trim()))
    {
        if denials.len() < MAX_DENIALS && !denials.contains(&denial) {
            denials.push(denial);
        }
    }
    denials
}

fn judge(sandbox: &Sandbox, line: &str) -> Option<Denial> {
    let lower = line.to_ascii_lowercase();
    let (at, complaint) =
        PHRASES.iter().find_map(|(phrase, kind)| Some((lower.find(phrase)?, *kind)))?;
    let about_line = |kind, hint: &str| Denial {
        kind,
        subject: line.chars().take(200).collect(),
        hint: hint.into(),
    };
    if complaint == Complaint::Offline {
        let hint = "--allow-host serves programs that use HTTP_PROXY; others need --forward or --open-network";
        return (!sandbox.options.open_network).then(|| about_line(DenialKind::Network, hint));
    }
    if complaint == Complaint::Unmapped {
        let hint =
            "a package cache must belong to the command's user and primary group: see chgrp -R";
        return (sandbox.report.backend == Backend::Namespaces)
            .then(|| about_line(DenialKind::Write, hint));
    }
    // Programs put the path in quotes, or else just before the system's message.
    let quoted = line.rsplit(['\'', '"', '`', '‘', '’']).skip(1).step_by(2);
    let before = line[..at].strip_suffix(": ").and_then(|start| start.rsplit(' ').next());
    let mut names = quoted.chain(before.map(|word| word.trim_matches(['\'', '"', '`', '‘', '’'])));
    match names.find(|name| !name.is_empty()) {
        Some(name) => judge_path(sandbox, &locate(&sandbox.cwd.join(name)), complaint),
        None => (complaint == Complaint::ReadOnly)
            .then(|| about_line(DenialKind::Write, "see --allow-write")),
    }
}

fn locate(path: &Path) -> PathBuf {
    let in_folder = || Some(path.parent()?.canonicalize().ok()?.join(path.file_name()?));
    path.canonicalize().ok().or_else(in_folder).unwrap_or_else(|| path.into())
}

fn judge_path(sandbox: &Sandbox, path: &Path, complaint: Complaint) -> Option<Denial> {
    let Sandbox { view, workspace, .. } = sandbox;
    // Landlock has one error for all that it refuses.
    let landlock = sandbox.report.backend == Backend::Landlock;
    let wrote = complaint == Complaint::ReadOnly || (landlock && complaint == Complaint::Forbidden);
    let inside = path.strip_prefix(workspace).ok();
    let shown = inside.unwrap_or(path).display();
    let folder = path.parent()?;
    let to_write = match path.exists() {
        true => format!("allow it with --allow-write {}", path.display()),
        false if folder == view.home => format!("make it, and allow it with --allow-write {shown}"),
        false => format!("allow it with --allow-write {}", folder.display()),
    };
    let (kind, hint) = match view.access(path) {
        Access::Hidden if view.is_masked(path) => match inside {
            Some(_) => {
                (DenialKind::Secret, format!("show a secret file with --show-secret {shown}"))
            }
            None => (
                DenialKind::Secret,
                "it holds credentials or Carina's own state, or was named with --hide".into(),
            ),
        },
        Access::Hidden if complaint == Complaint::ReadOnly => (DenialKind::Write, to_write),
        Access::Hidden if path.starts_with("/proc") || path.starts_with("/dev") => return None,
        Access::Hidden if path.exists() => {
            (DenialKind::Read, format!("allow it with --allow-read {shown}, or --allow-write"))
        }
        Access::Hidden if wrote => (DenialKind::Write, to_write),
        Access::Protected if complaint != Complaint::Missing && !landlock => {
            let in_git = path.iter().any(|name| name == ".git") && !sandbox.options.git_write;
            let hint = if in_git {
                "git's writing commands need --git-write"
            } else {
                "change it outside the sandbox"
            };
            (DenialKind::Protected, hint.into())
        }
        Access::Read if wrote && inside.is_some() => {
            (DenialKind::Write, "the workspace is read-only for this command".into())
        }
        Access::Read if wrote => (DenialKind::Write, to_write),
        _ => return None,
    };
    Some(Denial { kind, subject: shown.to_string(), hint })
}
