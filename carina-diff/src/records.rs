//! One file's differences as JSON Lines.

use std::io::Write;
use std::ops::Range;

use carina_schemas::diff::{Ending, File, Hunk, Op, Record, Status, Text};
use carina_schemas::text::to_wire;
use carina_schemas::{JsonLines, Result};

use crate::lines::{Change, LineDiff, without_ending};
use crate::pair::{Pair, Relation};
use crate::patch::{Comparison, start_line};
use crate::words;

pub fn file<'a>(file: &Comparison<'a>) -> Record<'a> {
    let Pair { old, new, relation } = file.pair;
    let [from, to] = file.pair.paths();
    let (path, path_base64) = to_wire(to);
    let (old_path, old_path_base64) = (from != to).then(|| to_wire(from)).unzip();
    let [old_mode, new_mode] = [old, new].map(|side| side.map(|side| side.mode.as_str().into()));
    let (added, removed) = file.line_counts();
    Record::File(File {
        path,
        path_base64,
        old_path,
        old_path_base64: old_path_base64.flatten(),
        status: match (old, new, relation) {
            (None, ..) => Status::Added,
            (_, None, _) => Status::Deleted,
            (.., Relation::Renamed) => Status::Renamed,
            _ => Status::Modified,
        },
        old_mode,
        new_mode,
        binary: file.lines.is_none(),
        added,
        removed,
    })
}

pub fn write(out: &mut JsonLines<impl Write>, comparison: &Comparison, words: bool) -> Result<()> {
    out.write(&file(comparison))?;
    let Some(lines) = &comparison.lines else { return Ok(()) };
    for hunk in lines.hunks() {
        out.write(&Record::Hunk(Hunk {
            old_start: start_line(lines, &hunk.old),
            old_lines: hunk.old.len(),
            new_start: start_line(lines, &hunk.new),
            new_lines: hunk.new.len(),
            heading: String::from_utf8_lossy(hunk.heading),
        }))?;
        let (mut old, mut new) = (hunk.old.start, hunk.new.start);
        for change in hunk.changes {
            write_context(out, lines, old..change.old.start, new)?;
            write_change(out, lines, change, words)?;
            (old, new) = (change.old.end, change.new.end);
        }
        write_context(out, lines, old..hunk.old.end, new)?;
    }
    Ok(())
}

fn write_context(
    out: &mut JsonLines<impl Write>,
    lines: &LineDiff,
    old: Range<usize>,
    new: usize,
) -> Result<()> {
    old.zip(new..).try_for_each(|(old, new)| {
        let (old_line, new_line) = (lines.skipped + old + 1, lines.skipped + new + 1);
        out.write(&Record::Context { old_line, new_line, text: text(lines.old[old]) })
    })
}

fn write_change(
    out: &mut JsonLines<impl Write>,
    lines: &LineDiff,
    change: &Change,
    words: bool,
) -> Result<()> {
    let (old, new) = (&lines.old[change.old.clone()], &lines.new[change.new.clone()]);
    let [old_ranges, new_ranges] =
        if words { words::changed(old, new) } else { Default::default() };
    let sides = [
        (Op::Remove, old, change.old.start, old_ranges),
        (Op::Add, new, change.new.start, new_ranges),
    ];
    for (op, changed, start, ranges) in sides {
        let mut ranges = ranges.into_iter();
        for (content, line) in changed.iter().zip(lines.skipped + start + 1..) {
            out.write(&Record::Change { op, line, text: text(content), ranges: ranges.next() })?;
        }
    }
    Ok(())
}

fn text(line: &[u8]) -> Text<'_> {
    let content = without_ending(line);
    let (text, text_base64) = to_wire(content);
    let ending = match line.len() - content.len() {
        0 => Some(Ending::None),
        1 => None,
        _ => Some(Ending::Crlf),
    };
    Text { text, text_base64, ending }
}
