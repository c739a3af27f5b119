//! The operator's settings and the workspace's own, turned into a session's policy.

mod agents;
mod config;
mod trust;
pub mod variables;

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use carina_policy::{Access, BuiltIn, Policy, Profile, ProfileFile};
use carina_schemas::{Context, Error, Result};
use encoding_rs_io::DecodeReaderBytesBuilder;

pub use agents::AgentDeclaration;
pub use config::{Config, FILE_NAME as CONFIG_FILE, Gap};
pub use trust::Trusted;

use crate::plugins::Registry;
use crate::protocol::Hello;
use crate::workspace::Workspace;

pub const WORKSPACE_PROFILE: &str = ".carina/profile.toml";
const MAX_FILE_BYTES: u64 = 1 << 20;

pub struct Settings {
    pub config: Config,
    pub policy: Policy,
}

/// The text of every file that settings come from. They are read for each call, so that an edit
/// counts at once, and parsed only when they differ.
#[derive(PartialEq)]
pub struct Sources {
    config: Option<Source>,
    profile: ProfileSource,
    /// The workspace's own profile, and whether the operator trusts this content.
    own: Option<(Source, bool)>,
    installed: Registry,
    home: PathBuf,
    root: PathBuf,
}

#[derive(PartialEq)]
enum ProfileSource {
    BuiltIn(BuiltIn),
    Custom(String, Source),
}

#[derive(PartialEq)]
pub struct Source {
    pub path: PathBuf,
    pub text: String,
}

impl Settings {
    pub fn new(policy: Policy, config: Config) -> Self {
        let accepted: Vec<_> =
            config.sandbox.accept.iter().map(|gap| Access::Gap(gap.0.clone())).collect();
        Self { policy: policy.widened(&accepted), config }
    }

    pub fn load(workspace: &Workspace, hello: &Hello) -> Result<Self> {
        Sources::read(workspace, hello)?.parse()
    }
}

impl Sources {
    pub fn read(workspace: &Workspace, hello: &Hello) -> Result<Self> {
        let profile = match hello.profile.parse() {
            Ok(built_in) => ProfileSource::BuiltIn(built_in),
            Err(()) => {
                ProfileSource::Custom(hello.profile.clone(), custom_profile(workspace, hello)?)
            }
        };
        let own = match Source::of_workspace(workspace, WORKSPACE_PROFILE.as_ref())? {
            Some(source) => Some((Trusted::load(workspace)?.contains(&source), source)),
            None => None,
        };
        Ok(Self {
            config: Source::of_operator(workspace, &hello.config_dir.join(config::FILE_NAME))?,
            profile,
            own: own.map(|(trusted, source)| (source, trusted)),
            installed: Registry::load(&workspace.state_home)?,
            root: workspace.root.path().to_owned(),
            home: hello.home().map(PathBuf::from).unwrap_or_default(),
        })
    }

    fn profile_file(&self, Source { path, text }: &Source) -> Result<ProfileFile> {
        let tools: Vec<_> = crate::tools::ALL.iter().map(|tool| tool.name).collect();
        let file = ProfileFile::parse(&path.to_string_lossy(), text, &tools, &self.home)?;
        // Taken from the workspace's top, as every glob is, this would quietly match nothing.
        if let Some(glob) = file.globs().find(|glob| {
            Path::new(glob).starts_with(&self.root) && !self.root.join(&glob[1..]).exists()
        }) {
            let line = text.lines().position(|line| line.contains(glob)).unwrap_or(0) + 1;
            let message = format!(
                "{}, line {line}: {glob:?} must be relative to the workspace",
                path.display()
            );
            return Err(Error::new("invalid_settings", message));
        }
        Ok(file)
    }

    pub fn parse(&self) -> Result<Settings> {
        let mut config = Config::parse(self.config.as_ref())?;
        config.installed = self.installed.clone();
        let profile = match &self.profile {
            ProfileSource::BuiltIn(built_in) => Profile::from(*built_in),
            ProfileSource::Custom(name, source) => {
                let file = self.profile_file(source)?;
                let base = file.extends().unwrap_or_default();
                file.apply(name.clone(), base.into())
            }
        };
        let mut policy = Policy::from(profile.clone());
        if let Some((source, trusted)) = &self.own {
            let file = self.profile_file(source)?;
            let base = file.extends().map(|base| {
                Policy::from(file.clone().apply(WORKSPACE_PROFILE.into(), base.into()))
            });
            let adjusted = Policy::from(file.apply(WORKSPACE_PROFILE.into(), profile));
            // A session that was started read-only stays so, whatever is trusted.
            policy =
                if *trusted && policy.may_write() { adjusted } else { policy.intersect(adjusted) };
            policy = base.into_iter().fold(policy, Policy::intersect);
        }
        Ok(Settings::new(policy, config))
    }
}

impl Source {
    /// A file of the workspace, which a session may have written.
    pub fn of_workspace(workspace: &Workspace, relative: &Path) -> Result<Option<Self>> {
        let resolved = workspace.root.resolve(relative)?;
        Self::read(workspace.root.path().join(&resolved), workspace.open_file(&resolved))
    }

    /// A file that the operator named. If it lies where a session could change it, it counts only
    /// as it was when first used.
    fn of_operator(workspace: &Workspace, path: &Path) -> Result<Option<Self>> {
        let Some(mut source) =
            Self::read(path.to_owned(), File::open(path).context(path.display()))?
        else {
            return Ok(None);
        };
        if let Ok(inside) =
            workspace.root.resolve_entry(path).or_else(|_| workspace.root.resolve(path))
        {
            source.path = workspace.root.path().join(inside);
            Trusted::load(workspace)?.pin(&source)?;
        }
        Ok(Some(source))
    }

    pub fn read(path: PathBuf, opened: Result<File>) -> Result<Option<Self>> {
        let file = match opened {
            Err(error) if matches!(&*error.code, "not_found" | "not_a_directory") => {
                return Ok(None);
            }
            opened => opened?,
        };
        let mut text = String::new();
        let decoded = DecodeReaderBytesBuilder::new().strip_bom(true).build(file);
        decoded.take(MAX_FILE_BYTES + 1).read_to_string(&mut text).context(path.display())?;
        if text.len() as u64 > MAX_FILE_BYTES {
            return Err(Error::new("too_large", format!("{} is over 1 MiB", path.display())));
        }
        Ok(Some(Self { path, text }))
    }
}

/// What the profile `name` allows in this workspace.
pub fn named_policy(workspace: &Workspace, hello: &Hello, name: &str) -> Result<Policy> {
    Settings::load(workspace, &Hello { profile: name.to_owned(), ..hello.clone() })
        .map(|settings| settings.policy)
}

/// The profile to use when none is named.
pub fn default_profile(workspace: &Workspace, config_dir: &Path) -> Result<String> {
    let config = Config::parse(
        Source::of_operator(workspace, &config_dir.join(config::FILE_NAME))?.as_ref(),
    )?;
    Ok(config.profile.unwrap_or_else(|| BuiltIn::default().name().to_owned()))
}

fn custom_profile(workspace: &Workspace, hello: &Hello) -> Result<Source> {
    let name = Path::new(&hello.profile);
    let path = if name.is_absolute() {
        name.to_owned()
    } else {
        hello.config_dir.join(format!("profiles/{}.toml", hello.profile))
    };
    Source::of_operator(workspace, &path)?.ok_or_else(|| {
        let built_in = BuiltIn::ALL.map(BuiltIn::name).join(", ");
        Error::new("unknown_profile", format!("there is no profile {}", hello.profile))
            .with_hint(format!("use one of {built_in}, or write {}", path.display()))
    })
}
