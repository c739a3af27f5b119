//! Symbols by name or file, the definition of a name, and the uses of a definition.

use std::collections::{BTreeMap, BTreeSet};

use carina_schemas::{Error, Result};
use schemars::JsonSchema;
use serde::Serialize;

use crate::facts::{DefId, Facts, Kind, Position};
use crate::paths::is_within;
use crate::resolve::{Resolution, Resolver, Symbol};
use crate::store::field;
use crate::syntax::{Language, analyse};
use crate::view::{FileId, View};

const MAX_LINE_BYTES: usize = 160;

/// How far an answer can be trusted. The best comes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Precision {
    /// From an imported SCIP index.
    Scip,
    /// By scope, imports and types.
    Resolved,
    /// A guess from the name alone.
    Name,
}

/// What a question is about.
pub enum Subject {
    /// `name` or `Container.name`, defined at or below a path.
    Name(String, String),
    At(String, Position),
}

#[derive(Clone, Serialize, JsonSchema)]
pub struct SymbolEntry {
    pub name: String,
    pub kind: Kind,
    /// The type, module or function that it belongs to.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub container: Option<String>,
    pub path: String,
    /// Where its name is.
    pub line: u32,
    pub column: u32,
    pub end_line: u32,
}

#[derive(Serialize, JsonSchema)]
pub struct Definition {
    #[serde(flatten)]
    pub symbol: SymbolEntry,
    pub precision: Precision,
    /// The line of source.
    pub text: String,
}

#[derive(Serialize, JsonSchema)]
pub struct Reference {
    pub path: String,
    pub line: u32,
    pub column: u32,
    pub precision: Precision,
    /// The symbol that it is written in.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub within: Option<String>,
    /// The line of source.
    pub text: String,
}

pub(crate) struct Use {
    pub precision: Precision,
    pub file: FileId,
    pub at: Position,
    pub within: Option<DefId>,
}

pub(crate) enum Target {
    Symbols(Vec<(Symbol, Precision)>),
    Module(FileId),
    /// A local variable: its file, its name, where it is introduced, and every place that it is.
    Local(FileId, String, Position, Vec<Position>),
}

impl SymbolEntry {
    pub fn qualified_name(&self) -> String {
        self.container
            .as_ref()
            .map_or_else(|| self.name.clone(), |outer| format!("{outer}.{}", self.name))
    }
}

impl View<'_> {
    /// Up to `limit` of those at or below `place`. `*` in a name stands for any text.
    pub fn symbols(
        &self,
        name: Option<&str>,
        place: &str,
        limit: usize,
    ) -> Result<Vec<SymbolEntry>> {
        let resolver = Resolver::new(self);
        self.require(place)?;
        let found: Vec<_> = match name {
            Some(pattern) if pattern.contains('*') => {
                let names = self.names_like(pattern)?;
                names.iter().flat_map(|name| resolver.named(name, place)).take(limit).collect()
            }
            Some(name) => resolver.named(name, place).into_iter().take(limit).collect(),
            None => {
                let of_file = |file| {
                    let outline = resolver.outline(file);
                    let mut defs: Vec<_> =
                        outline.symbols().map(|(id, def)| (def.at, id)).collect();
                    defs.sort();
                    defs.into_iter().map(move |(_, def)| Symbol { file, def })
                };
                self.within(place).flat_map(of_file).take(limit).collect()
            }
        };
        Ok(found.into_iter().map(|symbol| resolver.entry(symbol)).collect())
    }

    fn names_like(&self, pattern: &str) -> Result<BTreeSet<String>> {
        let parts: Vec<_> = pattern.split('*').map(regex::escape).collect();
        let matcher = regex::Regex::new(&format!("^{}$", parts.join(".*")));
        let matcher =
            matcher.map_err(|cause| Error::new("invalid_arguments", cause.to_string()))?;
        let mut names = BTreeSet::new();
        self.reader().terms(field::DEFINES, pattern.split('*').next().unwrap_or_default(), |key| {
            let name = key.trim_end_matches('\u{1}');
            if !name.starts_with('\u{1}') && matcher.is_match(name) {
                names.insert(name.to_owned());
            }
        });
        Ok(names)
    }

    pub fn definitions(&self, subject: &Subject, limit: usize) -> Result<Vec<Definition>> {
        let (resolver, mut lines) = (Resolver::new(self), Lines::new(self));
        let plain = |file, name: &str, kind, at: Position| {
            let (path, Position { line, column }) = (self.path(file).to_owned(), at);
            let entry = SymbolEntry {
                name: name.to_owned(),
                kind,
                container: None,
                path,
                line,
                column,
                end_line: line,
            };
            vec![(file, entry, Precision::Resolved)]
        };
        let found = match resolver.target(subject)? {
            Target::Symbols(symbols) => symbols
                .into_iter()
                .take(limit)
                .map(|(it, precision)| (it.file, resolver.entry(it), precision))
                .collect(),
            Target::Module(file) => {
                plain(file, self.path(file), Kind::Module, Position { line: 1, column: 1 })
            }
            Target::Local(file, name, origin, _) => plain(file, &name, Kind::Variable, origin),
        };
        let definition = |(file, symbol, precision): (_, SymbolEntry, _)| Definition {
            text: lines.get(file, symbol.line),
            symbol,
            precision,
        };
        Ok(found.into_iter().map(definition).collect())
    }

    /// The best `limit`, and how many there are.
    pub fn references(&self, subject: &Subject, limit: usize) -> Result<(Vec<Reference>, usize)> {
        let (resolver, mut lines) = (Resolver::new(self), Lines::new(self));
        let uses = match resolver.target(subject)? {
            Target::Symbols(symbols) => resolver.uses(&symbols),
            Target::Module(_) => Vec::new(),
            Target::Local(file, _, origin, places) => {
                let places = places.into_iter().filter(|&at| at != origin);
                places
                    .map(|at| Use { precision: Precision::Resolved, file, at, within: None })
                    .collect()
            }
        };
        let reference = |it: &Use| Reference {
            path: self.path(it.file).to_owned(),
            line: it.at.line,
            column: it.at.column,
            precision: it.precision,
            within: it.within.map(|def| resolver.outline(it.file).qualified_name(def)),
            text: lines.get(it.file, it.at.line),
        };
        Ok((uses.iter().take(limit).map(reference).collect(), uses.len()))
    }

    pub(crate) fn require(&self, place: &str) -> Result<()> {
        if place.is_empty() || self.within(place).next().is_some() {
            return Ok(());
        }
        Err(Error::new("not_indexed", format!("{place} is not in the index"))
            .with_hint("it does not exist, or ignore rules leave it out"))
    }
}

impl Resolver<'_> {
    pub(crate) fn entry(&self, symbol: Symbol) -> SymbolEntry {
        let outline = self.outline(symbol.file);
        let def = outline.def(symbol.def);
        SymbolEntry {
            name: outline.name(def.name).to_owned(),
            kind: def.kind,
            container: outline.container_name(symbol.def).map(str::to_owned),
            path: self.view.path(symbol.file).to_owned(),
            line: def.at.line,
            column: def.at.column,
            end_line: def.last_line,
        }
    }

    /// The symbols with exactly this name, those that are likeliest to be meant first.
    pub(crate) fn named(&self, name: &str, place: &str) -> Vec<Symbol> {
        let dotted = name.trim().replace("::", ".").replace("->", ".");
        let mut parts = dotted.rsplit('.');
        let (name, container) = (parts.next().unwrap_or_default(), parts.next());
        let mut symbols = self.candidates(name, None);
        symbols.retain(|symbol| {
            let (outline, path) = (self.outline(symbol.file), self.view.path(symbol.file));
            let is_inside = |container| match outline.container_name(symbol.def) {
                Some(own) => own == container,
                None => path.split(['/', '.']).any(|part| part == container),
            };
            is_within(path, place) && container.is_none_or(is_inside)
        });
        symbols.sort_by_cached_key(|&symbol| {
            let def = self.def(symbol);
            let is_minor = matches!(def.kind, Kind::Field | Kind::Variable | Kind::Variant);
            (
                self.view.is_peripheral(symbol.file),
                def.local,
                def.declaration,
                is_minor,
                def.private,
                def.parent.is_some(),
            )
        });
        symbols
    }

    pub(crate) fn target(&self, subject: &Subject) -> Result<Target> {
        let (path, cursor) = match subject {
            Subject::At(path, cursor) => (path, *cursor),
            Subject::Name(name, place) => {
                self.view.require(place)?;
                let symbols = self.named(name, place).into_iter();
                return Ok(Target::Symbols(
                    symbols.map(|symbol| (symbol, Precision::Resolved)).collect(),
                ));
            }
        };
        self.view.require(path)?;
        let nothing = Target::Symbols(Vec::new());
        let Some(file) = self.view.at_path(path) else { return Err(no_name(path, cursor)) };
        let Some(card) = &self.view.file(file).card else { return Ok(nothing) };
        let (outline, refs) = (self.outline(file), self.view.refs(file));
        let covers = |at: Position, name| at.covers(outline.name(name).len(), cursor);
        let defined = |wanted: fn(Kind) -> bool| {
            (0..).zip(&outline.defs).find(|(_, def)| wanted(def.kind) && covers(def.at, def.name))
        };
        let used = refs.iter().find(|it| covers(it.at, it.name));
        let resolution =
            match (defined(Kind::is_symbol), used, defined(|kind| kind == Kind::Import)) {
                (Some((def, _)), ..) => {
                    return Ok(Target::Symbols(vec![(Symbol { file, def }, Precision::Resolved)]));
                }
                (_, Some(reference), _) => self.reference(file, reference),
                (_, _, Some((_, import))) => self.expression(file, import.value),
                _ => {
                    let facts = Language::named(&card.language)
                        .and_then(|it| analyse(it, &self.view.text(file)));
                    return facts
                        .and_then(|facts| local(file, &facts, cursor))
                        .ok_or_else(|| no_name(path, cursor));
                }
            };
        Ok(match resolution {
            Resolution::Symbols(symbols, precision) => {
                Target::Symbols(symbols.iter().map(|&it| (it, precision)).collect())
            }
            Resolution::Module(file) => Target::Module(file),
            Resolution::Outside => nothing,
            Resolution::Open => {
                let guesses = used.into_iter().flat_map(|reference| self.guesses(file, reference));
                Target::Symbols(guesses.map(|symbol| (symbol, Precision::Name)).collect())
            }
        })
    }

    /// The uses of `targets`, which share a name: the surest first, then in the order of the files.
    pub(crate) fn uses(&self, targets: &[(Symbol, Precision)]) -> Vec<Use> {
        let Some(&(first, _)) = targets.first() else { return Vec::new() };
        let doubts: BTreeMap<_, _> = targets.iter().copied().collect();
        let mut names = vec![self.outline(first.file).def_name(first.def).to_owned()];
        let mut uses = Vec::new();
        let mut next = 0;
        while let Some(name) = names.get(next).cloned() {
            for file in self.view.holding(field::USES, &name) {
                let outline = self.outline(file);
                let id = outline.name_id(&name);
                for reference in self.refs(file).iter().filter(|it| Some(it.name) == id) {
                    let precision = match self.reference(file, reference) {
                        Resolution::Symbols(symbols, precision) => {
                            match symbols.iter().find_map(|it| doubts.get(it)) {
                                Some(Precision::Name) => Some(Precision::Name),
                                Some(_) => Some(precision),
                                None => doubts
                                    .keys()
                                    .any(|&it| self.may_dispatch(symbols[0], it))
                                    .then_some(Precision::Name),
                            }
                        }
                        Resolution::Open if next == 0 => doubts
                            .keys()
                            .any(|&it| self.could_mean(file, reference, it))
                            .then_some(Precision::Name),
                        _ => None,
                    };
                    uses.extend(precision.map(|precision| Use {
                        precision,
                        file,
                        at: reference.at,
                        within: reference.within,
                    }));
                }
                // An import may give the symbol another name.
                for import in outline.defs.iter().filter(|def| def.kind == Kind::Import) {
                    let alias = outline.name(import.name);
                    if outline.last_name(import.value) == Some(&name)
                        && !names.iter().any(|known| known == alias)
                        && matches!(self.expression(file, import.value), Resolution::Symbols(it, _) if doubts.contains_key(&it[0]))
                    {
                        names.push(alias.to_owned());
                    }
                }
            }
            next += 1;
        }
        uses.sort_by_key(|it| (it.precision == Precision::Name, it.file, it.at));
        uses
    }
}

fn local(file: FileId, Facts { outline, locals, .. }: &Facts, cursor: Position) -> Option<Target> {
    let found = locals.iter().find(|it| it.at.covers(outline.name(it.name).len(), cursor))?;
    let places: BTreeSet<_> =
        locals.iter().filter(|it| it.origin == found.origin).map(|it| it.at).collect();
    Some(Target::Local(
        file,
        outline.name(found.name).to_owned(),
        found.origin,
        places.into_iter().collect(),
    ))
}

fn no_name(path: &str, Position { line, column }: Position) -> Error {
    Error::new("no_name_there", format!("there is no name at {path}:{line}:{column}"))
        .with_hint("lines and byte columns start at 1; or give `name` instead")
}

/// Lines of source, from the file that was asked for last.
pub(crate) struct Lines<'a> {
    view: &'a View<'a>,
    file: Option<FileId>,
    text: String,
    starts: Vec<usize>,
}

impl<'a> Lines<'a> {
    pub fn new(view: &'a View<'a>) -> Self {
        Self { view, file: None, text: String::new(), starts: Vec::new() }
    }

    pub fn get(&mut self, file: FileId, line: u32) -> String {
        if self.file.replace(file) != Some(file) {
            self.text = self.view.text(file);
            let breaks = memchr::memchr_iter(b'\n', self.text.as_bytes());
            self.starts = [0].into_iter().chain(breaks.map(|at| at + 1)).collect();
        }
        let start = self.starts.get(line as usize - 1).copied().unwrap_or(self.text.len());
        abridged(self.text[start..].lines().next().unwrap_or_default().trim()).to_owned()
    }
}

pub(crate) fn abridged(line: &str) -> &str {
    &line[..line.floor_char_boundary(MAX_LINE_BYTES)]
}
