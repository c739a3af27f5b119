//! Compares two files that were named outright.

use std::fs::File;
use std::io;
use std::os::fd::AsFd;
use std::path::{Component, Path, PathBuf};

use carina_scan::Kind;
use carina_schemas::cli::Format;
use carina_schemas::{Context, Error, Result};
use carina_workspace::{Root, Visibility};

use crate::pair::{Pair, Relation};
use crate::printer::Printer;
use crate::source::Source;

const STDIN: &str = "-";
/// Stands for a file that does not exist.
const NOTHING: &str = "/dev/null";

pub fn compare(given: [&Path; 2], visibility: &Visibility, printer: &mut Printer) -> Result<()> {
    if given.iter().all(|path| path.as_os_str() == STDIN) {
        return Err(Error::new("usage", "only one side can be standard input"));
    }
    // As with diff, a folder stands for its file of the other's name.
    let paths = [(given[0], given[1]), (given[1], given[0])].map(|(path, other)| {
        let name = other.file_name().filter(|_| path.is_dir() && other.is_file());
        name.map_or(path.to_owned(), |name| path.join(name))
    });
    let (mut old, mut new) = (read(&paths[0], visibility)?, read(&paths[1], visibility)?);
    let is_file = [&old, &new].map(|side| side.as_ref().is_some_and(|side| side.mode.is_some()));
    if let (Some(old), Some(new)) = (&mut old, &mut new) {
        (old.mode, new.mode) = (old.mode.or(new.mode), new.mode.or(old.mode));
    }
    // A patch that named two files would be taken for a rename.
    let patched = patch_name(&paths[usize::from(is_file == [false, true])]);
    let is_patch = printer.style.format == Format::Text;
    let names = if is_patch { [&patched; 2] } else { [&paths[0], &paths[1]] };
    let [old, new] = [(&old, names[0]), (&new, names[1])]
        .map(|(source, name)| Some(source.as_ref()?.side(name)));
    printer.print(printer.style.render(Pair { old, new, relation: Relation::Same })?)
}

fn read(path: &Path, visibility: &Visibility) -> Result<Option<Source>> {
    if path.as_os_str() == NOTHING {
        return Ok(None);
    }
    let mut source = Source::default();
    if path.as_os_str() == STDIN {
        let stdin = io::stdin().as_fd().try_clone_to_owned().context("standard input")?;
        source.read(stdin.into(), path)?;
        source.mode = None;
    } else if visibility.restricts() {
        let real = path.canonicalize().context(path.display())?;
        if !visibility.allows(&real) {
            return Err(Visibility::refusal(path));
        }
        // A link that is swapped in from now on must not lead to a hidden file.
        // Under the broker's confinement, only the current folder can be opened.
        let here = std::env::current_dir().ok().filter(|here| real.starts_with(here));
        let top = Root::open(here.as_deref().unwrap_or(Path::new("/")))?;
        source.read_entry(&top, real.strip_prefix(top.path()).unwrap_or(&real), Kind::File)?;
    } else {
        source.read(File::open(path).context(path.display())?, path)?;
    }
    Ok(Some(source))
}

/// `path` as a patch may name it: beneath the current folder, or else by its last part alone.
fn patch_name(path: &Path) -> PathBuf {
    let current = std::env::current_dir().unwrap_or_default();
    let steps = path.strip_prefix(current).unwrap_or(path).components();
    let steps = steps.filter(|step| *step != Component::CurDir);
    if steps.clone().all(|step| matches!(step, Component::Normal(_))) {
        steps.collect()
    } else {
        path.file_name().unwrap_or_default().into()
    }
}
