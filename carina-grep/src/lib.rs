//! Text search over the walker of `carina-scan`.
//!
//! `search` reads each file and hands it to a `report`, which prints through a `style`. `replace`
//! takes their place for `--replace`.

mod args;
mod inputs;
mod pattern;
mod replace;
mod report;
mod search;
mod style;
mod template;
mod window;

use carina_scan::output::Printer;
use carina_scan::{Source, Walk};
use carina_schemas::Result;
use carina_schemas::cli::Format;
use carina_schemas::grep::{Record, Summary};
use carina_workspace::Visibility;

pub use args::Args;
use inputs::{ExcerptList, FileList};
use pattern::Pattern;
use search::Search;
use style::Style;

/// Runs the command, and returns its exit code.
pub fn run(args: Args) -> Result<u8> {
    let pattern = Pattern::new(&args)?;
    let visibility = Visibility::new(&args.visibility)?;
    let walk = Walk::new(&args.walk, &visibility)?;
    let list = args.files_from.as_deref().map(FileList::read).transpose()?;
    let excerpts = list.as_ref().filter(|_| args.excerpts).map(ExcerptList::new);
    let listed = excerpts.as_ref().map(ExcerptList::paths).or_else(|| Some(list.as_ref()?.paths()));
    let sources = inputs::sources(&args, listed.as_deref());
    match &args.replace {
        Some(template) => replace::print_plan(&args, &pattern, template, &walk, &sources),
        None => print_matches(&args, &pattern, &walk, &sources, &excerpts.unwrap_or_default()),
    }
}

fn print_matches(
    args: &Args,
    pattern: &Pattern,
    walk: &Walk,
    sources: &[Source],
    excerpts: &ExcerptList,
) -> Result<u8> {
    let style = Style::new(args);
    let json = args.format == Format::Json && !args.quiet;
    let mut printer = Printer::new(args::NAME, json, args.limit());
    printer.leading_separator = style.separator().len();
    walk.run(sources, || Search::new(args, pattern, style, excerpts), |chunk| printer.print(chunk));

    let (counts, truncated) = (printer.counts, printer.truncated);
    let found = counts.matches > 0 || truncated;
    let hint = if found { None } else { hint(args, sources)? };
    let note = if truncated { Some("there are more matches than --max-matches") } else { hint };
    let summary = Summary {
        matches: counts.matches,
        files: counts.files,
        searched: counts.searched,
        binary: counts.binary,
        skipped: counts.skipped,
        ignored: counts.ignored,
        errors: counts.errors,
        truncated,
        hint: hint.map(Into::into),
    };
    printer.finish(&Record::Summary { summary }, note.filter(|_| !args.quiet))?;
    Ok(if counts.errors > 0 { 2 } else { u8::from(!found) })
}

/// The likely reason why nothing was found.
fn hint(args: &Args, sources: &[Source]) -> Result<Option<&'static str>> {
    let assumed_stdin = matches!(sources, [Source::Stdin]) && args.paths().next().is_none();
    Ok(if !args.regex && args.patterns()?.into_iter().any(pattern::looks_like_regex) {
        Some("the pattern was searched for as literal text: -E makes it a regex")
    } else if assumed_stdin && args.format == Format::Json {
        Some("standard input was searched: give the PATH . to search the current folder")
    } else {
        None
    })
}
