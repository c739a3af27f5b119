//! Runs one command and prints its records.

mod input;
mod text;

use std::io::{self, BufWriter};
use std::path::Path;
use std::process::ExitCode;

use carina_patch_native::args::{Args, Command};
use carina_patch_native::{Options, Patcher, Rollback, Subject};
use carina_schemas::cli::{self, Format};
use carina_schemas::patch::{Outcome, Record};
use carina_schemas::{Context, Error, JsonLines, Result};
use carina_workspace::Root;
use input::Input;

/// The codes of exit status 1: the patch is understood, but is not right for these files.
const REFUSALS: [&str; 20] = [
    "already_applied",
    "already_exists",
    "already_rolled_back",
    "ambiguous",
    "ambiguous_path",
    "concurrent_change",
    "hash_mismatch",
    "invalid_encoding",
    "invalid_path",
    "invalid_plan",
    "is_a_directory",
    "link_refused",
    "modified",
    "no_match",
    "not_a_directory",
    "not_a_file",
    "not_found",
    "outside_workspace",
    "overlapping_hunks",
    "rollback_conflict",
];

pub fn main() -> ExitCode {
    let mut records = Vec::new();
    let args = cli::parse::<Args>();
    let format = args.as_ref().map_or(Format::Json, |args| args.format);
    // Dropped only after the result is out, since that takes a while.
    let mut patcher = None;
    let outcome =
        args.and_then(|args| run(args, &mut patcher, &mut records)).unwrap_or_else(Outcome::failed);
    let error = outcome.error.clone();
    records.push(Record::Result(outcome));
    // What was done stays done if nobody listens, so the exit status still tells of it.
    if let Some(unprinted) = print(&records, format).err().filter(|error| !error.is_closed_pipe()) {
        cli::complain("carina-patch-native", &unprinted);
    }
    let Some(error) = error else { return ExitCode::SUCCESS };
    cli::complain("carina-patch-native", &error);
    ExitCode::from(if REFUSALS.contains(&&*error.code) { 1 } else { 2 })
}

fn run(args: Args, patcher: &mut Option<Patcher>, out: &mut Vec<Record>) -> Result<Outcome> {
    // Nothing else is looked at before the input ends, so the tool can be started ahead of time.
    let input = match &args.command {
        Command::DryRun | Command::Apply | Command::Verify { patch_id: None } => Input::read()?,
        Command::Rollback { patch_ids, .. } if patch_ids.is_empty() => Input::read()?,
        _ => Input::Read(Vec::new()),
    };
    let options = Options {
        strip: args.strip,
        follow_links: !args.no_follow,
        confined: args.root.is_some(),
        dry_run: matches!(args.command, Command::DryRun | Command::Rollback { dry_run: true, .. }),
        diffs: args.diff,
        journal_limit: args.journal_limit,
    };
    let root = Root::open(args.root.as_deref().unwrap_or(Path::new(".")));
    let root = root.map_err(|error| Error::new("invalid_root", error.message))?;
    let patcher = patcher.insert(Patcher::new(root, options)?);
    match args.command {
        Command::DryRun | Command::Apply => patcher.apply(&input, out),
        Command::Verify { patch_id: Some(patch_id) } => patcher.verify(Subject::Id(&patch_id), out),
        Command::Verify { patch_id: None } => patcher.verify(Subject::Patch(given(&input)?), out),
        Command::Rollback { patch_ids, label, only, .. } if patch_ids.is_empty() => {
            patcher.rollback_patch(given(&input)?, Rollback { label, only }, out)
        }
        Command::Rollback { patch_ids, label, only, .. } => {
            patcher.rollback(&patch_ids, Rollback { label, only }, out)
        }
        Command::List { limit } => patcher.list(limit.unwrap_or(usize::MAX), out),
        Command::Show { patch_id } => patcher.show(&patch_id, out),
        Command::Recover => patcher.recover(out),
    }
}

fn given(input: &[u8]) -> Result<&[u8]> {
    if input.is_empty() {
        return Err(Error::new("usage", "no patch is named")
            .with_hint("give a PATCH_ID, which `list` shows, or the patch on standard input"));
    }
    Ok(input)
}

fn print(records: &[Record], format: Format) -> Result<()> {
    let mut out = JsonLines(BufWriter::with_capacity(64 << 10, io::stdout().lock()));
    for record in records {
        match format {
            Format::Json => out.write(record)?,
            Format::Text => text::write(&mut out.0, record).context("output")?,
        }
    }
    out.flush()
}
