//! A patch on standard output: exact in a pipe, and coloured and harmless on a terminal.

use std::io::{self, IsTerminal, Write};

use carina_schemas::cli::wants_colour;
use carina_schemas::text::printable;

use crate::lines::split;

pub const BOLD: &str = "\x1b[1m";
pub const RED: &str = "\x1b[31m";
pub const GREEN: &str = "\x1b[32m";
pub const CYAN: &str = "\x1b[36m";
pub const RESET: &str = "\x1b[m";

/// `out` must lead to standard output, and `patch` must start at a file's header.
pub fn write_patch(out: &mut impl Write, patch: &[u8]) -> io::Result<()> {
    if !io::stdout().is_terminal() {
        return out.write_all(patch);
    }
    let coloured = wants_colour();
    let mut in_header = true;
    for line in split(patch) {
        in_header = line.starts_with(b"diff ") || (in_header && !line.starts_with(b"@@"));
        let colour = match line[0] {
            _ if in_header => BOLD,
            b'@' => CYAN,
            b'-' => RED,
            b'+' => GREEN,
            _ => "",
        };
        let (colour, reset) =
            if coloured && !colour.is_empty() { (colour, RESET) } else { ("", "") };
        let text = String::from_utf8_lossy(line.strip_suffix(b"\n").unwrap_or(line));
        writeln!(out, "{colour}{}{reset}", printable(&text))?;
    }
    Ok(())
}
