//! End-to-end tests of diff. Its patches are applied by three tools in tests/patch/properties.rs.

mod files;
mod trees;

use carina_tests::{Outcome, Run, Scratch};

fn diff(scratch: &Scratch, args: &[&str]) -> Outcome {
    scratch.tool("carina-diff").args(args).run()
}
