//! The records of scan.

use std::borrow::Cow;

use schemars::{JsonSchema, Schema, schema_for};
use serde::{Deserialize, Serialize};

use crate::Error;

/// A line of `carina-scan`'s output.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "type", rename_all = "snake_case")]
#[schemars(rename = "ScanRecord")]
pub enum Record {
    File(File),
    /// With `--folders`, a folder that `--max-depth` kept the scan out of.
    Folder(Folder),
    /// A path that could not be read. As the last line, why the scan could not run.
    Error(Error),
    /// The last line.
    Summary {
        summary: Summary,
    },
}

/// A regular file.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct File {
    /// Relative to the root.
    pub path: String,
    /// The exact bytes of a path that is not UTF-8.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub path_base64: Option<String>,
    /// In bytes.
    pub size: u64,
    /// Whether its first 8,000 bytes hold a NUL, and no UTF-16 byte-order mark starts them.
    pub binary: bool,
    /// Whether it is larger than `--max-size`.
    pub large: bool,
    /// A lower-case name that its file name suggests, or `unknown`.
    pub language: Cow<'static, str>,
    /// When it last changed, in Unix seconds.
    pub mtime: i64,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Folder {
    /// Relative to the root, with no closing slash.
    pub path: String,
    /// The exact bytes of a path that is not UTF-8.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub path_base64: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Summary {
    /// The files listed.
    pub files: u64,
    /// Links, FIFOs, sockets and devices, and paths that could not be read.
    pub skipped: u64,
    /// What ignore rules left out. A folder counts once.
    pub ignored: u64,
    /// The error records.
    pub errors: u64,
    /// Whether `--max-files` left files out. The counts then end where the list does.
    pub truncated: bool,
}

pub(crate) fn documents() -> Vec<(&'static str, Schema)> {
    vec![("scan", schema_for!(Record))]
}
