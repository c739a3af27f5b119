//! Globs over a workspace's paths, as policies write them.

use std::path::{Path, PathBuf};

use carina_schemas::{Error, Result};
use globset::{GlobBuilder, GlobSet, GlobSetBuilder};

/// Alternatives. As in `.gitignore`, a glob with no slash before its end matches at any depth, and
/// a match on a folder covers all below it. An empty glob or list matches nothing.
#[derive(Clone, Debug)]
pub struct Globs {
    set: GlobSet,
    /// The folders that each glob spells out before its first wildcard.
    fixed_parts: Vec<PathBuf>,
}

impl Globs {
    pub fn new(globs: &[String]) -> Result<Self> {
        let invalid = |cause: globset::Error| Error::new("invalid_glob", cause.to_string());
        let mut set = GlobSetBuilder::new();
        let mut fixed_parts = Vec::new();
        for glob in globs.iter().filter(|glob| !glob.is_empty()) {
            let glob = match glob.trim_end_matches('/') {
                "" | "." => "**".to_owned(),
                glob if glob.contains('/') => {
                    glob.trim_start_matches("./").trim_start_matches('/').to_owned()
                }
                glob => format!("**/{glob}"),
            };
            for form in [&glob, &format!("{glob}/**")] {
                set.add(GlobBuilder::new(form).literal_separator(true).build().map_err(invalid)?);
            }
            let is_fixed = |part: &&str| !part.contains(['*', '?', '[', '{', '\\']);
            fixed_parts.push(glob.split('/').take_while(is_fixed).collect());
        }
        Ok(Self { set: set.build().map_err(invalid)?, fixed_parts })
    }

    /// `path` is relative to the root. The root itself and absolute paths never match.
    pub fn matches(&self, path: &Path) -> bool {
        path.is_relative() && !path.as_os_str().is_empty() && self.set.is_match(path)
    }

    /// False only if nothing below `folder` can match.
    pub fn may_match_below(&self, folder: &Path) -> bool {
        let on_the_way = |fixed: &PathBuf| fixed.starts_with(folder) || folder.starts_with(fixed);
        folder.is_relative() && self.fixed_parts.iter().any(on_the_way)
    }
}
