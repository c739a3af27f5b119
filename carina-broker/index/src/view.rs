//! The index at one moment, as one viewer may see it.

use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tantivy::schema::Field;
use xxhash_rust::xxh3::Xxh3;

use crate::catalog::Catalog;
use crate::facts::{Outline, Ref};
use crate::graph::{Graph, Ranking};
use crate::index::Index;
use crate::ingest::{self, Card, Content};
use crate::store::Reader;
use crate::syntax::{Family, Language};

/// A file's place in a snapshot.
pub type FileId = u32;

/// Each of the cache's two generations holds this much.
const OUTLINE_BYTES: usize = 48 << 20;
const MAX_NAMED_FILES: usize = 5;

/// How much of the workspace an answer draws on.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct Coverage {
    /// If not, files are still being read and the answer is partial.
    pub complete: bool,
    pub indexed_files: usize,
    pub pending_files: usize,
    pub symbols: usize,
    pub chunks: usize,
    /// Known once a map has been asked for.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub edges: Option<usize>,
    /// Text files that are over 4 MiB or unreadable, and source files that could not be parsed.
    pub skipped_files: usize,
    /// The first few of those.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub skipped: Vec<String>,
}

pub struct File {
    pub path: Arc<str>,
    /// `None` until its present content has been read.
    pub card: Option<Arc<Card>>,
    pub family: Option<Family>,
    is_peripheral: OnceLock<bool>,
}

pub struct Snapshot {
    pub generation: u64,
    /// Of the content of every file that has been read.
    pub digest: u64,
    /// In the order of their paths.
    pub files: Vec<File>,
    pub by_id: FxHashMap<u64, FileId>,
    /// The files that give names to folders.
    pub manifests: Vec<FileId>,
    pub reader: Arc<Reader>,
}

impl Snapshot {
    pub fn new(catalog: &Catalog, reader: Arc<Reader>) -> Self {
        let (mut files, mut by_id, mut manifests) = (Vec::new(), FxHashMap::default(), Vec::new());
        let mut digest = Xxh3::new();
        for (file, (path, card)) in (0..).zip(catalog.files()) {
            if let Some(card) = card {
                by_id.insert(card.id, file);
                manifests.extend((!card.aliases.is_empty()).then_some(file));
                if card.content == Content::Code || !card.aliases.is_empty() {
                    digest.update(&card.id.to_le_bytes());
                }
            }
            let family = card.and_then(|card| Language::named(&card.language)).map(|it| it.family);
            files.push(File {
                path: path.clone(),
                card: card.cloned(),
                family,
                is_peripheral: OnceLock::new(),
            });
        }
        Self {
            generation: catalog.generation,
            digest: digest.digest(),
            files,
            by_id,
            manifests,
            reader,
        }
    }
}

/// What follows from a snapshot and a viewer, kept from one call to the next.
pub struct Sight {
    pub snapshot: Arc<Snapshot>,
    visible: Vec<bool>,
    coverage: Coverage,
    /// With the digest of the graph that it comes from.
    pub ranking: Mutex<Option<(u64, Arc<Ranking>)>>,
    pub terms: u64,
}

impl Sight {
    pub fn new(snapshot: Arc<Snapshot>, may_see: &dyn Fn(&str) -> bool) -> Self {
        let visible: Vec<_> = snapshot.files.iter().map(|file| may_see(&file.path)).collect();
        let (mut coverage, mut terms) = (Coverage::default(), 0);
        for (file, _) in snapshot.files.iter().zip(&visible).filter(|(_, visible)| **visible) {
            let Some(card) = &file.card else {
                coverage.pending_files += 1;
                continue;
            };
            if matches!(card.content, Content::TooLarge | Content::Unreadable | Content::Unparsed) {
                coverage.skipped_files += 1;
                coverage
                    .skipped
                    .extend((coverage.skipped_files <= MAX_NAMED_FILES).then(|| card.path.clone()));
            }
            coverage.indexed_files +=
                usize::from(matches!(card.content, Content::Code | Content::Text));
            coverage.symbols += card.symbols as usize;
            coverage.chunks += card.chunks as usize;
            terms += u64::from(card.terms);
        }
        coverage.complete = coverage.pending_files == 0;
        Self { snapshot, visible, coverage, ranking: Mutex::default(), terms }
    }

    pub fn pending(&self) -> impl Iterator<Item = &Arc<str>> {
        let files = self.snapshot.files.iter().zip(&self.visible);
        files.filter(|(file, visible)| **visible && file.card.is_none()).map(|(file, _)| &file.path)
    }
}

/// The outlines that were used last, by their files' ids.
#[derive(Default)]
pub struct Outlines(Mutex<Generations>);

#[derive(Default)]
struct Generations {
    young: FxHashMap<u64, Arc<Outline>>,
    old: FxHashMap<u64, Arc<Outline>>,
    young_bytes: usize,
}

impl Outlines {
    fn get(&self, id: u64, reader: &Reader) -> Arc<Outline> {
        let mut cache = self.0.lock();
        if let Some(outline) = cache.young.get(&id) {
            return outline.clone();
        }
        let old = cache.old.remove(&id);
        drop(cache);
        let outline = old.unwrap_or_else(|| Arc::new(reader.outline(id)));
        let mut cache = self.0.lock();
        cache.young_bytes += outline.weight();
        if cache.young_bytes > OUTLINE_BYTES {
            (cache.old, cache.young_bytes) = (std::mem::take(&mut cache.young), outline.weight());
        }
        cache.young.insert(id, outline.clone());
        outline
    }
}

pub struct View<'a> {
    pub(crate) index: &'a Index,
    pub(crate) sight: Arc<Sight>,
    /// The latest, which may be of earlier contents.
    pub(crate) graph: Option<Arc<Graph>>,
    may_see: &'a (dyn Fn(&str) -> bool + Sync),
}

impl<'a> View<'a> {
    pub(crate) fn new(
        index: &'a Index,
        sight: Arc<Sight>,
        graph: Option<Arc<Graph>>,
        may_see: &'a (dyn Fn(&str) -> bool + Sync),
    ) -> Self {
        Self { index, sight, graph, may_see }
    }

    pub fn coverage(&self) -> &Coverage {
        &self.sight.coverage
    }

    /// Whether the graph is that of the files as they are.
    pub fn is_ranked(&self) -> bool {
        self.graph.as_ref().is_some_and(|graph| graph.digest == self.sight.snapshot.digest)
    }

    pub(crate) fn reader(&self) -> &Reader {
        &self.sight.snapshot.reader
    }

    pub(crate) fn file(&self, file: FileId) -> &File {
        &self.sight.snapshot.files[file as usize]
    }

    /// Remembered, since each guess at a common name ranks the same files again.
    pub(crate) fn is_peripheral(&self, file: FileId) -> bool {
        *self.file(file).is_peripheral.get_or_init(|| crate::paths::is_peripheral(self.path(file)))
    }

    pub(crate) fn path(&self, file: FileId) -> &str {
        &self.file(file).path
    }

    pub(crate) fn by_id(&self, id: u64) -> Option<FileId> {
        self.sight.snapshot.by_id.get(&id).copied().filter(|&file| self.sees(file))
    }

    pub(crate) fn sees(&self, file: FileId) -> bool {
        self.sight.visible[file as usize]
    }

    pub(crate) fn at_path(&self, path: &str) -> Option<FileId> {
        let found = self.sight.snapshot.files.binary_search_by(|file| (*file.path).cmp(path));
        found.ok().map(|file| file as FileId).filter(|&file| self.sees(file))
    }

    /// The file at `place`, or all those below it.
    pub(crate) fn within(&self, place: &str) -> impl Iterator<Item = FileId> + use<'_, 'a> {
        let files = &self.sight.snapshot.files;
        let prefix = if place.is_empty() { String::new() } else { format!("{place}/") };
        let first = files.partition_point(|file| *file.path < *prefix);
        let count = files[first..].partition_point(|file| file.path.starts_with(&prefix));
        let below = (first as FileId..(first + count) as FileId).filter(|&file| self.sees(file));
        self.at_path(place).into_iter().chain(below)
    }

    /// The files whose own documents hold `key`, in order.
    pub(crate) fn holding(&self, field: Field, key: &str) -> Vec<FileId> {
        let mut files = Vec::new();
        self.reader().postings(field, key, |posting| files.extend(self.by_id(posting.file)));
        files.sort_unstable();
        files.dedup();
        files
    }

    /// The viewer is asked once more before any content is handed out.
    fn readable_id(&self, file: FileId) -> Option<u64> {
        self.file(file).card.as_ref().filter(|card| (self.may_see)(&card.path)).map(|card| card.id)
    }

    pub(crate) fn outline(&self, file: FileId) -> Arc<Outline> {
        self.readable_id(file)
            .map(|id| self.index.outlines.get(id, self.reader()))
            .unwrap_or_default()
    }

    pub(crate) fn refs(&self, file: FileId) -> Vec<Ref> {
        self.readable_id(file).map(|id| self.reader().refs(id)).unwrap_or_default()
    }

    /// Empty if the file has changed since the view was taken.
    pub(crate) fn text(&self, file: FileId) -> String {
        let (path, id) = (self.path(file), self.readable_id(file));
        let text = id.and_then(|_| ingest::read(&self.index.root, path).ok());
        text.filter(|text| Some(ingest::identify(path, text)) == id).unwrap_or_default()
    }
}
