//! End-to-end tests of scan.

mod against_git;
mod git_index;
mod records;
mod rules;
mod visibility;

use carina_tests::{Outcome, Run, Scratch};

fn scan(scratch: &Scratch, args: &[&str]) -> Outcome {
    scratch.tool("carina-scan").args(args).run()
}

/// The paths that a scan lists, separated by spaces.
#[track_caller]
fn listed(scratch: &Scratch, args: &[&str]) -> String {
    let files = scan(scratch, args).exits(0).of_type("file");
    files.iter().map(|file| file["path"].as_str().unwrap()).collect::<Vec<_>>().join(" ")
}
