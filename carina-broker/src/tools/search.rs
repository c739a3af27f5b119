//! `search`: text in the workspace's files, through carina-grep.

mod indexed;
mod service;
mod status;

use std::fmt::Write;
use std::num::NonZeroUsize;
use std::path::PathBuf;

use carina_policy::{Capability, Grant, Need};
use carina_schemas::grep::{Line, Record, Summary};
use carina_schemas::{Error, Result};
use carina_text::Query;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use self::service::Effort;
pub use self::status::TextStatus;
use super::files::{self, Globs};
use super::pattern::Pattern;
use super::{Bound, MAX_ERRORS, Rendered, Tool};
use crate::launch::{Launch, Running};
use crate::pipeline::Call;

const DEFAULT_MATCHES: usize = 200;
const MAX_CONTEXT: usize = 100;
/// A longer line becomes a window around its match.
const MAX_COLUMNS: usize = 300;

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Args {
    /// Literal, unless regex is set
    pattern: String,
    #[serde(default)]
    regex: bool,
    #[serde(default)]
    ignore_case: bool,
    /// Whole words only
    #[serde(default)]
    word: bool,
    /// A file or folder
    path: Option<String>,
    glob: Option<Globs>,
    /// Lines around each match
    context: Option<usize>,
    #[serde(default)]
    no_ignore: bool,
    limit: Option<NonZeroUsize>,
}

#[derive(Default, Serialize, JsonSchema)]
pub struct Output {
    /// Sorted by file and line.
    matches: Vec<Line>,
    /// The lines around them, with `context`.
    context: Vec<Line>,
    /// Whether there are more.
    truncated: bool,
    summary: Summary,
    /// The first few paths that could not be read.
    errors: Vec<Error>,
}

pub struct Search {
    start: PathBuf,
    globs: Vec<String>,
    args: Args,
}

impl Tool for Search {
    const NAME: &str = "search";
    const DESCRIPTION: &str =
        "Find text in files. Git-ignored files are left out unless no_ignore.";
    const CAPABILITIES: &[Capability] = &[Capability::FileRead];
    const READ_ONLY: bool = true;
    type Args = Args;
    type Output = Output;

    fn intent(args: &Args) -> Value {
        let mut intent = json!(args);
        intent["pattern"] = files::logged(&args.pattern).into();
        intent
    }

    fn prepare(mut args: Args, call: &Call) -> Result<(Self, Vec<Need>)> {
        if args.context > Some(MAX_CONTEXT) {
            return Err(super::invalid(format!("context is at most {MAX_CONTEXT}"))
                .with_hint("use `read` for more"));
        }
        let (start, need) = files::to_walk(call, args.path.as_deref())?;
        Ok((Self { start, globs: Globs::list(args.glob.take()), args }, vec![need]))
    }

    fn execute(self, _: &Grant, call: &Call) -> Result<Output> {
        let Some(query) = self.query(call) else { return self.scan(call) };
        let output = match indexed::search(&self, &query, call)? {
            Some(output) => output,
            None => self.scan(call)?,
        };
        // Only now, so that it takes no time from this call.
        service::keep_up(call, Effort::IfLarge);
        Ok(output)
    }

    fn outcome(output: &Output) -> Value {
        json!({"matches": output.matches.len(), "truncated": output.truncated})
    }

    /// Each file's path, then `12:text` for a match and `13-text` for a line around one.
    fn render(output: Output) -> Rendered {
        let matches = output.matches.iter().map(|line| (line, ':'));
        let mut lines: Vec<_> =
            matches.chain(output.context.iter().map(|line| (line, '-'))).collect();
        lines.sort_by_key(|(line, _)| (&line.file.file, line.line));
        let (mut text, mut last_file) = (String::new(), "");
        for (line, mark) in lines {
            if last_file != line.file.file {
                last_file = &line.file.file;
                text.extend([&*files::shown(last_file), "\n"]);
            }
            let [before, after] = line
                .cut
                .map_or([0, 0], |cut| [cut.before, cut.after])
                .map(|cut| if cut > 0 { "…" } else { "" });
            let _ = writeln!(text, "{}{mark}{before}{}{after}", line.line, line.text);
        }
        if output.truncated {
            let _ = writeln!(
                text,
                "[the first {} matches: narrow with path or glob, or raise limit]",
                output.matches.len()
            );
        } else if text.is_empty() {
            let hint = output.summary.hint.map(|hint| format!("; {hint}")).unwrap_or_default();
            let _ = writeln!(text, "[no matches in {} files{hint}]", output.summary.searched);
        }
        (text + &files::unreadable_note(&output.errors)).into()
    }
}

impl Search {
    fn bound(&self, call: &Call) -> Bound {
        Bound::new(self.args.limit, DEFAULT_MATCHES, call)
    }

    fn pattern(&self) -> Pattern<'_> {
        let Args { ref pattern, regex, ignore_case, word, .. } = self.args;
        Pattern { text: pattern, regex, ignore_case, word }
    }

    /// `None` if the text index is of no use to this search.
    fn query(&self, call: &Call) -> Option<Query> {
        let Args { ref pattern, regex, ignore_case, no_ignore, .. } = self.args;
        if no_ignore || !call.workspace().root.path().join(&self.start).is_dir() {
            return None;
        }
        let multiline = self.pattern().is_multiline();
        Query::new(&carina_text::Pattern { text: pattern, regex, ignore_case, multiline })
    }

    /// carina-grep, with all but what it is to search.
    fn grep(&self, call: &Call) -> Result<Launch> {
        let mut grep = self.pattern().grep(call)?;
        grep.option("max-matches", self.bound(call).items.to_string())
            .option("max-columns", MAX_COLUMNS.to_string())
            .option("context", self.args.context.unwrap_or(0).to_string());
        Ok(grep)
    }

    fn scan(&self, call: &Call) -> Result<Output> {
        let mut grep = self.grep(call)?;
        grep.flag("no-ignore", self.args.no_ignore);
        for glob in &self.globs {
            grep.option("glob", glob);
        }
        if !self.start.as_os_str().is_empty() {
            grep.command.arg("--").arg(&self.start);
        }
        self.collect(grep.spawn()?, call)
    }

    fn collect(&self, mut grep: Running, call: &Call) -> Result<Output> {
        let (mut bound, mut output, mut last_file) =
            (self.bound(call), Output::default(), String::new());
        let mut fits = |line: &Line| {
            let heading = if last_file == line.file.file { 0 } else { line.file.file.len() };
            last_file.clone_from(&line.file.file);
            bound.admits(heading + line.text.len() + 8)
        };
        loop {
            match grep.record(call.cancel()).map_err(|died| output.errors.pop().unwrap_or(died))? {
                Record::Match(line) if fits(&line) => output.matches.push(line),
                Record::Context(line) if fits(&line) => output.context.push(line),
                Record::Match(_) | Record::Context(_) => output.truncated = true,
                Record::BinaryMatch(file) => output.errors.push(Error::new(
                    "binary_file",
                    format!("{} matches, but is binary", file.file),
                )),
                Record::Error(error) => {
                    output.errors.extend((output.errors.len() < MAX_ERRORS).then_some(error))
                }
                Record::File(_) | Record::Count(_) => {}
                Record::Summary { mut summary } => {
                    if summary.searched == 0 && !output.errors.is_empty() {
                        return Err(files::suggest_listing(output.errors.remove(0)));
                    }
                    summary.hint = summary.hint.map(|_| {
                        "the pattern was taken literally; regex=true reads it as a regex".into()
                    });
                    return Ok(Output {
                        truncated: output.truncated || summary.truncated,
                        summary,
                        ..output
                    });
                }
            }
        }
    }
}
