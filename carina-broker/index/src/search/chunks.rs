//! The pieces of a file that are searched for: a definition with its comment, or a few small ones.

use super::Terms;
use crate::facts::{Kind, Outline};

const MIN_LINES: usize = 12;
const MAX_LINES: usize = 60;

pub struct Chunk {
    pub first_line: u32,
    pub last_line: u32,
    pub body: String,
    /// The terms of the names that it defines.
    pub title: String,
    pub length: u32,
}

pub fn chunks(path: &str, text: &str, outline: Option<&Outline>, terms: &mut Terms) -> Vec<Chunk> {
    let lines: Vec<_> = text.lines().collect();
    let is_blank = |line: usize| lines[line].trim().is_empty();
    let mut may_start: Vec<_> =
        (0..lines.len()).map(|line| outline.is_none() && line > 0 && is_blank(line - 1)).collect();
    let mut names = Vec::new();
    for (def, outline) in
        outline.iter().flat_map(|outline| outline.symbols().map(move |it| (it.1, outline)))
    {
        if def.local
            || matches!(def.kind, Kind::Field | Kind::Variant)
            || def.first_line as usize > lines.len()
        {
            continue;
        }
        let mut start = def.first_line as usize - 1;
        let is_preamble = |line: &str| line.trim_start().starts_with(['/', '*', '#', '@', '[']);
        let floor = start.saturating_sub(MAX_LINES / 2);
        while start > floor && is_preamble(lines[start - 1]) && def.kind != Kind::Macro {
            start -= 1;
        }
        may_start[start] = true;
        if !def.declaration && (def.kind != Kind::Macro || def.last_line > def.first_line + 1) {
            names.push((def.at.line, outline.name(def.name)));
        }
    }
    names.sort_unstable();

    let mut names = names.into_iter().peekable();
    let (mut chunks, mut start) = (Vec::new(), 0);
    while start < lines.len() {
        let limit = lines.len().min(start + MAX_LINES);
        let end = (start + MIN_LINES..limit).find(|&line| may_start[line]).unwrap_or(limit);
        let (mut body, mut title) = (String::new(), String::new());
        let mut length = lines[start..end].iter().map(|line| terms.write(line, &mut body)).sum();
        if start == 0 {
            length += terms.write(path, &mut body);
        }
        while let Some((_, name)) = names.next_if(|name| name.0 as usize <= end) {
            terms.write(name, &mut title);
        }
        chunks.push(Chunk {
            first_line: start as u32 + 1,
            last_line: end as u32,
            body,
            title,
            length,
        });
        start = end;
    }
    chunks
}
