//! One transaction on disk.
//!
//! ```text
//! carina-journal 1 P SSSSSSSSSSSSSSSS\n    version, phase, and size with linked files, in hex
//! {manifest}\n
//! for each step: its old content, unless linked, then its splices
//! ```

use std::fs::{self, DirBuilder, File, OpenOptions};
use std::io::{self, BufRead, BufReader, BufWriter, Read, Write};
use std::os::unix::fs::{DirBuilderExt, FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use carina_schemas::{Context, Error, Result};
use rustix::fs::{AtFlags, linkat};
use serde::{Deserialize, Serialize};

use super::{Journal, unknown_format};
use crate::change::{Change, Step};
use crate::folders::Folders;
use crate::parallel;
use crate::splices::Splices;
use crate::state::{Kind, State};
use crate::tree::{Tree, unless_absent};

const NAME: &str = "carina-journal ";
const NAME_AND_VERSION: &str = "carina-journal 1 ";
const HEADER_BYTES: usize = NAME_AND_VERSION.len() + "P SSSSSSSSSSSSSSSS\n".len();
const BLOCK_BYTES: u64 = 4096;

/// How far a transaction has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub enum Phase {
    /// New files are being written under temporary names.
    Staging = b'S',
    /// They are all durable, and are being swapped in.
    Committed = b'C',
    /// Only the old files' temporary names may be left.
    Done = b'D',
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Manifest {
    pub patch_id: String,
    pub time: u64,
    pub label: Option<String>,
    pub reverts: Option<String>,
    /// Of the patch that was applied, so that the same patch can name this transaction.
    pub digest: Option<String>,
    pub folders: Folders,
    pub steps: Vec<Step>,
    /// For each step: whether its old file is linked, and the length of its splices.
    pub layout: Vec<(bool, u64)>,
}

pub struct Record {
    pub manifest: Manifest,
    pub phase: Phase,
    /// What it counts for against the journal's limit.
    pub size: u64,
    path: PathBuf,
    file: File,
    contents_start: u64,
}

impl Record {
    /// Writes a record durably. With `links_from`, old files are kept by hard links where they can
    /// be, which spares copying them now and freeing them afterwards.
    pub fn create(
        journal: &Journal,
        number: u64,
        mut manifest: Manifest,
        changes: &[&Change],
        links_from: Option<&Tree>,
    ) -> io::Result<Self> {
        let path = journal.record_path(number);
        let file =
            OpenOptions::new().read(true).write(true).create_new(true).mode(0o600).open(&path)?;
        let linked = match links_from {
            Some(tree) => link_old_files(tree, changes, &links_folder(&path))?,
            None => vec![false; changes.len()],
        };
        manifest.steps = changes.iter().map(|change| change.step.clone()).collect();
        manifest.layout = linked
            .iter()
            .zip(changes)
            .map(|(&linked, change)| (linked, change.splices.0.len() as u64))
            .collect();
        let text = serde_json::to_vec(&manifest)?;
        let contents_start = (HEADER_BYTES + text.len() + 1) as u64;
        let contents: usize =
            changes.iter().map(|change| change.old.len() + change.splices.0.len()).sum();
        let size = (contents_start + contents as u64).next_multiple_of(BLOCK_BYTES);

        let mut out = BufWriter::with_capacity(256 << 10, &file);
        writeln!(out, "{NAME_AND_VERSION}{} {size:016x}", Phase::Staging as u8 as char)?;
        out.write_all(&text)?;
        out.write_all(b"\n")?;
        for (change, linked) in changes.iter().zip(linked) {
            out.write_all(if linked { &[] } else { &change.old })?;
            out.write_all(&change.splices.0)?;
        }
        out.into_inner()?.sync_data()?;
        File::open(&journal.dir)?.sync_all()?;
        Ok(Self { manifest, phase: Phase::Staging, size, path, file, contents_start })
    }

    /// `None` if there is no such record, or a crash cut it short before anything else was done.
    pub fn open(journal: &Journal, number: u64) -> Result<Option<Self>> {
        let path = journal.record_path(number);
        let Some(file) = unless_absent(File::open(&path)).context(path.display())? else {
            return Ok(None);
        };
        let (mut header, mut text) = (Vec::new(), Vec::new());
        let mut lines = BufReader::new(&file);
        for line in [&mut header, &mut text] {
            lines.read_until(b'\n', line).context(path.display())?;
        }
        let contents_start = (header.len() + text.len()) as u64;
        match (parse_header(&header), serde_json::from_slice(&text)) {
            (Some((phase, size)), Ok(manifest)) => {
                Ok(Some(Self { manifest, phase, size, path, file, contents_start }))
            }
            (Some((Phase::Staging, _)), _) => Ok(None),
            (None, _) if !header.starts_with(NAME.as_bytes()) || !header.ends_with(b"\n") => {
                Ok(None)
            }
            _ => Err(unknown_format(&path)),
        }
    }

    /// Makes a record that was opened writable.
    pub fn reopen(&mut self) -> Result<()> {
        self.file =
            File::options().read(true).write(true).open(&self.path).context(self.path.display())?;
        Ok(())
    }

    /// Whatever is marked survives the process; only a `durable` mark survives the machine.
    pub fn mark(&self, phase: Phase, durable: bool) -> Result<()> {
        let written = self.file.write_all_at(&[phase as u8], NAME_AND_VERSION.len() as u64);
        written
            .and_then(|()| if durable { self.file.sync_data() } else { Ok(()) })
            .context(self.path.display())
    }

    /// Drops a transaction that changed nothing, or what there is of its record.
    pub fn discard(journal: &Journal, number: u64) -> Result<()> {
        let path = journal.record_path(number);
        remove(&path).and_then(|()| File::open(&journal.dir)?.sync_all()).context(path.display())
    }

    pub fn exists(journal: &Journal, number: u64) -> bool {
        journal.record_path(number).exists()
    }

    /// The changes with their contents, each checked against its hash.
    pub fn changes(&self) -> Result<Vec<Change>> {
        let mut at = self.contents_start;
        let steps = self.manifest.steps.iter().zip(&self.manifest.layout).enumerate();
        let extents = steps.map(|(index, (step, &(linked, splices)))| {
            let old = step.before.as_ref().map_or(0, |before| before.size);
            let start = at;
            at += if linked { splices } else { old + splices };
            (step, linked.then_some(index), start, old, at - splices, splices)
        });
        parallel::map(extents, |(step, link, old_at, old_size, splices_at, splices_size)| {
            let load = || {
                let old = match link {
                    Some(index) => read_at(
                        &File::open(links_folder(&self.path).join(index.to_string()))?,
                        0,
                        old_size,
                    ),
                    None => read_at(&self.file, old_at, old_size),
                }?;
                let splices = Splices(read_at(&self.file, splices_at, splices_size)?);
                io::Result::Ok(Change { step: step.clone(), old, splices, stamp: None })
            };
            load().ok().filter(is_intact).ok_or_else(|| {
                let (path, record) = (step.path.display(), self.path.display());
                Error::new("journal_damaged", format!("the copy of {path} in {record} is damaged"))
            })
        })
    }
}

fn is_intact(change: &Change) -> bool {
    let hashes_to = |state: &Option<State>, splices: &Splices| {
        state.as_ref().is_none_or(|state| {
            State::of(splices.pieces(&change.old), state.kind.clone()) == *state
        })
    };
    hashes_to(&change.step.before, &Splices::default())
        && hashes_to(&change.step.after, &change.splices)
}

fn read_at(file: &File, start: u64, size: u64) -> io::Result<Vec<u8>> {
    if start.saturating_add(size) > file.metadata()?.len() {
        return Err(io::ErrorKind::UnexpectedEof.into());
    }
    let mut bytes = vec![0; size as usize];
    file.read_exact_at(&mut bytes, start).map(|()| bytes)
}

fn parse_header(line: &[u8]) -> Option<(Phase, u64)> {
    let (letter, size) =
        str::from_utf8(line).ok()?.strip_prefix(NAME_AND_VERSION)?.split_once(' ')?;
    let phases = [Phase::Staging, Phase::Committed, Phase::Done];
    let phase = phases.into_iter().find(|&phase| letter.as_bytes() == [phase as u8])?;
    Some((phase, u64::from_str_radix(size.trim_end(), 16).ok()?))
}

/// Which old files could be linked. One with other links could change under us, so it is copied.
fn link_old_files(tree: &Tree, changes: &[&Change], folder: &Path) -> io::Result<Vec<bool>> {
    DirBuilder::new().mode(0o700).create(folder)?;
    let folder = File::open(folder)?;
    let link = |(index, change): (usize, &&Change)| {
        let Step { path, before, had_other_links, .. } = &change.step;
        let is_file = before.as_ref().is_some_and(|before| before.kind != Kind::Symlink);
        let link = |(parent, name)| {
            linkat(parent, name, &folder, index.to_string(), AtFlags::empty()).is_ok()
        };
        is_file && !had_other_links && tree.locate(path).is_ok_and(link)
    };
    let linked = changes.iter().enumerate().map(link).collect();
    folder.sync_all()?;
    Ok(linked)
}

fn links_folder(record: &Path) -> PathBuf {
    record.with_extension("old")
}

pub(super) fn size(record: &Path) -> io::Result<u64> {
    let mut header = Vec::with_capacity(HEADER_BYTES);
    File::open(record)?.take(HEADER_BYTES as u64).read_to_end(&mut header)?;
    Ok(parse_header(&header).map_or(BLOCK_BYTES, |(_, size)| size))
}

pub(super) fn remove(record: &Path) -> io::Result<()> {
    unless_absent(fs::remove_dir_all(links_folder(record)))?;
    unless_absent(fs::remove_file(record)).map(drop)
}
