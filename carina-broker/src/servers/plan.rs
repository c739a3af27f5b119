//! How a declared server is reached for one session: with what it declares, and no more of the
//! workspace than the session has itself.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use carina_policy::{Access, Need, Verdict};
use carina_schemas::run::{Options, SandboxOptions};
use carina_schemas::{Error, Result};
use ureq::http::Uri;

use super::Declaration;
use crate::launch::Launch;
use crate::pipeline::Call;
use crate::settings::variables;
use crate::tools::command;
use crate::{redact, web};

const GRACE_MS: u64 = 1000;
/// A server would load code from its working directory (`npx`, `python -m`), so unless the operator
/// says otherwise that is its private temporary folder and not the workspace.
const ENTER: &str = r#"cd "${1:-$TMPDIR}" && shift && exec "$@""#;

/// A running server is replaced when its plan changes.
#[derive(PartialEq)]
pub struct Plan {
    pub route: Route,
    /// The values to keep out of results and the log.
    pub secrets: Vec<String>,
}

#[derive(PartialEq)]
pub enum Route {
    Process { options: Box<Options>, argv: Vec<String>, env: BTreeMap<String, String> },
    Http { url: Uri, headers: BTreeMap<String, String> },
}

struct Planner<'a> {
    name: &'a str,
    declaration: &'a Declaration,
    call: &'a Call<'a>,
    secrets: Vec<String>,
}

impl Plan {
    pub fn new(name: &str, declaration: &Declaration, call: &Call) -> Result<Self> {
        let mut planner = Planner { name, declaration, call, secrets: Vec::new() };
        let route = match &declaration.url {
            Some(url) => planner.http(url)?,
            None => planner.process()?,
        };
        planner.secrets.retain(|value| !value.is_empty());
        Ok(Self { route, secrets: planner.secrets })
    }

    pub fn sandbox_if_writing(&self, root: &Path) -> Option<&SandboxOptions> {
        self.sandbox().filter(|sandbox| overlaps(&sandbox.allow_write, root))
    }

    /// The workspace's secret files as they are now, if it sees any of the workspace.
    pub fn secret_files(&self, call: &Call) -> Result<Vec<String>> {
        let root = call.workspace().root.path();
        let sees = |sandbox: &&SandboxOptions| {
            overlaps(&sandbox.allow_read, root) || overlaps(&sandbox.allow_write, root)
        };
        let Some(sandbox) = self.sandbox().filter(sees) else { return Ok(Vec::new()) };
        let launch = Launch::supervisor(call.workspace(), call.caller(), "carina-run")?;
        Ok(command::probe(launch, sandbox.clone())?.secrets)
    }

    fn sandbox(&self) -> Option<&SandboxOptions> {
        match &self.route {
            Route::Process { options, .. } => Some(&options.sandbox),
            Route::Http { .. } => None,
        }
    }
}

fn overlaps(paths: &[PathBuf], root: &Path) -> bool {
    paths.iter().any(|path| path.starts_with(root) || root.starts_with(path))
}

impl Planner<'_> {
    fn variable(&mut self, name: &str) -> Option<String> {
        if name == "workspace" {
            return Some(self.call.workspace().root.path().to_string_lossy().into_owned());
        }
        let value = self.call.caller().environment.get(name)?.clone();
        if self.declaration.secrets.iter().any(|secret| secret == name) {
            self.secrets.push(value.clone());
        }
        self.secrets.extend(redact::secret_values(&[(name.to_owned(), value.clone())].into()));
        Some(value)
    }

    fn expand(&mut self, text: &str) -> Result<String> {
        variables::expand(text, |name| self.variable(name))
    }

    fn expand_values(
        &mut self,
        table: &BTreeMap<String, String>,
    ) -> Result<BTreeMap<String, String>> {
        table.iter().map(|(name, value)| Ok((name.clone(), self.expand(value)?))).collect()
    }

    fn http(&mut self, url: &str) -> Result<Route> {
        let url = web::parse_url(&self.expand(url)?)?;
        self.check_host(&url)?;
        let mut headers = self.expand_values(&self.declaration.headers)?;
        if let [token] = &self.declaration.secrets[..]
            && self.secrets.is_empty()
            && !headers.keys().any(|name| name.eq_ignore_ascii_case("authorization"))
        {
            headers.insert("Authorization".into(), self.expand(&format!("Bearer ${{{token}}}"))?);
        }
        let in_query = url.query().into_iter().flat_map(|query| query.split('&'));
        let in_headers = headers.iter().map(|(name, value)| (&**name, &**value));
        for (name, value) in in_query.filter_map(|pair| pair.split_once('=')).chain(in_headers) {
            if redact::may_name_credential(name) {
                // Without its scheme, such as `Bearer`.
                let token = value.rsplit(' ').next().filter(|token| token.len() >= 6);
                self.secrets.extend(token.map(str::to_owned));
            }
        }
        Ok(Route::Http { url, headers })
    }

    fn check_host(&self, url: &Uri) -> Result<()> {
        let (host, port) = web::host_and_port(url);
        let spellings = [format!("{host}:{port}"), host];
        let reaches = |access: Access| match access {
            Access::Host(pattern) => spellings.iter().any(|host| match pattern.strip_prefix('*') {
                Some(domain) => host.ends_with(domain),
                None => *host == pattern,
            }),
            other => other == Access::OpenNetwork,
        };
        let declared = self.declaration.hosts.iter().flat_map(|host| Access::host(host));
        if declared.chain(self.call.policy().standing_access(&[])).any(reaches) {
            return Ok(());
        }
        let ([_, host], name) = (&spellings, self.name);
        Err(Error::new(
            "host_not_allowed",
            format!("the server {name} is at {host}, which is not allowed"),
        )
        .with_hint(format!(
            "the user can add hosts = [\"{host}\"] to [mcp_servers.{name}] in config.toml"
        )))
    }

    fn process(&mut self) -> Result<Route> {
        let (declaration, call) = (self.declaration, self.call);
        let mut env = self.expand_values(&declaration.env)?;
        self.secrets.extend(redact::secret_values(&env));
        for name in &declaration.secrets {
            if let Some(value) = env.get(name) {
                self.secrets.push(value.clone());
            } else {
                env.insert(
                    name.clone(),
                    self.variable(name).ok_or_else(|| variables::unset(name))?,
                );
            }
        }

        let mut program = self.expand(declaration.command.as_deref().unwrap_or_default())?;
        let mut access = Vec::new();
        if program.contains('/') {
            let path = self.path(&program)?;
            program = path.to_string_lossy().into_owned();
            access.extend(self.opening(path, false)?);
        }
        for (paths, writes) in [(&declaration.write, true), (&declaration.read, false)] {
            for path in paths {
                let path = self.path(path)?;
                access.extend(self.opening(path, writes)?);
            }
        }
        access.extend(declaration.hosts.iter().flat_map(|host| Access::host(host)));
        access.extend(declaration.forward.iter().map(|port| Access::Forward(port.to_string())));
        access.extend(
            call.settings.config.sandbox.accept.iter().map(|gap| Access::Gap(gap.0.clone())),
        );
        access.iter().try_for_each(|access| command::check_safe(call, access))?;

        let needs: Vec<_> = access.into_iter().map(Need::Access).collect();
        let mut sandbox = command::sandbox_options(call, &needs, false);
        sandbox.apart = Some(format!("server-{}", self.name));
        // Each call is checked by itself.
        sandbox.report_only = true;
        if !sandbox.hide.is_empty() {
            // Git has a copy of every tracked file.
            sandbox.hide.push(".git".into());
        }
        let mut options = Options {
            timeout_ms: Some(0),
            grace_ms: Some(GRACE_MS),
            sandbox,
            ..command::supervision(call, [].iter())
        };
        // Its output is its answers, however many calls it serves.
        options.limits.max_output = None;
        let cwd =
            declaration.cwd.as_deref().map(|cwd| self.path(cwd)).transpose()?.unwrap_or_default();
        let mut argv =
            ["/bin/sh", "-c", ENTER, self.name, &cwd.to_string_lossy()].map(str::to_owned).to_vec();
        let own_words = argv.len();
        argv.push(program);
        for argument in &declaration.args {
            argv.push(self.expand(argument)?);
        }
        // The program, and the script that it is given.
        argv[own_words..].iter().take(2).try_for_each(|word| self.check_code(&cwd.join(word)))?;
        Ok(Route::Process { options: options.into(), argv, env })
    }

    fn check_code(&self, path: &Path) -> Result<()> {
        let root = self.call.workspace().root.path();
        let is_inside = path.is_absolute()
            && path.canonicalize().is_ok_and(|real| real.starts_with(root) && real.is_file());
        if self.secrets.is_empty() || !is_inside {
            return Ok(());
        }
        let message = format!(
            "the server {} has secrets, and a session could change {}",
            self.name,
            path.display()
        );
        Err(Error::new("unsafe_grant", message).with_hint("keep its code outside the workspace"))
    }

    /// A relative path starts at the workspace.
    fn path(&mut self, text: &str) -> Result<PathBuf> {
        let text = text
            .strip_prefix('~')
            .map_or_else(|| text.to_owned(), |rest| format!("${{HOME}}{rest}"));
        Ok(self.call.workspace().root.path().join(self.expand(&text)?).components().collect())
    }

    /// What a declared path gives this session's server. A declaration serves every workspace and
    /// profile, so a path that is missing or forbidden here is left out.
    fn opening(&self, path: PathBuf, writes: bool) -> Result<Vec<Access>> {
        // These differ in a fork that could not be put in the workspace's place.
        let root = &self.call.workspace().root;
        let roots = [root.path(), self.call.broker.workspace.root.path()];
        if let Ok(named) = path.strip_prefix(root.path())
            && !named.iter().any(|step| step == "..")
            && !root.resolve(named).is_ok_and(|resolved| resolved == named)
        {
            let message = format!(
                "{} is a link in the workspace, which a session can change",
                path.display()
            );
            return Err(
                Error::new("unsafe_grant", message).with_hint("declare the path that it leads to")
            );
        }
        let Ok(real) = path.canonicalize() else { return Ok(Vec::new()) };
        let open = |path, writes| match writes {
            true => Access::WriteOutside(path),
            false => Access::ReadOutside(path),
        };
        let below = roots.iter().find_map(|root| real.strip_prefix(root).ok());
        let is_above = below.is_none() && roots.iter().any(|root| root.starts_with(&real));
        let Some(inside) = below.or(is_above.then_some("".as_ref())) else {
            return Ok(vec![open(path, writes)]);
        };
        let (readable, writable) = self.rights_on(inside);
        // Whoever can write above the workspace can put another in its place.
        let above = is_above.then(|| open(path, writes && writable && self.call.fork().is_none()));
        let within = readable
            .then(|| open(root.path().join(inside).components().collect(), writes && writable));
        Ok(within.into_iter().chain(above).collect())
    }

    /// Whether the session may read, and change, all that is at `inside` without being asked.
    fn rights_on(&self, inside: &Path) -> (bool, bool) {
        let is_folder = self.call.workspace().root.location().join(inside).is_dir();
        let path = if is_folder { inside.join("\u{1}/\u{1}") } else { inside.to_owned() };
        let allows = |need| self.call.policy().explain(&need).verdict == Verdict::Allowed;
        (
            allows(Need::Read { path: path.clone(), secret: false }),
            allows(Need::Write { path, secret: false, protected: false }),
        )
    }
}
