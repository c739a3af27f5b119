//! `plugin`: an installed program that can act only by calling the broker, within its manifest.

use carina_policy::{Capability, Grant, Held, Need};
use carina_schemas::{Error, Result};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use super::command::{Ending, Printed};
use super::{Question, Rendered, Tool, files};
use crate::children::{Guest, Identity};
use crate::conform;
use crate::pipeline::Call;
use crate::plugins::Plugin;
use crate::settings::Settings;
use crate::stamps::digest;

/// Beyond this, a model is told only the plugins' names.
const MAX_USAGE_BYTES: usize = 800;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Args {
    name: String,
    #[serde(default)]
    args: Map<String, Value>,
}

#[derive(Serialize, JsonSchema)]
pub struct Output {
    /// What the plugin printed on stdout: as JSON if it is that, else as text.
    result: Value,
    stderr: String,
    /// Whether the middle of a long output was left out.
    truncated: bool,
    /// -1 after a signal.
    exit_code: i32,
    /// What its calls changed, oldest first. `undo` takes each.
    patch_ids: Vec<String>,
    #[serde(skip)]
    ending: Ending,
    /// The hash of the plugin's content.
    sha256: String,
}

pub struct PluginCall {
    /// Missing if policy denies it, whatever it is.
    plugin: Option<Plugin>,
    arguments: Value,
}

impl Tool for PluginCall {
    const NAME: &str = "plugin";
    const DESCRIPTION: &str = "Run an installed plugin.";
    const CAPABILITIES: &[Capability] = &[Capability::PluginLoad];
    type Args = Args;
    type Output = Output;

    fn unavailable(settings: &Settings) -> Option<Error> {
        settings.config.installed.plugins.is_empty().then(|| {
            Error::new("unknown_plugin", "no plugin is installed")
                .with_hint("the user can run `carina-broker plugin install FOLDER`")
        })
    }

    fn on_offer(settings: &Settings) -> Option<String> {
        let is_possible = |name: &str| !settings.policy.denies(&need(name, ""));
        let plugins =
            settings.config.installed.plugins.iter().filter(|(name, _)| is_possible(name));
        let (names, usages): (Vec<_>, Vec<_>) =
            plugins.map(|(name, plugin)| (&**name, &*plugin.usage)).unzip();
        Some(usages.join("\n"))
            .filter(|usages| usages.len() <= MAX_USAGE_BYTES)
            .or_else(|| Some(names.join(", ")))
    }

    fn intent(args: &Args) -> Value {
        json!({"name": files::logged(&args.name), "args": digest(json!(args.args).to_string())})
    }

    fn prepare(Args { name, args }: Args, call: &Call) -> Result<(Self, Vec<Need>)> {
        let installed = call.settings.config.installed.get(&name)?;
        let (need, mut this) =
            (need(&name, &installed.sha256), Self { plugin: None, arguments: args.into() });
        if !call.policy().denies(&need) {
            let plugin = this.plugin.insert(Plugin::verified(&name, installed)?);
            conform::check(&plugin.manifest.schema, &this.arguments, call)?;
        }
        Ok((this, vec![need]))
    }

    fn question(&mut self, _: &Held, _: &Call) -> Result<Question> {
        let Plugin { manifest, content } =
            self.plugin.as_ref().expect("a denied call is never held");
        Ok(Question::approval(format!(
            "{} {:#}\n\nIts content is {}, and it may use:\n{}",
            manifest.name,
            self.arguments,
            content.sha256,
            manifest.rights()
        )))
    }

    fn execute(self, grant: &Grant, call: &Call) -> Result<Output> {
        let Plugin { manifest, content } = self.plugin.expect("a denied call is never executed");
        let mut mandate = call.mandate().below(call.id)?;
        mandate.add_profile(manifest.profile().into());
        let transactions = mandate.collect_transactions();
        let mut guest = Guest::new(format!("plugin-{}", manifest.name), manifest.command, call)?;
        content.copy_into(&guest.work_dir())?;
        guest.stdin = format!("{}\n", self.arguments).into();
        if let Some(timeout_ms) = manifest.timeout_ms {
            guest.timeout_ms = timeout_ms.get().min(call.policy().limits().max_timeout_ms);
        }
        let identity =
            Identity { session: call.session.clone(), mandate, waits: call.request().wait_ms > 0 };
        let Printed { stdout, stderr, truncated, ending, .. } =
            guest.run(identity, Self::NAME, grant, call)?;
        let (ending, patch_ids) =
            (ending.expect("a guest is run to its end"), transactions.lock().clone());
        Ok(Output {
            result: serde_json::from_str(&stdout).unwrap_or_else(|_| stdout.into()),
            stderr,
            truncated,
            exit_code: ending.exit_code,
            patch_ids,
            ending,
            sha256: content.sha256,
        })
    }

    fn outcome(output: &Output) -> Value {
        let mut outcome = output.ending.logged();
        outcome["sha256"] = output.sha256.clone().into();
        outcome
    }

    fn failure(Output { ending, .. }: &Output) -> Option<Error> {
        ending.failure().map(|how| Error::new("plugin_failed", format!("the plugin failed: {how}")))
    }

    fn render(Output { result, stderr, ending, patch_ids, .. }: Output) -> Rendered {
        let mut text = result.as_str().map_or_else(|| format!("{result}\n"), str::to_owned);
        if ending.shell_status != 0 {
            text += &format!("{stderr}{}", ending.render());
        }
        (text + &super::change::describe_transactions(&patch_ids)).into()
    }
}

fn need(name: &str, sha256: &str) -> Need {
    Need::Outside {
        capability: Capability::PluginLoad,
        name: name.to_owned(),
        pin: sha256.to_owned(),
    }
}
