//! What depends on a symbol or on a change, directly and through others.

use std::collections::{BTreeSet, HashSet};

use carina_schemas::Result;
use schemars::JsonSchema;
use serde::Serialize;

use crate::facts::{DefId, Kind};
use crate::navigate::{Precision, Subject, Target, Use};
use crate::paths::is_test;
use crate::resolve::{Resolution, Resolver, Symbol};
use crate::store::field;
use crate::view::{FileId, View};

/// What a change did to one file.
pub struct Touched {
    pub path: String,
    /// In the file as it is now. `None` stands for all of them.
    pub lines: Option<Vec<u32>>,
    /// The parts that it changed, as they were.
    pub before: String,
}

#[derive(Clone, Serialize, JsonSchema)]
pub struct Dependent {
    /// A file's own code, outside any symbol, goes by the file's path.
    pub name: String,
    pub path: String,
    /// Where its name is.
    pub line: u32,
    /// Where it uses the last of `via`.
    pub use_line: u32,
    pub depth: u32,
    /// The symbols that link it to the subject, starting with that.
    pub via: Vec<String>,
    pub test: bool,
}

#[derive(Default, Serialize, JsonSchema)]
pub struct Impact {
    /// The symbols whose dependents these are.
    pub subjects: Vec<String>,
    /// By depth. Every link to each is resolved.
    pub dependents: Vec<Dependent>,
    /// Those whose last link is only a guess. Their own dependents are not followed.
    pub guesses: Vec<Dependent>,
    /// The files that hold the tests among `dependents`.
    pub tests: BTreeSet<String>,
    /// Whether `limit` cut a list short.
    pub truncated: bool,
}

/// Symbols with one name whose uses are still to be found, and the names that lead to them.
type Lead = (Vec<(Symbol, Precision)>, Vec<String>);

struct Search<'a> {
    resolver: Resolver<'a>,
    limit: usize,
    seen: HashSet<(FileId, Option<DefId>)>,
    guessed: Vec<((FileId, Option<DefId>), Dependent)>,
    impact: Impact,
}

impl View<'_> {
    pub fn impact(&self, subject: &Subject, depth: u32, limit: usize) -> Result<Impact> {
        let search = Search::new(self, limit);
        let symbols = match search.resolver.target(subject)? {
            Target::Symbols(symbols) if !symbols.is_empty() => vec![symbols],
            _ => Vec::new(),
        };
        Ok(search.run(symbols, depth))
    }

    pub fn impact_of_change(&self, touched: &[Touched], depth: u32, limit: usize) -> Impact {
        let (mut search, mut symbols) = (Search::new(self, limit), Vec::new());
        for change in touched {
            for file in self.within(&change.path) {
                let defs = search.touched_in(file, change.lines.as_deref());
                symbols.extend(
                    defs.into_iter().map(|def| vec![(Symbol { file, def }, Precision::Resolved)]),
                );
            }
            search.note_orphans(change);
        }
        search.run(symbols, depth)
    }
}

impl<'a> Search<'a> {
    fn new(view: &'a View<'a>, limit: usize) -> Self {
        Self {
            resolver: Resolver::new(view),
            limit,
            seen: HashSet::new(),
            guessed: Vec::new(),
            impact: Impact::default(),
        }
    }

    /// For each of `lines`, the innermost symbol that other code can use.
    fn touched_in(&self, file: FileId, lines: Option<&[u32]>) -> BTreeSet<DefId> {
        let outline = self.resolver.outline(file);
        let usable = || outline.symbols().filter(|(_, def)| !def.local);
        let Some(lines) = lines else { return usable().map(|(id, _)| id).collect() };
        let mut innermost =
            vec![None; usable().map(|(_, def)| def.last_line as usize + 1).max().unwrap_or(0)];
        for (id, def) in usable() {
            innermost[def.first_line as usize..=def.last_line as usize].fill(Some(id));
        }
        lines.iter().filter_map(|&line| *innermost.get(line as usize)?).collect()
    }

    /// Uses of a name that the change took away, and that now lead nowhere, are likely broken.
    fn note_orphans(&mut self, change: &Touched) {
        let view = self.resolver.view;
        let Some(language) = crate::syntax::Language::of(&change.path, &change.before) else {
            return;
        };
        let Some(facts) = crate::syntax::analyse(language, &change.before) else { return };
        let defs =
            facts.outline.symbols().filter(|(_, def)| !def.local && def.kind != Kind::Variable);
        let names: BTreeSet<_> = defs.map(|(id, _)| facts.outline.def_name(id)).collect();
        for name in names
            .into_iter()
            .filter(|name| self.resolver.named(name, &change.path).is_empty())
            .collect::<Vec<_>>()
        {
            self.impact.subjects.push(name.to_owned());
            for file in view
                .holding(field::USES, name)
                .into_iter()
                .filter(|&file| view.file(file).family == Some(language.family))
            {
                let id = self.resolver.outline(file).name_id(name);
                for reference in view.refs(file).iter().filter(|it| Some(it.name) == id) {
                    if !matches!(self.resolver.reference(file, reference), Resolution::Symbols(..))
                    {
                        self.guess((file, reference.within), reference.at.line, &[name.to_owned()]);
                    }
                }
            }
        }
    }

    fn run(mut self, subjects: Vec<Vec<(Symbol, Precision)>>, depth: u32) -> Impact {
        let mut leads = Vec::<Lead>::new();
        for symbols in subjects {
            let name = self.resolver.entry(symbols[0].0).qualified_name();
            self.seen.extend(symbols.iter().map(|(it, _)| (it.file, Some(it.def))));
            self.impact.subjects.push(name.clone());
            leads.push((symbols, vec![name]));
        }
        for _ in 0..depth {
            leads = leads.iter().flat_map(|lead| self.follow(lead)).collect();
        }
        let guessed = self.guessed.into_iter().filter(|(user, _)| !self.seen.contains(user));
        self.impact.guesses = guessed.map(|(_, dependent)| dependent).collect();
        self.impact.subjects.truncate(self.limit);
        self.impact
    }

    fn follow(&mut self, (symbols, via): &Lead) -> Vec<Lead> {
        let mut leads = Vec::new();
        if self.impact.truncated && self.impact.dependents.len() == self.limit {
            return leads;
        }
        for found in self.resolver.uses(symbols) {
            let user = (found.file, found.within);
            if self.is_import(&found) {
                continue;
            } else if found.precision == Precision::Name {
                self.guess(user, found.at.line, via);
            } else if self.seen.insert(user) {
                let dependent = self.dependent(user, found.at.line, via);
                self.impact.tests.extend(dependent.test.then(|| dependent.path.clone()));
                if self.impact.dependents.len() == self.limit {
                    self.impact.truncated = true;
                    continue;
                }
                if let Some(def) = found.within {
                    let symbol = Symbol { file: found.file, def };
                    leads.push((
                        vec![(symbol, Precision::Resolved)],
                        [via, &[dependent.name.clone()][..]].concat(),
                    ));
                }
                self.impact.dependents.push(dependent);
            }
        }
        leads
    }

    /// An import depends on nothing by itself: the code that uses the name does.
    fn is_import(&self, found: &Use) -> bool {
        let outline = self.resolver.outline(found.file);
        let mut imports = outline
            .defs
            .iter()
            .filter(|def| def.kind == Kind::Import && outline.name(def.name) != "default");
        found.within.is_none()
            && imports.any(|def| (def.first_line..=def.last_line).contains(&found.at.line))
    }

    fn guess(&mut self, user: (FileId, Option<DefId>), line: u32, via: &[String]) {
        if self.guessed.len() == self.limit {
            self.impact.truncated = true;
        } else if !self.seen.contains(&user) && self.guessed.iter().all(|(known, _)| *known != user)
        {
            self.guessed.push((user, self.dependent(user, line, via)));
        }
    }

    fn dependent(
        &self,
        (file, within): (FileId, Option<DefId>),
        use_line: u32,
        via: &[String],
    ) -> Dependent {
        let (outline, path) = (self.resolver.outline(file), self.resolver.view.path(file));
        let in_test_module = outline.ancestry(within).any(|id| {
            outline.def(id).kind == Kind::Module && matches!(outline.def_name(id), "test" | "tests")
        });
        Dependent {
            name: within.map_or(path, |def| outline.def_name(def)).to_owned(),
            path: path.to_owned(),
            line: within.map_or(use_line, |def| outline.def(def).at.line),
            use_line,
            depth: via.len() as u32,
            via: via.to_vec(),
            test: is_test(path) || in_test_module,
        }
    }
}
