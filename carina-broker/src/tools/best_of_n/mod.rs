//! `best_of_n`: tries several changes, each in a fork of its own, and applies the best that passes.

mod candidate;
mod winner;

use std::collections::BTreeMap;
use std::fmt::Write;

use carina_policy::{Capability, Decision, Grant, Held, Need};
use carina_schemas::patch::Entry;
use carina_schemas::{Error, Result};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use super::change::{Patch, Planned};
use super::command::{self, Check, CommandLine};
use super::{Question, Rendered, TEXT_BUDGET, Tool, bound, files, invalid};
use crate::children::Agent;
use crate::fork::{self, Fork};
use crate::pipeline::Call;
use crate::settings::Settings;
use crate::stamps::{digest, word};
use crate::threads::each_at_once;
use candidate::{Candidate, Judge, Source, Standing};

const MAX_CANDIDATES: usize = 16;
const DEFAULT_AGENTS: usize = 3;
/// Of a failed check's output, for a model.
const COMPLAINT_BYTES: usize = 1000;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Args {
    /// Patches, each as text or as {files}
    #[serde(default)]
    candidates: Vec<Given>,
    /// Or have n of this agent each make one
    agent: Option<String>,
    task: Option<String>,
    n: Option<usize>,
    /// The check, which must exit with 0
    command: CommandLine,
    /// A command whose last line is a number. The highest wins; by default, the smallest diff
    score: Option<CommandLine>,
    cwd: Option<String>,
    #[serde(default)]
    env: BTreeMap<String, String>,
    timeout_ms: Option<u64>,
    /// As for run
    #[serde(default)]
    access: Vec<String>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(untagged, deny_unknown_fields, expecting = "a patch's text, {patch} or {files}")]
enum Given {
    Text(String),
    #[schemars(skip)]
    Named {
        patch: String,
    },
    Plan {
        #[schemars(with = "Vec<Map<String, Value>>")]
        files: Vec<Entry>,
    },
}

#[derive(Serialize, JsonSchema)]
pub struct Output {
    /// Its index, from 0. Null if no candidate passed. If the call failed, it was not applied.
    winner: Option<usize>,
    /// What `undo` takes.
    patch_id: Option<String>,
    /// How often the winner was merged and checked again, because the workspace had changed.
    rechecks: usize,
    candidates: Vec<Candidate>,
    #[serde(skip)]
    failure: Option<Error>,
}

pub struct BestOfN {
    sources: Vec<Source>,
    check: Check,
    score: Option<Check>,
}

impl Tool for BestOfN {
    const NAME: &str = "best_of_n";
    const DESCRIPTION: &str =
        "Try several changes, each in its own fork, and apply the best on which command passes.";
    const CAPABILITIES: &[Capability] = &[Capability::CommandExec, Capability::PatchApply];
    type Args = Args;
    type Output = Output;

    fn unavailable(settings: &Settings) -> Option<Error> {
        settings.policy.forbids_tool(Patch::NAME, Patch::CAPABILITIES)
    }

    fn intent(args: &Args) -> Value {
        let logged = |line| command::intent(line, args.cwd.as_deref(), &args.env, &args.access);
        let given = args.candidates.iter().take(MAX_CANDIDATES);
        let mut intent = logged(&args.command);
        intent["score"] = json!(args.score.as_ref().map(|score| logged(score)["command"].take()));
        intent["candidates"] = given.map(|given| digest(json!(given).to_string())).collect();
        intent["agent"] = json!(args.agent.as_deref().map(files::logged));
        (intent["task"], intent["n"]) = (json!(args.task.as_ref().map(digest)), json!(args.n));
        intent
    }

    fn prepare(args: Args, call: &Call) -> Result<(Self, Vec<Need>)> {
        let Args { candidates, agent, task, n, command, score, cwd, env, timeout_ms, access } =
            args;
        Fork::check_possible(call)?;
        call.mandate().below(call.id)?;
        let count = if agent.is_some() { n.unwrap_or(DEFAULT_AGENTS) } else { candidates.len() };
        if !(1..=MAX_CANDIDATES).contains(&count) {
            return Err(invalid(format!(
                "give from 1 to {MAX_CANDIDATES} candidates, or agent, task and such an n"
            )));
        }
        let mut needs = Vec::new();
        let sources = match (agent, task, n) {
            (Some(name), Some(task), _) if candidates.is_empty() => {
                let agent = Agent::find(&name, None, call)?;
                needs.push(agent.need());
                (0..count)
                    .map(|index| {
                        Ok(Source::Agent(agent.assign(task.clone())?.numbered(index).into()))
                    })
                    .collect::<Result<_>>()?
            }
            (None, None, None) => {
                candidates.into_iter().map(|given| given.prepare(&mut needs, call)).collect()
            }
            _ => return Err(invalid("give either candidates, or agent and task")),
        };
        let mut prepare = |command| {
            let (check, own) = Check::prepare(
                command,
                cwd.clone(),
                env.clone(),
                timeout_ms,
                access.clone(),
                call,
            )?;
            let new: Vec<_> = own.into_iter().filter(|need| !needs.contains(need)).collect();
            needs.extend(new);
            Ok::<_, Error>(check)
        };
        let (check, score) = (prepare(command)?, score.map(prepare).transpose()?);
        Ok((Self { sources, check, score }, needs))
    }

    fn question(&mut self, _: &Held, _: &Call) -> Result<Question> {
        let count = self.sources.len();
        let mut detail = match &self.sources[0] {
            Source::Agent(first) => {
                format!("{count} times, {}{}\n\n", first.agent.describe(), first.task)
            }
            Source::Patch(_) => String::new(),
        };
        let _ = write!(detail, "# on each of {count} candidates:\n{}", self.check.describe());
        detail.extend(
            self.score
                .as_ref()
                .map(|score| format!("\n# then, to score it:\n{}", score.describe())),
        );
        Ok(Question::approval(detail + fork::CAVEAT))
    }

    fn execute(self, grant: &Grant, call: &Call) -> Result<Output> {
        let Self { sources, check, score } = self;
        let agents = sources.iter().filter(|source| matches!(source, Source::Agent(_)));
        call.mandate().admit_children(agents.count())?;
        let judge = &Judge { check: &check, score: score.as_ref(), grant, call };
        let mut candidates = each_at_once(sources.into_iter().enumerate(), |(index, source)| {
            judge.evaluate(index, source)
        });
        call.cancel().check()?;

        let passed = || candidates.iter().filter(|candidate| candidate.status == Standing::Passed);
        let Some(best) = passed().max_by(|a, b| a.rank(b)) else {
            return Ok(Output {
                winner: None,
                patch_id: None,
                rechecks: 0,
                candidates,
                failure: None,
            });
        };
        let comparisons: Vec<_> =
            passed().map(|candidate| (candidate.index, candidate.comparison(best))).collect();
        let (index, mut rechecks) = (best.index, 0);
        let applied = winner::apply(judge, &mut candidates[index], &mut rechecks);
        for (index, comparison) in comparisons {
            if candidates[index].status == Standing::Passed {
                candidates[index].reason += &format!("; {comparison}");
            }
        }
        let failure = applied.as_ref().err().map(|error| {
            call.cancel().check().map(|()| {
                let kept = "its diff is in the output: redo it on the files as they are now";
                let message =
                    format!("candidate {index} won, but was not applied: {}", error.message);
                Error {
                    message,
                    code: error.code.clone(),
                    hint: error.hint.clone().or(Some(kept.into())),
                }
            })
        });
        Ok(Output {
            winner: Some(index),
            patch_id: applied.unwrap_or_default(),
            rechecks,
            candidates,
            failure: failure.transpose()?,
        })
    }

    /// The winner's changes are logged by the `patch` call that makes them.
    fn outcome(output: &Output) -> Value {
        let logged = |candidate: &Candidate| {
            json!({
                "status": candidate.status,
                "exit_code": candidate.check.as_ref().map(|check| check.exit_code),
                "score": candidate.score,
                "diff": digest(&candidate.preview.diff),
                "proposal_id": candidate.preview.proposal_id,
                "session_id": candidate.child.as_ref().map(|child| &child.session_id),
            })
        };
        let candidates: Vec<_> = output.candidates.iter().map(logged).collect();
        json!({"winner": output.winner, "patch_id": output.patch_id, "rechecks": output.rechecks, "candidates": candidates})
    }

    fn failure(output: &Output) -> Option<Error> {
        output.failure.clone()
    }

    fn render(Output { winner, patch_id, candidates, .. }: Output) -> Rendered {
        let mut text = match (winner, patch_id) {
            (Some(index), Some(id)) => format!("Applied candidate {index} as patch_id {id}.\n"),
            (Some(index), None) => format!("Candidate {index} won, and was not applied.\n"),
            (None, _) => "No candidate passed; nothing was changed.\n".to_owned(),
        };
        for Candidate { index, status, reason, changed_lines, check, .. } in &candidates {
            let _ = writeln!(text, "[{index}: {}, {changed_lines} lines: {reason}]", word(status));
            for check in check.iter().filter(|check| !check.passed()) {
                let said =
                    [check.stdout.trim_end(), check.stderr.trim_end(), &check.notes.join("\n")]
                        .join("\n");
                text.extend(
                    bound::ends(said.trim(), COMPLAINT_BYTES)
                        .lines()
                        .map(|line| format!("{line}\n")),
                );
            }
        }
        let diff = winner
            .map(|index| candidates[index].preview.render(TEXT_BUDGET.saturating_sub(text.len())));
        (text + &diff.unwrap_or_default()).into()
    }
}

impl Given {
    /// Whether a protected path may be changed is asked only of the winner. One that policy denies loses.
    fn prepare(self, needs: &mut Vec<Need>, call: &Call) -> Source {
        let files = match self {
            Self::Text(patch) | Self::Named { patch } => {
                carina_patch_native::parse(patch.as_bytes(), None, &call.workspace().root)
                    .map(|plan| plan.files)
            }
            Self::Plan { files } => Ok(files),
        };
        let planned = files.and_then(|files| Planned::new(files, true, call));
        Source::Patch(planned.and_then(|(planned, own)| {
            if let Decision::Denied(refusal) = call.policy().decide(own.clone(), &[]) {
                return Err(refusal);
            }
            needs.extend(own);
            planned.into_plan(call)
        }))
    }
}
