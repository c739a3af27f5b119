//! What one file says, taken alone. Nothing here depends on another file, so an edit never
//! invalidates more than the file that was edited; names are tied together when they are asked for.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub type NameId = u32;
pub type DefId = u32;
pub type ExprId = u32;

/// Every file's first expression is [`Expr::Unknown`].
pub const UNKNOWN: ExprId = 0;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    Function,
    Method,
    Class,
    Struct,
    Enum,
    Interface,
    Trait,
    Type,
    Module,
    Macro,
    Constant,
    Variable,
    Field,
    Variant,
    Parameter,
    /// A name that stands for another one.
    Import,
    /// A block that adds members to a type.
    Impl,
}

impl Kind {
    pub fn is_type(self) -> bool {
        use Kind::*;
        matches!(self, Class | Struct | Enum | Interface | Trait | Type)
    }

    pub fn is_callable(self) -> bool {
        matches!(self, Self::Function | Self::Method)
    }

    /// Whether it is something that a user would look for.
    pub fn is_symbol(self) -> bool {
        !matches!(self, Self::Import | Self::Impl)
    }

    pub fn label(self) -> String {
        format!("{self:?}").to_lowercase()
    }
}

/// Both start at 1, and the column counts bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Position {
    pub line: u32,
    pub column: u32,
}

impl Position {
    /// Whether `cursor` is on a name of this length that starts here.
    pub fn covers(self, length: usize, cursor: Self) -> bool {
        self.line == cursor.line
            && cursor.column.checked_sub(self.column).is_some_and(|into| (into as usize) < length)
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Def {
    pub name: NameId,
    pub kind: Kind,
    pub at: Position,
    pub first_line: u32,
    pub last_line: u32,
    pub parent: Option<DefId>,
    /// The type that it is a member of, if it is written outside that type.
    pub owner: ExprId,
    /// A variable's type, a function's result, or what an import stands for.
    pub value: ExprId,
    /// An [`Expr::Tuple`] of what it inherits from.
    pub bases: ExprId,
    /// Its body is elsewhere.
    pub declaration: bool,
    /// Other files cannot name it.
    pub private: bool,
    /// Only the function or block around it can name it.
    pub local: bool,
    pub has_members: bool,
}

/// What the place of a name says about the kind of thing that it names.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Role {
    #[default]
    Any,
    Type,
    Call,
    Macro,
}

/// An expression or a type, reduced to what decides the meaning of the names in it. A type stands
/// for its values too.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Expr {
    Unknown,
    /// A value of a built-in type.
    Literal,
    Def(DefId),
    /// A name that no enclosing function binds, and the definition that it is written in.
    Free(NameId, Role, Option<DefId>),
    Member(ExprId, NameId, Role),
    /// What an import statement names, as it is written.
    Module(NameId),
    /// `self` or `this`, inside a definition.
    This(DefId),
    Super(DefId),
    Call(ExprId),
    /// A function that returns this.
    Returns(ExprId),
    /// A type, and a tuple of its arguments.
    Generic(ExprId, ExprId),
    List(ExprId),
    Element(ExprId),
    /// What an optional, a result or a promise holds.
    Unwrap(ExprId),
    Tuple(Vec<ExprId>),
    Nth(ExprId, u32),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Ref {
    pub at: Position,
    pub name: NameId,
    pub expr: ExprId,
    /// The innermost symbol around it.
    pub within: Option<DefId>,
}

/// One occurrence of a local variable, and where that is introduced.
pub struct LocalUse {
    pub at: Position,
    pub name: NameId,
    pub origin: Position,
}

/// All of a file's facts but its references, which are many and are needed less often.
#[derive(Default, Serialize, Deserialize)]
pub struct Outline {
    names: String,
    name_ends: Vec<u32>,
    /// In the order of the source.
    pub defs: Vec<Def>,
    /// The same, in the order of their names.
    by_name: Vec<DefId>,
    pub exprs: Vec<Expr>,
    /// Modules whose every name is brought in, and the module of this file that does so.
    pub globs: Vec<(Option<DefId>, ExprId)>,
    /// The package or namespace that the file declares, with dots between its parts.
    pub package: String,
}

impl Outline {
    pub fn add_name(&mut self, name: &str) -> NameId {
        self.names.push_str(name);
        self.name_ends.push(self.names.len() as u32);
        self.name_ends.len() as NameId - 1
    }

    pub fn name(&self, id: NameId) -> &str {
        let start = id.checked_sub(1).map_or(0, |before| self.name_ends[before as usize]);
        &self.names[start as usize..self.name_ends[id as usize] as usize]
    }

    pub fn name_id(&self, name: &str) -> Option<NameId> {
        (0..self.name_ends.len() as NameId).find(|&id| self.name(id) == name)
    }

    pub fn def(&self, id: DefId) -> &Def {
        &self.defs[id as usize]
    }

    pub fn def_name(&self, id: DefId) -> &str {
        self.name(self.def(id).name)
    }

    pub fn expr(&self, id: ExprId) -> &Expr {
        &self.exprs[id as usize]
    }

    pub fn sort_names(&mut self) {
        let mut order: Vec<_> = (0..self.defs.len() as DefId).collect();
        order.sort_by_key(|&id| self.def_name(id));
        self.by_name = order;
    }

    pub fn named<'a>(&'a self, name: &'a str) -> impl Iterator<Item = DefId> + 'a {
        let first = self.by_name.partition_point(|&id| self.def_name(id) < name);
        self.by_name[first..].iter().copied().take_while(move |&id| self.def_name(id) == name)
    }

    pub fn symbols(&self) -> impl Iterator<Item = (DefId, &Def)> {
        (0..).zip(&self.defs).filter(|(_, def)| def.kind.is_symbol())
    }

    /// `id`, then each definition around it.
    pub fn ancestry(&self, id: Option<DefId>) -> impl Iterator<Item = DefId> {
        std::iter::successors(id, |&id| self.def(id).parent)
    }

    /// The name of the type or module that it belongs to.
    pub fn container_name(&self, id: DefId) -> Option<&str> {
        let def = self.def(id);
        self.last_name(def.owner).or_else(|| Some(self.def_name(def.parent?)))
    }

    /// Such as `Router.route`.
    pub fn qualified_name(&self, id: DefId) -> String {
        let name = self.def_name(id);
        self.container_name(id).map_or_else(|| name.to_owned(), |outer| format!("{outer}.{name}"))
    }

    pub fn last_name(&self, id: ExprId) -> Option<&str> {
        match *self.expr(id) {
            Expr::Member(of, name, _) if self.name(name) == "prototype" => self.last_name(of),
            Expr::Free(name, ..) | Expr::Member(_, name, _) => Some(self.name(name)),
            Expr::Def(def) => Some(self.def_name(def)),
            Expr::Generic(base, _) => self.last_name(base),
            _ => None,
        }
    }

    /// About how many bytes it takes in memory.
    pub fn weight(&self) -> usize {
        self.names.len()
            + 4 * (self.name_ends.len() + self.by_name.len())
            + size_of_val(&self.defs[..])
            + size_of_val(&self.exprs[..])
    }
}

#[derive(Default)]
pub struct Facts {
    pub outline: Outline,
    /// In the order of the source.
    pub refs: Vec<Ref>,
    /// These are never stored: they are of use only in the file that a caller points into.
    pub locals: Vec<LocalUse>,
}
