//! The text that `--replace` puts in place of a match.

use carina_schemas::{Error, Result};
use grep_matcher::{Captures, Match, Matcher};

use crate::pattern::Pattern;

pub struct Template(Vec<Part>);

enum Part {
    Text(String),
    Group(usize),
    /// Whichever ending the file has there.
    LineBreak,
}

impl Template {
    /// Groups are expanded only for a regex. One that the pattern lacks is refused, since putting
    /// nothing in its place would lose text.
    pub fn parse(mut rest: &str, pattern: &Pattern, is_regex: bool) -> Result<Self> {
        let mut parts = Vec::new();
        while let Some(at) = rest.find(|c| c == '\n' || (is_regex && c == '$')) {
            let (text, after) = (&rest[..at], &rest[at + 1..]);
            if rest[at..].starts_with('\n') {
                parts.extend([Part::Text(text.trim_end_matches('\r').into()), Part::LineBreak]);
                rest = after;
            } else if let Some((name, after)) = split_name(after) {
                parts.extend([Part::Text(text.into()), Part::Group(group(name, pattern)?)]);
                rest = after;
            } else {
                parts.push(Part::Text(format!("{text}$")));
                rest = after.strip_prefix('$').unwrap_or(after);
            }
        }
        parts.push(Part::Text(rest.into()));
        Ok(Self(parts))
    }

    pub fn has_line_break(&self) -> bool {
        self.0.iter().any(|part| matches!(part, Part::LineBreak))
    }

    /// Appends the replacement for the match `found` in `haystack`.
    pub fn expand(
        &self,
        pattern: &Pattern,
        haystack: &[u8],
        found: Match,
        line_break: &[u8],
        out: &mut Vec<u8>,
    ) {
        let mut captures = None;
        let mut group = |index| {
            let captures = captures.get_or_insert_with(|| {
                let regex = pattern.regex()?;
                let mut captures = regex.new_captures().ok()?;
                regex.captures_at(haystack, found.start(), &mut captures).ok()?;
                Some(captures)
            });
            captures.as_ref()?.get(index)
        };
        for part in &self.0 {
            out.extend_from_slice(match *part {
                Part::Text(ref text) => text.as_bytes(),
                Part::Group(0) => &haystack[found],
                Part::Group(index) => group(index).map_or(b"", |at| &haystack[at]),
                Part::LineBreak => line_break,
            });
        }
    }
}

/// Splits `name...` or `{name}...` into the name and the rest.
fn split_name(text: &str) -> Option<(&str, &str)> {
    if let Some(braced) = text.strip_prefix('{') {
        return braced.split_once('}');
    }
    let length = text.find(|c: char| !c.is_ascii_alphanumeric() && c != '_').unwrap_or(text.len());
    (length > 0).then(|| text.split_at(length))
}

fn group(name: &str, pattern: &Pattern) -> Result<usize> {
    let count = pattern.regex().map_or(1, Matcher::capture_count);
    let index = name.parse().ok().or_else(|| pattern.regex()?.capture_index(name));
    index.filter(|&index| index < count).ok_or_else(|| {
        Error::new("invalid_template", format!("the pattern has no group called {name}"))
            .with_hint("write ${1}x to put x after group 1, and $$ for a dollar sign")
    })
}
