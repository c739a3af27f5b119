//! `code.map`: the workspace's most relevant symbols, within a budget.

use carina_policy::{Capability, Grant, Need};
use carina_schemas::Result;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::service;
use crate::pipeline::Call;
use crate::tools::{Rendered, Tool, invalid};

const DEFAULT_TOKENS: usize = 1024;
const MAX_TOKENS: usize = 100_000;

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Map {
    tokens: Option<usize>,
    /// A path or symbol
    focus: Option<String>,
}

impl Tool for Map {
    const NAME: &str = "code.map";
    const DESCRIPTION: &str = "An overview of the code: its most used symbols, by file.";
    const CAPABILITIES: &[Capability] = super::CAPABILITIES;
    const READ_ONLY: bool = true;
    type Args = Self;
    type Output = carina_index::Map;

    fn intent(args: &Self) -> Value {
        super::intent(args)
    }

    fn prepare(args: Self, call: &Call) -> Result<(Self, Vec<Need>)> {
        if args.tokens.is_some_and(|tokens| !(1..=MAX_TOKENS).contains(&tokens)) {
            return Err(invalid(format!("tokens must be from 1 to {MAX_TOKENS}")));
        }
        let (focus, needs) = super::scope(call, args.focus.as_deref())?;
        Ok((Self { focus: Some(focus), ..args }, needs))
    }

    fn execute(self, _: &Grant, call: &Call) -> Result<Self::Output> {
        let tokens = self.tokens.unwrap_or(DEFAULT_TOKENS);
        service::with_index(call, |index, viewer| {
            index.view(viewer, true)?.map(tokens, self.focus.as_deref())
        })
    }

    fn outcome(output: &Self::Output) -> Value {
        json!({"tokens": output.tokens, "complete": output.coverage.complete})
    }

    fn render(output: Self::Output) -> Rendered {
        output.text.into()
    }
}
