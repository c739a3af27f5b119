//! Package caches. A command sees the host's downloads, and what it adds is kept for its workspace.

use std::fs::{self, File};
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};
use std::{env, io};

use carina_workspace::secrets::looks_secret;
use sha2::{Digest, Sha256};

use super::linux::is_link_or_mount;
use super::settings::without_credentials;
use super::view::View;

/// Larger files are linked instead of copied. Tools change only their small index files in place.
const COPY_LIMIT: u64 = 16 << 10;
/// A seeded cache looks through all of the host's again after this long, changed or not.
const RESEED_AFTER: Duration = Duration::from_secs(600);
/// A file in a seeded cache, with the time of the seeding.
pub const SEEDED: &str = ".carina-seeded-v1";

pub struct Kind {
    /// Below HOME.
    pub default: &'static str,
    /// Moves it elsewhere.
    pub variable: Option<&'static str>,
    /// Files in it that hold credentials.
    pub credentials: &'static [&'static str],
    /// A file in it that is shown without its credentials.
    pub settings: Option<&'static str>,
    /// The folders in it that the `landlock` back end seeds a workspace's own cache from.
    pub downloads: &'static [&'static str],
    /// The large folders in it, which people move to another disk.
    parts: &'static [&'static str],
}

impl Kind {
    /// Of a name at the top of the cache. A backup of a file is as secret as the file.
    pub fn is_credential(&self, name: &str) -> bool {
        let is_backup = |of: &&str| {
            name.strip_prefix(of).is_some_and(|rest| rest.starts_with(['.', '~', '-', '_']))
        };
        let is_shown = Some(name) == self.settings;
        !is_shown && (looks_secret(name.as_bytes()) || self.credentials.iter().any(is_backup))
    }
}

const fn plain(default: &'static str, variable: Option<&'static str>) -> Kind {
    Kind { default, variable, credentials: &[], settings: None, downloads: &[], parts: &[] }
}

const KINDS: &[Kind] = &[
    Kind {
        credentials: &["credentials", "credentials.toml", "config"],
        settings: Some("config.toml"),
        downloads: &["registry/index", "registry/cache", "git/db"],
        parts: &["registry", "git"],
        ..plain(".cargo", Some("CARGO_HOME"))
    },
    Kind {
        credentials: &["_logs"],
        downloads: &["_cacache"],
        parts: &["_cacache"],
        ..plain(".npm", Some("npm_config_cache"))
    },
    Kind {
        downloads: &["http", "http-v2", "wheels"],
        ..plain(".cache/pip", Some("PIP_CACHE_DIR"))
    },
    Kind {
        credentials: &["gradle.properties", "init.gradle", "init.d", "daemon"],
        parts: &["caches", "wrapper"],
        ..plain(".gradle", Some("GRADLE_USER_HOME"))
    },
    Kind {
        credentials: &["settings.xml", "settings-security.xml"],
        parts: &["repository"],
        ..plain(".m2", None)
    },
    Kind { parts: &["mod"], ..plain("go/pkg", None) },
    plain(".yarn/berry", None),
    plain(".bun/install", None),
    plain(".nuget/packages", Some("NUGET_PACKAGES")),
    plain(".local/share/pnpm/store", None),
    plain(".cache/uv", Some("UV_CACHE_DIR")),
    plain(".cache/yarn", Some("YARN_CACHE_FOLDER")),
    plain(".cache/node/corepack", Some("COREPACK_HOME")),
    plain(".cache/node-gyp", None),
    plain(".cache/deno", Some("DENO_DIR")),
    plain(".cache/pypoetry", None),
    plain(".cache/ms-playwright", Some("PLAYWRIGHT_BROWSERS_PATH")),
];

pub struct Cache {
    pub kind: &'static Kind,
    /// Where the tool looks for it.
    pub path: PathBuf,
    /// The host's copy, if there is one.
    pub host: Option<PathBuf>,
    /// Whether it lies in a writable path, and so needs nothing from here.
    pub granted: bool,
    /// The parts, with where they really are, if one is a link or a mount: an overlay sees through neither.
    moved_parts: Vec<(&'static str, PathBuf)>,
    /// What `--hide` names in the host's copy.
    hidden: Vec<PathBuf>,
    /// Whether its variable names another place than the default.
    is_moved: bool,
}

/// A folder of the host's that gets an overlay.
#[derive(Clone, Copy)]
pub struct Layer<'a> {
    pub cache: &'a Cache,
    pub part: Option<&'static str>,
    pub host: &'a Path,
}

impl Layer<'_> {
    /// Whether it is a whole cache, in its default place.
    pub fn is_usual(&self) -> bool {
        self.part.is_none() && !self.cache.is_moved
    }

    /// One file name, different for each.
    pub fn name(&self) -> String {
        let place = || hex::encode(&Sha256::digest(self.host.as_os_str().as_encoded_bytes())[..8]);
        if self.is_usual() {
            self.cache.name()
        } else {
            format!("{}-{}", self.cache.name(), place())
        }
    }

    /// Where the command finds it. A link in the cache still leads to where it did.
    pub fn place(&self) -> PathBuf {
        match self.cache.host.as_ref().and_then(|top| self.host.strip_prefix(top).ok()) {
            Some(below) => self.cache.path.iter().chain(below).collect(),
            None => self.host.into(),
        }
    }
}

/// Also hides in `view` what `--hide` names in them.
pub fn find(home: &Path, view: &mut View) -> Vec<Cache> {
    let real = |path: &Path| {
        view.trusted(path).map(|(host, _)| host).filter(|host| !home.starts_with(host))
    };
    let locate = |kind: &'static Kind| {
        let moved =
            kind.variable.and_then(env::var_os).and_then(|path| std::path::absolute(path).ok());
        let path = moved.clone().unwrap_or_else(|| home.join(kind.default));
        let host = real(&path);
        let granted = view.access(host.as_ref().unwrap_or(&path)).writes();
        let parts =
            host.iter().flat_map(|host| kind.parts.iter().map(|&name| (name, host.join(name))));
        let has_moved_part = parts.clone().any(|(_, part)| is_link_or_mount(&part));
        let locate_part = |(name, part): (_, PathBuf)| {
            Some((name, real(&part).filter(|part| !view.access(part).writes())?))
        };
        let moved_parts = parts.filter(|_| has_moved_part).filter_map(locate_part).collect();
        let hidden = host.iter().flat_map(|host| view.sealed_below(host)).collect();
        let is_moved = path != home.join(kind.default);
        let path = moved.and(host.clone()).unwrap_or(path);
        Cache { kind, path, host, granted, moved_parts, hidden, is_moved }
    };
    let caches: Vec<_> = KINDS.iter().map(locate).collect();
    for layer in caches.iter().flat_map(Cache::layers) {
        // The original of the settings, if a link gives it another name in here.
        let settings = layer.cache.kind.settings.map(|name| layer.host.join(name));
        let original =
            settings.filter(|path| path.is_symlink()).and_then(|path| path.canonicalize().ok());
        for path in view.sealed_below(layer.host).into_iter().chain(original) {
            if let Ok(below) = path.strip_prefix(layer.host) {
                view.mask(layer.place().iter().chain(below).collect());
            }
        }
    }
    caches
}

impl Cache {
    pub fn layers(&self) -> impl Iterator<Item = Layer<'_>> {
        let whole = self.host.iter().map(|host| (None, host));
        let parts = self.moved_parts.iter().map(|(part, host)| (Some(*part), host));
        let all = whole.chain(parts).filter(|_| !self.granted);
        all.map(|(part, host)| Layer { cache: self, part, host })
    }

    /// The name of its settings file, and what a command gets to see of that.
    pub fn settings(&self) -> Option<(&'static str, Vec<u8>)> {
        let name = self.kind.settings.filter(|_| !self.granted)?;
        let path =
            Some(self.host.as_ref()?.join(name)).filter(|path| !self.hidden.contains(path))?;
        Some((name, without_credentials(&path)?))
    }

    /// One file name, different for each cache.
    pub fn name(&self) -> String {
        self.kind.default.trim_start_matches('.').replace('/', "-")
    }

    /// The workspace's own copy, within the folder that stands for `~/.cache`.
    pub fn own_copy(&self, own_caches: &Path) -> PathBuf {
        match self.kind.default.strip_prefix(".cache/") {
            Some(name) => own_caches.join(name),
            None => own_caches.join(format!(".{}", self.name())),
        }
    }

    /// The host's folders that [`Self::seed`] reads.
    pub fn downloads(&self) -> impl Iterator<Item = (&'static str, PathBuf)> {
        let host = self.host.as_ref().filter(|_| !self.granted);
        let is_clear = |folder: &Path| {
            !self
                .hidden
                .iter()
                .any(|hidden| hidden.starts_with(folder) || folder.starts_with(hidden))
        };
        let all =
            self.kind.downloads.iter().filter_map(move |&name| Some((name, host?.join(name))));
        all.filter(move |(_, folder)| is_clear(folder))
    }

    /// Brings the host's downloads into `copy`. Commands can plant links there, so this must run
    /// confined.
    pub fn seed(&self, copy: &Path) -> io::Result<()> {
        fs::create_dir_all(copy)?;
        let Some(changed) = self.downloads().filter_map(|(_, host)| last_change(&host, 2)).max()
        else {
            return Ok(());
        };
        if_due(&copy.join(SEEDED), Some(changed), RESEED_AFTER, || {
            let mut present = self.downloads().filter(|(_, host)| host.is_dir());
            present.try_for_each(|(name, host)| mirror(&host, &copy.join(name)))
        })
    }
}

/// Does `work` unless it was done since the host's cache `changed`, and less than `period` ago.
/// The time of `marker` says when.
pub fn if_due(
    marker: &Path,
    changed: Option<SystemTime>,
    period: Duration,
    work: impl FnOnce() -> io::Result<()>,
) -> io::Result<()> {
    let began = SystemTime::now();
    let is_fresh = |done| changed < Some(done) && began < done + period;
    if marker.metadata().and_then(|marker| marker.modified()).is_ok_and(is_fresh) {
        return Ok(());
    }
    work()?;
    // File times come from a coarser clock, which lags this one.
    File::create(marker)?.set_modified(began - Duration::from_millis(20))
}

pub fn last_change(folder: &Path, depth: usize) -> Option<SystemTime> {
    let own = folder.metadata().ok()?.modified().ok()?;
    let children = (depth > 0).then(|| fs::read_dir(folder).ok()).flatten().into_iter().flatten();
    let folders =
        children.flatten().filter(|child| child.file_type().is_ok_and(|kind| kind.is_dir()));
    folders.filter_map(|child| last_change(&child.path(), depth - 1)).chain([own]).max()
}

fn mirror(host: &Path, copy: &Path) -> io::Result<()> {
    fs::create_dir_all(copy)?;
    for entry in fs::read_dir(host)? {
        let entry = entry?;
        let (about, target) = (entry.metadata()?, copy.join(entry.file_name()));
        let is_current = |own: fs::Metadata| own.modified().ok() >= about.modified().ok();
        if about.is_dir() {
            mirror(&entry.path(), &target)?;
        } else if about.is_file() && !target.symlink_metadata().is_ok_and(is_current) {
            // Another command may be reading the cache, or seeding it too.
            let staged = copy.join(format!(".carina-{}", std::process::id()));
            let _ = fs::remove_file(&staged);
            if about.len() > COPY_LIMIT {
                symlink(entry.path(), &staged)?;
            } else {
                fs::copy(entry.path(), &staged)?;
            }
            fs::rename(staged, target)?;
        }
    }
    Ok(())
}
