//! Which variables a command gets. Everything else, tokens above all, stays behind.

use std::collections::BTreeMap;
use std::env;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;

use carina_schemas::run::ENV_PREFIX;
use carina_schemas::{Error, Result};

use crate::Launch;

// In these lists a final `*` stands for any ending.
const BASIC: &str = "PATH HOME TMPDIR LANG LANGUAGE LC_* TZ";
const TERMINAL: &str = "TERM COLORTERM";
const PROXY: &str =
    "HTTP_PROXY HTTPS_PROXY ALL_PROXY NO_PROXY http_proxy https_proxy all_proxy no_proxy";
/// A sandbox is meant to run builds as they are. None of these holds a credential.
const DEVELOPMENT: &str = "\
    USER LOGNAME SHELL NO_COLOR FORCE_COLOR CLICOLOR CLICOLOR_FORCE SOURCE_DATE_EPOCH \
    EMAIL GIT_AUTHOR_* GIT_COMMITTER_* \
    CI GITHUB_ACTIONS GITHUB_SHA GITHUB_REF GITHUB_REF_NAME GITHUB_BASE_REF GITHUB_HEAD_REF \
    GITHUB_REPOSITORY GITHUB_RUN_ID GITHUB_WORKSPACE GITHUB_EVENT_NAME RUNNER_OS GITLAB_CI \
    CI_COMMIT_SHA CI_COMMIT_BRANCH CI_COMMIT_TAG CI_PROJECT_DIR BUILDKITE CIRCLECI BUILD_NUMBER \
    CC CXX AR LD CFLAGS CXXFLAGS CPPFLAGS LDFLAGS CPATH LIBRARY_PATH LD_LIBRARY_PATH \
    PKG_CONFIG_PATH CMAKE_PREFIX_PATH CMAKE_GENERATOR CMAKE_BUILD_PARALLEL_LEVEL \
    RUSTFLAGS RUSTDOCFLAGS RUST_BACKTRACE RUST_LOG RUST_TEST_THREADS RUSTUP_TOOLCHAIN \
    RUSTUP_AUTO_INSTALL CARGO_BUILD_JOBS CARGO_BUILD_TARGET CARGO_INCREMENTAL CARGO_NET_OFFLINE \
    CARGO_PROFILE_* CARGO_TERM_* CARGO_TARGET_DIR \
    NODE_ENV NODE_OPTIONS NODE_PATH PYTHONPATH PYTHONUNBUFFERED PYTHONDONTWRITEBYTECODE \
    PYTHONHASHSEED PYTHONUTF8 PYTHONWARNINGS PYENV_VERSION CONDA_DEFAULT_ENV RBENV_VERSION \
    GOFLAGS GOOS GOARCH GOTOOLCHAIN GOPRIVATE CGO_ENABLED";
/// Addresses of package mirrors, which pass without the credentials that they may hold.
const MIRRORS: &str = "PIP_INDEX_URL PIP_EXTRA_INDEX_URL UV_INDEX_URL UV_DEFAULT_INDEX GOPROXY \
    NPM_CONFIG_REGISTRY npm_config_registry COREPACK_NPM_REGISTRY";

#[derive(Clone, Default)]
pub struct Environment {
    defaults: BTreeMap<OsString, OsString>,
    /// What the caller asked for by name, which no default replaces.
    requested: BTreeMap<OsString, OsString>,
}

impl Environment {
    pub fn new(launch: &Launch) -> Result<Self> {
        let sandbox = &launch.options.sandbox;
        let lists = [
            (BASIC, true),
            (TERMINAL, launch.terminal),
            (PROXY, !sandbox.enabled || sandbox.open_network),
            (DEVELOPMENT, sandbox.enabled),
        ];
        let lists = lists.iter().filter(|(_, applies)| *applies);
        let passed: Vec<_> = lists.flat_map(|(list, _)| list.split(' ')).collect();
        let mirrors: Vec<_> = MIRRORS.split(' ').filter(|_| sandbox.enabled).collect();

        let mut environment = Self::default();
        if !launch.interactive {
            // Nobody is there to close an editor or to answer a prompt.
            environment.set("GIT_EDITOR", "true");
            environment.set("GIT_TERMINAL_PROMPT", "0");
        }
        for (name, value) in env::vars_os() {
            if let Some(name) = name.as_bytes().strip_prefix(ENV_PREFIX.as_bytes()) {
                environment.requested.insert(OsStr::from_bytes(name).into(), value);
            } else if listed(&passed, &name) {
                environment.set(name, value);
            } else if listed(&mirrors, &name) {
                environment.set(name, crate::sandbox::without_userinfo(&value.to_string_lossy()));
            }
        }
        for given in &launch.options.env {
            let mut parts = given.as_bytes().splitn(2, |&byte| byte == b'=').map(OsStr::from_bytes);
            let Some(name) = parts.next().filter(|name| !name.is_empty()) else {
                return Err(Error::new("usage", "--env needs the name of a variable"));
            };
            let value = parts.next().map(Into::into).or_else(|| env::var_os(name));
            environment.requested.extend(value.map(|value| (name.into(), value)));
        }
        Ok(environment)
    }

    pub fn set(&mut self, name: impl Into<OsString>, value: impl Into<OsString>) {
        self.defaults.insert(name.into(), value.into());
    }

    pub fn into_variables(mut self) -> BTreeMap<OsString, OsString> {
        self.defaults.append(&mut self.requested);
        self.defaults
    }
}

fn listed(patterns: &[&str], name: &OsStr) -> bool {
    patterns.iter().any(|pattern| match pattern.as_bytes() {
        [start @ .., b'*'] => name.as_bytes().starts_with(start),
        whole => name.as_bytes() == whole,
    })
}
