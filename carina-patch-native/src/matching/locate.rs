//! Settles which one place a hunk means, or refuses.

use carina_schemas::patch::{Hunk, Matched};
use carina_schemas::{Error, Result};
use memchr::memmem;

use super::body::Body;
use super::fit::{Fit, indent, is_blank};
use super::refusal;
use super::text::{Place, Text};
use crate::limits::{self, Budget};

/// Places the hunks of one file in turn. Each tells something about the next.
pub struct Locator<'t, 'a> {
    text: &'t Text<'a>,
    /// The line after the last change of the hunk before.
    cursor: usize,
    /// How far that hunk was from the line that it named.
    drift: isize,
    budget: Budget,
}

impl<'t, 'a> Locator<'t, 'a> {
    pub fn new(text: &'t Text<'a>) -> Self {
        Self { text, cursor: 0, drift: 0, budget: Budget(limits::SEARCH_STEPS) }
    }

    pub fn locate(&mut self, hunk: &Hunk, body: &Body) -> Result<Place<'a>> {
        let named = hunk.line.map(|line| line.saturating_sub(1));
        let expected: Vec<_> = named
            .into_iter()
            .flat_map(|named| [named.saturating_add_signed(self.drift), named])
            .collect();
        let place = if body.old.is_empty() {
            self.insertion(hunk, body, &expected)?
        } else {
            self.search(hunk, body, &expected)?
        };
        if let Some(named) = named {
            self.drift = place.start.wrapping_sub(named) as isize;
        }
        self.cursor = place.start + body.changes.last().map_or(0, |change| change.old.end);
        Ok(place)
    }

    fn search(&mut self, hunk: &Hunk, body: &Body, expected: &[usize]) -> Result<Place<'a>> {
        let text = self.text;
        let holds_result = |start| text.window(start, body.new.len()) == Some(&body.new);
        let mut as_named = expected.iter().filter_map(|&start| text.place_at(start, body));
        if let Some(place) = as_named.find(|place| place.fit.matched < Matched::Indentation) {
            // The context of lines that were added at the very end still fits afterwards.
            let appends = body.new.len() > body.old.len() && body.new.starts_with(&body.old);
            if appends
                && place.start + body.new.len() == text.lines.len()
                && holds_result(place.start)
            {
                return Err(refusal::already_applied(place.start));
            }
            return Ok(place);
        }
        if let Some(&start) = expected.iter().find(|&&at| !body.new.is_empty() && holds_result(at))
        {
            return Err(refusal::already_applied(start));
        }
        let mut places = text.places(body, &mut self.budget)?;
        if places.is_empty() {
            return Err(refusal::no_match(text, &body.old, expected.first().copied()));
        }
        if hunk.at_end {
            prefer(&mut places, |place| place.start + body.old.len() == text.lines.len());
        }
        // Beside a line number, an anchor is only git's guess at the enclosing function.
        let anchored = !hunk.anchors.is_empty();
        if anchored && hunk.line.is_none() {
            let scopes = self.anchor_lines(&hunk.anchors)?;
            let starts = self.under(&scopes, &starts_of(&places))?;
            if starts.is_empty() {
                return Err(refusal::before_anchor(places[0].start, scopes[0]));
            }
            places.retain(|place| starts.binary_search(&place.start).is_ok());
        }
        keep_closest(&mut places);
        prefer(&mut places, |place| expected.contains(&place.start));
        if anchored && hunk.line.is_some() && places.len() > 1 {
            let scopes = self.anchor_lines(&hunk.anchors).unwrap_or_default();
            let starts = self.under(&scopes, &starts_of(&places))?;
            prefer(&mut places, |place| starts.binary_search(&place.start).is_ok());
        }
        let first_change = body.changes.first().map_or(0, |change| change.old.start);
        prefer(&mut places, |place| place.start + first_change >= self.cursor);
        match places[..] {
            [only] => Ok(only),
            _ => Err(refusal::ambiguous("the old text", &starts_of(&places))),
        }
    }

    /// Places a hunk that has only added lines.
    fn insertion(&mut self, hunk: &Hunk, body: &Body, expected: &[usize]) -> Result<Place<'a>> {
        let end = self.text.lines.len();
        let start = if let Some(&start) = expected.first() {
            if start > end && end > 0 {
                let problem = format!("it adds lines after line {start}, but there are only {end}");
                return Err(Error::new("no_match", problem).with_hint("add lines of context"));
            }
            start.min(end)
        } else if hunk.at_end || (end == 0 && hunk.anchors.is_empty()) {
            end
        } else if hunk.anchors.is_empty() {
            return Err(Error::new("ambiguous", "nothing says where the added lines go")
                .with_hint("add lines of context, an `@@ anchor` or `*** End of File`"));
        } else {
            match &self.anchor_lines(&hunk.anchors)?[..] {
                [anchor] => anchor + 1,
                several => return Err(refusal::ambiguous("the anchor", several)),
            }
        };
        let among_crlf = self.text.ending_near(start.saturating_sub(1)) == Some(b"\r\n");
        let adapts = among_crlf && !body.new.iter().any(|line| line.ends_with(b"\r\n"));
        let matched = if adapts { Matched::LineEndings } else { Matched::Exact };
        Ok(Place { start, fit: Fit { matched, ..Fit::EXACT } })
    }

    /// The lines that the last anchor can mean: at least one.
    fn anchor_lines(&mut self, anchors: &[String]) -> Result<Vec<usize>> {
        let mut scopes = Vec::new();
        for anchor in anchors {
            let anchor = anchor.as_bytes().trim_ascii();
            let mut found = self.text.occurrences(anchor).to_vec();
            if found.is_empty() {
                self.budget.spend(self.text.lines.len())?;
                let finder = memmem::Finder::new(anchor);
                let lines = self.text.lines.iter().enumerate();
                found.extend(lines.filter_map(|(at, line)| finder.find(line).map(|_| at)));
            }
            self.budget.spend(found.len())?;
            scopes = if scopes.is_empty() { found } else { self.under(&scopes, &found)? };
            if scopes.is_empty() {
                return Err(refusal::no_anchor(self.text, anchor));
            }
        }
        Ok(scopes)
    }

    /// Those of the sorted `candidates` that a line of `scopes` can mean: the ones in the block that
    /// it opens, or else the next.
    fn under(&mut self, scopes: &[usize], candidates: &[usize]) -> Result<Vec<usize>> {
        let lines = &self.text.lines;
        let mut meant = Vec::new();
        for &scope in scopes {
            let after = &candidates[candidates.partition_point(|&at| at < scope)..];
            let depth = indent(lines[scope]).len();
            let inside = |line: &&&[u8]| {
                let opens_body = matches!(line.trim_ascii_start(), [b'{' | b')', ..]);
                is_blank(line) || opens_body || indent(line).len() > depth
            };
            let length = lines[scope + 1..].iter().take_while(inside).count();
            self.budget.spend(length)?;
            let adjoins = after.first().is_some_and(|&first| first <= scope + 1);
            let in_block = after.partition_point(|&at| at <= scope + length);
            meant.extend(after.iter().take(if adjoins { 1 } else { in_block.max(1) }));
        }
        meant.sort_unstable();
        meant.dedup();
        Ok(meant)
    }
}

pub fn starts_of(places: &[Place]) -> Vec<usize> {
    places.iter().map(|place| place.start).collect()
}

pub fn keep_closest(places: &mut Vec<Place>) {
    let best = places.iter().map(|place| place.fit.rank()).min();
    places.retain(|place| Some(place.fit.rank()) == best);
}

/// Drops the places that are not `likely`, unless none is.
fn prefer(places: &mut Vec<Place>, likely: impl Fn(&Place) -> bool) {
    if places.iter().any(&likely) {
        places.retain(likely);
    }
}
