//! The openings that can be made in a command's sandbox, one thing each.

use std::fmt::{self, Display};
use std::net::IpAddr;
use std::path::PathBuf;

use carina_schemas::{Error, Result};
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Access {
    /// `example.com`, `*.example.com` or `*`, perhaps with `:port`, through the proxy.
    Host(String),
    /// The host's network, with no proxy.
    OpenNetwork,
    /// A port or a Unix socket of the host, reachable from inside.
    Forward(String),
    /// A port inside, reachable from the host.
    Publish(String),
    /// A variable of the operator's environment.
    Variable(String),
    /// The same, with its value redacted from output.
    Secret(String),
    /// A secret file of the workspace, with its values redacted from output.
    SecretFile(PathBuf),
    ReadOutside(PathBuf),
    WriteOutside(PathBuf),
    /// A guarantee that this machine cannot hold, and that the command runs without.
    Gap(String),
}

impl Access {
    pub fn host(pattern: &str) -> Result<Self> {
        let name = pattern.strip_prefix("*.").unwrap_or(pattern);
        let range = name.split_once('/').filter(|(address, bits)| {
            address.parse::<IpAddr>().is_ok() && bits.parse::<u8>().is_ok()
        });
        let name = range.map_or(name, |(address, _)| address);
        let allowed = |c: char| c.is_ascii_alphanumeric() || ".-_:[]".contains(c);
        if pattern == "*" || (!name.is_empty() && name.chars().all(allowed)) {
            return Ok(Self::Host(pattern.to_ascii_lowercase()));
        }
        Err(Error::new("invalid_host", format!("{pattern:?} is not a host name")).with_hint(
            "write example.com, *.example.com or example.com:8443, with no scheme or path",
        ))
    }

    /// Whether having this makes `wanted` no wider.
    pub fn covers(&self, wanted: &Self) -> bool {
        match (self, wanted) {
            (Self::OpenNetwork, Self::Host(_)) => true,
            // A wildcard never reaches private addresses, but one that is named outright can.
            // So it covers narrower wildcards only.
            (Self::Host(held), Self::Host(wanted)) if wanted.starts_with("*.") => {
                held.strip_prefix('*').is_some_and(|domain| wanted.ends_with(domain))
            }
            (Self::ReadOutside(held) | Self::WriteOutside(held), Self::ReadOutside(wanted))
            | (Self::WriteOutside(held), Self::WriteOutside(wanted)) => {
                wanted.starts_with(held) && !wanted.iter().any(|step| step == "..")
            }
            _ => self == wanted,
        }
    }

    /// The key of a profile, or of config.toml, that grants this.
    pub(crate) fn setting(&self) -> &'static str {
        match self {
            Self::Host(_) => "hosts",
            Self::OpenNetwork => "sandbox.open_network",
            Self::Forward(_) => "sandbox.forward",
            Self::Publish(_) => "sandbox.publish",
            Self::Variable(_) => "env",
            Self::Secret(_) => "secrets",
            Self::SecretFile(_) => "secret_files",
            Self::ReadOutside(_) => "sandbox.read",
            Self::WriteOutside(_) => "sandbox.write",
            Self::Gap(_) => "sandbox.accept",
        }
    }
}

impl Display for Access {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Host(host) => write!(f, "reach {host}"),
            Self::OpenNetwork => f.write_str("use the whole network"),
            Self::Forward(target) => write!(f, "reach this machine's {target}"),
            Self::Publish(port) => write!(f, "publish port {port}"),
            Self::Variable(name) => write!(f, "see the variable {name}"),
            Self::Secret(name) => write!(f, "use the secret {name}"),
            Self::SecretFile(path) => write!(f, "use the secret file {}", path.display()),
            Self::ReadOutside(path) => write!(f, "read {}", path.display()),
            Self::WriteOutside(path) => write!(f, "write {}", path.display()),
            Self::Gap(gap) => write!(f, "run without the guarantee `{gap}`"),
        }
    }
}
