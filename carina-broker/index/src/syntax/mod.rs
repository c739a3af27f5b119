//! From a file's text to its [`Facts`]: parse it, find what it declares, then what it refers to.

mod declare;
mod express;
mod language;
mod path;
mod query;
mod tree;

use rustc_hash::FxHashMap;

use crate::facts::{DefId, Expr, ExprId, Facts, NameId, Role};
pub use language::{Family, Language};
use query::{Query, Rule, Via};
use tree::{NodeId, Tree};

/// Deeper expressions and patterns are taken as unknown.
const MAX_DEPTH: usize = 150;

/// `None` if the parser gives up.
pub fn analyse(language: &'static Language, source: &str) -> Option<Facts> {
    let mut parser = tree_sitter::Parser::new();
    parser.set_language(&language.grammar()).ok()?;
    let tree = Tree::parse(&mut parser, source)?;
    let mut analysis = Analysis {
        family: language.family,
        query: language.query(),
        tree: &tree,
        facts: Facts::default(),
        notes: vec![Note::default(); tree.nodes.len()],
        scopes: vec![Scope::default()],
        bindings: Vec::new(),
        bound: FxHashMap::default(),
        deferred: Vec::new(),
        names: FxHashMap::default(),
        exprs: FxHashMap::default(),
        depth: 0,
    };
    analysis.intern(Expr::Unknown);
    analysis.declare();
    analysis.express();
    analysis.facts.outline.sort_names();
    Some(analysis.facts)
}

struct Analysis<'a> {
    family: Family,
    query: &'static Query,
    tree: &'a Tree<'a>,
    facts: Facts,
    /// One for each node.
    notes: Vec<Note>,
    scopes: Vec<Scope>,
    bindings: Vec<Binding>,
    /// The bindings of each name in each local scope, in the order of the source.
    bound: FxHashMap<(u32, NameId), Vec<usize>>,
    /// Statements that can be understood only once every name is bound.
    deferred: Vec<(NodeId, &'static Rule)>,
    names: FxHashMap<&'a str, NameId>,
    exprs: FxHashMap<Expr, ExprId>,
    depth: usize,
}

#[derive(Clone, Default)]
struct Note {
    /// The scope of what is inside the node.
    scope: u32,
    meaning: Option<&'static Rule>,
    role: Role,
    /// It is not a reference of its own.
    claimed: bool,
    defines: bool,
    /// The path that a name continues, as `b` does in `use a::{b}`.
    prefix: Option<NodeId>,
    expr: Option<ExprId>,
}

#[derive(Clone, Copy, Default)]
struct Scope {
    parent: Option<u32>,
    /// The innermost definition around it.
    def: Option<DefId>,
    /// Whether what is declared here cannot be named from outside.
    local: bool,
    /// The definition that a `return` here gives the result of.
    function: Option<DefId>,
}

/// A name that a statement introduces.
struct Binding {
    name: NodeId,
    statement: NodeId,
    rule: &'static Rule,
    /// From the statement's value to this name's.
    steps: Vec<(Via, u32)>,
    owner: Option<NodeId>,
    /// `None` for a local variable.
    def: Option<DefId>,
    /// The byte from which a local variable hides earlier ones.
    visible_from: u32,
    value: Option<ExprId>,
}

impl<'a> Analysis<'a> {
    fn note(&mut self, node: NodeId) -> &mut Note {
        &mut self.notes[node as usize]
    }

    fn scope_at(&self, node: NodeId) -> Scope {
        self.scopes[self.notes[node as usize].scope as usize]
    }

    fn name(&mut self, text: &'a str) -> NameId {
        *self.names.entry(text).or_insert_with(|| self.facts.outline.add_name(text))
    }

    fn intern(&mut self, expr: Expr) -> ExprId {
        let all = &mut self.facts.outline.exprs;
        *self.exprs.entry(expr).or_insert_with_key(|expr| {
            all.push(expr.clone());
            all.len() as ExprId - 1
        })
    }

    /// A module's name without its quotes.
    fn specifier(&self, node: NodeId) -> &'a str {
        self.tree.text(node).trim_matches(['"', '\'', '`', '<', '>'])
    }
}
