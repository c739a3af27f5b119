//! Calls as OpenTelemetry spans. A span holds names, ids and times: no argument, output or message.

mod exporter;
mod otlp;

use std::collections::BTreeMap;
use std::time::{Duration, SystemTime};

use carina_schemas::call::{CallResult, Status};
use serde::Deserialize;
use sha2::{Digest, Sha256};

pub use exporter::Exporter;
use otlp::Attribute::{Number, Text};

use crate::broker::Broker;
use crate::pipeline::Invocation;
use crate::session::Session;
use crate::settings::variables;
use crate::web::Environment;
use crate::{stamps, tools};

/// `[telemetry]` in config.toml.
#[derive(Clone, PartialEq, Eq, Hash, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Telemetry {
    endpoint: Address,
    #[serde(default)]
    headers: BTreeMap<String, String>,
    #[serde(default)]
    attributes: BTreeMap<String, String>,
}

#[derive(Clone, PartialEq, Eq, Hash, Deserialize)]
#[serde(try_from = "String")]
struct Address(String);

impl Telemetry {
    /// With one caller's values for its variables.
    fn expand(&self, environment: &Environment) -> carina_schemas::Result<Self> {
        let mut expanded = self.clone();
        let Self { endpoint, headers, attributes } = &mut expanded;
        for text in headers.values_mut().chain(attributes.values_mut()).chain([&mut endpoint.0]) {
            *text = variables::expand(text, |name| environment.get(name).cloned())?;
        }
        Ok(expanded)
    }
}

impl TryFrom<String> for Address {
    type Error = String;

    fn try_from(url: String) -> Result<Self, String> {
        // One with a variable in it is checked when that is known.
        match crate::web::parse_url(&url) {
            Err(error) if !url.contains("${") => Err(error.message),
            _ => Ok(Self(url)),
        }
    }
}

/// A call that has ended.
pub struct Ended<'a> {
    pub result: &'a CallResult,
    pub exit_code: Option<i64>,
    pub duration: Duration,
}

/// Queues the call's span, if the settings ask for that.
pub fn export(broker: &Broker, session: &Session, invocation: &Invocation, ended: Ended) {
    let Some(settings) = session.latest_settings(&broker.workspace, invocation.caller) else {
        return;
    };
    let Some(telemetry) = &settings.config.telemetry else { return };
    let telemetry = match telemetry.expand(&invocation.caller.environment) {
        Ok(telemetry) => telemetry,
        Err(error) => return eprintln!("telemetry: {error}"),
    };
    let Ended { result, exit_code, duration } = ended;
    // The name of a tool that does not exist is the caller's own text.
    let tool = tools::find(&result.tool).map_or("unknown", |tool| tool.name);
    let status = stamps::word(&result.status);
    let mut attributes = vec![
        ("gen_ai.operation.name", Text("execute_tool")),
        ("gen_ai.tool.name", Text(tool)),
        ("gen_ai.tool.call.id", Text(&result.call_id)),
        ("session.id", Text(&result.session_id)),
        ("carina.profile", Text(&session.record.profile)),
        ("carina.status", Text(&status)),
        ("carina.decision_id", Text(&result.decision_id)),
    ];
    attributes.extend(result.error.as_ref().map(|error| ("error.type", Text(&error.code))));
    attributes.extend(exit_code.map(|code| ("process.exit.code", Number(code))));

    let (environment, mandate) = (&invocation.caller.environment, invocation.mandate);
    let inherited = environment.get("TRACEPARENT").and_then(|header| trace_parent(header));
    let end = SystemTime::now();
    let span = otlp::Span {
        trace_id: inherited.map_or_else(
            || id("trace", mandate.outermost().unwrap_or(&result.call_id)),
            |(trace, _)| trace,
        ),
        span_id: id("span", &result.call_id),
        parent_id: mandate
            .origin()
            .map(|origin| id("span", origin))
            .or(inherited.map(|(_, span)| span)),
        name: format!("execute_tool {tool}"),
        start: end - duration,
        end,
        attributes,
        failed: matches!(result.status, Status::Failed | Status::Denied),
    };
    broker.state::<Exporter>().push(
        telemetry,
        environment,
        broker.workspace.root.path(),
        span.encode(),
    );
}

/// Made from the call's id, so that a call within another can name that one's span before it ends.
fn id<const N: usize>(kind: &str, call_id: &str) -> [u8; N] {
    let hash = Sha256::digest(format!("{kind} {call_id}"));
    std::array::from_fn(|at| hash[at])
}

/// W3C Trace Context: `version-trace-span-flags`, in which neither id is all zeros.
fn trace_parent(header: &str) -> Option<([u8; 16], [u8; 8])> {
    let mut fields = header.trim().split('-').skip(1);
    let mut next =
        || hex::decode(fields.next()?).ok().filter(|id| id.iter().any(|byte| *byte != 0));
    Some((next()?.try_into().ok()?, next()?.try_into().ok()?))
}
