//! A member of a type or of a module.

use super::{Found, NOTHING, Resolver, Symbol, Value, foreign, misfit};
use crate::facts::{DefId, Expr, Kind, Role, UNKNOWN};
use crate::ingest::{impl_key, is_exported, member_key};
use crate::paths::{file_name, folder, is_header, is_within, join, stem};
use crate::syntax::Family;
use crate::view::FileId;

/// No more bases, or modules that re-export one another, are searched for one name.
const MAX_VISITED: usize = 200;

/// The types and modules that a search has been to.
pub(super) type Visited = Vec<(FileId, Option<DefId>)>;

impl Resolver<'_> {
    /// `from` is the file that asks.
    pub(super) fn member(&self, from: FileId, of: &Value, name: &str, role: Role) -> Found {
        self.member_avoiding(from, of, name, role, &mut Visited::new())
    }

    pub(super) fn member_avoiding(
        &self,
        from: FileId,
        of: &Value,
        name: &str,
        role: Role,
        visited: &mut Visited,
    ) -> Found {
        let found = self.deeper(|| match of {
            _ if name == "prototype" && self.family(from) == Family::Script => {
                Found::Other(of.clone())
            }
            Value::File(_) | Value::Symbol(..)
                if name == "super" && self.family(from) == Family::Rust =>
            {
                Found::Other(match *of {
                    Value::Symbol(module, _) => self.parent_module(module.file, Some(module.def)),
                    Value::File(file) => self.parent_module(file, None),
                    _ => Value::Unknown,
                })
            }
            Value::File(file) => self
                .in_module(*file, None, name, role, visited)
                .or_else(|| self.beside(*file, name, role, visited)),
            Value::Symbol(symbol, _) if self.is_plain_module(*symbol) => {
                self.in_module(symbol.file, Some(symbol.def), name, role, visited)
            }
            Value::Symbol(symbol, _) => self.in_type(*symbol, name, role, visited),
            Value::Super(class) => self.in_bases(*class, name, role, visited),
            Value::Folder(place) if self.family(from) == Family::Go => {
                self.exported(from, name, role, |file| {
                    folder(self.view.path(file)) == &**place
                        && !self.outline(file).package.ends_with("_test")
                })
            }
            Value::Folder(place) => Found::Other(self.python_module(&join(place, name))),
            Value::Package(package) => {
                let inner = Value::Package(format!("{package}.{name}").into());
                self.in_package(from, package, name, role).or_else(|| Found::Other(inner))
            }
            // A trait of the workspace may be implemented for any type, and a container may lend
            // the methods of what it holds.
            Value::Foreign(..)
                if self.family(from) == Family::Rust
                    && role == Role::Call
                    && self.is_trait_method(from, name) =>
            {
                NOTHING
            }
            Value::Foreign(_, args)
                if role == Role::Call && !args.is_empty() && self.family(from) == Family::Rust =>
            {
                NOTHING
            }
            Value::Foreign(..) => Found::Other(foreign(name)),
            _ => NOTHING,
        });
        found.unwrap_or(NOTHING)
    }

    fn is_plain_module(&self, symbol: Symbol) -> bool {
        self.def(symbol).kind == Kind::Module && !self.family(symbol.file).reopens_types()
    }

    fn is_trait_method(&self, from: FileId, name: &str) -> bool {
        *self.trait_methods.borrow_mut().entry((from, name.into())).or_insert_with(|| {
            let is_in_trait = |symbol| self.container_kind(symbol) == Some(Kind::Trait);
            self.candidates(name, Some(from)).into_iter().any(is_in_trait)
        })
    }

    pub fn container_kind(&self, symbol: Symbol) -> Option<Kind> {
        self.def(symbol).parent.map(|def| self.def(Symbol { def, ..symbol }).kind)
    }

    /// What a file, or a module inside it, defines, imports or takes wholesale from another.
    pub(super) fn in_module(
        &self,
        file: FileId,
        module: Option<DefId>,
        name: &str,
        role: Role,
        visited: &mut Visited,
    ) -> Found {
        if !visit(visited, file, module) {
            return NOTHING;
        }
        let is_rust = self.family(file) == Family::Rust;
        let own = self.named_in(file, name, |_, def| {
            let fits = misfit(def.kind, role) < 2
                && (!is_rust || def.kind != Kind::Macro || role != Role::Call);
            def.parent == module
                && def.owner == UNKNOWN
                && !def.local
                && def.kind != Kind::Field
                && fits
        });
        self.settle(own, role).or_else(|| {
            let outline = self.outline(file);
            let globs = outline
                .globs
                .iter()
                .filter(|glob| glob.0 == module && !self.family(file).reopens_types());
            let mut found = globs.map(|&(_, glob)| match self.evaluate(file, glob) {
                Value::Package(package) => self
                    .in_package(file, &package, name, role)
                    .or_else(|| self.static_import(file, &package, name, role)),
                Value::Foreign(..) => NOTHING,
                source => self.member_avoiding(file, &source, name, role, visited),
            });
            found.find(Found::is_something).unwrap_or(NOTHING)
        })
    }

    /// `import static a.B.*` names a type where a package could stand.
    fn static_import(&self, from: FileId, path: &str, name: &str, role: Role) -> Found {
        let Some((package, class)) = path.rsplit_once('.') else { return NOTHING };
        match self.in_package(from, package, class, Role::Type) {
            Found::Symbols(classes, _) => self.in_type(classes[0], name, role, &mut Visited::new()),
            Found::Other(_) => NOTHING,
        }
    }

    /// What a module offers without naming it: a package's files, or its default export's members.
    fn beside(&self, file: FileId, name: &str, role: Role, visited: &mut Visited) -> Found {
        let path = self.view.path(file);
        match self.family(file) {
            Family::Python if stem(path) == "__init__" => {
                Found::Other(self.python_module(&join(folder(path), name)))
            }
            Family::Script if name != "default" && visited.len() == 1 => {
                let default =
                    match self.in_module(file, None, "default", Role::Any, &mut Visited::new()) {
                        Found::Symbols(symbols, _) => self.value_of(symbols[0]),
                        Found::Other(value) => value,
                    };
                self.member_avoiding(file, &default, name, role, visited)
            }
            Family::Rust if role == Role::Macro => self.exported(file, name, role, |_| true),
            _ => NOTHING,
        }
    }

    pub(super) fn in_package(&self, from: FileId, package: &str, name: &str, role: Role) -> Found {
        self.exported(from, name, role, |file| self.outline(file).package == package)
    }

    /// The exported symbols of this name in the files that `wanted` accepts.
    pub(super) fn exported(
        &self,
        from: FileId,
        name: &str,
        role: Role,
        wanted: impl Fn(FileId) -> bool,
    ) -> Found {
        let family = self.family(from);
        let mut files: Vec<_> = self
            .definers(name)
            .iter()
            .copied()
            .filter(|&file| self.family(file) == family && wanted(file))
            .collect();
        self.keep_nearest(from, &mut files);
        let mut symbols = Vec::new();
        for file in files {
            let (outline, path) = (self.outline(file), self.view.path(file));
            symbols.extend(self.named_in(file, name, |id, def| {
                def.kind != Kind::Import
                    && misfit(def.kind, role) < 2
                    && is_exported(&outline, id, family, path)
            }));
        }
        match self.settle(symbols, role) {
            Found::Symbols(symbols, sure) => {
                let mut bodies = symbols.iter().filter(|&&symbol| !self.def(symbol).declaration);
                let reopened = family != Family::C
                    && family.reopens_types()
                    && !self.def(symbols[0]).kind.is_callable();
                let is_namespace = self.def(symbols[0]).kind == Kind::Module;
                let sure = sure
                    && (reopened
                        || is_namespace
                        || bodies.all(|body| body.file == symbols[0].file));
                let sure =
                    sure && (family != Family::C || self.is_likely_included(from, symbols[0].file));
                Found::Symbols(symbols, sure)
            }
            other => other,
        }
    }

    /// A header that is private to another folder may only happen to have the name.
    fn is_likely_included(&self, from: FileId, file: FileId) -> bool {
        let (path, outline) = (self.view.path(file), self.outline(from));
        let names_it = |glob| matches!(*outline.expr(glob), Expr::Module(name) if file_name(outline.name(name)) == file_name(path));
        !is_header(path)
            || is_within(self.view.path(from), folder(path))
            || path.split('/').any(|part| part == "include")
            || outline.globs.iter().any(|glob| names_it(glob.1))
    }

    pub(super) fn in_type(
        &self,
        owner: Symbol,
        name: &str,
        role: Role,
        visited: &mut Visited,
    ) -> Found {
        if !visit(visited, owner.file, Some(owner.def)) {
            return NOTHING;
        }
        let (outline, family) = (self.outline(owner.file), self.family(owner.file));
        let mut members =
            self.named_in(owner.file, name, |_, def| def.parent == Some(owner.def) && !def.local);
        // A plain C struct has all its fields in one place.
        if !(family == Family::C
            && members.first().is_some_and(|&it| self.def(it).kind == Kind::Field))
        {
            for &file in self.definers(&member_key(outline.def_name(owner.def), name)).iter() {
                let apart = self.named_in(file, name, |_, def| !def.local);
                let apart: Vec<_> = apart
                    .into_iter()
                    .filter(|it| !members.contains(it) && self.belongs_to(*it, owner))
                    .collect();
                members.extend(apart);
            }
        }
        if family == Family::Rust {
            // A field is never called like a method, and a type's own method hides a trait's.
            members.retain(|&it| role != Role::Call || self.def(it).kind != Kind::Field);
            let is_inherent = |it: &Symbol| {
                self.def(*it)
                    .parent
                    .is_some_and(|def| self.def(Symbol { def, ..*it }).bases == UNKNOWN)
            };
            if members.iter().any(is_inherent) {
                members.retain(is_inherent);
            }
        }
        self.settle(members, role).or_else(|| self.in_bases(owner, name, role, visited))
    }

    fn belongs_to(&self, member: Symbol, owner: Symbol) -> bool {
        let def = self.def(member);
        let container = match def.parent {
            _ if def.owner != UNKNOWN => self.evaluate(member.file, def.owner),
            Some(def) => self.value_of(Symbol { def, ..member }),
            None => Value::Unknown,
        };
        matches!(container, Value::Symbol(container, _) if self.is_same_type(container, owner))
    }

    fn is_same_type(&self, a: Symbol, b: Symbol) -> bool {
        let full_name = |symbol: Symbol| {
            let outline = self.outline(symbol.file);
            let names = outline.ancestry(Some(symbol.def)).map(|def| outline.def_name(def));
            names.chain([&*outline.package]).collect::<Vec<_>>().join(" ")
        };
        let family = self.family(a.file);
        a == b
            || family.reopens_types()
                && family == self.family(b.file)
                && full_name(a) == full_name(b)
    }

    fn in_bases(&self, owner: Symbol, name: &str, role: Role, visited: &mut Visited) -> Found {
        let mut outside = false;
        for base in self.bases(owner) {
            match self.member_avoiding(owner.file, &base, name, role, visited) {
                // A base from outside the workspace comes first, and may have such a member too.
                Found::Symbols(symbols, sure) => return Found::Symbols(symbols, sure && !outside),
                Found::Other(_) => {
                    let is_marker = |name: &str| matches!(name, "Generic" | "Protocol" | "ABC");
                    outside |= self.family(owner.file) == Family::Python
                        && matches!(&base, Value::Foreign(name, _) if !is_marker(name))
                }
            }
        }
        NOTHING
    }

    /// What a type inherits from, stands for or implements.
    pub(super) fn bases(&self, owner: Symbol) -> Vec<Value> {
        let (outline, def) = (self.outline(owner.file), self.def(owner));
        if self.deriving.borrow().contains(&owner) {
            return Vec::new();
        }
        self.deriving.borrow_mut().push(owner);
        let mut blocks = vec![owner];
        if self.family(owner.file) == Family::Rust {
            let name = outline.def_name(owner.def);
            for &file in self.definers(&impl_key(name)).iter() {
                let other = self.outline(file);
                let impls = other
                    .named(name)
                    .filter(|&def| other.def(def).kind == Kind::Impl)
                    .map(|def| Symbol { file, def });
                blocks.extend(impls.filter(
                    |&block| matches!(self.value_of(block), Value::Symbol(it, _) if it == owner),
                ));
            }
        }
        let mut bases =
            Vec::from_iter((def.kind == Kind::Type).then(|| self.evaluate(owner.file, def.value)));
        for block in blocks {
            if let Expr::Tuple(parts) = self.outline(block.file).expr(self.def(block).bases) {
                bases.extend(parts.iter().map(|&part| self.evaluate(block.file, part)));
            }
        }
        self.deriving.borrow_mut().pop();
        bases
    }

    /// Whether a call that is bound to `general` may run `special`, a method of the same name.
    pub fn may_dispatch(&self, general: Symbol, special: Symbol) -> bool {
        if self.def(general).kind != Kind::Method || self.def(special).kind != Kind::Method {
            return false;
        }
        let Value::Symbol(owner, _) = self.this(special.file, special.def) else { return false };
        let outline = self.outline(special.file);
        let inherited =
            self.in_bases(owner, outline.def_name(special.def), Role::Call, &mut Visited::new());
        // These two satisfy an interface without saying so.
        let is_structural = matches!(self.family(special.file), Family::Go | Family::Script);
        matches!(inherited, Found::Symbols(symbols, _) if symbols.contains(&general))
            || is_structural && self.container_kind(general) == Some(Kind::Interface)
    }
}

/// Whether this is the first visit.
fn visit(visited: &mut Visited, file: FileId, def: Option<DefId>) -> bool {
    let is_new = visited.len() < MAX_VISITED && !visited.contains(&(file, def));
    visited.extend(is_new.then_some((file, def)));
    is_new
}
