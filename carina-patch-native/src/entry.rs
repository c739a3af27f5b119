//! What one entry of a plan asks of a file's content.

use std::borrow::Cow;

use carina_diff::git::{blob_name, blob_name_by, delta};
use carina_schemas::patch::Entry;
use carina_schemas::text::{from_base64, from_wire};
use carina_schemas::{Error, Result};
use carina_workspace::encoding::{Encoding, UTF8_MARK, is_utf16};
use sha2::Sha256;

use crate::limits::{self, Budget};
use crate::matching::{self, Rewrite};
use crate::splices::Splices;
use crate::state::State;

/// Refuses an entry that asks for nothing, or for things that exclude each other.
pub fn validate(entry: &Entry) -> Result<()> {
    let (has_edits, has_delta) = (!entry.edits.is_empty(), entry.binary_delta_base64.is_some());
    let contents = [entry.replaces_whole_file(), has_edits, has_delta, !entry.hunks.is_empty()];
    let fates = [entry.moves(), entry.copies(), entry.delete];
    let [contents, fates] =
        [&contents[..], &fates].map(|asked| asked.iter().filter(|&&is| is).count());
    let problem = if contents + fates == 0 && entry.executable.is_none() {
        "the entry needs one of new_content, edits, hunks, move_to, copy_to, delete and executable"
    } else if contents > 1 {
        "new_content, edits, hunks and binary_delta_base64 exclude each other"
    } else if fates > 1 {
        "move_to, copy_to and delete exclude each other"
    } else if entry.delete && contents == 1 && entry.hunks.is_empty() {
        "a file that is deleted can have no new content"
    } else {
        return Ok(());
    };
    Err(Error::new("invalid_plan", problem))
}

/// Whether the entry can make a file where there is none.
pub fn can_create(entry: &Entry) -> bool {
    let only_adds = matches!(&entry.hunks[..], [hunk] if hunk.line == Some(1)
        && hunk.text.lines().all(|line| line.starts_with(['+', '\\'])));
    let has_content = entry.replaces_whole_file() || only_adds || entry.existed == Some(false);
    let needs_file = entry.moves() || entry.copies() || entry.delete || entry.existed == Some(true);
    has_content && !needs_file
}

/// Refuses a file that is not the one that the entry was written for.
pub fn check_expectations(entry: &Entry, state: Option<&State>, content: &[u8]) -> Result<()> {
    let stale = |problem: String| {
        Err(Error::new("hash_mismatch", problem).with_hint("it has changed: read it again"))
    };
    if let Some(expected) = &entry.expected_sha256 {
        match state {
            Some(state) if state.sha256.eq_ignore_ascii_case(expected) => {}
            Some(state) => {
                return stale(format!("its SHA-256 is {}, not {expected}", state.sha256));
            }
            None => return stale(format!("it is missing, but should have the SHA-256 {expected}")),
        }
    }
    if let Some(expected) = &entry.expected_git_blob {
        let names = [blob_name, blob_name_by::<Sha256>];
        if !names.iter().any(|name| name(content).starts_with(&expected.to_ascii_lowercase())) {
            return stale(format!("it is not the git object {expected}"));
        }
    }
    Ok(())
}

pub fn whole_content(entry: &Entry) -> Result<Option<Cow<'_, [u8]>>> {
    let text = entry.new_content.as_deref().unwrap_or_default();
    let content = || from_wire(text, entry.new_content_base64.as_deref());
    entry.replaces_whole_file().then(content).transpose()
}

/// What the entry does to `content`.
pub fn rewrite(entry: &Entry, content: &[u8], budget: &mut Budget) -> Result<Rewrite> {
    let exactly = |new: &[u8]| Rewrite::exact(Splices::between(content, new));
    if let Some(new) = whole_content(entry)? {
        Ok(exactly(&new))
    } else if let Some(instructions) = &entry.binary_delta_base64 {
        let new = delta::apply(content, &from_base64(instructions)?, limits::FILE_BYTES);
        Ok(exactly(&new.ok_or_else(|| Error::new("no_match", "the binary delta does not fit it"))?))
    } else if entry.edits.is_empty() && entry.hunks.is_empty() {
        Ok(Rewrite::exact(Splices::default()))
    } else if is_utf16(content) && is_in_characters(entry) {
        let encoding = Encoding::of(content);
        let text = encoding.decode(content);
        encoding.check_intact(&text, content)?;
        let Rewrite { splices, matched } = place(entry, &text, budget)?;
        let new = splices.apply(&text);
        let unmarked = new.strip_prefix(UTF8_MARK).unwrap_or(&new);
        Ok(Rewrite { matched, ..exactly(&encoding.encode(unmarked.into())) })
    } else {
        place(entry, content, budget)
    }
}

fn place(entry: &Entry, content: &[u8], budget: &mut Budget) -> Result<Rewrite> {
    match entry.edits.is_empty() {
        true => matching::apply_hunks(content, &entry.hunks),
        false => matching::apply_edits(content, &entry.edits, budget),
    }
}

/// As against the file's own bytes, which `diff --text` gives.
fn is_in_characters(entry: &Entry) -> bool {
    let edits = entry.edits.iter();
    let sides =
        edits.flat_map(|edit| [(&edit.old, &edit.old_base64), (&edit.new, &edit.new_base64)]);
    let mut texts = sides.chain(entry.hunks.iter().map(|hunk| (&hunk.text, &hunk.text_base64)));
    texts.all(|(text, bytes)| bytes.is_none() && !text.contains('\0'))
}
