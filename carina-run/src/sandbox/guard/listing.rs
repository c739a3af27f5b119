//! Finds the few names that matter in a workspace, without reading every folder for every command.

use std::ffi::OsStr;
use std::fs;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::{self, ErrorKind};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{SystemTime, UNIX_EPOCH};

use carina_schemas::run::SandboxOptions;
use carina_schemas::{Context, Result};
use carina_workspace::Globs;
use carina_workspace::protected::is_protected;
use carina_workspace::secrets::looks_secret;
use nix::fcntl::{self, OFlag};
use nix::sys::stat::Mode;
use nix::unistd::geteuid;

use super::remembered::{Folder, HEADER, Remembered, version};
use super::replace;

/// A smaller workspace is read faster than its listing would be.
const WORTH_REMEMBERING: usize = 32;
/// A change within the same tick of a file system's clock would leave the time as it was.
const CLOCK_TICK_SECONDS: i64 = 2;
/// Below a folder whose path is this long, files could not be named to the kernel.
const MAX_PATH: usize = 3800;
/// Installed packages and build output: large, and never where a user keeps a secret.
const SKIPPED: &[&str] = &["node_modules", "site-packages", "dist-packages", "__pycache__"];

/// Only the top project's are ever run, and vendored projects are full of them.
const CI_SETTINGS: &[&str] = &[
    ".github",
    ".gitlab-ci.yml",
    ".circleci",
    ".buildkite",
    ".travis.yml",
    "Jenkinsfile",
    "azure-pipelines.yml",
    "bitbucket-pipelines.yml",
];

// What is notable about a name. The top bit keeps the byte from being zero.
const NOTABLE: u8 = 0x80;
const FOLDER: u8 = 1;
const SECRET: u8 = 2;
const HIDDEN: u8 = 4;
const PROTECTED: u8 = 8;
const GIT: u8 = 16;

/// Absolute paths.
#[derive(Default)]
pub struct Found {
    /// Files and links that are named like credentials.
    pub suspects: Vec<PathBuf>,
    /// What `--hide` matches.
    pub hidden: Vec<PathBuf>,
    /// The user's own folders that cannot be listed. A command could unlock them.
    pub locked: Vec<PathBuf>,
    /// Each comes before those in it.
    pub protected_folders: Vec<PathBuf>,
    pub protected_files: Vec<PathBuf>,
    /// Everything that is named `.git`.
    pub repositories: Vec<PathBuf>,
}

pub struct Lister {
    workspace: PathBuf,
    file: PathBuf,
    hide: Option<Globs>,
    protect: Option<Globs>,
}

impl Lister {
    pub fn new(workspace: &Path, state: &Path, options: &SandboxOptions) -> Result<Self> {
        let globs = |globs: &[String]| (!globs.is_empty()).then(|| Globs::new(globs)).transpose();
        // As a glob, a path in the workspace is still followed when a command moves its folder.
        let anchored = |given: &String| match Path::new(given).strip_prefix(workspace) {
            Ok(inner) if inner != "" => format!("/{}", inner.display()),
            _ => given.clone(),
        };
        let hide: Vec<_> = options.hide.iter().map(anchored).collect();
        let mut rules = DefaultHasher::new();
        (&hide, &options.protect).hash(&mut rules);
        Ok(Self {
            workspace: workspace.into(),
            file: state.join(format!("listing-{:016x}", rules.finish())),
            hide: globs(&hide)?,
            protect: globs(&options.protect)?,
        })
    }

    pub fn list(&self) -> Result<Found> {
        let flags = OFlag::O_PATH | OFlag::O_CLOEXEC;
        let root =
            fcntl::open(&self.workspace, flags, Mode::empty()).context(self.workspace.display())?;
        let old = fs::read(&self.file).unwrap_or_default();
        let mut remembered = Remembered::check(&old, &root);
        let settled =
            SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |now| now.as_secs() as i64)
                - CLOCK_TICK_SECONDS;
        let mut new = Vec::with_capacity(old.len());
        new.extend(HEADER.as_bytes());
        let (mut found, mut folders) = (Found::default(), 0);

        let mut pending = vec![PathBuf::new()];
        while let Some(folder) = pending.pop() {
            let path = folder.as_os_str().as_bytes();
            let known = remembered.unchanged(path);
            let Some(version) =
                known.map(|known| *known.version).or_else(|| version(&root, &folder))
            else {
                continue;
            };
            let read;
            let names = match known {
                Some(known) => known.names,
                None => match self.read(&folder) {
                    Ok(names) => {
                        read = names;
                        &read[..]
                    }
                    Err(cause) if folder.as_os_str().is_empty() => {
                        return Err(cause).context(self.workspace.display());
                    }
                    Err(_) => {
                        let folder = self.workspace.join(&folder);
                        let is_own =
                            folder.metadata().is_ok_and(|about| about.uid() == geteuid().as_raw());
                        found.locked.extend(is_own.then_some(folder));
                        continue;
                    }
                },
            };
            if i64::from_le_bytes(version[0]) < settled {
                folders += 1;
                Folder { path, version: &version, names }.append_to(&mut new);
            }
            for entry in names.split(|&byte| byte == 0) {
                if let [notes, name @ ..] = entry {
                    let path = folder.join(OsStr::from_bytes(name));
                    found.file(&self.workspace, &path, *notes);
                    pending.extend((notes & (FOLDER | HIDDEN | GIT) == FOLDER).then_some(path));
                }
            }
        }
        if folders >= WORTH_REMEMBERING && new != old {
            // Without it the next command is slower, and no less safe.
            let _ = replace(&self.file, &new);
        }
        Ok(found)
    }

    /// The notable names in `folder`, each after its notes and before a zero byte.
    fn read(&self, folder: &Path) -> io::Result<Vec<u8>> {
        let absolute = self.workspace.join(folder);
        if absolute.as_os_str().len() > MAX_PATH {
            return Err(ErrorKind::InvalidFilename.into());
        }
        let is_cargo_output = folder.ends_with("target") && absolute.join("CACHEDIR.TAG").exists();
        let is_skipped = is_cargo_output || SKIPPED.iter().any(|name| folder.ends_with(name));
        let globs = [&self.hide, &self.protect].into_iter().flatten();
        if is_skipped && !globs.clone().any(|globs| globs.may_match_below(folder)) {
            return Ok(Vec::new());
        }
        let in_skipped =
            is_skipped || folder.iter().any(|name| SKIPPED.iter().any(|skipped| name == *skipped));
        let mut names = Vec::new();
        // The dot needs the right to search, without which nothing in here could be examined.
        for entry in fs::read_dir(absolute.join("."))? {
            let entry = entry?;
            let (name, is_folder) = (entry.file_name(), entry.file_type()?.is_dir());
            let path = folder.join(&name);
            let matches =
                |globs: &Option<Globs>| globs.as_ref().is_some_and(|globs| globs.matches(&path));

            let notes = [
                (FOLDER, is_folder),
                (SECRET, !is_folder && looks_secret(path.as_os_str().as_bytes())),
                (HIDDEN, matches(&self.hide)),
                (
                    PROTECTED,
                    name != ".git"
                        && (matches(&self.protect)
                            || (!in_skipped && is_built_in(&path, is_folder))),
                ),
                (GIT, name == ".git"),
            ];
            let notes =
                notes.iter().filter(|(_, applies)| *applies).fold(0, |all, (note, _)| all | note);
            if notes != 0 {
                names.extend([&[NOTABLE | notes], name.as_bytes(), &[0]].concat());
            }
        }
        Ok(names)
    }
}

impl Found {
    fn file(&mut self, workspace: &Path, path: &Path, notes: u8) {
        let protected = if notes & FOLDER == 0 {
            &mut self.protected_files
        } else {
            &mut self.protected_folders
        };
        let lists = [
            (SECRET, &mut self.suspects),
            (HIDDEN, &mut self.hidden),
            (PROTECTED, protected),
            (GIT, &mut self.repositories),
        ];
        for (_, list) in lists.into_iter().filter(|(note, _)| notes & note != 0) {
            list.push(workspace.join(path));
        }
    }
}

fn is_built_in(path: &Path, is_folder: bool) -> bool {
    let is_ci = |name: &OsStr| CI_SETTINGS.iter().any(|ci| name == *ci);
    match path.iter().skip(1).position(is_ci) {
        Some(depth) => {
            is_protected(&PathBuf::from_iter(path.iter().take(depth + 1).chain(["_".as_ref()])))
        }
        // `.github` is protected as a link or a file, but as a folder only in part.
        None if is_folder => is_protected(&path.join("_")),
        None => is_protected(path),
    }
}
