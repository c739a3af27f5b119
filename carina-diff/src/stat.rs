//! `--stat` as text: a bar for each file.

use std::io::{self, Write};

use carina_schemas::cli::wants_colour;
use carina_schemas::diff::Summary;
use carina_schemas::text::printable;

use crate::patch::Comparison;
use crate::terminal::{GREEN, RED, RESET};

const MAX_BAR: usize = 40;
/// A longer name pushes only its own bar to the right.
const MAX_ALIGNED_NAME: usize = 60;

pub struct Row {
    name: String,
    pub added: usize,
    pub removed: usize,
    /// The old and new size of a binary file.
    sizes: Option<[usize; 2]>,
}

impl Row {
    pub fn of(file: &Comparison) -> Self {
        let [old, new] = file.pair.paths().map(String::from_utf8_lossy);
        let (added, removed) = file.line_counts();
        let name = if old == new { new.into_owned() } else { format!("{old} => {new}") };
        let sizes = file.lines.is_none().then(|| file.pair.contents().map(<[u8]>::len));
        Self { name, added, removed, sizes }
    }
}

pub fn write(out: &mut impl Write, rows: &[Row], summary: &Summary) -> io::Result<()> {
    let names = rows.iter().map(|row| row.name.chars().count());
    let width = names.filter(|&length| length <= MAX_ALIGNED_NAME).max().unwrap_or(0);
    let most = rows.iter().map(|row| row.added + row.removed).max().unwrap_or(0);
    let digits = most.to_string().len();
    let [green, red, reset] = if wants_colour() { [GREEN, RED, RESET] } else { [""; 3] };
    let bar = |sign: &str, lines: usize| sign.repeat((lines * MAX_BAR).div_ceil(most.max(MAX_BAR)));
    for row in rows {
        write!(out, " {:width$} | ", printable(&row.name).replace('\n', "\\n"))?;
        let (changed, plus, minus) =
            (row.added + row.removed, bar("+", row.added), bar("-", row.removed));
        match row.sizes {
            Some([old, new]) => writeln!(out, "Bin {old} -> {new} bytes"),
            None if changed == 0 => writeln!(out, "{changed:digits$}"),
            None => writeln!(out, "{changed:digits$} {green}{plus}{red}{minus}{reset}"),
        }?;
    }
    let [files, added, removed] =
        [(summary.files, "file"), (summary.added, "insertion"), (summary.removed, "deletion")]
            .map(|(count, noun)| format!("{count} {noun}{}", if count == 1 { "" } else { "s" }));
    writeln!(out, " {files} changed, {added}(+), {removed}(-)")
}
