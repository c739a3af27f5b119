//! The workspace's most relevant symbols, within a budget of tokens.

use std::collections::{BTreeMap, HashMap, HashSet};

use carina_schemas::text::printable;
use carina_schemas::{Error, Result};
use schemars::JsonSchema;
use serde::Serialize;

use crate::facts::Kind;
use crate::graph::Ranking;
use crate::resolve::{Resolver, Symbol};
use crate::store::field;
use crate::view::{Coverage, FileId, View};

/// Dense code takes about three bytes to a token, and prose four.
const BYTES_PER_TOKEN: usize = 3;
/// No line is shorter.
const MIN_LINE_BYTES: usize = 16;
/// With no ranks to go by, no more files are opened.
const MAX_UNRANKED_FILES: usize = 200;

#[derive(Serialize, JsonSchema)]
pub struct Map {
    pub text: String,
    /// An estimate, at three bytes each, that is never over the budget.
    pub tokens: usize,
    pub coverage: Coverage,
}

/// A file's lines, the most relevant first.
struct Section {
    file: FileId,
    lines: Vec<(usize, String)>,
}

impl View<'_> {
    /// `focus` is a path, or the name of a symbol whose files and users are then all that is shown.
    pub fn map(&self, tokens: usize, focus: Option<&str>) -> Result<Map> {
        let (resolver, budget) = (Resolver::new(self), tokens * BYTES_PER_TOKEN);
        let files = self.in_focus(&resolver, focus.unwrap_or_default())?;
        let ranking = self.ranking();
        let coverage = Coverage { edges: self.edges(), ..self.coverage().clone() };
        let sections =
            self.sections(&resolver, &files, ranking.as_deref(), budget / MIN_LINE_BYTES);
        let method = match &ranking {
            _ if sections.is_empty() => "file-metadata",
            Some(_) if self.is_ranked() => "pagerank-domain-diverse",
            Some(_) => "pagerank-domain-diverse, ranks being updated",
            None => "source-order, ranks pending",
        };
        let header =
            |files, symbols, tokens| self.header(&coverage, method, [files, symbols, tokens]);
        let room =
            budget.saturating_sub(header(sections.len(), budget / MIN_LINE_BYTES, tokens).len());
        let (body, shown_files, shown_symbols) = if sections.is_empty() {
            (self.overview(&files, room), 0, 0)
        } else {
            self.fill(&sections, room)
        };
        let estimate = (header(shown_files, shown_symbols, tokens).len() + body.len())
            .div_ceil(BYTES_PER_TOKEN)
            .min(tokens);
        let mut text = header(shown_files, shown_symbols, estimate) + &body;
        text.truncate(text.floor_char_boundary(budget));
        Ok(Map { text, tokens: estimate, coverage })
    }

    fn in_focus(&self, resolver: &Resolver, focus: &str) -> Result<Vec<FileId>> {
        let mut files: Vec<_> = self.within(&crate::paths::join("", focus)).collect();
        if files.is_empty() {
            let symbols = resolver.named(focus, "");
            files.extend(symbols.iter().map(|symbol| symbol.file));
            files.extend(
                symbols
                    .first()
                    .into_iter()
                    .flat_map(|&it| self.holding(field::USES, &resolver.entry(it).name)),
            );
            files.sort_unstable();
            files.dedup();
        }
        if files.is_empty() && !focus.is_empty() && self.coverage().complete {
            return Err(Error::new(
                "not_indexed",
                format!("{focus:.200} is neither a path nor a symbol in the index"),
            )
            .with_hint("find one with `code.search`"));
        }
        Ok(files)
    }

    fn header(
        &self,
        coverage: &Coverage,
        method: &str,
        [files, shown, tokens]: [usize; 3],
    ) -> String {
        let Coverage { indexed_files, pending_files, symbols, chunks, skipped_files, .. } =
            coverage;
        let mut state = match pending_files {
            0 => "complete".to_owned(),
            _ => format!("building, {indexed_files}/{} files", indexed_files + pending_files),
        };
        if *skipped_files > 0 {
            state += &format!(" ({skipped_files} too large or unreadable)");
        }
        let edges = coverage.edges.map(|edges| format!(" {edges} edges,")).unwrap_or_default();
        let with_symbols = self.within("").filter(|&file| self.symbol_count(file) > 0).count();
        format!(
            "Index coverage: {state}; graph: {indexed_files} indexed files, {symbols} symbols,{edges} {chunks} chunks;\n\
             projection: {files}/{with_symbols} files and {shown}/{symbols} symbols ({method}, about {tokens} tokens).\n"
        )
    }

    pub(crate) fn symbol_count(&self, file: FileId) -> u32 {
        self.file(file).card.as_ref().map_or(0, |card| card.symbols)
    }

    /// The top-level folder, below whatever all of `files` have in common.
    fn domain(&self, file: FileId, files: &[FileId]) -> &str {
        let (first, last) = (self.path(files[0]), self.path(files[files.len() - 1]));
        let path = self.path(file);
        let end = path.match_indices('/').take(crate::paths::nearness(first, last) + 1).last();
        end.map_or("", |(end, _)| &path[..=end])
    }

    /// The best file of each top-level folder, then the other files, by rank. No more than `most`.
    fn sections(
        &self,
        resolver: &Resolver,
        files: &[FileId],
        ranking: Option<&Ranking>,
        most: usize,
    ) -> Vec<Section> {
        let ranked = ranking.map_or(&[][..], |ranking| &ranking.symbols);
        let mut places = HashMap::<FileId, Vec<usize>>::new();
        for (place, it) in
            ranked.iter().enumerate().filter(|(_, it)| files.binary_search(&it.symbol.file).is_ok())
        {
            let places = places.entry(it.symbol.file).or_default();
            places.extend((places.len() < 4 * most).then_some(place));
        }
        let mut order: Vec<_> =
            files.iter().copied().filter(|&file| self.symbol_count(file) > 0).collect();
        order.sort_by_cached_key(|file| {
            (
                places.get(file).and_then(|it| it.first().copied()).unwrap_or(usize::MAX),
                self.is_peripheral(*file),
            )
        });
        let mut domains = HashSet::new();
        let (leaders, others): (Vec<_>, Vec<_>) =
            order.into_iter().partition(|&file| domains.insert(self.domain(file, files)));
        let count = if ranking.is_some() { most / 2 } else { MAX_UNRANKED_FILES.min(most / 2) };

        let section = |file: FileId| {
            let outline = resolver.outline(file);
            let places = places.get(&file).map_or(&[][..], Vec::as_slice);
            let with_edges = places.iter().map(|&place| (ranked[place].symbol.def, Some(place)));
            let has_edges: HashSet<_> = with_edges.clone().map(|(def, _)| def).collect();
            let without = outline
                .symbols()
                .filter(|(def, _)| !has_edges.contains(def))
                .map(|(def, _)| (def, None));
            let is_shown = |def| {
                outline.defs.get(def as usize).is_some_and(|def| {
                    !def.local && !matches!(def.kind, Kind::Field | Kind::Variant)
                })
            };
            let line = |(def, place): (_, Option<usize>)| {
                let entry = resolver.entry(Symbol { file, def });
                let standing = place.map(|place| {
                    format!(
                        " #{} in:{} out:{}",
                        place + 1,
                        ranked[place].incoming,
                        ranked[place].outgoing
                    )
                });
                let text = format!(
                    "  {} {}:{}{}",
                    entry.kind.label(),
                    entry.qualified_name(),
                    entry.line,
                    standing.unwrap_or_default()
                );
                (place.unwrap_or(usize::MAX), printable(&text).into_owned() + "\n")
            };
            Section {
                file,
                lines: with_edges
                    .chain(without)
                    .filter(|it| is_shown(it.0))
                    .take(most)
                    .map(line)
                    .collect(),
            }
        };
        leaders
            .into_iter()
            .chain(others)
            .take(count)
            .map(section)
            .filter(|it| !it.lines.is_empty())
            .collect()
    }

    /// One symbol for as many files as fit, and then more of theirs, by rank.
    fn fill(&self, sections: &[Section], mut room: usize) -> (String, usize, usize) {
        let mut spend = |bytes: usize| room.checked_sub(bytes).map(|left| room = left).is_some();
        let title =
            |section: &Section| printable(self.path(section.file)).replace('\n', "\\n") + "\n";
        let shown: Vec<_> =
            sections.iter().take_while(|it| spend(title(it).len() + it.lines[0].1.len())).collect();
        let mut further: Vec<_> = shown
            .iter()
            .enumerate()
            .flat_map(|(section, it)| {
                it.lines
                    .iter()
                    .enumerate()
                    .skip(1)
                    .map(move |(nth, (place, line))| (*place, nth, section, line))
            })
            .collect();
        further.sort();
        let mut counts = vec![1; shown.len()];
        further.into_iter().take_while(|it| spend(it.3.len())).for_each(|it| counts[it.2] += 1);
        let mut text = String::new();
        for (section, &count) in shown.iter().zip(&counts) {
            text += &title(section);
            text.extend(section.lines[..count].iter().map(|(_, line)| line.as_str()));
        }
        (text, shown.len(), counts.iter().sum())
    }

    /// The folders and their languages, which takes nothing but the files' names.
    fn overview(&self, files: &[FileId], mut room: usize) -> String {
        let mut domains = BTreeMap::<&str, BTreeMap<&str, usize>>::new();
        for &file in files {
            let language = carina_scan::language(self.path(file).as_bytes());
            *domains.entry(self.domain(file, files)).or_default().entry(language).or_default() += 1;
        }
        let mut lines = Vec::new();
        for (domain, languages) in domains {
            let total: usize = languages.values().sum();
            let mut languages: Vec<_> =
                languages.into_iter().filter(|it| it.0 != "unknown").collect();
            languages.sort_by_key(|it| std::cmp::Reverse(it.1));
            let main: String =
                languages.iter().take(3).map(|(name, count)| format!(", {count} {name}")).collect();
            let domain =
                printable(if domain.is_empty() { "./" } else { domain }).replace('\n', "\\n");
            lines.push((total, format!("{domain} {total} files{main}\n")));
        }
        lines.sort_by_key(|line| std::cmp::Reverse(line.0));
        let fits = |line: &String| room.checked_sub(line.len()).map(|left| room = left).is_some();
        lines.into_iter().map(|line| line.1).take_while(fits).collect()
    }
}
