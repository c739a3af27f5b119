//! The lines of one hunk.

use carina_diff::lines::{Change, compare, split, without_ending};
use carina_schemas::{Error, Result};

/// Text to find, text to put in its place, and which of their lines differ.
#[derive(Default)]
pub struct Body<'a> {
    pub old: Vec<&'a [u8]>,
    pub new: Vec<&'a [u8]>,
    pub changes: Vec<Change>,
}

impl<'a> Body<'a> {
    /// From marked lines, the last of which has its newline.
    pub fn parse(text: &'a [u8]) -> Result<Self> {
        let lines = split(text);
        let sides = || Vec::with_capacity(lines.len());
        let mut body = Self { old: sides(), new: sides(), changes: Vec::new() };
        let mut lines = lines.into_iter().peekable();
        let (mut old_ended, mut new_ended) = (false, false);
        while let Some(line) = lines.next() {
            let (mark, mut content) = match line {
                [mark @ (b' ' | b'-' | b'+'), content @ ..] => (*mark, content),
                b"\n" | b"\r\n" => (b' ', line),
                _ => return Err(malformed("each line must start with a space, `-` or `+`")),
            };
            let ends = lines.next_if(|next| next.starts_with(b"\\")).is_some();
            if ends {
                content = &content[..content.len() - 1];
            }
            let (old, new) = (body.old.len(), body.new.len());
            let sides =
                [(b'+', &mut body.old, &mut old_ended), (b'-', &mut body.new, &mut new_ended)];
            for (_, side, ended) in sides.into_iter().filter(|(other, ..)| mark != *other) {
                if std::mem::replace(ended, ends) {
                    return Err(malformed("a line follows `\\ No newline at end of file`"));
                }
                side.push(content);
            }
            let (old, new) = (old..body.old.len(), new..body.new.len());
            match body.changes.last_mut() {
                _ if mark == b' ' => {}
                Some(last) if last.old.end == old.start => {
                    (last.old.end, last.new.end) = (old.end, new.end);
                }
                _ => body.changes.push(Change { old, new }),
            }
        }
        Ok(body)
    }

    /// From two texts. Lines that differ only in their endings count as unchanged.
    pub fn between(old: &'a [u8], new: &'a [u8]) -> Self {
        let (old, new) = (split(old), split(new));
        let changes = compare(&old, &new, |line| (without_ending(line), line.ends_with(b"\n")));
        Self { old, new, changes }
    }

    pub fn added(&self) -> impl Iterator<Item = &'a [u8]> {
        self.changes.iter().flat_map(|change| &self.new[change.new.clone()]).copied()
    }

    /// Whether it says that the old file has no final newline.
    pub fn old_is_unterminated(&self) -> bool {
        self.old.last().is_some_and(|last| !last.ends_with(b"\n"))
    }
}

fn malformed(problem: &str) -> Error {
    Error::new("invalid_patch", problem)
}
