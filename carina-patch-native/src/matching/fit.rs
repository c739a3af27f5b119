//! How closely the lines of a patch agree with lines of a file.

use carina_diff::lines::without_ending;
use carina_schemas::patch::Matched;

use super::body::Body;

/// The number of spaces that may stand for a tab, likeliest first.
const TAB_WIDTHS: [usize; 4] = [4, 2, 8, 3];

#[derive(Clone, Copy, Debug)]
pub struct Fit<'a> {
    pub matched: Matched,
    pub shift: Shift<'a>,
}

/// What turns the indentation of the patch into that of the file.
#[derive(Clone, Copy, Debug)]
pub enum Shift<'a> {
    None,
    Add(&'a [u8]),
    Remove(usize),
    SpacesToTabs(usize),
    TabsToSpaces(usize),
}

impl<'a> Fit<'a> {
    pub const EXACT: Self = Self { matched: Matched::Exact, shift: Shift::None };

    /// How `real` fits the old lines of `body`, of which there are as many.
    pub fn of(real: &[&'a [u8]], body: &Body) -> Option<Self> {
        let mut matched = Matched::Exact;
        for (real, wanted) in real.iter().zip(&body.old).filter(|(real, wanted)| real != wanted) {
            matched = matched.max(if without_ending(real) == without_ending(wanted) {
                Matched::LineEndings
            } else if real.trim_ascii_end() == wanted.trim_ascii_end() {
                Matched::TrailingSpace
            } else if real.trim_ascii() == wanted.trim_ascii() {
                Matched::Indentation
            } else {
                return None;
            });
        }
        let shifted = matched == Matched::Indentation;
        Some(Self { matched, shift: if shifted { Shift::find(real, body)? } else { Shift::None } })
    }

    /// Fits of one rank look the same to whoever wrote the patch, so neither beats the other.
    pub fn rank(self) -> Matched {
        self.matched.max(Matched::LineEndings)
    }
}

impl<'a> Shift<'a> {
    /// A shift that explains every old line, and that every added line can follow.
    fn find(real: &[&'a [u8]], body: &Body) -> Option<Self> {
        let lines = real.iter().zip(&body.old).filter(|(real, _)| !is_blank(real));
        let indents = lines.map(|(real, wanted)| (indent(real), indent(wanted)));
        let (has, given) = indents.clone().find(|(has, given)| has != given)?;
        let by_prefix = match has.strip_suffix(given) {
            Some(prefix) => Self::Add(prefix),
            None => Self::Remove(given.len().saturating_sub(has.len())),
        };
        // A tab put before lines that are indented with spaces would mix the two.
        let mixes = |line: &[u8]| {
            let other: &[u8] = if has.starts_with(b"\t") { b"  " } else { b"\t" };
            matches!(by_prefix, Self::Add(_)) && line.starts_with(other)
        };
        let would_mix = body.added().any(mixes) && !body.old.iter().any(|line| mixes(line));
        let conversions = TAB_WIDTHS.map(|n| [Self::SpacesToTabs(n), Self::TabsToSpaces(n)]);
        let shifts = (!would_mix).then_some(by_prefix).into_iter();
        shifts.chain(conversions.into_iter().flatten()).find(|shift| {
            indents.clone().all(|(has, given)| shift.indent(given).as_deref() == Some(has))
                && body.added().all(|line| is_blank(line) || shift.indent(indent(line)).is_some())
        })
    }

    fn indent(self, given: &[u8]) -> Option<Vec<u8>> {
        let leading = |byte| given.iter().take_while(|&&found| found == byte).count();
        Some(match self {
            Self::None => given.to_vec(),
            Self::Add(prefix) => [prefix, given].concat(),
            Self::Remove(length) => given.get(length..)?.to_vec(),
            Self::SpacesToTabs(width) => {
                let tabs = leading(b' ') / width;
                [&b"\t".repeat(tabs), &given[tabs * width..]].concat()
            }
            Self::TabsToSpaces(width) => {
                let tabs = leading(b'\t');
                [&b" ".repeat(tabs * width), &given[tabs..]].concat()
            }
        })
    }

    /// Appends `line`, which has no ending, in the file's indentation.
    pub fn write(self, out: &mut Vec<u8>, line: &[u8]) {
        let given = indent(line);
        let shifted = self.indent(given).filter(|_| !is_blank(line));
        out.extend_from_slice(shifted.as_deref().unwrap_or(given));
        out.extend_from_slice(&line[given.len()..]);
    }
}

pub fn indent(line: &[u8]) -> &[u8] {
    &line[..line.iter().take_while(|byte| matches!(byte, b' ' | b'\t')).count()]
}

pub fn is_blank(line: &[u8]) -> bool {
    line.trim_ascii().is_empty()
}
