//! A workflow's file, checked as far as it can be before anything runs.

use std::collections::{BTreeSet, HashMap};

use carina_schemas::{Error, Result};
use petgraph::algo::kosaraju_scc;
use petgraph::graph::{DiGraph, NodeIndex};
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::template::{self, Outputs};
use super::{Workflow, shell};
use crate::children::Agent;
use crate::pipeline::Call;
use crate::stamps;
use crate::tools::{self, Declaration, Tool};

const FORMAT_VERSION: u32 = 1;
const MAX_STEPS: usize = 1000;
/// What refers to the task that a run is given, unless a step has this id.
pub const TASK: &str = "task";

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct File {
    version: Option<u32>,
    /// These two are for people. A workflow is called by the name of its file.
    #[serde(rename = "name")]
    _name: Option<String>,
    #[serde(rename = "description")]
    _description: Option<String>,
    steps: Vec<Written>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Written {
    id: String,
    #[serde(default)]
    needs: Vec<String>,
    when: Option<Value>,
    tool: Option<String>,
    args: Option<Map<String, Value>>,
    agent: Option<String>,
    task: Option<String>,
}

pub struct Step {
    pub id: String,
    /// Positions in the plan: the steps that it lists, and those that it refers to.
    pub needs: BTreeSet<usize>,
    pub when: Option<Condition>,
    pub tool: &'static Declaration,
    pub arguments: Value,
    /// Whether its output is its one child's.
    pub is_agent: bool,
}

/// It is split before values are put in, so no value can change its form.
pub struct Condition {
    value: String,
    other: Option<String>,
    negated: bool,
}

pub fn parse(origin: &str, text: &str, has_task: bool, call: &Call) -> Result<Vec<Step>> {
    let wrong = |message: String| Error::new("invalid_workflow", format!("{origin}: {message}"));
    let file: File = jsonc_parser::parse_to_serde_value(text, &Default::default())
        .map_err(|cause| wrong(cause.to_string()))?;
    if file.version.is_some_and(|version| version != FORMAT_VERSION) {
        return Err(wrong(format!("this release reads version {FORMAT_VERSION}")));
    }
    if !(1..=MAX_STEPS).contains(&file.steps.len()) {
        return Err(wrong(format!("a workflow has from 1 to {MAX_STEPS} steps")));
    }
    let mut positions = HashMap::new();
    for (position, Written { id, .. }) in file.steps.iter().enumerate() {
        if !stamps::is_plain_name(id) {
            return Err(wrong(format!(
                "step {}: an id has up to 64 letters, digits, `-` and `_`",
                position + 1
            )));
        }
        if positions.insert(id.clone(), position).is_some() {
            return Err(wrong(format!("two steps have the id {id}")));
        }
    }
    let check = |written: Written| {
        let id = written.id.clone();
        written
            .check(&positions, has_task, call)
            .map_err(|mistake| wrong(format!("step {id}: {mistake}")))
    };
    let steps: Vec<_> = file.steps.into_iter().map(check).collect::<Result<_>>()?;
    match cycle(&steps) {
        Some(ids) => Err(wrong(format!("these steps form a cycle: {}", ids.join(", ")))),
        None => Ok(steps),
    }
}

impl Written {
    fn check(
        self,
        positions: &HashMap<String, usize>,
        has_task: bool,
        call: &Call,
    ) -> Result<Step, String> {
        let is_agent = self.agent.is_some();
        let (tool, mut arguments) = match (self.tool, self.args, self.agent, self.task) {
            (Some(tool), arguments, None, None) => (tool, arguments.unwrap_or_default()),
            (None, None, Some(agent), Some(task)) => {
                Agent::find(&agent, None, call).map_err(|error| error.to_string())?;
                (
                    "spawn".into(),
                    Map::from_iter([("agent".into(), agent.into()), ("task".into(), task.into())]),
                )
            }
            _ => return Err("give either tool and args, or agent and task".into()),
        };
        let tool = tools::find(&tool).map_err(|error| error.to_string())?;
        if tool.name == Workflow::NAME {
            return Err("a step cannot be a workflow".into());
        }
        shell::lift(&mut arguments)?;
        let arguments = Value::Object(arguments);
        check_arguments(tool, &arguments)?;

        let unknown = |name: &str| format!("no step has the id {name:?}");
        let listed =
            self.needs.iter().map(|name| positions.get(name).copied().ok_or_else(|| unknown(name)));
        let mut needs = listed.collect::<Result<BTreeSet<_>, _>>()?;
        for name in template::names(&arguments)
            .into_iter()
            .chain(self.when.iter().flat_map(template::names))
        {
            match positions.get(name) {
                Some(position) => _ = needs.insert(*position),
                None if name == TASK && has_task => {}
                None if name == TASK => {
                    return Err("it uses ${task}, and this run was given no task".into());
                }
                None => {
                    return Err(format!(
                        "{}; for a plain ${{{name}}}, write $${{{name}}}",
                        unknown(name)
                    ));
                }
            }
        }
        let when = self.when.map(Condition::parse).transpose()?;
        Ok(Step { id: self.id, needs, when, tool, arguments, is_agent })
    }
}

/// A reference has no type yet, so where one stands only the argument's name is checked.
fn check_arguments(tool: &Declaration, arguments: &Value) -> Result<(), String> {
    let Err(error) = (tool.parse)(arguments.to_string().as_bytes()) else { return Ok(()) };
    let blamed = error.message.split([':', '.', '[']).next().unwrap_or_default();
    let may_fit =
        !template::names(&arguments[blamed]).is_empty() && !error.message.contains("unknown field");
    if may_fit { Ok(()) } else { Err(error.to_string()) }
}

fn cycle(steps: &[Step]) -> Option<Vec<&str>> {
    let mut graph = DiGraph::<(), ()>::new();
    steps.iter().for_each(|_| _ = graph.add_node(()));
    for (position, step) in steps.iter().enumerate() {
        graph.extend_with_edges(
            step.needs.iter().map(|&need| (NodeIndex::new(position), NodeIndex::new(need))),
        );
    }
    let is_cycle =
        |group: &Vec<NodeIndex>| group.len() > 1 || graph.contains_edge(group[0], group[0]);
    let mut group = kosaraju_scc(&graph).into_iter().find(is_cycle)?;
    group.sort();
    Some(group.iter().map(|node| &*steps[node.index()].id).collect())
}

impl Condition {
    fn parse(written: Value) -> Result<Self, String> {
        let text = match written {
            Value::Bool(holds) => {
                return Ok(Self { value: holds.to_string(), other: None, negated: false });
            }
            Value::String(text) => text,
            _ => json!(written).to_string(),
        };
        let operand = |text: &str| {
            let text = text.trim();
            let unquoted = |quote| text.strip_prefix(quote)?.strip_suffix(quote);
            unquoted('"').or_else(|| unquoted('\'')).unwrap_or(text).to_owned()
        };
        let compared = [("==", false), ("!=", true)].into_iter().find_map(|(sign, negated)| {
            let (value, other) = text.split_once(sign)?;
            Some(Self { value: operand(value), other: Some(operand(other)), negated })
        });
        let condition = compared.unwrap_or_else(|| {
            let rest = text.trim().strip_prefix('!');
            Self { value: operand(rest.unwrap_or(&text)), other: None, negated: rest.is_some() }
        });
        let is_reference = template::REFERENCE.replace(&condition.value, "").is_empty();
        let is_simple = condition.other.as_ref().is_none_or(|other| {
            !other.starts_with('=')
                && !["&&", "||", "==", "!="].iter().any(|sign| other.contains(sign))
        });
        if (is_reference && is_simple) || ["true", "false"].contains(&&*text) {
            return Ok(condition);
        }
        Err("write `when` as ${step.field}, !${step.field}, ${step.field} == text or ${step.field} != text".into())
    }

    pub fn holds(&self, outputs: &Outputs) -> Result<bool> {
        let value = outputs.fill_text(&self.value)?;
        let holds = match &self.other {
            Some(other) => value.trim() == outputs.fill_text(other)?.trim(),
            None => !["", "false", "0", "null", "[]", "{}"].contains(&value.trim()),
        };
        Ok(holds != self.negated)
    }
}
