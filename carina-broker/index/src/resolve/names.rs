//! A name that stands alone: in the types and modules around it, then wherever its language looks.

use super::members::Visited;
use super::{Found, NOTHING, Resolver, Symbol, Value, foreign, misfit};
use crate::facts::{DefId, Kind, Role, UNKNOWN};
use crate::paths::folder;
use crate::syntax::Family;
use crate::view::FileId;

impl Resolver<'_> {
    pub(super) fn free(
        &self,
        file: FileId,
        name: &str,
        role: Role,
        within: Option<DefId>,
    ) -> Found {
        let (outline, family) = (self.outline(file), self.family(file));
        if family == Family::Rust && matches!(name, "crate" | "self" | "super") {
            let module =
                outline.ancestry(within).find(|&def| outline.def(def).kind == Kind::Module);
            return Found::Other(match name {
                "crate" => Value::File(self.crate_root(file)),
                "super" => self.parent_module(file, module),
                _ => module.map_or(Value::File(file), |def| self.value_of(Symbol { file, def })),
            });
        }
        let mut in_function = false;
        for id in outline.ancestry(within) {
            let (def, symbol) = (outline.def(id), Symbol { file, def: id });
            let found = match def.kind {
                _ if def.owner != UNKNOWN
                    && family.has_implicit_self()
                    && outline.last_name(def.owner) != Some(name) =>
                {
                    self.member(file, &self.evaluate(file, def.owner), name, role)
                }
                Kind::Module if family == Family::Rust => {
                    let found = self.in_module(file, Some(id), name, role, &mut Visited::new());
                    return found.or_else(|| self.beyond_file(file, name, role));
                }
                Kind::Module if family == Family::Script => {
                    self.in_module(file, Some(id), name, role, &mut Visited::new())
                }
                Kind::Class if family == Family::Python && !in_function && within == Some(id) => {
                    self.settle(
                        self.named_in(file, name, |_, def| {
                            def.parent == Some(id) && def.kind != Kind::Field
                        }),
                        role,
                    )
                }
                kind if (kind.is_type() || kind == Kind::Module) && family.has_implicit_self() => {
                    match self.in_type(symbol, name, role, &mut Visited::new()) {
                        // A constructor has the name of its class.
                        Found::Symbols(symbols, _)
                            if misfit(self.def(symbols[0]).kind, role) == 2 =>
                        {
                            NOTHING
                        }
                        found => found,
                    }
                }
                _ => NOTHING,
            };
            if found.is_something() {
                return found;
            }
            in_function |= def.kind.is_callable();
        }
        match self.in_module(file, None, name, role, &mut Visited::new()) {
            Found::Symbols(here, sure) if family == Family::C && self.def(here[0]).declaration => {
                self.exported(file, name, role, |_| true).or_else(|| Found::Symbols(here, sure))
            }
            found => found.or_else(|| self.beyond_file(file, name, role)),
        }
    }

    fn beyond_file(&self, file: FileId, name: &str, role: Role) -> Found {
        let (outline, family) = (self.outline(file), self.family(file));
        let outside = || Found::Other(foreign(name));
        // An import that could not be followed leaves the name open to a guess.
        let is_imported = !self.named_in(file, name, |_, def| def.kind == Kind::Import).is_empty();
        match family {
            Family::Rust if role == Role::Macro => self.exported(file, name, role, |_| true),
            _ if is_imported => NOTHING,
            Family::Rust => Found::Other(self.module(file, name)),
            Family::Go => {
                let here = folder(self.view.path(file));
                let is_sibling = |other| {
                    folder(self.view.path(other)) == here
                        && self.outline(other).package == outline.package
                };
                self.exported(file, name, role, is_sibling).or_else(outside)
            }
            Family::Python => outside(),
            // A script may be loaded beside others, without importing from them.
            Family::Script
                if !outline.defs.iter().any(|def| def.kind == Kind::Import)
                    && !self.definers(name).is_empty() =>
            {
                NOTHING
            }
            Family::Script => outside(),
            Family::Java | Family::CSharp | Family::Php => {
                let outer = std::iter::successors(Some(&*outline.package), |package| {
                    let parent = package.rsplit_once('.').filter(|_| family == Family::CSharp);
                    (!package.is_empty()).then(|| parent.map_or("", |(parent, _)| parent))
                });
                let mut found = outer.map(|package| self.in_package(file, package, name, role));
                let found = found.find(Found::is_something).unwrap_or(NOTHING);
                found.or_else(|| self.in_used_namespaces(file, name, role)).or_else(|| {
                    if self.candidates(name, Some(file)).is_empty() { outside() } else { NOTHING }
                })
            }
            Family::C | Family::Ruby | Family::Shell => self
                .exported(file, name, role, |_| true)
                .or_else(|| self.in_used_namespaces(file, name, role))
                .or_else(|| {
                    if family == Family::C && role == Role::Type { outside() } else { NOTHING }
                }),
        }
    }

    /// `using` in C# and C++.
    fn in_used_namespaces(&self, file: FileId, name: &str, role: Role) -> Found {
        let outline = self.outline(file);
        let used = outline.globs.iter().filter(|glob| outline.last_name(glob.1) != Some(name));
        let mut found = used.map(|&(_, glob)| match self.evaluate(file, glob) {
            Value::Package(package) => self.in_package(file, &package, name, role),
            Value::Symbol(namespace, _) => self.in_type(namespace, name, role, &mut Visited::new()),
            _ => NOTHING,
        });
        found.find(Found::is_something).unwrap_or(NOTHING)
    }
}
