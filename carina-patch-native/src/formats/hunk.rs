//! Reads one hunk, whether or not its header counts its lines rightly.

use std::borrow::Cow;

use carina_schemas::Result;
use carina_schemas::patch::Hunk;
use carina_schemas::text::to_wire;
use memchr::memmem;

use super::reader::{Reader, is_fence, number};
use super::unified::{starts_file, starts_message, starts_names};

/// What a line that starts with `@@` says.
#[derive(Default)]
pub struct Header {
    pub line: Option<usize>,
    /// Old and new lines.
    pub counts: Option<[usize; 2]>,
    pub anchor: Option<String>,
}

impl Header {
    /// From the text after the `@@`.
    pub fn parse(text: &[u8]) -> Self {
        let (ranges, anchor) = match memmem::find(text, b"@@") {
            Some(end) => (&text[..end], &text[end + 2..]),
            None if Self::ranges(text).is_some() => (text, &b""[..]),
            None => (&b""[..], text),
        };
        let anchor = anchor.trim_ascii().utf8_chunks().next().map(|start| start.valid().to_owned());
        let ranges = Self::ranges(ranges);
        Self {
            // An empty range is named by the line before it.
            line: ranges.map(|[(start, count), _]| start.saturating_add(usize::from(count == 0))),
            counts: ranges.map(|ranges| ranges.map(|(_, count)| count)),
            anchor: anchor.filter(|anchor| !anchor.is_empty()),
        }
    }

    fn ranges(text: &[u8]) -> Option<[(usize, usize); 2]> {
        let mut words = text.split(|&byte| byte == b' ').filter(|word| !word.is_empty());
        let mut range = |sign: &[u8]| {
            let mut numbers = words.next()?.strip_prefix(sign)?.split(|&byte| byte == b',');
            Some((number(numbers.next()?)?, numbers.next().map_or(Some(1), number)?))
        };
        Some([range(b"-")?, range(b"+")?])
    }
}

/// A hunk with the marked lines `text`.
pub fn with_text(text: &[u8]) -> Hunk {
    let (text, text_base64) = to_wire(text);
    Hunk { text: text.into_owned(), text_base64, ..Hunk::default() }
}

/// Reads the lines under `header`. `from_git` says that every file starts with `diff --git`, so that
/// `---` and `+++` lines within the count are content. `creates` says that the file is new.
pub fn read(reader: &mut Reader, header: Header, from_git: bool, creates: bool) -> Result<Hunk> {
    let start = reader.clone();
    let missing = header.counts.map(|counts| skip_counted(reader, counts, from_git));
    let counted = reader.clone();
    let complete = missing == Some([0, 0]);
    skip_uncounted(reader, complete);
    let text = if complete && counted.up_to(reader).is_empty() {
        Cow::Borrowed(start.up_to(reader))
    } else {
        marked(start.up_to(reader), creates).into()
    };
    if text.is_empty() {
        return Err(start.error("the hunk has no lines"));
    }
    // Too few lines of context do no harm, but half of a change does.
    let lacks_changes = missing.is_some_and(|[old, new]| old != new);
    if lacks_changes && counted.rest().is_empty() {
        let last = Reader::new(&text).last().unwrap_or_default();
        if !last.starts_with(b" ") || !start.rest().ends_with(b"\n") {
            return Err(reader.error("the patch ends in the middle of a hunk").with_hint(
                "send all of it or, if nothing is missing, correct the counts in the `@@` line",
            ));
        }
    }
    Ok(Hunk { line: header.line, anchors: header.anchor.into_iter().collect(), ..with_text(&text) })
}

/// Skips the lines that the counts cover, and returns how many of each are missing.
fn skip_counted(reader: &mut Reader, [mut old, mut new]: [usize; 2], from_git: bool) -> [usize; 2] {
    loop {
        match reader.rest().first() {
            Some(b'\\') => {}
            Some(b'-') if !from_git && starts_names(reader) && heads_hunk(reader) => break,
            Some(b' ' | b'\n') if old > 0 && new > 0 => (old, new) = (old - 1, new - 1),
            Some(b'-') if old > 0 => old -= 1,
            Some(b'+') if new > 0 => new -= 1,
            _ => break,
        }
        reader.next();
    }
    [old, new]
}

fn heads_hunk(names: &Reader) -> bool {
    names.clone().nth(2).is_some_and(|line| line.starts_with(b"@@"))
}

/// Skips the further lines that belong to the hunk, stopping before any prose that follows it.
fn skip_uncounted(reader: &mut Reader, complete: bool) {
    let mut ahead = reader.clone();
    let (mut after_blank, mut in_prose) = (false, false);
    while let Some(line) = ahead.peek().filter(|_| !ends_hunk(&ahead)) {
        ahead.next();
        match line {
            [] => {}
            _ if complete && line.trim_ascii().is_empty() => {}
            [b'-' | b'+', ..] if !(in_prose && is_bullet(line)) => {
                (*reader, in_prose) = (ahead.clone(), false);
            }
            [b' ' | b'\\', ..] if !in_prose => *reader = ahead.clone(),
            _ if in_prose || after_blank || complete => in_prose = true,
            _ => *reader = ahead.clone(),
        }
        after_blank = line.is_empty();
    }
}

fn ends_hunk(reader: &Reader) -> bool {
    const OTHER_STARTS: [&[u8]; 5] = [b"@@", b"diff -", b"Index: ", b"Only in ", b"Binary files "];
    let mut ahead = reader.clone();
    let line = ahead.next().unwrap_or_default();
    let signs_mail =
        line == b"-- " && !matches!(ahead.rest(), [b' ' | b'-' | b'+' | b'@', ..] | []);
    signs_mail
        || is_fence(line)
        || starts_file(reader)
        || starts_message(line)
        || OTHER_STARTS.iter().any(|start| line.starts_with(start))
}

pub fn is_bullet(line: &[u8]) -> bool {
    matches!(line, [b'-', b' ', first, ..] if !first.is_ascii_whitespace())
}

/// Gives a mark to the lines that lack one, and drops blank lines at the end.
pub fn marked(text: &[u8], creates: bool) -> Vec<u8> {
    let end = text.iter().rposition(|&byte| byte != b'\n').map_or(0, |last| last + 1);
    let mut marked = Vec::with_capacity(text.len() + 1);
    for line in Reader::new(&text[..end]) {
        match line {
            [b' ' | b'-' | b'+' | b'\\', ..] => {}
            [] if creates => marked.push(b'+'),
            _ => marked.push(b' '),
        }
        marked.extend_from_slice(line);
        marked.push(b'\n');
    }
    marked
}
