//! Looking up hosts and users, in programs that may be linked statically.
#![allow(unsafe_code)]

use std::net::{SocketAddr, ToSocketAddrs};
use std::path::PathBuf;
use std::{env, io};

/// From `/etc/hosts` and DNS.
pub fn resolve(host: &str, port: u16) -> io::Result<impl Iterator<Item = SocketAddr> + use<>> {
    use_built_in_sources();
    (host, port).to_socket_addrs()
}

/// From HOME, or else `/etc/passwd`.
pub fn home_dir() -> Option<PathBuf> {
    if env::var_os("HOME").is_none_or(|home| home.is_empty()) {
        use_built_in_sources();
    }
    env::home_dir()
}

/// The other sources of nsswitch.conf are shared libraries, some of which crash a static program.
fn use_built_in_sources() {
    #[cfg(target_env = "gnu")]
    {
        use std::ffi::{c_char, c_int};
        unsafe extern "C" {
            /// From `<nss.h>`.
            fn __nss_configure_lookup(database: *const c_char, sources: *const c_char) -> c_int;
        }
        static CONFIGURED: std::sync::Once = std::sync::Once::new();
        // SAFETY: all strings end in a zero, and glibc keeps its table of sources under a lock.
        CONFIGURED.call_once(|| unsafe {
            __nss_configure_lookup(c"hosts".as_ptr(), c"files dns".as_ptr());
            __nss_configure_lookup(c"passwd".as_ptr(), c"files".as_ptr());
        });
    }
}
