//! The first pass over a tree: its scopes, and the names that are introduced in them.

use rustc_hash::FxHashSet;

use super::query::{Action, Rule, Via};
use super::tree::NodeId;
use super::{Analysis, Binding, Family, MAX_DEPTH, Scope};
use crate::facts::{Def, DefId, Kind, Role, UNKNOWN};

const MAX_NAME_BYTES: usize = 256;

/// A name inside a pattern or a declarator, and what the way to it showed.
#[derive(Clone, Default)]
struct Leaf {
    node: NodeId,
    steps: Vec<(Via, u32)>,
    kind: Option<Kind>,
    owner: Option<NodeId>,
}

impl<'a> Analysis<'a> {
    pub(super) fn declare(&mut self) {
        let (tree, query) = (self.tree, self.query);
        let mut attributes = Vec::new();
        for node in 0..tree.nodes.len() as NodeId {
            if let Some(parent) = tree.node(node).parent {
                let (scope, prefix) = (self.note(parent).scope, self.note(parent).prefix);
                let note = self.note(node);
                (note.scope, note.prefix) = (scope, note.prefix.or(prefix));
            }
            for rule in query.matching(tree, node, Action::is_statement) {
                match rule.action {
                    Action::Define if rule.has("attribute") => attributes.push((node, rule)),
                    Action::Define => self.define(node, rule),
                    Action::Scope => self.open(node, Scope { local: true, ..self.scope_at(node) }),
                    Action::Closure => self.open_closure(node),
                    Action::Package => self.set_package(node, rule),
                    Action::Skip => rule
                        .of
                        .all(tree, node)
                        .into_iter()
                        .for_each(|it| self.note(it).claimed = true),
                    Action::Prefix => {
                        if let Some(list) = rule.name.first(tree, node) {
                            self.note(list).prefix = rule.of.first(tree, node);
                        }
                    }
                    _ => self.deferred.push((node, rule)),
                }
            }
            if let Some(rule) = query.matching(tree, node, Action::is_expression).next() {
                self.note_meaning(node, rule);
            }
        }
        self.define_attributes(attributes);
    }

    fn note_meaning(&mut self, node: NodeId, rule: &'static Rule) {
        self.note(node).meaning = Some(rule);
        let own = self.note(node).role;
        let (target, role) = match rule.action {
            Action::Name => {
                (Some(node), if own == Role::Macro { own } else { either(rule.role, own) })
            }
            Action::Call => (rule.of.first(self.tree, node), either(rule.role, Role::Call)),
            Action::Same | Action::Generic => {
                (rule.of.first(self.tree, node), either(rule.role, own))
            }
            Action::Member => {
                if rule.has("called") {
                    self.note(node).role = Role::Call;
                }
                (rule.of.first(self.tree, node), rule.role)
            }
            _ => return,
        };
        if let Some(target) = target {
            self.note(target).role = role;
        }
    }

    fn open(&mut self, node: NodeId, scope: Scope) {
        let parent = Some(self.note(node).scope);
        self.note(node).scope = self.scopes.len() as u32;
        self.scopes.push(Scope { parent, ..scope });
    }

    /// A closure that is the value of a definition, as in `const f = () => 1`, is that function.
    fn open_closure(&mut self, node: NodeId) {
        let around = self.scope_at(node);
        let is_value = |def| {
            self.bindings.last().is_some_and(|last| {
                last.def == Some(def) && Some(last.statement) == self.tree.node(node).parent
            })
        };
        let function = around.function.filter(|&def| is_value(def));
        self.open(node, Scope { local: true, function, ..around });
    }

    fn set_package(&mut self, node: NodeId, rule: &Rule) {
        let Some(name) = rule.name.first(self.tree, node) else { return };
        if self.facts.outline.package.is_empty() {
            self.facts.outline.package = self.tree.text(name).replace('\\', ".");
        }
        (name..self.tree.node(name).after).for_each(|part| self.note(part).claimed = true);
    }

    fn define(&mut self, statement: NodeId, rule: &'static Rule) {
        let mut leaves = Vec::new();
        for node in rule.name.all(self.tree, statement) {
            self.find_leaves(Leaf { node, ..Leaf::default() }, rule.has("exact"), 0, &mut leaves);
        }
        let around = self.note(statement).scope;
        let mut first = None;
        for leaf in leaves {
            first = first.or(self.bind(statement, rule, leaf, around));
        }
        let Some(def) = first else { return };
        let kind = self.facts.outline.def(def).kind;
        let scope = match kind {
            Kind::Import => return,
            Kind::Function | Kind::Method | Kind::Macro => {
                Scope { def: Some(def), local: true, function: Some(def), parent: None }
            }
            _ => Scope { def: Some(def), ..Scope::default() },
        };
        self.open(statement, scope);
    }

    fn find_leaves(&mut self, leaf: Leaf, exact: bool, depth: usize, leaves: &mut Vec<Leaf>) {
        let (tree, node) = (self.tree, leaf.node);
        let rule = self.query.matching(tree, node, |action| action == Action::Pattern).next();
        let Some(rule) = rule.filter(|_| !exact && depth < MAX_DEPTH) else {
            let is_name = |action| action == Action::Name;
            if exact || self.query.matching(tree, node, is_name).next().is_some() {
                leaves.push(leaf);
            }
            return;
        };
        for (index, part) in (0..).zip(rule.of.all(tree, node)) {
            let mut inner = Leaf { node: part, ..leaf.clone() };
            inner.kind = rule.kind.or(leaf.kind);
            inner.owner = rule.owner.first(tree, node).or(leaf.owner);
            match rule.via {
                Via::Same => {}
                Via::Key => {
                    let key = rule.name.first(tree, node).unwrap_or(part);
                    inner.steps.push((Via::Key, self.name(tree.text(key))));
                }
                via => inner.steps.push((via, index)),
            }
            self.find_leaves(inner, part == node || rule.has("exact"), depth + 1, leaves);
        }
    }

    /// Returns the definition, unless the name is a local variable.
    fn bind(
        &mut self,
        statement: NodeId,
        rule: &'static Rule,
        leaf: Leaf,
        scope_id: u32,
    ) -> Option<DefId> {
        let (tree, scope) = (self.tree, self.scopes[scope_id as usize]);
        let mut kind = leaf.kind.filter(|_| rule.kind == Some(Kind::Variable)).or(rule.kind)?;
        let text = self.bound_text(rule, leaf.node);
        let taken = self.note(leaf.node).defines && !rule.has("default") && !rule.has("attribute");
        if taken
            || text.is_empty()
            || text.len() > MAX_NAME_BYTES
            || text.contains(char::is_whitespace)
        {
            return None;
        }
        // In a Rust pattern, a name in capitals is a constant or a variant to match.
        if self.family == Family::Rust
            && kind == Kind::Variable
            && text.starts_with(char::is_uppercase)
        {
            return None;
        }
        let name = self.name(text);
        let value = rule.value.first(tree, statement);
        let value_end = value.map_or(0, |value| tree.node(value).end);
        let owner = leaf.owner.or_else(|| rule.owner.first(tree, statement));
        let mut binding = Binding {
            name: leaf.node,
            statement,
            rule,
            steps: leaf.steps,
            owner,
            def: None,
            visible_from: if kind == Kind::Parameter {
                0
            } else {
                value_end.max(tree.node(leaf.node).end)
            },
            value: None,
        };
        let is_beside_value = self.family == Family::Script
            && !value.is_some_and(|value| tree.contains(value, leaf.node));
        let note = self.note(leaf.node);
        note.defines = !rule.has("default") || note.defines;
        // In `use a::b`, the name of an import is a use too. In `const b = require(..).b` it is not.
        note.claimed |=
            !matches!(kind, Kind::Import | Kind::Impl) || rule.from.is_given() || is_beside_value;
        let local = scope.local && !rule.has("global");
        if kind != Kind::Parameter && !(kind == Kind::Variable && local) {
            let parent = self.parent_for(kind, rule, scope);
            // A local of a C function that a macro kept the parser from seeing.
            let is_stray = self.family == Family::C
                && kind == Kind::Variable
                && parent.is_none()
                && tree.node(statement).at.column > 1;
            let outline = &mut self.facts.outline;
            let in_type = parent.is_some_and(|parent| {
                let around = outline.def(parent).kind;
                around.is_type() || around == Kind::Impl
            });
            kind = match kind {
                Kind::Function if (in_type && !local) || owner.is_some() => Kind::Method,
                Kind::Variable if in_type => Kind::Field,
                _ => kind,
            };
            if let Some(parent) = parent.filter(|_| !local) {
                outline.defs[parent as usize].has_members = true;
            }
            binding.def = Some(outline.defs.len() as DefId);
            outline.defs.push(Def {
                name,
                kind,
                at: tree.node(leaf.node).at,
                first_line: tree.node(statement).at.line,
                last_line: tree.last_line(statement),
                parent,
                owner: UNKNOWN,
                value: UNKNOWN,
                bases: UNKNOWN,
                declaration: rule.declaration.first(tree, statement).is_some()
                    || leaf.kind.is_some() && rule.kind == Some(Kind::Variable),
                private: rule.private.first(tree, statement).is_some() || is_stray,
                local: local && owner.is_none(),
                has_members: false,
            });
        }
        if kind == Kind::Parameter
            || local && !matches!(kind, Kind::Method | Kind::Field | Kind::Impl)
        {
            self.bound.entry((scope_id, name)).or_default().push(self.bindings.len());
        }
        let def = binding.def;
        self.bindings.push(binding);
        def
    }

    fn bound_text(&self, rule: &Rule, node: NodeId) -> &'a str {
        if rule.has("default") {
            "default"
        } else if rule.has("last_segment") {
            // A Go module's major version is not part of its package's name.
            let is_version =
                |part: &&str| part.strip_prefix('v').is_some_and(|n| n.parse::<u8>().is_ok());
            self.specifier(node).rsplit('/').find(|part| !is_version(part)).unwrap_or_default()
        } else {
            self.tree.text(node).trim_start_matches(':')
        }
    }

    /// In `struct a {..} b;` the type is written inside the variable, but is no part of it.
    fn parent_for(&self, kind: Kind, rule: &Rule, scope: Scope) -> Option<DefId> {
        let outline = &self.facts.outline;
        let holds_types = |id: &DefId| {
            !matches!(outline.def(*id).kind, Kind::Variable | Kind::Field | Kind::Type)
        };
        let mut around = outline.ancestry(scope.def.filter(|_| !rule.has("global")));
        if kind.is_type() { around.find(holds_types) } else { around.next() }
    }

    /// `self.x = 1` defines a field of the class around it, unless that has an `x` already.
    fn define_attributes(&mut self, attributes: Vec<(NodeId, &'static Rule)>) {
        let mut members: FxHashSet<_> =
            self.facts.outline.defs.iter().map(|def| (def.parent, def.name)).collect();
        for (statement, rule) in attributes {
            let outline = &self.facts.outline;
            let mut around = outline.ancestry(self.scope_at(statement).def);
            let class = around.find(|&def| outline.def(def).kind == Kind::Class);
            drop(around);
            let Some(node) = rule.name.first(self.tree, statement) else { continue };
            if class.is_some() && members.insert((class, self.name(self.tree.text(node)))) {
                self.scopes.push(Scope { def: class, ..Scope::default() });
                let scope = self.scopes.len() as u32 - 1;
                self.bind(statement, rule, Leaf { node, ..Leaf::default() }, scope);
            }
        }
    }
}

fn either(first: Role, second: Role) -> Role {
    if first == Role::Any { second } else { first }
}
