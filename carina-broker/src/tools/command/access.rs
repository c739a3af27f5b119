//! The openings in the sandbox that a command gets: those that it names, and the standing ones.

use std::path::{Path, PathBuf};

use carina_policy::Access;
use carina_schemas::{Context, Error, Result};

use crate::launch;
use crate::pipeline::Call;
use crate::tools::{files, invalid};

const MAX_REQUESTS: usize = 100;
const SSH_AGENT: &str = "SSH_AUTH_SOCK";

/// `requests` are written `kind:value`.
pub fn gather(call: &Call, requests: &[String]) -> Result<Vec<Access>> {
    if requests.len() > MAX_REQUESTS {
        return Err(invalid(format!("access has at most {MAX_REQUESTS} entries")));
    }
    let mut access =
        call.policy().standing_access(&call.broker.approvals.rules.for_session(call.session.id()));
    for request in requests {
        for wanted in parse(call, request)? {
            if !access.iter().any(|standing| reaches(standing, &wanted)) {
                access.push(wanted);
            }
        }
    }
    access.iter().try_for_each(|access| check_safe(call, access))?;
    Ok(access)
}

/// Whether asking for `wanted` would be a needless question.
fn reaches(standing: &Access, wanted: &Access) -> bool {
    match (standing, wanted) {
        (Access::Host(held), Access::Host(host)) if held.starts_with("*.") => {
            host.ends_with(&held[1..])
        }
        _ => standing.covers(wanted),
    }
}

fn parse(call: &Call, request: &str) -> Result<Vec<Access>> {
    let environment = &call.caller().environment;
    let unset = |name: &str| {
        Error::new(
            "not_found",
            format!("{name} is neither a secret file nor a variable of the operator's"),
        )
    };
    Ok(vec![match request.split_once(':').unwrap_or((request, "")) {
        ("host", host) => Access::host(host)?,
        ("secret", name) if environment.contains_key(name) => Access::Secret(name.to_owned()),
        ("secret", name) => {
            let path = files::resolve(call, name.as_bytes())?;
            let present = files::Secrets::new(call)?.contains(&path)
                && call.workspace().open_file(&path).is_ok();
            if present { Access::SecretFile(path) } else { return Err(unset(name)) }
        }
        ("read", path) => Access::ReadOutside(outside(call, path)?),
        ("write", path) => Access::WriteOutside(outside(call, path)?),
        ("forward", "ssh-agent") => {
            let socket = environment
                .get(SSH_AGENT)
                .ok_or_else(|| Error::new("not_found", "the operator has no SSH agent"))?;
            return Ok(vec![Access::Forward(socket.clone()), Access::Variable(SSH_AGENT.into())]);
        }
        ("forward", port) if port.parse::<u16>().is_ok() => Access::Forward(port.to_owned()),
        ("forward", socket) => {
            Access::Forward(outside(call, socket)?.to_string_lossy().into_owned())
        }
        ("publish", ports) if ports.split(':').all(|port| port.parse::<u16>().is_ok()) => {
            Access::Publish(ports.to_owned())
        }
        _ => {
            return Err(invalid(format!("{:?} is no kind of access", files::logged(request)))
                .with_hint("write host:NAME, secret:VARIABLE or secret:FILE, read:PATH, write:PATH, forward:PORT, forward:ssh-agent or publish:PORT"));
        }
    }])
}

/// The operator is shown where the path really leads.
fn outside(call: &Call, given: &str) -> Result<PathBuf> {
    let path = call.caller().expand(given.as_ref());
    let real = call.workspace().root.path().join(path).canonicalize().context(given)?;
    if [call.workspace(), &call.broker.workspace].iter().any(|it| real.starts_with(it.root.path()))
    {
        return Err(invalid(format!("{given} is inside the workspace, which the profile governs")));
    }
    Ok(real)
}

/// A process that holds a secret of its own must not run what a session can write.
pub fn check_apart(call: &Call, access: &Access) -> Result<()> {
    if let Access::ReadOutside(path) | Access::WriteOutside(path) = access {
        let (root, real) =
            (call.workspace().root.path(), path.canonicalize().context(path.display())?);
        if real.starts_with(root) || path.starts_with(root) {
            let message =
                format!("{} is in the workspace, where a session could change it", path.display());
            return Err(Error::new("unsafe_grant", message)
                .with_hint("keep the program and its files elsewhere"));
        }
    }
    check_safe(call, access)
}

/// No grant, whoever makes it, lets a command act as the operator.
pub fn check_safe(call: &Call, access: &Access) -> Result<()> {
    let (path, writes) = match access {
        Access::WriteOutside(path) => (path.as_path(), true),
        Access::ReadOutside(path) => (path.as_path(), false),
        Access::Forward(socket) if socket.starts_with('/') => (socket.as_ref(), false),
        _ => return Ok(()),
    };
    let real = |path: &Path| path.canonicalize().unwrap_or_else(|_| path.to_owned());
    let path = real(path);
    let guarded = [
        ("state", &*call.workspace().state_home),
        ("settings", &call.caller().config_dir),
        ("binaries", launch::binary_dir()),
    ];
    for (name, own) in guarded {
        let own = real(own);
        if (writes && own.starts_with(&path)) || (name != "binaries" && path.starts_with(&own)) {
            return Err(Error::new(
                "unsafe_grant",
                format!("may not {access}: that would open the broker's {name}, {}", own.display()),
            )
            .with_hint("name a narrower path"));
        }
    }
    Ok(())
}
