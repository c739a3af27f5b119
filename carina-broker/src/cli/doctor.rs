//! `doctor`: what this machine can enforce, and whether the installation is whole.

use carina_schemas::Result;
use carina_schemas::run::{Guarantee, SandboxOptions};
use clap::ValueEnum;
use serde_json::json;

use super::{Scope, print};
use crate::launch::{self, Launch};
use crate::settings::Settings;
use crate::stamps::word;
use crate::tools::command::probe;

const TOOLS: [&str; 6] = [
    "carina-scan",
    "carina-grep",
    "carina-diff",
    "carina-patch-native",
    "carina-run",
    "carina-pty",
];

/// Exits with 1 if commands could not run here without a question about the sandbox.
pub fn run(scope: &Scope) -> Result<u8> {
    let target = scope.target()?;
    let (workspace, hello) = (&target.workspace, &target.hello);
    let config = Settings::load(workspace, hello)?.config.sandbox;
    let mut problems: Vec<_> =
        TOOLS.iter().filter_map(|tool| launch::locate(workspace.root.path(), tool).err()).collect();
    let options = SandboxOptions {
        enabled: true,
        workspace: Some(workspace.root.path().to_owned()),
        accept: config
            .accept
            .iter()
            .filter_map(|gap| Guarantee::from_str(&gap.0, false).ok())
            .collect(),
        backend: config.backend,
        ..SandboxOptions::default()
    };
    let probed = Launch::supervisor(workspace, hello, "carina-run")
        .and_then(|launch| probe(launch, options));
    let report = probed
        .inspect_err(|error| problems.extend((!problems.contains(error)).then(|| error.clone())))
        .ok();
    let ok =
        problems.is_empty() && report.as_ref().is_some_and(|report| report.unaccepted.is_empty());

    let record = json!({"type": "doctor", "ok": ok, "sandbox": report, "problems": problems});
    print::report(&record, || {
        let mut text = String::new();
        for report in report.iter() {
            text += &format!(
                "Sandbox: {}, Landlock ABI {}\n",
                word(&report.backend),
                report.landlock_abi
            );
            for guarantee in Guarantee::value_variants() {
                let state = match (
                    report.missing.contains(guarantee),
                    report.unaccepted.contains(guarantee),
                ) {
                    (false, _) => "held",
                    (true, false) => "missing",
                    (true, true) => "MISSING",
                };
                let meaning = guarantee
                    .to_possible_value()
                    .and_then(|value| Some(value.get_help()?.to_string()));
                text += &format!(
                    "  {state:8}{:18}{}\n",
                    guarantee.to_string(),
                    meaning.unwrap_or_default()
                );
            }
            text.extend(
                report.fallback.iter().chain(&report.notes).map(|note| format!("{note}\n")),
            );
            if !report.unaccepted.is_empty() {
                text += &format!(
                    "To run without what is MISSING, put `sandbox.accept = {}` in config.toml.\n",
                    json!(report.unaccepted)
                );
            }
        }
        text.extend(problems.iter().map(|problem| format!("Problem: {problem}\n")));
        text + if ok { "Ready." } else { "Not ready." }
    })?;
    Ok(u8::from(!ok))
}
