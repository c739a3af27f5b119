//! `ask_user`: a question that takes the same routes to the operator as an approval.

use carina_policy::{Capability, Grant, Held, Need, Verdict};
use carina_schemas::call::{Choice, PendingKind};
use carina_schemas::{Error, Result};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{Question, Rendered, Tool, invalid};
use crate::pipeline::Call;
use crate::settings::Settings;

const MAX_OPTIONS: usize = 20;
const MAX_QUESTION_BYTES: usize = 16_000;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct AskUser {
    prompt: String,
    #[serde(default)]
    options: Vec<Choice>,
}

#[derive(Serialize, JsonSchema)]
pub struct Output {
    /// The chosen option's value, or the operator's own words.
    value: String,
}

impl Tool for AskUser {
    const NAME: &str = "ask_user";
    const DESCRIPTION: &str = "Ask the user a question, with options or for free text.";
    const CAPABILITIES: &[Capability] = &[];
    const READ_ONLY: bool = true;
    type Args = Self;
    type Output = Output;

    fn unavailable(settings: &Settings) -> Option<Error> {
        let judgement = settings.policy.explain(&Need::Answer);
        (judgement.verdict == Verdict::Denied).then(|| judgement.refusal("ask the operator"))
    }

    fn intent(args: &Self) -> Value {
        let values: Vec<_> = args
            .options
            .iter()
            .take(MAX_OPTIONS)
            .map(|option| super::files::logged(&option.value))
            .collect();
        json!({"prompt": super::files::logged(&args.prompt), "options": values})
    }

    fn prepare(args: Self, _: &Call) -> Result<(Self, Vec<Need>)> {
        let Self { prompt, options } = &args;
        if prompt.trim().is_empty() {
            return Err(invalid("prompt is empty"));
        }
        if options.len() > MAX_OPTIONS
            || json!([prompt, options]).to_string().len() > MAX_QUESTION_BYTES
        {
            return Err(invalid(format!(
                "a question has at most {MAX_OPTIONS} options and {MAX_QUESTION_BYTES} bytes"
            )));
        }
        if options
            .iter()
            .enumerate()
            .any(|(at, option)| options[..at].iter().any(|earlier| earlier.value == option.value))
        {
            return Err(invalid("two options have the same value"));
        }
        Ok((args, vec![Need::Answer]))
    }

    fn question(&mut self, _: &Held, _: &Call) -> Result<Question> {
        Ok(Question {
            kind: PendingKind::Question,
            options: self.options.clone(),
            ..Question::approval(self.prompt.clone())
        })
    }

    fn execute(self, _: &Grant, call: &Call) -> Result<Output> {
        Ok(Output { value: call.answer.clone().expect("a question is granted only by its answer") })
    }

    fn outcome(_: &Output) -> Value {
        // The answer stands in the `OperatorDecision` event that has this call's decision id.
        Value::Null
    }

    fn render(output: Output) -> Rendered {
        output.value.into()
    }
}
