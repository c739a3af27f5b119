//! From a name in one file to the symbol that it means, by scope, imports and types.

mod guess;
mod members;
mod modules;
mod names;
mod values;

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use crate::facts::{Def, DefId, Expr, ExprId, Kind, Outline, Ref, Role};
use crate::navigate::Precision;
use crate::scip::Links;
use crate::store::field;
use crate::syntax::Family;
use crate::view::{FileId, View};

/// A longer chain of calls, imports and bases is taken as unknown.
const MAX_DEPTH: u32 = 100;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Symbol {
    pub file: FileId,
    pub def: DefId,
}

type Values = Rc<[Value]>;

/// What an expression stands for. A type stands for its values too.
#[derive(Clone, Default)]
enum Value {
    #[default]
    Unknown,
    /// Something from outside the workspace: its name, and its type arguments.
    Foreign(Rc<str>, Values),
    /// A type, a function or a module inside a file, and its type arguments.
    Symbol(Symbol, Values),
    /// The bases of a type.
    Super(Symbol),
    File(FileId),
    Folder(Rc<str>),
    Package(Rc<str>),
    Returns(Rc<Value>),
    Tuple(Values),
}

/// What a name turned out to be.
#[derive(Clone)]
enum Found {
    /// The best first, and whether the source leaves no doubt about that one.
    Symbols(Rc<[Symbol]>, bool),
    Other(Value),
}

const FILES_WITH_REFS_KEPT: usize = 512;
const NOTHING: Found = Found::Other(Value::Unknown);

pub enum Resolution {
    Symbols(Rc<[Symbol]>, Precision),
    Module(FileId),
    Outside,
    /// Only the name is known.
    Open,
}

/// Remembers what it finds, so make one for each question.
pub struct Resolver<'a> {
    pub view: &'a View<'a>,
    outlines: RefCell<FxHashMap<FileId, Arc<Outline>>>,
    refs: RefCell<FxHashMap<FileId, Rc<[Ref]>>>,
    definers: RefCell<FxHashMap<Box<str>, Rc<[FileId]>>>,
    found: RefCell<FxHashMap<(FileId, ExprId), Found>>,
    trait_methods: RefCell<FxHashMap<(FileId, String), bool>>,
    /// The imports that are being followed, none of which can mean itself.
    following: RefCell<Vec<Symbol>>,
    /// The types whose bases are being looked up, and which cannot inherit those.
    deriving: RefCell<Vec<Symbol>>,
    links: RefCell<FxHashMap<FileId, Links>>,
    has_links: bool,
    depth: Cell<u32>,
}

impl<'a> Resolver<'a> {
    pub fn new(view: &'a View<'a>) -> Self {
        Self {
            view,
            outlines: RefCell::default(),
            refs: RefCell::default(),
            definers: RefCell::default(),
            found: RefCell::default(),
            trait_methods: RefCell::default(),
            following: RefCell::default(),
            deriving: RefCell::default(),
            links: RefCell::default(),
            has_links: Links::exist(&view.index.dir),
            depth: Cell::new(0),
        }
    }

    /// Frees what was remembered of single files.
    pub fn forget_files(&self) {
        self.outlines.take();
        self.found.take();
        self.trait_methods.take();
        self.links.take();
    }

    /// A search for dependents comes back to the same files for each name that it follows.
    pub fn refs(&self, file: FileId) -> Rc<[Ref]> {
        let mut known = self.refs.borrow_mut();
        if known.len() == FILES_WITH_REFS_KEPT {
            known.clear();
        }
        known.entry(file).or_insert_with(|| self.view.refs(file).into()).clone()
    }

    pub fn outline(&self, file: FileId) -> Arc<Outline> {
        self.outlines.borrow_mut().entry(file).or_insert_with(|| self.view.outline(file)).clone()
    }

    pub fn def(&self, symbol: Symbol) -> Def {
        self.outline(symbol.file).def(symbol.def).clone()
    }

    pub fn reference(&self, file: FileId, reference: &Ref) -> Resolution {
        match self.linked(file, reference) {
            Some(symbol) => Resolution::Symbols([symbol].into(), Precision::Scip),
            None => self.expression(file, reference.expr),
        }
    }

    pub fn expression(&self, file: FileId, expr: ExprId) -> Resolution {
        match self.find(file, expr) {
            Found::Symbols(symbols, true) => Resolution::Symbols(symbols, Precision::Resolved),
            Found::Symbols(symbols, false) => Resolution::Symbols(symbols, Precision::Name),
            Found::Other(Value::File(file)) => Resolution::Module(file),
            Found::Other(Value::Super(class)) => match self.bases(class).first() {
                Some(&Value::Symbol(base, _)) => {
                    Resolution::Symbols([base].into(), Precision::Resolved)
                }
                _ => Resolution::Outside,
            },
            Found::Other(Value::Unknown) => Resolution::Open,
            Found::Other(_) => Resolution::Outside,
        }
    }

    /// What an imported SCIP index says, if both files are as they were then.
    fn linked(&self, file: FileId, reference: &Ref) -> Option<Symbol> {
        let id = self.view.file(file).card.as_ref().filter(|_| self.has_links)?.id;
        let mut links = self.links.borrow_mut();
        let links = links.entry(file).or_insert_with(|| Links::load(&self.view.index.dir, id));
        let (target, at) = links.target(reference.at)?;
        let file = self.view.by_id(target)?;
        let def = self.outline(file).symbols().find(|(_, def)| def.at == at)?.0;
        Some(Symbol { file, def })
    }

    fn find(&self, file: FileId, expr: ExprId) -> Found {
        if let Some(found) = self.found.borrow().get(&(file, expr)) {
            return found.clone();
        }
        // An import can be reached again through the name that it introduces, and then means
        // something else. Any other expression that comes back to itself means nothing.
        let outline = self.outline(file);
        let is_name = matches!(outline.expr(expr), Expr::Free(..));
        if !is_name {
            self.found.borrow_mut().insert((file, expr), NOTHING);
        }
        let found = self.deeper(|| match *outline.expr(expr) {
            Expr::Def(def) => self.settle(vec![Symbol { file, def }], Role::Any),
            Expr::Free(name, role, within) => self.free(file, outline.name(name), role, within),
            Expr::Member(of, name, role) => {
                let (receiver, sure) = self.evaluate_surely(file, of);
                match self.member(file, &receiver, outline.name(name), role) {
                    Found::Symbols(symbols, true) => Found::Symbols(symbols, sure),
                    found => found,
                }
            }
            ref other => Found::Other(self.compute(file, other)),
        });
        let found = found.unwrap_or(NOTHING);
        let importing = |import: &Symbol| {
            import.file == file && outline.last_name(expr) == Some(outline.def_name(import.def))
        };
        if !(is_name && self.following.borrow().iter().any(importing)) {
            self.found.borrow_mut().insert((file, expr), found.clone());
        }
        found
    }

    fn deeper<T>(&self, work: impl FnOnce() -> T) -> Option<T> {
        let depth = self.depth.get();
        (depth < MAX_DEPTH).then(|| {
            self.depth.set(depth + 1);
            let result = work();
            self.depth.set(depth);
            result
        })
    }

    /// Chooses among the definitions of one name in one place, and follows an import.
    fn settle(&self, mut symbols: Vec<Symbol>, role: Role) -> Found {
        symbols.sort_by_cached_key(|&symbol| {
            let def = self.def(symbol);
            (misfit(def.kind, role), def.declaration, def.kind == Kind::Import)
        });
        let Some(&first) = symbols.first() else { return NOTHING };
        let def = self.def(first);
        if def.kind == Kind::Import {
            let mut followed = symbols.iter().map(|&symbol| (symbol, self.def(symbol)));
            let next = followed.find_map(|(symbol, def)| {
                Some(self.follow(symbol, &def, role))
                    .filter(|found| def.kind == Kind::Import && found.is_something())
            });
            return next.unwrap_or(NOTHING);
        }
        symbols.retain(|&symbol| {
            let kind = self.def(symbol).kind;
            kind != Kind::Import && misfit(kind, role) == misfit(def.kind, role)
        });
        let bodies = symbols.iter().filter(|&&symbol| !self.def(symbol).declaration).count();
        let overloads = matches!(
            self.family(first.file),
            Family::Java | Family::CSharp | Family::C | Family::Rust | Family::Go
        );
        let sure = !(overloads && def.kind == Kind::Method && bodies > 1);
        Found::Symbols(symbols.into(), sure)
    }

    fn follow(&self, import: Symbol, def: &Def, role: Role) -> Found {
        self.following.borrow_mut().push(import);
        let outline = self.outline(import.file);
        // One import brings in a module and a function alike, if they share a name.
        let found = match *outline.expr(def.value) {
            Expr::Member(of, name, _) => self.deeper(|| {
                self.member(import.file, &self.evaluate(import.file, of), outline.name(name), role)
            }),
            _ => Some(self.find(import.file, def.value)),
        };
        self.following.borrow_mut().pop();
        found.unwrap_or(NOTHING)
    }

    /// The definitions of `name` in `file` that `wanted` accepts.
    fn named_in(
        &self,
        file: FileId,
        name: &str,
        wanted: impl Fn(DefId, &Def) -> bool,
    ) -> Vec<Symbol> {
        let outline = self.outline(file);
        let defs = outline
            .named(name)
            .filter(|&def| outline.def(def).kind != Kind::Impl && wanted(def, outline.def(def)));
        let symbols = defs.map(|def| Symbol { file, def });
        symbols.filter(|symbol| !self.following.borrow().contains(symbol)).collect()
    }

    /// The files that define `key`.
    fn definers(&self, key: &str) -> Rc<[FileId]> {
        if let Some(files) = self.definers.borrow().get(key) {
            return files.clone();
        }
        let files: Rc<[FileId]> = self.view.holding(field::DEFINES, key).into();
        self.definers.borrow_mut().insert(key.into(), files.clone());
        files
    }

    fn family(&self, file: FileId) -> Family {
        self.view.file(file).family.unwrap_or(Family::Shell)
    }
}

impl Found {
    fn is_something(&self) -> bool {
        !matches!(self, Self::Other(Value::Unknown))
    }

    fn or_else(self, other: impl FnOnce() -> Self) -> Self {
        if self.is_something() { self } else { other() }
    }
}

fn foreign(name: &str) -> Value {
    Value::Foreign(name.into(), Values::default())
}

/// 0 if a symbol of this kind is what the place of a name calls for, and 2 if it cannot be.
fn misfit(kind: Kind, role: Role) -> u8 {
    match (role, kind) {
        (_, Kind::Import) => 0,
        (Role::Macro, Kind::Macro) => 0,
        (Role::Macro, _) => 2,
        (Role::Type, Kind::Module) => 0,
        (
            Role::Type,
            Kind::Function | Kind::Method | Kind::Field | Kind::Variable | Kind::Constant,
        ) => 2,
        (Role::Type, _) => u8::from(!kind.is_type()),
        (Role::Call, Kind::Module) => 2,
        (Role::Call, Kind::Field | Kind::Struct | Kind::Interface | Kind::Type) => 1,
        (Role::Any, Kind::Method | Kind::Module | Kind::Struct | Kind::Interface | Kind::Type) => 1,
        _ => 0,
    }
}
