//! `code.search`: the code that best matches a description or a name.

use std::num::NonZeroUsize;

use carina_index::{Coverage, Hit};
use carina_policy::{Capability, Grant, Need};
use carina_schemas::Result;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{cut, service, with_notes};
use crate::pipeline::Call;
use crate::tools::{Bound, Rendered, Tool, files};

const DEFAULT_HITS: usize = 10;
const MAX_HITS: usize = 1000;

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Search {
    query: String,
    path: Option<String>,
    limit: Option<NonZeroUsize>,
}

#[derive(Serialize, JsonSchema)]
pub struct Output {
    /// The best first.
    hits: Vec<Hit>,
    /// The kinds of match that were looked for: `keyword`, and with a model `semantic`.
    kinds: Vec<&'static str>,
    truncated: bool,
    coverage: Coverage,
}

impl Tool for Search {
    const NAME: &str = "code.search";
    const DESCRIPTION: &str =
        "Find code by what it does or by name, ranked. For exact text use search.";
    const CAPABILITIES: &[Capability] = super::CAPABILITIES;
    const READ_ONLY: bool = true;
    type Args = Self;
    type Output = Output;

    fn intent(args: &Self) -> Value {
        super::intent(args)
    }

    fn prepare(args: Self, call: &Call) -> Result<(Self, Vec<Need>)> {
        let (place, needs) = super::scope(call, args.path.as_deref())?;
        Ok((Self { query: super::checked("query", args.query)?, path: Some(place), ..args }, needs))
    }

    fn execute(self, _: &Grant, call: &Call) -> Result<Output> {
        let mut bound = Bound::new(self.limit, DEFAULT_HITS, call);
        bound.items = bound.items.min(MAX_HITS);
        let model = service::model(call)?;
        service::ask(call, |view| {
            let place = self.path.unwrap_or_default();
            let mut hits = view.search(&self.query, &place, model.as_deref(), bound.items + 1)?;
            let truncated = cut(&mut hits, bound, |hit| hit.path.len() + hit.snippet.len() + 16);
            let kinds = ["keyword"].into_iter().chain(model.map(|_| "semantic")).collect();
            Ok(Output { hits, kinds, truncated, coverage: view.coverage().clone() })
        })
    }

    fn outcome(output: &Output) -> Value {
        json!({"hits": output.hits.len(), "complete": output.coverage.complete})
    }

    fn render(output: Output) -> Rendered {
        let hit = |it: &Hit| {
            format!("{}:{}-{}\n{}", files::shown(&it.path), it.start_line, it.end_line, it.snippet)
        };
        let text = with_notes(
            output.hits.iter().map(hit).collect(),
            "no matches",
            output.truncated,
            &output.coverage,
        );
        format!("{text}[matched by: {}]\n", output.kinds.join(", ")).into()
    }
}
