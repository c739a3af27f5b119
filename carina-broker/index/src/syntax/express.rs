//! The second pass over a tree: what each expression means, as far as the file itself shows.

use super::query::{Action, Rule, Via};
use super::tree::NodeId;
use super::{Analysis, MAX_DEPTH};
use crate::facts::{DefId, Expr, ExprId, Kind, LocalUse, NameId, Ref, Role, UNKNOWN};

/// No more of a tuple's parts are followed.
const MAX_PARTS: usize = 16;

impl Analysis<'_> {
    pub(super) fn express(&mut self) {
        for binding in 0..self.bindings.len() {
            self.complete(binding);
        }
        for (node, rule) in std::mem::take(&mut self.deferred) {
            self.apply(node, rule);
        }
        for node in 0..self.tree.nodes.len() as NodeId {
            let note = &self.notes[node as usize];
            match note.meaning {
                Some(rule) if rule.action == Action::Member => self.refer_to_member(node, rule),
                Some(rule) if rule.action == Action::Super && note.role == Role::Call => {
                    let expr = self.expr(node);
                    self.refer(node, expr);
                }
                Some(rule) if rule.action == Action::Name && !note.claimed => {
                    self.refer_to_name(node)
                }
                _ => {}
            }
        }
        self.facts.refs.sort_by_key(|reference| reference.at);
    }

    fn complete(&mut self, index: usize) {
        let binding = &self.bindings[index];
        let (name, statement, rule, owner) =
            (binding.name, binding.statement, binding.rule, binding.owner);
        let Some(def) = binding.def else {
            let (at, name) = (self.tree.node(name).at, self.name(self.tree.text(name)));
            return self.facts.locals.push(LocalUse { at, name, origin: at });
        };
        let value = self.value_of(index);
        let owner = owner.map_or(UNKNOWN, |owner| self.expr(owner));
        let bases = self.tuple(rule.bases.all(self.tree, statement));
        let def = &mut self.facts.outline.defs[def as usize];
        (def.value, def.owner, def.bases) = (value, owner, bases);
        if let Some(member) = rule.member.first(self.tree, statement) {
            self.note(member).claimed = true;
            self.refer(member, value);
        }
    }

    fn apply(&mut self, node: NodeId, rule: &Rule) {
        let scope = self.scope_at(node);
        let expr = match rule.from.first(self.tree, node) {
            Some(from) => self.module(from),
            None => self.part(rule, node),
        };
        match (rule.action, scope.def, scope.function) {
            (Action::Glob, ..) => {
                let outline = &mut self.facts.outline;
                let module =
                    outline.ancestry(scope.def).find(|&id| outline.def(id).kind == Kind::Module);
                outline.globs.push((module, expr));
            }
            (Action::Result, _, Some(function))
                if !matches!(self.facts.outline.expr(expr), Expr::Literal) =>
            {
                let value = &mut self.facts.outline.defs[function as usize].value;
                *value = if *value == UNKNOWN { expr } else { *value };
            }
            (Action::Inherit, Some(def), _) => {
                let outline = &self.facts.outline;
                let mut bases = match outline.expr(outline.def(def).bases) {
                    Expr::Tuple(bases) => bases.clone(),
                    _ => Vec::new(),
                };
                bases.extend((bases.len() < MAX_PARTS).then_some(expr));
                self.facts.outline.defs[def as usize].bases = self.intern(Expr::Tuple(bases));
            }
            _ => {}
        }
    }

    fn refer_to_member(&mut self, node: NodeId, rule: &Rule) {
        let Some(name) = rule.name.first(self.tree, node) else { return };
        if !std::mem::replace(&mut self.note(name).claimed, true) {
            let expr = self.expr(node);
            match *self.facts.outline.expr(expr) {
                Expr::Call(member) => self.refer(name, member),
                _ => self.refer(name, expr),
            }
        }
    }

    fn refer_to_name(&mut self, node: NodeId) {
        let text = self.tree.text(node);
        let name = self.name(text);
        match self.lookup(node, name).map(|binding| &self.bindings[binding]) {
            Some(binding) if binding.def.is_none() => {
                let (at, origin) = (self.tree.node(node).at, self.tree.node(binding.name).at);
                self.facts.locals.push(LocalUse { at, name, origin });
            }
            _ if self.family.is_self(text) && self.notes[node as usize].role != Role::Call => {}
            _ => {
                let expr = self.expr(node);
                self.refer(node, expr);
            }
        }
    }

    fn refer(&mut self, node: NodeId, expr: ExprId) {
        let text = self.tree.text(node);
        if !text.is_empty() && !text.contains(char::is_whitespace) {
            let name = self.name(text);
            let outline = &self.facts.outline;
            let within = outline
                .ancestry(self.scope_at(node).def)
                .find(|&id| outline.def(id).kind.is_symbol());
            self.facts.refs.push(Ref { at: self.tree.node(node).at, name, expr, within });
        }
    }

    /// The binding that a function or block around `node` gives to `name`.
    fn lookup(&self, node: NodeId, name: NameId) -> Option<usize> {
        let (note, start) = (&self.notes[node as usize], self.tree.node(node).start);
        if note.prefix.is_some() {
            return None;
        }
        let scopes = std::iter::successors(Some(note.scope), |&id| self.scopes[id as usize].parent);
        scopes.take(MAX_DEPTH).find_map(|scope| {
            let all = self.bound.get(&(scope, name))?;
            let usable = |&index: &usize| {
                let binding = &self.bindings[index];
                match binding.rule.kind {
                    Some(Kind::Import) => !self.tree.contains(binding.statement, node),
                    Some(Kind::Variable | Kind::Parameter) => match note.role {
                        Role::Type => binding.rule.role == Role::Type,
                        role => role != Role::Macro,
                    },
                    _ => true,
                }
            };
            let earlier = all.partition_point(|&index| self.bindings[index].visible_from <= start);
            let is_hoisted =
                |index: &usize| self.family.hoists() || self.bindings[*index].def.is_some();
            let latest = all[..earlier].iter().rev().take(MAX_PARTS).copied().find(usable);
            latest.or_else(|| all.first().copied().filter(usable).filter(is_hoisted))
        })
    }

    fn value_of(&mut self, index: usize) -> ExprId {
        let binding = &mut self.bindings[index];
        if let Some(known) = binding.value {
            return known;
        }
        // This is what `x = x.next` finds for its own `x`.
        binding.value = Some(UNKNOWN);
        let (statement, rule, steps) = (binding.statement, binding.rule, binding.steps.clone());
        let mut value = match rule.from.first(self.tree, statement) {
            Some(from) => self.module(from),
            None => rule.value.first(self.tree, statement).map_or(UNKNOWN, |node| self.expr(node)),
        };
        let member = rule.member.first(self.tree, statement).map(|node| self.tree.text(node));
        if let Some(member) = member.or(rule.has("of_default").then_some("default")) {
            let member = self.name(member);
            value = self.intern(Expr::Member(value, member, Role::Any));
        }
        for (via, detail) in [(rule.via, 0)].into_iter().chain(steps) {
            value = match via {
                Via::Same => value,
                Via::Nth => self.wrap(value, |whole| Expr::Nth(whole, detail)),
                Via::Key => self.wrap(value, |whole| Expr::Member(whole, detail, Role::Any)),
                Via::Element => self.wrap(value, Expr::Element),
                Via::Unwrap => self.wrap(value, Expr::Unwrap),
                Via::Nothing => UNKNOWN,
            };
        }
        self.bindings[index].value = Some(value);
        value
    }

    fn expr(&mut self, node: NodeId) -> ExprId {
        let note = self.note(node);
        if let Some(known) = note.expr {
            return known;
        }
        let Some(rule) = note.meaning.filter(|_| self.depth < MAX_DEPTH) else { return UNKNOWN };
        self.depth += 1;
        let expr = self.build(node, rule);
        self.depth -= 1;
        self.note(node).expr = Some(expr);
        expr
    }

    fn build(&mut self, node: NodeId, rule: &Rule) -> ExprId {
        let tree = self.tree;
        let around = |analysis: &Self| analysis.scope_at(node).def;
        let shape = match rule.action {
            Action::Name => return self.named(node),
            Action::Same => return self.part(rule, node),
            Action::Module => {
                return rule.of.first(tree, node).map_or(UNKNOWN, |of| self.module(of));
            }
            Action::Tuple => return self.tuple(rule.of.all(tree, node)),
            Action::Literal => return self.intern(Expr::Literal),
            Action::Super => return self.intern(around(self).map_or(Expr::Unknown, Expr::Super)),
            Action::Member => {
                let Some(name) = rule.name.first(tree, node) else { return UNKNOWN };
                let (name, role) = (self.name(tree.text(name)), self.note(node).role);
                let of = match around(self).filter(|_| rule.has("this")) {
                    Some(def) if rule.of.first(tree, node).is_none() => {
                        let is_base = tree.text(node).starts_with("base");
                        self.intern(if is_base { Expr::Super(def) } else { Expr::This(def) })
                    }
                    _ => self.part(rule, node),
                };
                let member = self.intern(Expr::Member(of, name, role));
                return if rule.has("called") { self.intern(Expr::Call(member)) } else { member };
            }
            Action::Generic => {
                let (base, args) = (self.part(rule, node), self.tuple(rule.args.all(tree, node)));
                return self.wrap(base, |base| Expr::Generic(base, args));
            }
            Action::List => {
                let element = self.part(rule, node);
                return self.intern(Expr::List(element));
            }
            Action::Call => Expr::Call,
            Action::Element => Expr::Element,
            Action::Unwrap => Expr::Unwrap,
            Action::Returns => Expr::Returns,
            _ => return UNKNOWN,
        };
        let inner = self.part(rule, node);
        self.wrap(inner, shape)
    }

    fn named(&mut self, node: NodeId) -> ExprId {
        let text = self.tree.text(node);
        let (name, role, around) = (self.name(text), self.note(node).role, self.scope_at(node).def);
        if let Some(prefix) = self.note(node).prefix {
            let prefix = self.expr(prefix);
            return if text == "self" {
                prefix
            } else {
                self.intern(Expr::Member(prefix, name, role))
            };
        }
        let expr = match self.lookup(node, name) {
            _ if self.family.is_self(text) && self.is_in_type(around) => {
                Expr::This(around.unwrap_or_default())
            }
            Some(binding) => match self.bindings[binding].def {
                Some(def) => Expr::Def(def),
                None => return self.value_of(binding),
            },
            None => Expr::Free(name, role, around),
        };
        self.intern(expr)
    }

    fn is_in_type(&self, def: Option<DefId>) -> bool {
        let outline = &self.facts.outline;
        let mut kinds = outline.ancestry(def).map(|id| outline.def(id).kind);
        kinds.any(|kind| kind.is_type() || matches!(kind, Kind::Impl | Kind::Method))
    }

    fn part(&mut self, rule: &Rule, node: NodeId) -> ExprId {
        let Some(of) = rule.of.first(self.tree, node) else { return UNKNOWN };
        self.expr(of)
    }

    fn module(&mut self, node: NodeId) -> ExprId {
        (node..self.tree.node(node).after).for_each(|part| self.note(part).claimed = true);
        let name = self.name(self.specifier(node));
        self.intern(Expr::Module(name))
    }

    fn tuple(&mut self, nodes: Vec<NodeId>) -> ExprId {
        let parts: Vec<_> = nodes.into_iter().take(MAX_PARTS).map(|node| self.expr(node)).collect();
        if parts.is_empty() { UNKNOWN } else { self.intern(Expr::Tuple(parts)) }
    }

    fn wrap(&mut self, inner: ExprId, shape: impl FnOnce(ExprId) -> Expr) -> ExprId {
        if inner == UNKNOWN { UNKNOWN } else { self.intern(shape(inner)) }
    }
}
