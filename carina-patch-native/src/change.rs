//! What a transaction does to one path.

use std::borrow::Cow;
use std::path::PathBuf;

use carina_schemas::patch::Matched;
use serde::{Deserialize, Serialize};

use crate::splices::Splices;
use crate::state::{self, Kind, Stamp, State};
use crate::tree::Found;

/// The part of a change that the journal describes.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Step {
    #[serde(with = "exact_path")]
    pub path: PathBuf,
    pub before: Option<State>,
    pub after: Option<State>,
    /// The file that was moved or copied here.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub from: Option<Source>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub matched: Option<Matched>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub had_other_links: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Source(#[serde(with = "exact_path")] pub PathBuf);

pub struct Change {
    pub step: Step,
    /// Empty if there was no file.
    pub old: Vec<u8>,
    pub splices: Splices,
    /// Of the old file, when it was read.
    pub stamp: Option<Stamp>,
}

impl Step {
    pub fn changes_nothing(&self) -> bool {
        state::agree(self.before.as_ref(), self.after.as_ref())
    }
}

impl Change {
    /// Leaves `path` as it was `found`.
    pub fn keeping(path: PathBuf, found: Option<Found>) -> Self {
        let had_other_links = found.as_ref().is_some_and(|found| found.has_other_links);
        let stamp = found.as_ref().map(|found| found.stamp);
        let (before, old) = found.map(|found| (found.state, found.content)).unzip();
        let step = Step {
            path,
            after: before.clone(),
            before,
            from: None,
            matched: None,
            had_other_links,
        };
        Self { step, old: old.unwrap_or_default(), splices: Splices::default(), stamp }
    }

    pub fn new_content(&self) -> Cow<'_, [u8]> {
        if self.step.after.is_some() { self.splices.apply(&self.old) } else { Cow::default() }
    }

    /// Makes the path end up as the old content with `splices`.
    pub fn set(&mut self, splices: Splices, kind: Kind) {
        self.step.after = Some(State::of(splices.pieces(&self.old), kind));
        self.splices = splices;
    }

    pub fn set_content(&mut self, content: &[u8], kind: Kind) {
        self.set(Splices::between(&self.old, content), kind);
    }

    pub fn delete(&mut self) {
        (self.step.after, self.step.from, self.splices) = (None, None, Splices::default());
    }
}

/// A path as its text, and its bytes in base64 if the text loses any.
pub mod exact_path {
    use std::path::{Path, PathBuf};

    use carina_schemas::patch::{path_from_wire, path_to_wire};
    use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

    pub fn serialize<S: Serializer>(path: &Path, serializer: S) -> Result<S::Ok, S::Error> {
        path_to_wire(path).serialize(serializer)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<PathBuf, D::Error> {
        let (text, exact) = <(String, Option<String>)>::deserialize(deserializer)?;
        path_from_wire(&text, exact.as_deref()).map_err(de::Error::custom)
    }
}
