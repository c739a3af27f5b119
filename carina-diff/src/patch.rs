//! Writes a git-style patch.

use std::io::Write;
use std::ops::Range;

use crate::git::{self, binary, quote};
use crate::lines::{Hunk, Ignore, LineDiff};
use crate::pair::{Mode, Pair, Relation};

#[derive(Clone, Copy, Debug)]
pub struct Options {
    /// Unchanged lines shown around each change.
    pub context: usize,
    pub ignore: Ignore,
    /// Whether to include the data that applying a binary change needs.
    pub binary: bool,
}

impl Default for Options {
    fn default() -> Self {
        Self { context: 3, ignore: Ignore::Nothing, binary: false }
    }
}

/// A pair and what differs in it.
pub struct Comparison<'a> {
    pub pair: Pair<'a>,
    /// Absent for binary files.
    pub lines: Option<LineDiff<'a>>,
}

impl<'a> Comparison<'a> {
    /// `pair` must be one of its own [`Pair::steps`]. Returns `None` if nothing differs.
    pub fn new(pair: Pair<'a>, options: &Options) -> Option<Self> {
        let [old, new] = pair.contents();
        let lines =
            (!pair.is_binary()).then(|| LineDiff::new(old, new, options.context, options.ignore));
        let comparison = Self { pair, lines };
        let same_mode = pair.old.map(|side| side.mode) == pair.new.map(|side| side.mode);
        (comparison.content_differs() || !same_mode || pair.relation != Relation::Same)
            .then_some(comparison)
    }

    /// Lines added, and lines removed.
    pub fn line_counts(&self) -> (usize, usize) {
        let changes = self.lines.iter().flat_map(|lines| &lines.changes);
        changes.fold((0, 0), |(added, removed), change| {
            (added + change.new.len(), removed + change.old.len())
        })
    }

    fn content_differs(&self) -> bool {
        let [old, new] = self.pair.contents();
        self.lines.as_ref().map_or_else(|| old != new, |lines| !lines.changes.is_empty())
    }

    pub fn write_patch(&self, out: &mut Vec<u8>, options: &Options) {
        let Pair { old, new, .. } = self.pair;
        self.write_header(out);
        let names = [("a/", old), ("b/", new)].map(|(prefix, side)| match side {
            Some(side) => quote::quote(prefix, side.path),
            None => "/dev/null".to_owned(),
        });
        let differs = self.content_differs();
        // Without hunks, only the object names can vouch for the content. The same line is the
        // only one to say that a changed file is a link.
        let is_link = old.zip(new).is_some_and(|(old, _)| old.mode == Mode::Symlink);
        let is_empty_file = !differs && old.is_some() != new.is_some();
        if is_empty_file || is_link || (differs && self.lines.is_none()) {
            let [from, to] = [old, new]
                .map(|side| side.map_or("0".repeat(40), |side| git::blob_name(side.content)));
            line(out, format_args!("index {from}..{to}{}", if is_link { " 120000" } else { "" }));
        }
        match &self.lines {
            _ if !differs => {}
            None if options.binary => binary::write(out, self.pair.contents()),
            None => line(out, format_args!("Binary files {} and {} differ", names[0], names[1])),
            Some(lines) => {
                line(out, format_args!("--- {}\n+++ {}", names[0], names[1]));
                lines.hunks().for_each(|hunk| write_hunk(out, lines, &hunk));
            }
        }
    }

    fn write_header(&self, out: &mut Vec<u8>) {
        let [from, to] = self.pair.paths();
        line(
            out,
            format_args!("diff --git {} {}", quote::quote("a/", from), quote::quote("b/", to)),
        );
        match [self.pair.old, self.pair.new].map(|side| side.map(|side| side.mode.as_str())) {
            [None, Some(mode)] => line(out, format_args!("new file mode {mode}")),
            [Some(mode), None] => line(out, format_args!("deleted file mode {mode}")),
            [Some(old), Some(new)] if old != new => {
                line(out, format_args!("old mode {old}\nnew mode {new}"));
            }
            _ => {}
        }
        let verb = match self.pair.relation {
            Relation::Same => return,
            Relation::Renamed => "rename",
            Relation::Copied => "copy",
        };
        let (from, to) = (quote::quote("", from), quote::quote("", to));
        line(out, format_args!("{verb} from {from}\n{verb} to {to}"));
    }
}

/// The patch for one file: empty if nothing differs.
pub fn unified(pair: Pair, options: &Options) -> Vec<u8> {
    let mut out = Vec::new();
    for comparison in pair.steps().into_iter().filter_map(|step| Comparison::new(step, options)) {
        comparison.write_patch(&mut out, options);
    }
    out
}

/// The start that a hunk header gives for `range`: an empty one is named by the line before it.
pub fn start_line(lines: &LineDiff, range: &Range<usize>) -> usize {
    lines.skipped + range.start + usize::from(!range.is_empty())
}

/// Appends each of `lines` after `mark`, as the body of a hunk has them.
pub fn write_marked(out: &mut Vec<u8>, mark: u8, lines: &[&[u8]]) {
    for line in lines {
        out.push(mark);
        out.extend_from_slice(line);
    }
    if lines.last().is_some_and(|last| !last.ends_with(b"\n")) {
        out.extend_from_slice(b"\n\\ No newline at end of file\n");
    }
}

fn write_hunk(out: &mut Vec<u8>, lines: &LineDiff, hunk: &Hunk) {
    for (lead, range) in [("@@ -", &hunk.old), (" +", &hunk.new)] {
        let start = start_line(lines, range);
        let _infallible = match range.len() {
            1 => write!(out, "{lead}{start}"),
            count => write!(out, "{lead}{start},{count}"),
        };
    }
    out.extend_from_slice(if hunk.heading.is_empty() { b" @@" } else { b" @@ " });
    out.extend_from_slice(hunk.heading);
    out.push(b'\n');
    // Context comes from the old side, so that a patch that ignores white space still applies.
    let mut at = hunk.old.start;
    for change in hunk.changes {
        write_marked(out, b' ', &lines.old[at..change.old.start]);
        write_marked(out, b'-', &lines.old[change.old.clone()]);
        write_marked(out, b'+', &lines.new[change.new.clone()]);
        at = change.old.end;
    }
    write_marked(out, b' ', &lines.old[at..hunk.old.end]);
}

fn line(out: &mut Vec<u8>, text: std::fmt::Arguments) {
    let _infallible = writeln!(out, "{text}");
}
