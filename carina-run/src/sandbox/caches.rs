//! Package caches. A command sees the host's downloads, and what it adds is kept for its workspace.

use std::fs::{self, File};
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};
use std::{env, io};

use super::view::View;

/// Larger files are linked instead of copied. Tools change only their small index files in place.
const COPY_LIMIT: u64 = 16 << 10;
/// A seeded cache looks through all of the host's again after this long, changed or not.
const RESEED_AFTER: Duration = Duration::from_secs(600);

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
}

const fn plain(default: &'static str, variable: Option<&'static str>) -> Kind {
    Kind { default, variable, credentials: &[], settings: None, downloads: &[] }
}

const KINDS: &[Kind] = &[
    Kind {
        credentials: &["credentials", "credentials.toml", "config"],
        settings: Some("config.toml"),
        downloads: &["registry/index", "registry/cache", "git/db"],
        ..plain(".cargo", Some("CARGO_HOME"))
    },
    Kind {
        credentials: &["_logs"],
        downloads: &["_cacache"],
        ..plain(".npm", Some("npm_config_cache"))
    },
    Kind {
        downloads: &["http", "http-v2", "wheels"],
        ..plain(".cache/pip", Some("PIP_CACHE_DIR"))
    },
    Kind {
        credentials: &["gradle.properties", "init.gradle", "init.d", "daemon"],
        ..plain(".gradle", Some("GRADLE_USER_HOME"))
    },
    Kind { credentials: &["settings.xml", "settings-security.xml"], ..plain(".m2", None) },
    plain("go/pkg", None),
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
}

pub fn find(home: &Path, view: &View) -> Vec<Cache> {
    let locate = |kind: &'static Kind| {
        let moved =
            kind.variable.and_then(env::var_os).and_then(|path| std::path::absolute(path).ok());
        let path = moved.clone().unwrap_or_else(|| home.join(kind.default));
        let host = view.trusted(&path).map(|(host, _)| host).filter(|host| !home.starts_with(host));
        let granted = view.access(host.as_ref().unwrap_or(&path)).writes();
        Cache { kind, path: moved.and(host.clone()).unwrap_or(path), host, granted }
    };
    KINDS.iter().map(locate).collect()
}

impl Cache {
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
        self.kind.downloads.iter().filter_map(move |&name| Some((name, host?.join(name))))
    }

    /// Brings the host's downloads into `copy`. Commands can plant links there, so this must run
    /// confined.
    pub fn seed(&self, copy: &Path) -> io::Result<()> {
        fs::create_dir_all(copy)?;
        let Some(changed) = self.downloads().filter_map(|(_, host)| last_change(&host, 2)).max()
        else {
            return Ok(());
        };
        let marker = copy.join(".carina-seeded-v1");
        let began = SystemTime::now();
        let is_fresh = |seeded: SystemTime| changed < seeded && began < seeded + RESEED_AFTER;
        if marker.metadata().and_then(|marker| marker.modified()).is_ok_and(is_fresh) {
            return Ok(());
        }
        for (name, host) in self.downloads().filter(|(_, host)| host.is_dir()) {
            mirror(&host, &copy.join(name))?;
        }
        // File times come from a coarser clock, which lags this one.
        File::create(marker)?.set_modified(began - Duration::from_millis(20))
    }
}

fn last_change(folder: &Path, depth: usize) -> Option<SystemTime> {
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
