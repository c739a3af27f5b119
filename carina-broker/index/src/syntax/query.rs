//! A language's query file: what each kind of node means. `queries/README.md` is its reference.
//!
//! tree-sitter's own queries would do for the definitions, but cannot describe an expression or a
//! pattern of any depth, and take longer to compile than a small workspace takes to index.

use serde::Deserialize;
use serde::de::IntoDeserializer;
use serde::de::value::{Error, StrDeserializer};
use tree_sitter::Language;

use super::path::{Path, kinds};
use super::tree::{NodeId, Tree};
use crate::facts::{Kind, Role};

#[derive(Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Action {
    // Every one of these that matches a node applies.
    Define,
    Scope,
    Closure,
    Glob,
    Package,
    Result,
    Inherit,
    Prefix,
    Skip,
    // The first of these that matches tells how to find the names in a pattern.
    Pattern,
    // The first of these that matches tells what an expression or a type means.
    Name,
    Member,
    Call,
    Same,
    Generic,
    List,
    Element,
    Unwrap,
    Tuple,
    Returns,
    Module,
    Literal,
    Super,
}

/// How a part of a pattern gets its value from that of the whole.
#[derive(Clone, Copy, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Via {
    #[default]
    Same,
    Nth,
    Key,
    Element,
    Unwrap,
    Nothing,
}

pub struct Rule {
    pub action: Action,
    pub kind: Option<Kind>,
    pub role: Role,
    pub via: Via,
    pub name: Path,
    pub of: Path,
    pub value: Path,
    pub from: Path,
    pub member: Path,
    pub owner: Path,
    pub bases: Path,
    pub args: Path,
    pub private: Path,
    pub declaration: Path,
    /// Single words, such as `global`.
    flags: Vec<&'static str>,
    required: Vec<Path>,
    forbidden: Vec<Path>,
    after: Vec<&'static str>,
}

pub struct Query {
    rules: Vec<Rule>,
    /// For each kind of node, its rules.
    by_kind: Vec<Vec<usize>>,
}

impl Query {
    pub fn parse(grammar: &Language, sources: &[&'static str]) -> Result<Self, String> {
        let mut query =
            Self { rules: Vec::new(), by_kind: vec![Vec::new(); grammar.node_kind_count()] };
        let lines = sources.iter().flat_map(|source| source.lines());
        for line in lines.filter(|line| !line.is_empty() && !line.starts_with('#')) {
            let explain = |problem| format!("{problem}, in: {line}");
            let (selector, rest) = line.split_once(' ').unwrap_or((line, ""));
            for kind in kinds(grammar, selector).map_err(explain)? {
                query.by_kind[usize::from(kind)].push(query.rules.len());
            }
            query.rules.push(Rule::parse(grammar, rest).map_err(explain)?);
        }
        Ok(query)
    }

    /// The rules that match `node`, of those whose action is `wanted`.
    pub fn matching<'q>(
        &'q self,
        tree: &Tree,
        node: NodeId,
        wanted: impl Fn(Action) -> bool,
    ) -> impl Iterator<Item = &'q Rule> {
        let rules = self.by_kind.get(usize::from(tree.node(node).kind)).into_iter().flatten();
        rules
            .map(|&rule| &self.rules[rule])
            .filter(move |rule| wanted(rule.action) && rule.holds(tree, node))
    }
}

impl Action {
    pub fn is_statement(self) -> bool {
        (self as u8) < Self::Pattern as u8
    }

    pub fn is_expression(self) -> bool {
        self as u8 > Self::Pattern as u8
    }
}

impl Rule {
    fn parse(grammar: &Language, text: &'static str) -> Result<Self, String> {
        let mut words = text.split_whitespace();
        let action = word(words.next().unwrap_or_default())?;
        let (pairs, flags): (Vec<_>, Vec<_>) = words.partition(|word| word.contains('='));
        let pairs: Vec<_> = pairs.iter().filter_map(|pair| pair.split_once('=')).collect();
        let values = |key| pairs.iter().filter(move |pair| pair.0 == key).map(|pair| pair.1);
        let paths =
            |key| values(key).map(|text| Path::parse(grammar, text)).collect::<Result<Vec<_>, _>>();
        let path = |key| paths(key).map(|mut paths| paths.pop().unwrap_or_default());
        let roles = [("as_type", Role::Type), ("as_call", Role::Call), ("as_macro", Role::Macro)];
        Ok(Self {
            action,
            kind: flags.first().and_then(|flag| word(flag).ok()),
            role: roles
                .iter()
                .find(|role| flags.contains(&role.0))
                .map_or(Role::Any, |role| role.1),
            via: values("via").next().map_or(Ok(Via::Same), word)?,
            name: path("name")?,
            of: path("of")?,
            value: path("value")?,
            from: path("from")?,
            member: path("member")?,
            owner: path("owner")?,
            bases: path("bases")?,
            args: path("args")?,
            private: path("private")?,
            declaration: path("declaration")?,
            required: paths("if")?,
            forbidden: paths("unless")?,
            after: values("after").collect(),
            flags,
        })
    }

    pub fn has(&self, flag: &str) -> bool {
        self.flags.contains(&flag)
    }

    fn holds(&self, tree: &Tree, node: NodeId) -> bool {
        let before = || tree.source.as_bytes()[..tree.node(node).start as usize].trim_ascii_end();
        self.required.iter().all(|path| path.first(tree, node).is_some())
            && self.forbidden.iter().all(|path| path.first(tree, node).is_none())
            && (self.after.is_empty()
                || self.after.iter().any(|end| before().ends_with(end.as_bytes())))
    }
}

fn word<'a, T: Deserialize<'a>>(word: &'a str) -> Result<T, String> {
    let word: StrDeserializer<Error> = word.into_deserializer();
    T::deserialize(word).map_err(|cause| cause.to_string())
}
