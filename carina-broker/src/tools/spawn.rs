//! `spawn`: declared agents, each on its own task in a child session.

use std::fmt::Write;

use carina_policy::{Capability, Grant, Held, Need};
use carina_schemas::call::Status;
use carina_schemas::{Error, Result};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{Question, Rendered, TEXT_BUDGET, Tool, bound, change, files, invalid};
use crate::children::{Agent, Assignment, Child};
use crate::pipeline::Call;
use crate::settings::Settings;
use crate::stamps::digest;
use crate::threads::each_at_once;

const MAX_AT_ONCE: usize = 16;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Args {
    agent: Option<String>,
    task: Option<String>,
    /// To run at once
    #[serde(default)]
    tasks: Vec<Task>,
    /// Narrows the children's rights, e.g. read-only
    profile: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(untagged, deny_unknown_fields, expecting = "a task's text, or {agent, task}")]
enum Task {
    Text(String),
    Own { agent: Option<String>, task: String },
}

#[derive(Serialize, JsonSchema)]
pub struct Output {
    /// In the order of the tasks. The call fails if one of them did.
    children: Vec<Child>,
}

pub struct Spawn(Vec<Assignment>);

impl Args {
    /// Each task, with its agent.
    fn tasks(&self) -> impl Iterator<Item = (Option<&String>, &String)> {
        let listed = self.tasks.iter().map(|task| match task {
            Task::Text(task) => (self.agent.as_ref(), task),
            Task::Own { agent, task } => (agent.as_ref().or(self.agent.as_ref()), task),
        });
        self.task.iter().map(|task| (self.agent.as_ref(), task)).chain(listed)
    }
}

impl Tool for Spawn {
    const NAME: &str = "spawn";
    const DESCRIPTION: &str = "Give tasks to other agents, in parallel, and get their answers. They have at most your rights.";
    const CAPABILITIES: &[Capability] = &[Capability::SubagentSpawn];
    type Args = Args;
    type Output = Output;

    fn unavailable(settings: &Settings) -> Option<Error> {
        settings.config.agents.is_empty().then(|| {
            Error::new("unknown_agent", "no agent is declared")
                .with_hint("the operator declares agents under [agents.NAME] in config.toml")
        })
    }

    fn on_offer(settings: &Settings) -> Option<String> {
        let agents = settings.config.agents.iter().map(|(name, agent)| match &agent.description {
            Some(description) => format!("{name} ({description})"),
            None => name.clone(),
        });
        Some(format!("Agents: {}", agents.collect::<Vec<_>>().join(", ")))
    }

    fn intent(args: &Args) -> Value {
        let tasks: Vec<_> = args.tasks().take(MAX_AT_ONCE).map(|(_, task)| digest(task)).collect();
        let agent = args.tasks().find_map(|(agent, _)| agent).map(|agent| files::logged(agent));
        json!({"agent": agent, "tasks": tasks, "profile": args.profile.as_deref().map(files::logged)})
    }

    fn prepare(args: Args, call: &Call) -> Result<(Self, Vec<Need>)> {
        if args.task.is_some() != args.tasks.is_empty() {
            return Err(invalid("give either task or tasks"));
        }
        if args.tasks.len() > MAX_AT_ONCE {
            return Err(Error::new(
                "too_many_children",
                format!("one call takes at most {MAX_AT_ONCE} tasks"),
            ));
        }
        call.mandate().below(call.id)?;
        let (mut assignments, mut needs) = (Vec::new(), Vec::new());
        for (agent, task) in args.tasks() {
            let name = agent.ok_or_else(|| invalid("a task needs an agent"))?;
            let agent = Agent::find(name, args.profile.as_deref(), call)?;
            needs.extend(Some(agent.need()).filter(|need| !needs.contains(need)));
            assignments.push(agent.assign(task.clone())?);
        }
        Ok((Self(assignments), needs))
    }

    fn question(&mut self, _: &Held, _: &Call) -> Result<Question> {
        let each =
            self.0.iter().map(|Assignment { agent, task }| format!("{}{task}", agent.describe()));
        Ok(Question::approval(each.collect::<Vec<_>>().join("\n\n")))
    }

    fn execute(self, grant: &Grant, call: &Call) -> Result<Output> {
        call.mandate().admit_children(self.0.len())?;
        let children = each_at_once(self.0, |assignment| assignment.run(Self::NAME, grant, call));
        call.cancel().check()?;
        Ok(Output { children })
    }

    fn outcome(output: &Output) -> Value {
        let logged = |child: &Child| json!({"session_id": child.session_id, "status": child.status, "exit_code": child.exit_code, "answer": digest(&child.answer)});
        json!({"children": output.children.iter().map(logged).collect::<Vec<_>>()})
    }

    fn failure(output: &Output) -> Option<Error> {
        let mut errors = output.children.iter().filter_map(|child| child.error.clone());
        let mut first = Error::from(errors.next()?);
        if output.children.len() > 1 {
            first.message = format!(
                "{} of {} children failed; the first: {}",
                errors.count() + 1,
                output.children.len(),
                first.message
            );
        }
        Some(first)
    }

    fn render(output: Output) -> Rendered {
        let (mut text, share) = (String::new(), TEXT_BUDGET / output.children.len());
        for (number, child) in (1..).zip(&output.children) {
            let state = child.error.as_ref().map_or("completed", |error| &error.message);
            let _ = writeln!(text, "[child {number}, {}: {state}]", child.agent);
            text += &change::describe_transactions(&child.patch_ids);
            let complaints = if child.status == Status::Completed { "" } else { &child.stderr };
            let said = [child.answer.trim_end(), complaints.trim_end()].join("\n");
            let _ = writeln!(text, "{}", bound::ends(said.trim(), share));
        }
        text.into()
    }
}
