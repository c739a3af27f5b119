//! Looking up hosts in a program that is linked statically.

use std::io;
use std::net::{SocketAddr, ToSocketAddrs};

/// From `/etc/hosts` and DNS. The other sources of nsswitch.conf are shared libraries, which may
/// have been built for another glibc than the one in this program.
pub fn resolve(host: &str, port: u16) -> io::Result<impl Iterator<Item = SocketAddr> + use<>> {
    #[cfg(target_env = "gnu")]
    {
        unsafe extern "C" {
            /// From `<nss.h>`.
            fn __nss_configure_lookup(
                database: *const libc::c_char,
                sources: *const libc::c_char,
            ) -> libc::c_int;
        }
        static CONFIGURED: std::sync::Once = std::sync::Once::new();
        // SAFETY: both strings end in a zero, and no lookup runs before this has returned.
        CONFIGURED.call_once(|| unsafe {
            __nss_configure_lookup(c"hosts".as_ptr(), c"files dns".as_ptr());
        });
    }
    (host, port).to_socket_addrs()
}
