//! The build script of the six tools. Loading shared libraries takes a third of a small call's time.
//!
//! `-C target-feature=+crt-static` would do the same, but cargo cannot set it for one program, and
//! `cargo install --git` reads no `.cargo/config.toml`.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs, io};

/// The shared libraries that the standard library asks the linker for.
const WANTED: [&str; 7] = ["gcc_s", "util", "rt", "pthread", "m", "dl", "c"];
/// A linker script that stands in for each of them.
const ARCHIVES: &str =
    "GROUP(libutil.a librt.a libpthread.a libm.a libdl.a libc.a libgcc_eh.a libgcc.a)";

fn main() -> io::Result<()> {
    println!("cargo::rerun-if-changed=../packaging/link_statically.rs");
    if env::var("CARGO_CFG_TARGET_ENV").as_deref() != Ok("gnu") {
        return Ok(());
    }
    let linker = env::var_os("RUSTC_LINKER").unwrap_or("cc".into());
    let found = Command::new(linker).arg("-print-file-name=libc.a").output()?.stdout;
    if !Path::new(String::from_utf8_lossy(&found).trim()).is_absolute() {
        println!(
            "cargo::warning=there is no libc.a (glibc-static), so this tool will start slower"
        );
        return Ok(());
    }
    let folder = PathBuf::from(env::var_os("OUT_DIR").expect("cargo sets it"));
    for name in WANTED {
        fs::write(folder.join(format!("lib{name}.so")), ARCHIVES)?;
    }
    println!("cargo::rustc-link-arg-bins=-L{}", folder.display());
    println!("cargo::rustc-link-arg-bins=-static-pie");
    Ok(())
}
