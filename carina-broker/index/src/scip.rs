//! Importing a SCIP index, in which a compiler says what each name means.
//!
//! Links are stored under the ids of the files at both ends, so each lapses when either changes.

use std::collections::HashMap;
use std::fs;
use std::path::{Path, PathBuf};

use carina_schemas::{Context, Error, Result};
use carina_workspace::{Root, state};
use prost::Message;
use serde::{Deserialize, Serialize};

use crate::facts::Position;
use crate::ingest;
use crate::store::failed;

const FORMAT_VERSION: u32 = 1;
const DEFINITION_ROLE: i32 = 1;

/// The fields of scip.proto that are needed here.
#[derive(Message)]
struct ScipIndex {
    #[prost(message, repeated, tag = "2")]
    documents: Vec<Document>,
}

#[derive(Message)]
struct Document {
    #[prost(string, tag = "1")]
    relative_path: String,
    #[prost(message, repeated, tag = "2")]
    occurrences: Vec<Occurrence>,
    #[prost(string, tag = "5")]
    text: String,
    /// What a column counts: 1 for bytes, 3 for characters, and otherwise UTF-16 units.
    #[prost(int32, tag = "6")]
    position_encoding: i32,
}

#[derive(Message)]
struct Occurrence {
    #[prost(int32, repeated, tag = "1")]
    range: Vec<i32>,
    #[prost(string, tag = "2")]
    symbol: String,
    #[prost(int32, tag = "3")]
    symbol_roles: i32,
}

#[derive(Default, Serialize)]
pub struct Imported {
    pub files: usize,
    pub links: usize,
    /// Files that are missing, or that have changed since the SCIP index was made.
    pub skipped_files: usize,
}

/// For one file: each use, in order, with the id of its definition's file and its place there.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Links(Vec<(Position, u64, Position)>);

impl Links {
    fn folder(dir: &Path) -> PathBuf {
        dir.join(format!("scip-v{FORMAT_VERSION}"))
    }

    pub fn exist(dir: &Path) -> bool {
        Self::folder(dir).exists()
    }

    pub fn load(dir: &Path, id: u64) -> Self {
        let bytes = fs::read(Self::folder(dir).join(id.to_string())).unwrap_or_default();
        postcard::from_bytes(&bytes).unwrap_or_default()
    }

    pub fn target(&self, at: Position) -> Option<(u64, Position)> {
        let (_, file, target) = self.0[self.0.binary_search_by_key(&at, |link| link.0).ok()?];
        Some((file, target))
    }
}

/// Adds the links in `scip` to the index in `dir`. Its paths are relative to `base` in `root`.
pub fn import(root: &Root, base: &str, scip: &Path, dir: &Path) -> Result<Imported> {
    let modified = |path: &Path| path.metadata().and_then(|it| it.modified());
    let made = modified(scip).context(scip.display())?;
    let index = ScipIndex::decode(&*fs::read(scip).context(scip.display())?).ok();
    let index = index.filter(|index| !index.documents.is_empty()).ok_or_else(|| {
        Error::new("invalid_scip", format!("{} is not a SCIP index, or is empty", scip.display()))
    })?;
    let (mut imported, mut files) = (Imported::default(), Vec::new());
    let mut definitions = HashMap::<&str, Option<(u64, Position)>>::new();
    for document in &index.documents {
        let path = crate::paths::join(base, &document.relative_path);
        let is_unchanged = |text: &String| match &document.text[..] {
            "" => modified(&root.path().join(&path)).is_ok_and(|written| written <= made),
            indexed => indexed == text,
        };
        let Some(text) = ingest::read(root, &path).ok().filter(is_unchanged) else {
            imported.skipped_files += 1;
            continue;
        };
        let (id, lines) = (ingest::identify(&path, &text), text.lines().collect::<Vec<_>>());
        let mut uses = Vec::new();
        // Local symbols need no help.
        for occurrence in document.occurrences.iter().filter(|it| !it.symbol.starts_with("local "))
        {
            let Some(at) = position(&lines, &occurrence.range, document.position_encoding) else {
                continue;
            };
            if occurrence.symbol_roles & DEFINITION_ROLE == 0 {
                uses.push((at, occurrence.symbol.as_str()));
            } else {
                // Some indexers give two things one symbol, which then proves nothing.
                let place = Some((id, at));
                definitions
                    .entry(&occurrence.symbol)
                    .and_modify(|known| *known = known.filter(|_| *known == place))
                    .or_insert(place);
            }
        }
        files.push((id, uses));
    }
    let folder = Links::folder(dir);
    state::create_private(&folder)?;
    for (id, mut uses) in files {
        uses.sort_by_key(|it| it.0);
        let links = uses.into_iter().filter_map(|(at, symbol)| {
            (*definitions.get(symbol)?).map(|(file, target)| (at, file, target))
        });
        let links = Links(links.collect());
        (imported.files, imported.links) = (imported.files + 1, imported.links + links.0.len());
        fs::write(folder.join(id.to_string()), postcard::to_stdvec(&links).map_err(failed)?)
            .context(folder.display())?;
    }
    Ok(imported)
}

fn position(lines: &[&str], range: &[i32], encoding: i32) -> Option<Position> {
    let (line, mut units) =
        (usize::try_from(*range.first()?).ok()?, usize::try_from(*range.get(1)?).ok()?);
    let width = |c: char| match encoding {
        1 => c.len_utf8(),
        3 => 1,
        _ => c.len_utf16(),
    };
    let before = lines
        .get(line)?
        .chars()
        .take_while(|&c| units.checked_sub(width(c)).map(|left| units = left).is_some());
    Some(Position {
        line: line as u32 + 1,
        column: before.map(char::len_utf8).sum::<usize>() as u32 + 1,
    })
}
