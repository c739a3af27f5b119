//! The records of diff.

use std::borrow::Cow;

use schemars::{JsonSchema, schema_for};
use serde::{Deserialize, Serialize};

use crate::Error;

pub(crate) fn documents() -> Vec<(&'static str, schemars::Schema)> {
    vec![("diff", schema_for!(Record))]
}

/// A line of output. Each `file` is followed by its hunks, and each `hunk` by its lines.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "type", rename_all = "snake_case")]
#[schemars(rename = "DiffRecord")]
pub enum Record<'a> {
    File(File<'a>),
    Hunk(Hunk<'a>),
    /// A line that was removed or added.
    Change {
        op: Op,
        /// Its number in the old file if it was removed, and in the new one if it was added.
        line: usize,
        #[serde(flatten)]
        text: Text<'a>,
        /// With `--words`, the parts of `text` that changed, as byte offsets `[start, end)`.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        ranges: Option<Vec<[usize; 2]>>,
    },
    /// An unchanged line near a change.
    Context {
        old_line: usize,
        new_line: usize,
        #[serde(flatten)]
        text: Text<'a>,
    },
    /// As the last line, why the comparison could not be finished.
    Error(Error),
    /// The last line.
    Summary {
        summary: Summary,
    },
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct File<'a> {
    /// Relative to the folders that are compared; for two files, the second as it was given.
    pub path: Cow<'a, str>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub path_base64: Option<String>,
    /// Present if the old file had another path.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub old_path: Option<Cow<'a, str>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub old_path_base64: Option<String>,
    pub status: Status,
    /// As git spells it: `100644`, `100755` or `120000`.
    pub old_mode: Option<Cow<'a, str>>,
    pub new_mode: Option<Cow<'a, str>>,
    /// A binary file has no hunks.
    pub binary: bool,
    /// Lines.
    pub added: usize,
    pub removed: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Status {
    Added,
    Deleted,
    Modified,
    Renamed,
}

/// The numbers of an `@@` line.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Hunk<'a> {
    pub old_start: usize,
    pub old_lines: usize,
    pub new_start: usize,
    pub new_lines: usize,
    /// The nearest line above that starts a definition, or nothing.
    pub heading: Cow<'a, str>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Op {
    #[serde(rename = "-")]
    Remove,
    #[serde(rename = "+")]
    Add,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Text<'a> {
    /// Without its line ending.
    pub text: Cow<'a, str>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub text_base64: Option<String>,
    /// Present unless the line ends in a bare LF.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ending: Option<Ending>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Ending {
    Crlf,
    None,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Summary {
    /// The files that differ.
    pub files: usize,
    /// `added` plus `removed`.
    pub changed_lines: usize,
    pub added: usize,
    pub removed: usize,
    /// FIFOs, sockets and devices in the folders.
    pub skipped: usize,
}
