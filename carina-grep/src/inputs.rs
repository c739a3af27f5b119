//! What to search: the paths on the command line, a list of files, or standard input.

use std::fs::{self, File, Metadata};
use std::io::{self, Read};
use std::os::fd::AsFd;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::Path;

use carina_scan::Source;
use carina_schemas::grep::Excerpts;
use carina_schemas::{Context, Result};
use carina_workspace::as_path;
use carina_workspace::encoding::UTF8_MARK;

use crate::Args;

pub fn sources<'a>(args: &'a Args, listed: Option<&'a [&'a Path]>) -> Vec<Source<'a>> {
    let named = |path| if path == "-" { Source::Stdin } else { Source::Named(Path::new(path)) };
    let named = args.paths().map(|path| named(path.as_os_str()));
    let sources: Vec<_> = named.chain(listed.map(Source::Listed)).collect();
    if !sources.is_empty() {
        sources
    } else if args.replace.is_none() && stdin_has_data().unwrap_or(false) {
        vec![Source::Stdin]
    } else {
        vec![Source::Named(Path::new(""))]
    }
}

/// Whether standard input is something else than a terminal or `/dev/null`.
fn stdin_has_data() -> io::Result<bool> {
    let kind = metadata(io::stdin())?.file_type();
    Ok(kind.is_file() || kind.is_fifo() || kind.is_socket())
}

fn metadata(stream: impl AsFd) -> io::Result<Metadata> {
    File::from(stream.as_fd().try_clone_to_owned()?).metadata()
}

/// The file that standard output goes to, if it is one. Searching it would feed on its own matches
/// until the disk is full.
pub struct OutputFile(Option<Metadata>);

impl OutputFile {
    pub fn find() -> Self {
        Self(metadata(io::stdout()).ok().filter(Metadata::is_file))
    }

    pub fn is(&self, file: &File) -> io::Result<bool> {
        let Some(output) = &self.0 else { return Ok(false) };
        let file = file.metadata()?;
        Ok((file.dev(), file.ino()) == (output.dev(), output.ino()))
    }
}

/// The content of `--files-from`.
pub struct FileList(Vec<u8>);

impl FileList {
    pub fn read(path: &Path) -> Result<Self> {
        if path != "-" {
            return fs::read(path).map(Self).context(path.display());
        }
        let mut list = Vec::new();
        io::stdin().read_to_end(&mut list).context("stdin")?;
        Ok(Self(list))
    }

    /// The names are separated by NULs if there is one, else they are lines.
    pub fn paths(&self) -> Vec<&Path> {
        let names: Vec<_> = if self.0.contains(&0) {
            self.0.split(|&byte| byte == 0).collect()
        } else {
            let lines = self.0.strip_prefix(UTF8_MARK).unwrap_or(&self.0);
            lines.split_inclusive(|&byte| byte == b'\n').map(without_line_ending).collect()
        };
        let names = names.into_iter().filter(|name| !name.is_empty());
        names.map(as_path).collect()
    }
}

/// A [`FileList`] under `--excerpts`: names, each with its JSON.
#[derive(Default)]
pub struct ExcerptList<'a>(Vec<[&'a [u8]; 2]>);

impl<'a> ExcerptList<'a> {
    pub fn new(FileList(list): &'a FileList) -> Self {
        let mut start = 0;
        let mut fields = memchr::memchr_iter(0, list)
            .map(|end| &list[std::mem::replace(&mut start, end + 1)..end]);
        Self(std::iter::from_fn(|| Some([fields.next()?, fields.next()?])).collect())
    }

    pub fn paths(&self) -> Vec<&'a Path> {
        self.0.iter().map(|[name, _]| as_path(name)).collect()
    }

    /// `None` unless `file` is still as it was when they were chosen.
    pub fn of(&self, path: &[u8], file: &File) -> Option<Excerpts> {
        let place = self.0.binary_search_by_key(&path, |[name, _]| name).ok()?;
        let excerpts = serde_json::from_slice::<Option<Excerpts>>(self.0[place][1]).ok()??;
        let (Excerpts(size, changed, _), now) = (&excerpts, file.metadata().ok()?);
        ((*size, *changed) == (now.len(), (now.ctime(), now.ctime_nsec()))).then_some(excerpts)
    }
}

pub fn without_line_ending(line: &[u8]) -> &[u8] {
    match line {
        [text @ .., b'\r', b'\n'] | [text @ .., b'\n'] => text,
        _ => line,
    }
}
