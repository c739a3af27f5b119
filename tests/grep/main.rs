//! End-to-end tests of grep.

mod against_ripgrep;
mod inputs;
mod limits;
mod records;
mod replace;

use carina_tests::{Outcome, Run, Scratch};

fn grep(scratch: &Scratch, args: &[&str]) -> Outcome {
    scratch.tool("carina-grep").args(args).run()
}

/// What a search prints as text.
fn text(scratch: &Scratch, args: &[&str]) -> String {
    grep(scratch, &[args, &["--format=text"]].concat()).text()
}

fn utf16(text: &str, to_bytes: fn(u16) -> [u8; 2]) -> Vec<u8> {
    format!("\u{feff}{text}").encode_utf16().flat_map(to_bytes).collect()
}
