//! `policy explain`: what would become of a command. It runs nothing.

use std::collections::BTreeMap;

use carina_policy::{Need, Verdict};
use carina_schemas::text::one_line;
use carina_schemas::{Context, Result};
use serde_json::json;

use super::{Scope, print};
use crate::approvals::Rules;
use crate::settings::Settings;
use crate::stamps::word;
use crate::tools::command::{CommandLine, assess};

const EXAMPLES: &str = "\
Examples:
  carina-broker policy explain -- git push --force
  carina-broker --profile ci-runner policy explain -- 'npm ci && npm test'";

/// Ask the policy, without running anything
#[derive(clap::Subcommand)]
#[command(after_help = EXAMPLES)]
pub enum Command {
    /// Print a command's risk, the decision on it, and the rule that made it
    #[command(after_help = EXAMPLES)]
    Explain {
        /// Words, or one shell string
        #[arg(required = true, trailing_var_arg = true, value_name = "PROGRAM")]
        command: Vec<String>,
    },
}

impl Command {
    pub fn run(self, scope: &Scope) -> Result<()> {
        let Self::Explain { mut command } = self;
        let command = if command.len() == 1 {
            CommandLine::Shell(command.remove(0))
        } else {
            CommandLine::Argv(command)
        };
        let target = scope.target()?;
        let (workspace, hello) = (&target.workspace, &target.hello);
        let settings = Settings::load(workspace, hello)?;
        let here = workspace
            .root
            .resolve(&std::env::current_dir().context("the current directory")?)
            .unwrap_or_default();
        let assessment = assess(
            workspace,
            &command,
            &workspace.root.path().join(here),
            &hello.environment,
            &BTreeMap::new(),
            &settings.policy.standing_access(&[]),
        );
        let remembered = Rules::open(&workspace.state)?.for_session(&hello.session_id);

        let judged: Vec<_> = assessment
            .parts
            .iter()
            .map(|part| (part, settings.policy.explain_with(&Need::Run(part.clone()), &remembered)))
            .collect();
        let parts = judged.iter().map(|(part, judgement)| {
            json!({"words": part.words, "risk": part.risk, "ranked_by": part.rule, "decision": judgement.verdict, "rule": judgement.rule, "reason": judgement.reason})
        });
        let deciding =
            judged.iter().rev().max_by_key(|(part, judgement)| (judgement.verdict, part.risk));
        let (verdict, rule, reason) =
            match (crate::tools::find("run")?.refusal(&settings), deciding) {
                (Some(refusal), _) => (Verdict::Denied, "tools", refusal.message),
                (None, Some((part, judgement))) => (
                    judgement.verdict,
                    &*judgement.rule,
                    format!("{}: {}", Need::Run((*part).clone()), judgement.reason),
                ),
                (None, None) => (Verdict::Allowed, "extends", "it runs no program".into()),
            };
        let record = json!({
            "type": "explanation",
            "risk": assessment.risk(),
            "decision": verdict,
            "reason": reason,
            "rule": rule,
            "profile": deciding.map_or(&hello.profile, |(_, judgement)| &judgement.profile),
            "hint": assessment.hint,
            "parts": parts.collect::<Vec<_>>(),
        });
        print::report(&record, || {
            let mut text =
                format!("risk {}, {} under {}\n", assessment.risk(), word(&verdict), hello.profile);
            for (part, judgement) in &judged {
                let words = one_line(&part.text());
                text += &format!(
                    "  {words}\n    {}: {} [{}; {}]\n",
                    word(&judgement.verdict),
                    judgement.reason,
                    part.rule,
                    judgement.rule
                );
            }
            text + assessment.hint.as_deref().unwrap_or_default()
        })
    }
}
