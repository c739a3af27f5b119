//! What the sandbox says about itself.

use std::fmt::{self, Display};

use clap::ValueEnum;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// The code of the error that follows a [`SandboxReport`] with `unaccepted` gaps.
pub const GAP_CODE: &str = "sandbox_gap";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema, ValueEnum)]
#[serde(rename_all = "snake_case")]
pub enum Backend {
    /// Namespaces, Landlock and seccomp
    Namespaces,
    /// Landlock and seccomp alone
    Landlock,
}

/// One promise of the sandbox. A promise that is not held is a gap, under the same name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema, ValueEnum)]
#[serde(rename_all = "snake_case")]
#[value(rename_all = "snake_case")]
pub enum Guarantee {
    /// Contents and names change only in writable paths
    Writes,
    /// Only readable paths can be read
    Reads,
    /// Modes, times and attributes change only in writable paths
    FileMetadata,
    /// Secret files inside writable paths are hidden
    SecretFiles,
    /// `.git` and untracked protected paths are read-only while the command runs
    ProtectedPaths,
    /// Only granted hosts and ports can be reached
    Network,
    /// The host's Unix sockets cannot be reached
    HostSockets,
    /// The host's command lines and shared memory are out of sight
    HostProcesses,
    /// The host's processes cannot be signalled
    HostSignals,
    /// Servers can listen on a loopback of their own
    PrivateLoopback,
}

impl Display for Guarantee {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.to_possible_value().iter().try_for_each(|value| f.write_str(value.get_name()))
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct SandboxReport {
    pub backend: Backend,
    /// 0 when the kernel has no Landlock.
    pub landlock_abi: u8,
    pub enforced: Vec<Guarantee>,
    /// Every gap, whether accepted or of no concern to this command.
    pub missing: Vec<Guarantee>,
    /// The gaps that keep this command from starting.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub unaccepted: Vec<Guarantee>,
    /// Why namespaces were not used, and how to enable them.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub fallback: Option<String>,
    /// The secret files of the workspace, relative to it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub secrets: Vec<String>,
    /// Conveniences that could not be set up, such as a package cache.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub notes: Vec<String>,
}

/// One decision of the proxy.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct NetworkDecision {
    pub host: String,
    pub port: u16,
    pub allowed: bool,
    pub reason: String,
    /// How to allow a host that was refused.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub hint: Option<String>,
}

/// A protected path that changed while the command ran.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ProtectedChange {
    /// Relative to the workspace, or absolute for a git directory outside it.
    pub path: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub path_base64: Option<String>,
    pub outcome: ProtectedOutcome,
    /// Where the command's version is kept.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub quarantine: Option<String>,
    /// Why it could not be quarantined.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub problem: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum ProtectedOutcome {
    /// Added, and left in place.
    Added,
    /// Changed, and left in place.
    Modified,
    Removed,
    /// An addition, moved out of the workspace.
    Quarantined,
    /// A git configuration that gained a setting which could run code, put back as it was.
    Restored,
}

/// Something that failed because of the sandbox, and would not have failed outside it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Denial {
    pub kind: DenialKind,
    /// A path, `host:port`, or the command's own complaint.
    pub subject: String,
    /// How to allow it.
    pub hint: String,
}

/// `host` comes from the proxy. The others are inferred from a failed command's last output.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum DenialKind {
    Host,
    Network,
    Read,
    Write,
    Secret,
    Protected,
}
