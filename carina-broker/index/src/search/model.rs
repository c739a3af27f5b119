//! An embedding model, reduced to one vector for each word.
//!
//! A query's words are widened by their neighbours in the model, and the index supplies the rest.
//! So no chunk is ever embedded: a model costs no indexing time, and takes effect at once.

use std::fs;
use std::path::Path;

use carina_schemas::{Context, Error, Result};
use carina_workspace::state;
use safetensors::{Dtype, SafeTensors};
use serde::{Deserialize, Serialize};
use serde_json::Value;

const FORMAT_VERSION: u32 = 1;
const MAX_RELATED: usize = 24;
const MIN_SIMILARITY: f32 = 0.45;
/// A vector of length 1 is stored as bytes, at this scale.
const SCALE: f32 = 400.0;
/// How the table of token vectors is called in BERT models, Model2Vec and static sentence models.
const TABLES: [&str; 3] = ["word_embeddings.weight", "embeddings", "embedding.weight"];

#[derive(Serialize, Deserialize)]
pub struct Model {
    version: u32,
    pub name: String,
    /// In order.
    words: Vec<String>,
    vectors: Vec<i8>,
}

impl Model {
    /// The files that [`Model::derive`] needs.
    pub const FILES: [&str; 2] = ["tokenizer.json", "model.safetensors"];

    pub fn derive(name: &str, folder: &Path) -> Result<Self> {
        let [tokenizer, weights] = Self::FILES
            .map(|file| fs::read(folder.join(file)).context(folder.join(file).display()));
        let tokenizer: Value = serde_json::from_slice(&tokenizer?).map_err(unusable)?;
        let weights = weights?;
        let tensors = SafeTensors::deserialize(&weights).map_err(unusable)?;
        let table = tensors.iter().find(|(name, _)| {
            TABLES.iter().any(|table| name.ends_with(table)) && !name.contains("position")
        });
        let table = table.ok_or_else(|| unusable("it has no table of token embeddings"))?.1;
        let (Dtype::F32, &[_, width @ 1..=usize::MAX]) = (table.dtype(), table.shape()) else {
            return Err(unusable("its token embeddings are not rows of 32-bit floats"));
        };
        let rows: Vec<_> = table.data().chunks_exact(4 * width).collect();
        let mut words: Vec<_> =
            whole_words(&tokenizer).filter(|(_, row)| *row < rows.len()).collect();
        words.sort();
        if words.is_empty() {
            return Err(unusable("its tokenizer has no whole words"));
        }
        let floats =
            |row: usize| rows[row].as_chunks().0.iter().map(|&bytes| f32::from_le_bytes(bytes));
        // All rows lean the same way, which would make any two words seem alike.
        let mut mean = vec![0.0; width];
        for (_, row) in &words {
            mean.iter_mut()
                .zip(floats(*row))
                .for_each(|(mean, value)| *mean += value / words.len() as f32);
        }
        let mut vectors = Vec::with_capacity(words.len() * width);
        for (_, row) in &words {
            let centred: Vec<_> =
                floats(*row).zip(&mean).map(|(value, mean)| value - mean).collect();
            let length = centred.iter().map(|value| value * value).sum::<f32>().sqrt();
            vectors.extend(centred.iter().map(|value| (value / length * SCALE).round() as i8));
        }
        let words = words.into_iter().map(|(word, _)| word.to_owned()).collect();
        Ok(Self { version: FORMAT_VERSION, name: name.to_owned(), words, vectors })
    }

    pub fn save(&self, path: &Path) -> Result<()> {
        path.parent().map_or(Ok(()), state::create_private)?;
        let draft = path.with_extension(std::process::id().to_string());
        let bytes = postcard::to_stdvec(self).map_err(unusable)?;
        fs::write(&draft, bytes).and_then(|()| fs::rename(&draft, path)).context(path.display())
    }

    pub fn load(path: &Path) -> Result<Self> {
        let model = postcard::from_bytes::<Self>(&fs::read(path).context(path.display())?).ok();
        model.filter(|model| model.version == FORMAT_VERSION && model.width() > 0).ok_or_else(
            || {
                Error::new(
                    "invalid_model",
                    format!("{} is damaged, or of another version", path.display()),
                )
                .with_hint("add the model again with `carina-broker index model`")
            },
        )
    }

    pub fn word_count(&self) -> usize {
        self.words.len()
    }

    fn width(&self) -> usize {
        self.vectors.len().checked_div(self.words.len()).unwrap_or(0)
    }

    /// The words that are closest to `word`, with their similarity from 0 to 1.
    pub(super) fn related(&self, word: &str) -> Vec<(&str, f32)> {
        let word = word.to_lowercase();
        let find = |word: &str| self.words.binary_search_by(|known| known.as_str().cmp(word)).ok();
        let Some(own) = find(&word).or_else(|| find(word.strip_suffix('s')?)) else {
            return Vec::new();
        };
        let own = &self.vectors[own * self.width()..][..self.width()];
        let similarity = |other: &[i8]| {
            let product: i32 =
                own.iter().zip(other).map(|(&a, &b)| i32::from(a) * i32::from(b)).sum();
            product as f32 / (SCALE * SCALE)
        };
        let all = self
            .words
            .iter()
            .map(String::as_str)
            .zip(self.vectors.chunks_exact(self.width()).map(similarity));
        let mut related: Vec<_> = all.filter(|it| it.1 >= MIN_SIMILARITY).collect();
        related.sort_by(|a, b| b.1.total_cmp(&a.1));
        related.truncate(MAX_RELATED);
        related
    }
}

/// The tokens that are lower-case words by themselves, and their rows.
fn whole_words(tokenizer: &Value) -> impl Iterator<Item = (&str, usize)> {
    let vocabulary = &tokenizer["model"]["vocab"];
    let by_token = vocabulary
        .as_object()
        .into_iter()
        .flatten()
        .filter_map(|(token, row)| Some((token.as_str(), row.as_u64()? as usize)));
    let by_row = vocabulary
        .as_array()
        .into_iter()
        .flatten()
        .enumerate()
        .filter_map(|(row, entry)| Some((entry[0].as_str()?, row)));
    // WordPiece marks the tokens that continue a word, and the others those that start one.
    let is_word_piece = tokenizer["model"]["type"] == "WordPiece";
    by_token.chain(by_row).filter_map(move |(token, row)| {
        let word = if is_word_piece { token } else { token.strip_prefix(['▁', 'Ġ'])? };
        (word.len() > 2 && word.chars().all(char::is_lowercase)).then_some((word, row))
    })
}

fn unusable(cause: impl std::fmt::Display) -> Error {
    Error::new("invalid_model", format!("the model cannot be used: {cause}")).with_hint(
        "take a sentence-transformers or Model2Vec model with tokenizer.json and model.safetensors",
    )
}
