//! `search`: text in the workspace's files, through carina-grep.

use std::fmt::Write;
use std::num::NonZeroUsize;
use std::path::PathBuf;

use carina_policy::{Capability, Grant, Need};
use carina_schemas::grep::{Line, Record, Summary};
use carina_schemas::{Error, Result};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::files::{self, Globs};
use super::{Bound, MAX_ERRORS, Rendered, Tool};
use crate::launch::Launch;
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

    fn prepare(args: Args, call: &Call) -> Result<(Self, Vec<Need>)> {
        if args.context > Some(MAX_CONTEXT) {
            return Err(super::invalid(format!("context is at most {MAX_CONTEXT}"))
                .with_hint("use `read` for more"));
        }
        let (start, need) = files::to_walk(call, args.path.as_deref())?;
        Ok((Self { start, args }, vec![need]))
    }

    fn execute(self, _: &Grant, call: &Call) -> Result<Output> {
        let Args { pattern, regex, ignore_case, word, glob, context, no_ignore, limit, .. } =
            self.args;
        let mut bound = Bound::new(limit, DEFAULT_MATCHES, call);
        let mut grep = Launch::reader(call, "carina-grep")?;
        grep.option("max-matches", bound.items.to_string())
            .option("max-columns", MAX_COLUMNS.to_string());
        grep.option("context", context.unwrap_or(0).to_string());
        let multiline = pattern.contains('\n')
            || (regex && pattern.replace(r"\\", "").replace(r"^\n", "").contains(r"\n"));
        grep.flag("regex", regex)
            .flag("ignore-case", ignore_case)
            .flag("word", word)
            .flag("multiline", multiline);
        grep.flag("no-ignore", no_ignore);
        for glob in Globs::list(glob) {
            grep.option("glob", glob);
        }
        grep.command
            .args(["--", &pattern])
            .args(Some(&self.start).filter(|start| !start.as_os_str().is_empty()));

        let (mut grep, mut output, mut last_file) =
            (grep.spawn()?, Output::default(), String::new());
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
