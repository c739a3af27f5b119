//! What a command can read without asking: the system, and the toolchains wherever they are.

use std::collections::BTreeSet;
use std::env;
use std::path::Path;

use super::view::{Access, View};
use crate::environment::Environment;

/// Not `/run` or `/var`, where the host's sockets are.
const SYSTEM: &str = "/usr /bin /sbin /lib /lib32 /lib64 /libx32 /etc /opt /snap /nix/store /gnu/store \
    /sys/devices/system /sys/fs/cgroup /home/linuxbrew/.linuxbrew";

const IN_HOME: &str = ".rustup .cargo/bin .pyenv .nvm .fnm .volta .asdf .sdkman .rbenv .rvm .ghcup .opam \
    .bun/bin .deno/bin go/bin sdk miniconda3 miniforge3 anaconda3 .local/bin .local/lib \
    .local/share/mise/installs .local/share/fnm .local/share/uv/python .local/share/uv/tools \
    .local/share/pipx .local/pipx .tool-versions";

/// Each names a toolchain or the certificates to trust. The variable passes, and its path shows.
const VARIABLES: &str = "RUSTUP_HOME PYENV_ROOT NVM_DIR VOLTA_HOME ASDF_DIR ASDF_DATA_DIR SDKMAN_DIR \
    RBENV_ROOT GEM_HOME JAVA_HOME GOROOT DOTNET_ROOT ANDROID_HOME VIRTUAL_ENV CONDA_PREFIX \
    SSL_CERT_FILE SSL_CERT_DIR NIX_SSL_CERT_FILE NODE_EXTRA_CA_CERTS REQUESTS_CA_BUNDLE \
    CURL_CA_BUNDLE GIT_SSL_CAINFO PIP_CERT CARGO_HTTP_CAINFO";

/// What the programs in a `bin` folder expect beside it.
const BESIDE_BIN: &[&str] = &["lib", "lib64", "libexec", "include", "share", "pyvenv.cfg"];

pub fn grant(view: &mut View, open_network: bool) {
    SYSTEM.split(' ').for_each(|path| view.offer_system(path.as_ref()));
    if open_network {
        // Often a link into /run.
        view.offer("/etc/resolv.conf".as_ref());
    }
    let home = view.home.clone();
    IN_HOME.split(' ').for_each(|name| view.offer(&home.join(name)));
    let named: BTreeSet<_> = VARIABLES.split(' ').filter_map(env::var_os).collect();
    named.iter().for_each(|path| view.offer(path.as_ref()));

    for folder in env::split_paths(&env::var_os("PATH").unwrap_or_default()) {
        if view.access(&folder) != Access::Hidden {
            continue;
        }
        view.offer(&folder);
        // `~/.local/share` holds every program's data, keys included.
        let is_prefix = |prefix: &&Path| {
            folder.ends_with("bin") && *prefix != home && !prefix.ends_with(".local")
        };
        if let Some(prefix) = folder.parent().filter(is_prefix) {
            BESIDE_BIN.iter().for_each(|name| view.offer(&prefix.join(name)));
        }
    }
    view.hide_credentials();
}

pub fn pass_variables(environment: &mut Environment) {
    for name in VARIABLES.split(' ') {
        env::var_os(name).into_iter().for_each(|value| environment.set(name, value));
    }
}
