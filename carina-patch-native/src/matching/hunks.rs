//! Applies the hunks of one file.

use std::borrow::Cow;

use carina_diff::lines::without_ending;
use carina_schemas::Result;
use carina_schemas::patch::{Hunk, Matched};
use carina_schemas::text::from_wire;
use carina_workspace::encoding::UTF8_MARK;
use memchr::memrchr;

use super::Rewrite;
use super::body::Body;
use super::locate::Locator;
use super::refusal::within;
use super::text::Text;
use crate::splices::Splices;

pub fn apply_hunks(content: &[u8], hunks: &[Hunk]) -> Result<Rewrite> {
    let in_hunk = |n: usize| move |error| within(format_args!("hunk {}", n + 1), error);
    let texts = hunks.iter().map(|hunk| from_wire(&hunk.text, hunk.text_base64.as_deref()));
    let texts: Vec<_> = texts.map(|text| text.map(terminated)).collect::<Result<_>>()?;
    let bodies = texts.iter().enumerate().map(|(n, text)| Body::parse(text).map_err(in_hunk(n)));
    let bodies = bodies.collect::<Result<Vec<_>>>()?;
    with_plain_ends(content, &bodies, |text| {
        let mut locator = Locator::new(text);
        let mut placed = Vec::with_capacity(hunks.len());
        for (n, (hunk, body)) in hunks.iter().zip(&bodies).enumerate() {
            placed.push((locator.locate(hunk, body).map_err(in_hunk(n))?, body));
        }
        let matched = placed.iter().map(|(place, _)| place.fit.matched).max();
        let splices = text.rewrite(&placed, b"\n")?;
        Ok(Rewrite { splices, matched: matched.unwrap_or(Matched::Exact) })
    })
}

/// Runs `rewrite` on `content` as the writer of `bodies` saw it: without a byte-order mark and with
/// a final newline, unless they show otherwise. Both ends are then put back as they were.
pub fn with_plain_ends(
    content: &[u8],
    bodies: &[Body],
    rewrite: impl FnOnce(&Text) -> Result<Rewrite>,
) -> Result<Rewrite> {
    let shows_mark = |body: &Body| body.old.iter().any(|line| line.starts_with(UTF8_MARK));
    let hides_mark = content.starts_with(UTF8_MARK) && !bodies.iter().any(shows_mark);
    let (mark, rest) = content.split_at(if hides_mark { UTF8_MARK.len() } else { 0 });
    let unterminated = rest.last().is_some_and(|&last| last != b'\n');
    let lends_newline = unterminated && !bodies.iter().any(Body::old_is_unterminated);
    if !hides_mark && !lends_newline {
        return rewrite(&Text::new(content));
    }
    let mut plain = rest.to_vec();
    if lends_newline {
        let crlf = memrchr(b'\n', rest).is_some_and(|end| rest[..end].ends_with(b"\r"));
        // After a lone CR, a bare newline would make an ending of it.
        plain.extend_from_slice(if crlf || rest.ends_with(b"\r") { b"\r\n" } else { b"\n" });
    }
    let Rewrite { splices, matched } = rewrite(&Text::new(&plain))?;
    let new = splices.apply(&plain);
    let new = if lends_newline { without_ending(&new) } else { &new };
    let mark =
        if new.is_empty() || new.starts_with(mark) && !rest.starts_with(mark) { &[] } else { mark };
    Ok(Rewrite { splices: Splices::between(content, &[mark, new].concat()), matched })
}

pub fn terminated(mut text: Cow<[u8]>) -> Cow<[u8]> {
    if text.last().is_some_and(|&last| last != b'\n') {
        text.to_mut().push(b'\n');
    }
    text
}
