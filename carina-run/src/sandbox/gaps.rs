//! Which guarantees a back end holds on this kernel, and which of the others this command needs.

use carina_schemas::Error;
use carina_schemas::run::{Backend, GAP_CODE, Guarantee, SandboxReport};
use clap::ValueEnum;

use super::Sandbox;
use super::linux::abi;
use super::view::Access;

pub fn assess(sandbox: &mut Sandbox) {
    let all = Guarantee::value_variants().iter().copied();
    // An open network was asked for, so there is nothing to promise about it.
    let about_network = |guarantee: &Guarantee| {
        matches!(guarantee, Guarantee::Network | Guarantee::PrivateLoopback)
    };
    let promised =
        all.filter(|guarantee| !(sandbox.options.open_network && about_network(guarantee)));
    let (enforced, missing): (_, Vec<_>) =
        promised.partition(|&guarantee| is_held(sandbox, guarantee));
    let blocks =
        |gap: &Guarantee| is_needed(sandbox, *gap) && !sandbox.options.accept.contains(gap);
    sandbox.report.unaccepted = missing.iter().copied().filter(blocks).collect();
    (sandbox.report.enforced, sandbox.report.missing) = (enforced, missing);
}

fn is_held(sandbox: &Sandbox, guarantee: Guarantee) -> bool {
    let version = sandbox.report.landlock_abi;
    let forwards_sockets = !sandbox.network.forwarded_sockets.is_empty();
    if sandbox.report.backend == Backend::Namespaces {
        // Abstract sockets come with the host's network, unless Landlock or seccomp keeps them off.
        let shares_sockets =
            sandbox.options.open_network && version < abi::SCOPES && forwards_sockets;
        return !(guarantee == Guarantee::HostSockets && shares_sockets);
    }
    match guarantee {
        Guarantee::Reads => version > 0,
        Guarantee::Writes => version >= abi::TRUNCATE,
        // Landlock knows ports, not addresses: a granted port is open on every host.
        Guarantee::Network => !sandbox.uses_ports(),
        Guarantee::HostSockets => version >= abi::UNIX_SOCKETS || !forwards_sockets,
        Guarantee::HostSignals => version >= abi::SCOPES,
        Guarantee::FileMetadata
        | Guarantee::SecretFiles
        | Guarantee::ProtectedPaths
        | Guarantee::HostProcesses
        | Guarantee::PrivateLoopback => false,
    }
}

fn is_needed(sandbox: &Sandbox, guarantee: Guarantee) -> bool {
    let view = &sandbox.view;
    match guarantee {
        Guarantee::SecretFiles => view
            .entries()
            .any(|(path, access)| access == Access::Hidden && view.inherited(path).writes()),
        Guarantee::ProtectedPaths => view.entries().any(|(path, access)| {
            access == Access::Protected || (access == Access::Read && view.inherited(path).writes())
        }),
        // Without one a server fails to start, which exposes nothing.
        Guarantee::PrivateLoopback => false,
        _ => true,
    }
}

pub fn refusal(report: &SandboxReport) -> Error {
    let names: Vec<_> = report.unaccepted.iter().map(ToString::to_string).collect();
    let describe = |gap: &Guarantee| {
        let promise = gap.to_possible_value().and_then(|value| Some(value.get_help()?.to_string()));
        format!("{gap} ({})", promise.unwrap_or_default())
    };
    let gaps: Vec<_> = report.unaccepted.iter().map(describe).collect();
    let cause = report.fallback.as_ref().map(|cause| format!("{cause}; or ")).unwrap_or_default();
    Error::new(GAP_CODE, format!("the sandbox cannot guarantee {}", gaps.join(", ")))
        .with_hint(format!("{cause}run without them: --accept {}", names.join(",")))
}
