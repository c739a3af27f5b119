//! Ranked search: BM25 over chunks and over whole files, with what names and paths add to it.

mod chunks;
mod model;
mod query;
mod terms;

use rustc_hash::FxHashMap;
use schemars::JsonSchema;
use serde::Serialize;
use tantivy::DocAddress;

use crate::facts::Kind;
use crate::navigate::abridged;
use crate::paths::{folder, is_peripheral, is_within, other_platform, stem};
use crate::resolve::Resolver;
use crate::store::field;
use crate::view::{FileId, View};
pub use chunks::{Chunk, chunks};
pub use model::Model;
use query::{Concept, Query};
pub use terms::Terms;

/// BM25's two constants, for chunks and for files.
const CHUNK_SHAPE: (f32, f32) = (1.2, 0.6);
const FILE_SHAPE: (f32, f32) = (6.0, 0.5);
/// What each kind of evidence counts for, beside 1 for the best chunk.
const TITLE_WEIGHT: f32 = 1.5;
const FILE_WEIGHT: f32 = 1.0;
const PATH_WEIGHT: f32 = 1.1;
const DEFINITION_WEIGHT: f32 = 1.5;
/// How much of the file's name is in the query, beside 1 for how much of the query is in its path.
const NAME_WEIGHT: f32 = 0.5;
/// What is left of the score of a test or an example, of a file that is not code, of one that only
/// declares or re-exports, of one for another operating system, and of each further hit in a file.
const PERIPHERAL: f32 = 0.5;
const PROSE: f32 = 0.6;
const DECLARATIONS: f32 = 0.65;
const OTHER_PLATFORM: f32 = 0.75;
const FURTHER_HIT: f32 = 0.5;
/// How many files get a closer look, at least.
const CANDIDATES: usize = 300;
const SNIPPET_LINES: usize = 5;

#[derive(Serialize, JsonSchema)]
pub struct Hit {
    pub path: String,
    pub start_line: u32,
    pub end_line: u32,
    /// Comparable only with those of the same search.
    pub score: f32,
    /// The lines that match best, each after its number.
    pub snippet: String,
}

#[derive(Default)]
struct Candidate {
    score: f32,
    chunks: FxHashMap<DocAddress, f32>,
    /// The line of a symbol that the query names.
    definition: Option<u32>,
}

impl View<'_> {
    pub fn search(
        &self,
        text: &str,
        place: &str,
        model: Option<&Model>,
        limit: usize,
    ) -> carina_schemas::Result<Vec<Hit>> {
        self.require(place)?;
        let mut terms = Terms::default();
        let mut query = Query::new(self, text, model, &mut terms);
        let mut files = FxHashMap::<FileId, Candidate>::default();
        query.concepts.iter_mut().for_each(|concept| self.weigh(concept, &mut files));
        files.retain(|&file, _| is_within(self.path(file), place));

        let best_chunk = |it: &Candidate| it.chunks.values().copied().fold(0.0, f32::max);
        let top_file = files.values().map(|it| it.score).fold(f32::MIN_POSITIVE, f32::max);
        let top_chunk = files.values().map(best_chunk).fold(f32::MIN_POSITIVE, f32::max);
        files.values_mut().for_each(|it| {
            it.score = FILE_WEIGHT * it.score / top_file + best_chunk(it) / top_chunk
        });
        self.raise_definitions(&query, &mut files);
        let mut files: Vec<_> = files.into_iter().collect();
        files.sort_by(|a, b| b.1.score.total_cmp(&a.1.score).then(a.0.cmp(&b.0)));
        files.truncate(CANDIDATES.max(limit));

        let mut hits = Vec::new();
        for (file, candidate) in files {
            let mut score =
                candidate.score + PATH_WEIGHT * self.path_match(file, &query, &mut terms);
            score *= self.standing(file, &query);
            let mut chunks: Vec<_> = candidate
                .chunks
                .iter()
                .map(|(&chunk, &score)| (self.reader().lines(chunk), score))
                .collect();
            let defines = |(first, last): (u32, u32)| {
                candidate.definition.is_some_and(|line| (first..=last).contains(&line))
            };
            chunks.sort_by(|a, b| {
                defines(b.0).cmp(&defines(a.0)).then(b.1.total_cmp(&a.1)).then(a.0.cmp(&b.0))
            });
            let best = best_chunk(&candidate);
            for (nth, (lines, own)) in chunks.into_iter().take(limit).enumerate() {
                hits.push((
                    if nth == 0 {
                        score
                    } else {
                        score * FURTHER_HIT.powi(nth as i32) * own / best
                    },
                    file,
                    lines,
                ));
            }
        }
        hits.sort_by(|a, b| b.0.total_cmp(&a.0).then((a.1, a.2).cmp(&(b.1, b.2))));
        let hit = |(score, file, lines): (f32, FileId, (u32, u32))| Hit {
            path: self.path(file).to_owned(),
            start_line: lines.0,
            end_line: lines.1,
            score: (score * 1000.0).round() / 1000.0,
            snippet: snippet(&self.text(file), lines, &query, &mut terms),
        };
        Ok(hits.into_iter().take(limit).map(hit).collect())
    }

    /// Adds one concept's share to every chunk and file that has it. Its rarity is counted over the
    /// files that the viewer sees, so no score says anything of the others.
    fn weigh(&self, concept: &mut Concept, files: &mut FxHashMap<FileId, Candidate>) {
        let mut chunks = FxHashMap::<DocAddress, (FileId, f32, u32, f32)>::default();
        let mut totals = FxHashMap::<FileId, f32>::default();
        for (term, likeness) in &concept.terms {
            self.reader().postings(field::BODY, term, |posting| {
                let Some(file) = self.by_id(posting.file) else { return };
                let frequency = likeness * posting.frequency as f32;
                chunks.entry(posting.address).or_insert((file, 0.0, posting.length(), 0.0)).1 +=
                    frequency;
                *totals.entry(file).or_default() += frequency;
            });
            self.reader().postings(field::TITLE, term, |posting| {
                chunks.entry(posting.address).and_modify(|chunk| chunk.3 = chunk.3.max(*likeness));
            });
        }
        let (coverage, terms) = (self.coverage(), self.sight.terms as f32);
        let rarity = |all: usize, holding: f32| {
            (1.0 + (all as f32 - holding + 0.5).max(0.5) / (holding + 0.5)).ln()
        };
        let saturate = |(k, b): (f32, f32), frequency: f32, length: u32, all: usize| {
            frequency * (k + 1.0)
                / (frequency + k * (1.0 - b + b * length as f32 * all as f32 / terms))
        };
        // A related word counts as a part of an occurrence here too. Whole numbers add up alike in any order.
        let count = |frequencies: &mut dyn Iterator<Item = f32>| {
            frequencies.map(|it| (it.min(1.0) * 16.0) as u64).sum::<u64>() as f32 / 16.0
        };
        concept.weight *= rarity(coverage.chunks, count(&mut chunks.values().map(|it| it.1)));
        for (address, (file, frequency, length, in_title)) in chunks {
            let share =
                saturate(CHUNK_SHAPE, frequency, length, coverage.chunks) + TITLE_WEIGHT * in_title;
            *files.entry(file).or_default().chunks.entry(address).or_default() +=
                concept.weight * share;
        }
        for (file, frequency) in totals {
            let length = self.file(file).card.as_ref().map_or(0, |card| card.terms);
            files.entry(file).or_default().score += concept.weight
                * saturate(FILE_SHAPE, frequency, length, coverage.indexed_files.max(1));
        }
    }

    fn raise_definitions(&self, query: &Query, files: &mut FxHashMap<FileId, Candidate>) {
        let resolver = Resolver::new(self);
        for (name, weight) in &query.names {
            let mut raised = Vec::new();
            for symbol in resolver.named(name, "") {
                let def = resolver.def(symbol);
                let Some(candidate) = files
                    .get_mut(&symbol.file)
                    .filter(|_| !def.local && !raised.contains(&symbol.file))
                else {
                    continue;
                };
                let is_minor = def.declaration
                    || matches!(
                        def.kind,
                        Kind::Field | Kind::Variant | Kind::Module | Kind::Method
                    );
                candidate.score += DEFINITION_WEIGHT * weight * if is_minor { 0.3 } else { 1.0 };
                candidate.definition.get_or_insert(def.at.line);
                raised.push(symbol.file);
            }
        }
    }

    /// From 0 to about 1: how much of the file's name is in the query, and how much of the query in its path.
    fn path_match(&self, file: FileId, query: &Query, terms: &mut Terms) -> f32 {
        let path = self.path(file);
        let (name, folders) = match stem(path) {
            "mod" | "index" | "__init__" | "lib" | "main" => {
                (stem(folder(path)), folder(folder(path)))
            }
            name => (name, folder(path)),
        };
        let parts: Vec<_> =
            terms::words(name).flat_map(terms::parts).flat_map(|part| terms.of(part)).collect();
        let folders = terms.of(folders);
        let total: f32 = query.concepts.iter().map(|concept| concept.weight).sum();
        let likeness = |concept: &Concept, words: &[String]| {
            words.iter().map(|word| concept.likeness(word)).fold(0.0, f32::max)
        };
        let of_query: f32 = query
            .concepts
            .iter()
            .map(|it| it.weight * likeness(it, &parts).max(0.5 * likeness(it, &folders)))
            .sum();
        let of_name: f32 = parts
            .iter()
            .map(|part| query.concepts.iter().map(|it| it.likeness(part)).fold(0.0, f32::max))
            .sum();
        of_query / total.max(f32::MIN_POSITIVE) + NAME_WEIGHT * of_name / parts.len().max(1) as f32
    }

    fn standing(&self, file: FileId, query: &Query) -> f32 {
        let (path, is_code) = (self.path(file), self.file(file).family.is_some());
        let is_asked_for = |word| query.concepts.iter().any(|concept| concept.likeness(word) > 0.0);
        let has_source = |base| {
            ["c", "cc", "cpp"]
                .iter()
                .any(|ending| self.at_path(&format!("{base}.{ending}")).is_some())
        };
        let only_declares = path.strip_suffix(".h").is_some_and(has_source)
            || path.ends_with(".d.ts")
            || is_code && self.symbol_count(file) == 0;
        let doubts = [
            (is_peripheral(path) && !query.wants_peripheral, PERIPHERAL),
            (!is_code, PROSE),
            (only_declares, DECLARATIONS),
            (other_platform(path).is_some_and(|platform| !is_asked_for(platform)), OTHER_PLATFORM),
        ];
        doubts.iter().filter(|doubt| doubt.0).map(|doubt| doubt.1).product()
    }
}

fn snippet(text: &str, (first, last): (u32, u32), query: &Query, terms: &mut Terms) -> String {
    let lines = (1..=last).zip(text.lines()).skip(first as usize - 1);
    let mut scored: Vec<_> = lines
        .map(|(number, line)| {
            let own = terms.of(line);
            let held = query
                .concepts
                .iter()
                .filter(|it| it.terms.iter().any(|(term, _)| own.contains(term)));
            (held.map(|concept| concept.weight).sum::<f32>(), number, line.trim())
        })
        .filter(|it| !it.2.is_empty())
        .collect();
    scored.sort_by(|a, b| b.0.total_cmp(&a.0));
    scored.truncate(scored.iter().filter(|it| it.0 > 0.0).count().clamp(1, SNIPPET_LINES));
    scored.sort_by_key(|it| it.1);
    scored.iter().map(|(_, number, line)| format!("{number}:{}\n", abridged(line))).collect()
}
