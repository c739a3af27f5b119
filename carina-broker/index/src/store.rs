//! The index on disk: one tantivy index, with a document for each file and one for each chunk.
//!
//! A commit is a batch of whole files, so a build that is killed resumes after its last batch.

use std::fs;
use std::path::Path;
use std::thread;
use std::time::{Duration, Instant};

use carina_schemas::{Context, Error, Result};
use carina_workspace::state;
use tantivy::directory::MmapDirectory;
use tantivy::indexer::LogMergePolicy;
use tantivy::postings::Postings;
use tantivy::schema::{
    FAST, Field, INDEXED, IndexRecordOption, STORED, Schema, TextFieldIndexing, TextOptions, Value,
};
use tantivy::{
    DocAddress, DocId, DocSet, IndexReader, IndexSettings, IndexWriter, ReloadPolicy, Searcher,
    SegmentReader, TERMINATED, TantivyDocument, TantivyError, Term,
};

use crate::facts::{Outline, Ref};
use crate::ingest::{Card, Entry};

/// Raise it whenever a grammar, a query or anything stored changes: an older index is then rebuilt.
pub const FORMAT_VERSION: u32 = 2;
const WRITER_BYTES: usize = 60 << 20;
const LOCK_PATIENCE: Duration = Duration::from_secs(10);
/// Merging larger segments would cost more than searching them apart does.
const MAX_MERGED_DOCS: usize = 30_000;

/// In the order in which [`schema`] adds them.
pub mod field {
    use tantivy::schema::Field;

    /// The file's id, on its own document and on those of its chunks.
    pub const FILE: Field = Field::from_field_id(0);
    pub const CARD: Field = Field::from_field_id(1);
    pub const OUTLINE: Field = Field::from_field_id(2);
    pub const REFS: Field = Field::from_field_id(3);
    pub const DEFINES: Field = Field::from_field_id(4);
    pub const USES: Field = Field::from_field_id(5);
    /// A chunk's first line in the upper half, and its last in the lower.
    pub const LINES: Field = Field::from_field_id(6);
    pub const BODY: Field = Field::from_field_id(7);
    pub const TITLE: Field = Field::from_field_id(8);
}

fn schema() -> Schema {
    let words = |record, norms| {
        let indexing = TextFieldIndexing::default().set_tokenizer("whitespace");
        TextOptions::default()
            .set_indexing_options(indexing.set_index_option(record).set_fieldnorms(norms))
    };
    let mut schema = Schema::builder();
    schema.add_u64_field("file", INDEXED | FAST);
    // As terms, all cards are read in one pass that touches nothing else.
    schema.add_bytes_field("card", INDEXED);
    schema.add_bytes_field("outline", STORED);
    schema.add_bytes_field("refs", STORED);
    schema.add_text_field("defines", words(IndexRecordOption::Basic, false));
    schema.add_text_field("uses", words(IndexRecordOption::Basic, false));
    schema.add_u64_field("lines", FAST);
    schema.add_text_field("body", words(IndexRecordOption::WithFreqs, true));
    schema.add_text_field("title", words(IndexRecordOption::Basic, false));
    schema.build()
}

pub fn failed(cause: impl std::fmt::Display) -> Error {
    Error::new("index_error", format!("the code index: {cause}"))
}

pub struct Store {
    folder: MmapDirectory,
    index: tantivy::Index,
    reader: IndexReader,
}

impl Store {
    /// An index that is damaged or of another version is replaced by an empty one.
    pub fn open(dir: &Path) -> Result<(Self, Vec<Card>)> {
        let (home, current) = (dir.join("store"), dir.join(format!("store/v{FORMAT_VERSION}")));
        let reuse = || -> tantivy::Result<_> {
            let folder = MmapDirectory::open(&current)?;
            let index = tantivy::Index::open(folder.clone())?;
            let intact = index.schema() == schema() && index.validate_checksum()?.is_empty();
            let store = intact.then(|| Self::of(folder, index)).transpose()?;
            Ok(store.and_then(|store| store.cards().map(|cards| (store, cards))))
        };
        if let Ok(Some(reused)) = reuse() {
            return Ok(reused);
        }
        if home.exists() {
            fs::remove_dir_all(&home).context(home.display())?;
        }
        state::create_private(&current)?;
        // With blocks this small, reading one file's facts reads no other's.
        let settings = IndexSettings {
            docstore_blocksize: 512,
            docstore_compress_dedicated_thread: false,
            ..IndexSettings::default()
        };
        let folder = MmapDirectory::open(&current).map_err(failed)?;
        let index = tantivy::Index::create(folder.clone(), schema(), settings).map_err(failed)?;
        Ok((Self::of(folder, index).map_err(failed)?, Vec::new()))
    }

    fn of(folder: MmapDirectory, index: tantivy::Index) -> tantivy::Result<Self> {
        let reader = index.reader_builder().reload_policy(ReloadPolicy::Manual);
        Ok(Self { reader: reader.doc_store_cache_num_blocks(1).try_into()?, folder, index })
    }

    fn cards(&self) -> Option<Vec<Card>> {
        let mut cards = Vec::new();
        for segment in self.reader.searcher().segment_readers() {
            let index = segment.inverted_index(field::CARD).ok()?;
            let mut terms = index.terms().stream().ok()?;
            while let Some((bytes, term)) = terms.next() {
                let mut docs =
                    index.read_postings_from_terminfo(term, IndexRecordOption::Basic).ok()?;
                while docs.doc() != TERMINATED && segment.is_deleted(docs.doc()) {
                    docs.advance();
                }
                if docs.doc() != TERMINATED {
                    cards.push(postcard::from_bytes(bytes).ok()?);
                }
            }
        }
        Some(cards)
    }

    pub fn writer(&self) -> Result<Writer> {
        // A process that another thread is starting shares the last writer's lock until its exec.
        let asked = Instant::now();
        let writer = loop {
            match self.index.writer_with_num_threads(1, WRITER_BYTES) {
                Err(TantivyError::LockFailure(..)) if asked.elapsed() < LOCK_PATIENCE => {
                    thread::sleep(Duration::from_millis(2));
                }
                opened => break opened.map_err(failed)?,
            }
        };
        let mut policy = LogMergePolicy::default();
        policy.set_max_docs_before_merge(MAX_MERGED_DOCS);
        policy.set_min_layer_size(1000);
        policy.set_del_docs_ratio_before_merge(0.5);
        writer.set_merge_policy(Box::new(policy));
        // A commit that was killed leaves files under the very names that the next one takes.
        writer.garbage_collect_files().wait().map_err(failed)?;
        Ok(Writer(writer))
    }

    /// What has been committed so far. Later commits do not change it.
    pub fn reader(&self) -> Result<Reader> {
        self.reader.reload().map_err(failed)?;
        // Nothing else makes it forget the files that it once mapped, several for each commit.
        self.folder.get_cache_info();
        let searcher = self.reader.searcher();
        let columns = |segment: &SegmentReader| {
            let column = |name| segment.fast_fields().u64(name);
            Ok((column("file")?, column("lines")?))
        };
        let columns =
            searcher.segment_readers().iter().map(columns).collect::<tantivy::Result<_>>();
        Ok(Reader { columns: columns.map_err(failed)?, searcher })
    }
}

pub struct Writer(IndexWriter);

impl Writer {
    pub fn remove(&self, id: u64) {
        self.0.delete_term(Term::from_field_u64(field::FILE, id));
    }

    pub fn add(&self, card: &Card, entry: Entry) -> Result<()> {
        let mut file = TantivyDocument::new();
        file.add_u64(field::FILE, card.id);
        file.add_bytes(field::CARD, &postcard::to_stdvec(card).map_err(failed)?);
        if let Some(facts) = &entry.facts {
            file.add_bytes(field::OUTLINE, &postcard::to_stdvec(&facts.outline).map_err(failed)?);
            file.add_bytes(field::REFS, &postcard::to_stdvec(&facts.refs).map_err(failed)?);
        }
        file.add_text(field::DEFINES, &entry.defines);
        file.add_text(field::USES, &entry.uses);
        let chunks = entry.chunks.iter().map(|chunk| {
            let mut document =
                TantivyDocument::with_capacity(chunk.body.len() + chunk.title.len() + 64);
            document.add_u64(field::FILE, card.id);
            document.add_u64(
                field::LINES,
                u64::from(chunk.first_line) << 32 | u64::from(chunk.last_line),
            );
            document.add_text(field::BODY, &chunk.body);
            document.add_text(field::TITLE, &chunk.title);
            document
        });
        // One run stays in one segment, where the file's own document comes first.
        let documents: Vec<_> =
            [file].into_iter().chain(chunks).map(tantivy::indexer::UserOperation::Add).collect();
        self.0.run(documents).map(drop).map_err(failed)
    }

    pub fn commit(&mut self) -> Result<()> {
        self.0.commit().map(drop).map_err(failed)
    }

    pub fn close(self) -> Result<()> {
        self.0.wait_merging_threads().map_err(failed)
    }
}

type Column = tantivy::fastfield::Column<u64>;

/// A document that holds a term.
pub struct Posting<'a> {
    /// The id of its file.
    pub file: u64,
    pub frequency: u32,
    pub address: DocAddress,
    norms: Option<&'a tantivy::fieldnorm::FieldNormReader>,
}

impl Posting<'_> {
    /// How many terms its field has.
    pub fn length(&self) -> u32 {
        self.norms.map_or(1, |norms| norms.fieldnorm(self.address.doc_id))
    }
}

/// Checksums are verified on opening, so a read that fails after that counts as finding nothing.
pub struct Reader {
    searcher: Searcher,
    /// For each segment, its documents' files and lines.
    columns: Vec<(Column, Column)>,
}

impl Reader {
    pub fn postings(&self, field: Field, text: &str, visit: impl FnMut(Posting)) {
        self.visit(&Term::from_field_text(field, text), visit);
    }

    fn visit(&self, term: &Term, mut visit: impl FnMut(Posting)) {
        for (ordinal, segment) in self.searcher.segment_readers().iter().enumerate() {
            let Ok(index) = segment.inverted_index(term.field()) else { continue };
            let Ok(Some(mut docs)) = index.read_postings(term, IndexRecordOption::WithFreqs) else {
                continue;
            };
            let norms = (term.field() == field::BODY)
                .then(|| segment.get_fieldnorms_reader(field::BODY).ok())
                .flatten();
            let mut doc: DocId = docs.doc();
            while doc != TERMINATED {
                if let Some(file) =
                    self.columns[ordinal].0.first(doc).filter(|_| !segment.is_deleted(doc))
                {
                    let address = DocAddress::new(ordinal as u32, doc);
                    visit(Posting {
                        file,
                        frequency: docs.term_freq(),
                        address,
                        norms: norms.as_ref(),
                    });
                }
                doc = docs.advance();
            }
        }
    }

    /// The terms of `field` that start with `prefix`. One may come several times.
    pub fn terms(&self, field: Field, prefix: &str, mut visit: impl FnMut(&str)) {
        for segment in self.searcher.segment_readers() {
            let Ok(index) = segment.inverted_index(field) else { continue };
            let Ok(mut terms) = index.terms().range().ge(prefix).into_stream() else { continue };
            while let Some((term, _)) =
                terms.next().filter(|(term, _)| term.starts_with(prefix.as_bytes()))
            {
                visit(str::from_utf8(term).unwrap_or_default());
            }
        }
    }

    pub fn lines(&self, chunk: DocAddress) -> (u32, u32) {
        let lines =
            self.columns[chunk.segment_ord as usize].1.first(chunk.doc_id).unwrap_or_default();
        ((lines >> 32) as u32, lines as u32)
    }

    pub fn outline(&self, id: u64) -> Outline {
        self.stored(id, field::OUTLINE).unwrap_or_default()
    }

    pub fn refs(&self, id: u64) -> Vec<Ref> {
        self.stored(id, field::REFS).unwrap_or_default()
    }

    fn stored<T: serde::de::DeserializeOwned>(&self, id: u64, field: Field) -> Option<T> {
        let mut first = None;
        self.visit(&Term::from_field_u64(field::FILE, id), |posting| {
            first = first.or(Some(posting.address))
        });
        let document: TantivyDocument = self.searcher.doc(first?).ok()?;
        postcard::from_bytes(document.get_first(field)?.as_bytes()?).ok()
    }
}
