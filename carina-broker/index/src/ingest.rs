//! From one file on disk to everything that is stored about it.

use std::fs::File;
use std::io::{self, Read};
use std::time::Duration;

use carina_workspace::{Root, Stamp};
use nix::fcntl::OFlag;
use nix::sys::stat::Mode;
use rustc_hash::FxHashSet;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use crate::facts::{DefId, Expr, Facts, Kind, Outline, UNKNOWN};
use crate::search::{Chunk, Terms, chunks};
use crate::syntax::{Family, Language, analyse};
use crate::{manifest, paths};

/// Larger files are generated, and their syntax trees take some thirty times their size.
pub const MAX_FILE_BYTES: u64 = 4 << 20;
/// Two writes this close together may get the same time from the kernel.
const CLOCK_TICK: Duration = Duration::from_millis(10);

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Content {
    Code,
    Text,
    /// Code that the parser gave up on. It is searched as text.
    Unparsed,
    Binary,
    TooLarge,
    Unreadable,
}

/// What is kept in memory of every file.
#[derive(Clone, Serialize, Deserialize)]
pub struct Card {
    pub path: String,
    /// A hash of the path and the content.
    pub id: u64,
    pub stamp: Stamp,
    pub content: Content,
    pub language: String,
    pub defs: u32,
    pub symbols: u32,
    pub chunks: u32,
    pub terms: u32,
    pub aliases: Vec<(String, String)>,
}

#[derive(Default)]
pub struct Entry {
    pub facts: Option<Facts>,
    /// Keys, with spaces between them.
    pub defines: String,
    pub uses: String,
    pub chunks: Vec<Chunk>,
}

/// The default if there is no such file.
pub fn stamp(root: &Root, path: &str) -> Stamp {
    root.path().join(path).symlink_metadata().map_or(Stamp::default(), |it| Stamp::from(&it))
}

pub fn identify(path: &str, text: &str) -> u64 {
    xxh3_64_with_seed(text.as_bytes(), xxh3_64(path.as_bytes()))
}

/// A file's text, or what it is instead.
pub fn read(root: &Root, path: &str) -> Result<String, Content> {
    let read = || -> io::Result<_> {
        let flags = OFlag::O_RDONLY | OFlag::O_NONBLOCK | OFlag::O_NOCTTY | OFlag::O_NOFOLLOW;
        let mut file = File::from(root.open_at(path.as_ref(), flags, Mode::empty())?);
        let metadata = file.metadata()?;
        if !metadata.is_file() {
            return Ok(Err(Content::Unreadable));
        }
        let mut bytes = Vec::with_capacity(metadata.len().min(MAX_FILE_BYTES) as usize + 1);
        file.by_ref().take(carina_scan::content::SNIFF_LENGTH as u64).read_to_end(&mut bytes)?;
        if carina_scan::content::is_binary(&bytes) {
            return Ok(Err(Content::Binary));
        }
        if metadata.len() > MAX_FILE_BYTES {
            return Ok(Err(Content::TooLarge));
        }
        file.take(MAX_FILE_BYTES).read_to_end(&mut bytes)?;
        Ok(Ok(encoding_rs::UTF_8.decode(&bytes).0.into_owned()))
    };
    read().unwrap_or(Err(Content::Unreadable))
}

/// There is no entry if the content is still that of `known`.
pub fn ingest(
    root: &Root,
    path: &str,
    known: Option<&Card>,
    terms: &mut Terms,
) -> (Card, Option<Entry>) {
    let stamp = stamp(root, path);
    let age = stamp.changed_at().elapsed().unwrap_or_else(|ahead| ahead.duration());
    std::thread::sleep(CLOCK_TICK.saturating_sub(age));

    let text = read(root, path);
    let id = text
        .as_ref()
        .map_or_else(|&instead| identify(path, "") ^ instead as u64, |text| identify(path, text));
    if let Some(known) = known.filter(|known| known.id == id) {
        return (Card { stamp, ..known.clone() }, None);
    }
    let mut card = Card {
        path: path.to_owned(),
        id,
        stamp,
        content: text.as_ref().err().copied().unwrap_or(Content::Text),
        language: String::new(),
        defs: 0,
        symbols: 0,
        chunks: 0,
        terms: 0,
        aliases: Vec::new(),
    };
    let mut entry = Entry::default();
    let Ok(text) = text else { return (card, Some(entry)) };
    if let Some(language) = Language::of(path, &text) {
        entry.facts = std::panic::catch_unwind(|| analyse(language, &text)).unwrap_or_default();
        card.content = Content::Unparsed;
        if let Some(facts) = &entry.facts {
            (card.content, card.language) = (Content::Code, language.name().to_owned());
            card.defs = facts.outline.defs.len() as u32;
            card.symbols = facts.outline.symbols().count() as u32;
            entry.defines = defines(&facts.outline, language.family, path);
            entry.uses = uses(facts);
        }
    }
    entry.chunks = chunks(path, &text, entry.facts.as_ref().map(|facts| &facts.outline), terms);
    card.chunks = entry.chunks.len() as u32;
    card.terms = entry.chunks.iter().map(|chunk| chunk.length).sum();
    card.aliases = manifest::aliases(path, &text);
    card.aliases.truncate(200);
    (card, Some(entry))
}

/// Whether another file can name it without naming something else first.
pub fn is_exported(outline: &Outline, id: DefId, family: Family, path: &str) -> bool {
    let def = outline.def(id);
    let reaches_other_files = match family {
        Family::C if paths::is_header(path) => true,
        Family::C => !def.private && matches!(def.kind, Kind::Function | Kind::Variable),
        _ => !def.private,
    };
    def.parent.is_none() && def.owner == UNKNOWN && !def.local && reaches_other_files
}

/// The key of a symbol that is not exported. That of one that is, is its name.
pub fn inner_key(name: &str) -> String {
    format!("{name}\u{1}")
}

/// The key of a member that is written away from its type, or in a type that may be reopened.
pub fn member_key(container: &str, name: &str) -> String {
    format!("\u{1}{container}.{name}")
}

/// The key of the blocks that add to a type.
pub fn impl_key(container: &str) -> String {
    member_key(container, "")
}

fn defines(outline: &Outline, family: Family, path: &str) -> String {
    let mut keys = String::new();
    let mut add = |key: &str| keys.extend([key, " "]);
    for (id, def) in (0..).zip(&outline.defs) {
        let name = outline.name(def.name);
        match def.kind {
            Kind::Import => {}
            Kind::Impl => add(&impl_key(name)),
            _ if is_exported(outline, id, family, path) => add(name),
            _ => add(&inner_key(name)),
        }
        let in_impl = def.parent.is_some_and(|parent| outline.def(parent).kind == Kind::Impl);
        let may_be_apart = def.owner != UNKNOWN
            || in_impl
            || family.reopens_types() && !def.local && def.kind != Kind::Field;
        if let Some(container) = outline.container_name(id).filter(|_| may_be_apart) {
            add(&member_key(container, name));
        }
    }
    keys
}

fn uses(Facts { outline, refs, .. }: &Facts) -> String {
    let imported = outline.defs.iter().filter(|def| def.kind == Kind::Import).filter_map(|def| {
        if let Expr::Member(_, name, _) = outline.expr(def.value) { Some(*name) } else { None }
    });
    let names: FxHashSet<_> = refs.iter().map(|reference| reference.name).chain(imported).collect();
    names.into_iter().flat_map(|name| [outline.name(name), " "]).collect()
}
