//! The command line.

use std::path::PathBuf;

use carina_scan::{FilterArgs, Walk, WalkOptions};
use carina_schemas::Result;
use carina_schemas::cli::{self, Format};
use carina_workspace::{Visibility, VisibilityArgs};
use clap::Parser;

use crate::lines::Ignore;
use crate::printer::{Printer, Style};
use crate::{files, patch, trees};

const EXAMPLES: &str = "\
Exit status: 0 same, 1 different, 2 error.

Examples:
  carina-diff old.rs new.rs --format text
  carina-diff v1 v2 --stat --format text
  carina-diff v1 v2 --format text | carina-patch-native apply --root copy-of-v1
  rustfmt < lib.rs | carina-diff lib.rs - --words | jq -c 'select(.op)'";

/// Compares two files or two folders.
#[derive(Parser)]
#[command(name = "carina-diff", version, after_help = EXAMPLES)]
pub struct Args {
    /// The old file or folder; `-` is standard input
    #[arg(value_name = "A")]
    old: PathBuf,
    /// The new one
    #[arg(value_name = "B")]
    new: PathBuf,
    /// `text` is a git-style patch that turns A into B
    #[arg(long, value_enum, default_value_t)]
    format: Format,
    /// Show N unchanged lines around each change
    #[arg(short = 'U', long, visible_alias = "unified", value_name = "N", default_value_t = 3)]
    context: usize,
    /// Count the changed lines of each file instead of showing them
    #[arg(long)]
    stat: bool,
    /// Give each changed line the byte ranges of its changed words (JSON only)
    #[arg(long)]
    words: bool,
    /// Ignore all white space
    #[arg(short = 'w', long)]
    ignore_all_space: bool,
    /// Ignore changes in the amount of white space
    #[arg(short = 'b', long)]
    ignore_space_change: bool,
    /// Ignore white space at the ends of lines
    #[arg(short = 'Z', long)]
    ignore_space_at_eol: bool,
    /// Take CRLF and LF as the same
    #[arg(long)]
    ignore_cr_at_eol: bool,
    /// Show a renamed file as deleted and added
    #[arg(long)]
    no_renames: bool,
    /// Say that a binary file differs, without the data that applying the patch needs
    #[arg(long)]
    no_binary: bool,
    /// Leave out what each folder's ignore rules do, as carina-scan does
    #[arg(long)]
    gitignore: bool,
    #[command(flatten)]
    filter: FilterArgs,
    #[command(flatten)]
    visibility: VisibilityArgs,
}

pub fn run(args: Args) -> Result<u8> {
    match compare(&args) {
        // A record would corrupt a patch, and a reader that left has seen that there is one.
        Err(error) if error.is_closed_pipe() => Ok(1),
        Err(error) if args.format == Format::Text => {
            cli::complain("carina-diff", &error);
            Ok(2)
        }
        differ => differ.map(u8::from),
    }
}

fn compare(args: &Args) -> Result<bool> {
    let visibility = Visibility::new(&args.visibility)?;
    let ignores = [
        (args.ignore_all_space, Ignore::AllSpace),
        (args.ignore_space_change, Ignore::SpaceChange),
        (args.ignore_space_at_eol, Ignore::SpaceAtEol),
        (args.ignore_cr_at_eol, Ignore::CrAtEol),
    ];
    let ignore = ignores.into_iter().find_map(|(asked, ignore)| asked.then_some(ignore));
    let style = Style {
        format: args.format,
        stat: args.stat,
        words: args.words,
        options: patch::Options {
            context: args.context,
            ignore: ignore.unwrap_or_default(),
            binary: !args.no_binary,
        },
    };
    let mut printer = Printer::new(style);
    let sides = [&*args.old, &*args.new];
    let mut skipped = 0;
    if sides.iter().all(|side| side.is_dir()) {
        let options = WalkOptions {
            filter: args.filter.clone(),
            no_ignore: !args.gitignore,
            ..WalkOptions::default()
        };
        let trees = trees::Trees::open(sides, &Walk::new(&options, &visibility)?, &visibility)?;
        skipped = trees.skipped;
        trees.compare(!args.no_renames, &mut printer)?;
    } else {
        files::compare(sides, &visibility, &mut printer)?;
    }
    printer.finish(skipped)
}
