//! The paths by which a query gets from a node to others. `queries/README.md` gives their syntax.

use tree_sitter::Language;

use super::tree::{NodeId, Tree};

/// Alternatives, of which the first that leads anywhere counts.
#[derive(Default)]
pub struct Path(Vec<Vec<Step>>);

struct Step {
    axis: Axis,
    kinds: Vec<u16>,
    texts: Vec<&'static str>,
}

enum Axis {
    Here,
    Parent,
    Previous,
    Children,
    Last,
    Nth(usize),
    /// 0 stands for the children that are in no field.
    Field(u16),
}

/// A kind that ends in `?` need not exist, so that related grammars can share a query.
pub fn kinds(grammar: &Language, names: &str) -> Result<Vec<u16>, String> {
    let id = |name: &str| match grammar.id_for_node_kind(name.trim_end_matches('?'), true) {
        0 if !name.ends_with('?') => Err(format!("no node is called {name}")),
        id => Ok(id),
    };
    names.split(',').map(id).collect()
}

impl Path {
    pub fn parse(grammar: &Language, text: &'static str) -> Result<Self, String> {
        let steps =
            |way: &'static str| way.split('/').map(|step| Step::parse(grammar, step)).collect();
        text.split('|').map(steps).collect::<Result<_, _>>().map(Self)
    }

    pub fn is_given(&self) -> bool {
        !self.0.is_empty()
    }

    pub fn first(&self, tree: &Tree, from: NodeId) -> Option<NodeId> {
        let mut first = None;
        self.0.iter().any(|steps| {
            follow(tree, steps, from, &mut |node| {
                first = Some(node);
                true
            })
        });
        first
    }

    pub fn all(&self, tree: &Tree, from: NodeId) -> Vec<NodeId> {
        let mut all = Vec::new();
        self.0.iter().any(|steps| {
            follow(tree, steps, from, &mut |node| {
                all.push(node);
                false
            });
            !all.is_empty()
        });
        all
    }
}

impl Step {
    fn parse(grammar: &Language, text: &'static str) -> Result<Self, String> {
        let (text, texts) = text.split_once('~').map_or((text, None), |(a, b)| (a, Some(b)));
        let (axis, names) = text.split_once(':').map_or((text, None), |(a, b)| (a, Some(b)));
        let axis = match axis {
            "_" => Axis::Here,
            "^" => Axis::Parent,
            "<" => Axis::Previous,
            "" | "*" => Axis::Children,
            "$" => Axis::Last,
            "-" => Axis::Field(0),
            _ => match (axis.parse(), grammar.field_id_for_name(axis.trim_end_matches('?'))) {
                (Ok(index), _) => Axis::Nth(index),
                (_, Some(field)) => Axis::Field(field.into()),
                _ if axis.ends_with('?') => Axis::Field(u16::MAX),
                _ => return Err(format!("no field is called {axis}")),
            },
        };
        Ok(Self {
            axis,
            kinds: names.map_or(Ok(Vec::new()), |names| kinds(grammar, names))?,
            texts: texts.map_or(Vec::new(), |texts| texts.split(',').collect()),
        })
    }
}

/// Hands each node at the end of `steps` to `enough`, until that returns true.
fn follow(
    tree: &Tree,
    steps: &[Step],
    from: NodeId,
    enough: &mut dyn FnMut(NodeId) -> bool,
) -> bool {
    let Some((step, rest)) = steps.split_first() else { return enough(from) };
    let mut go_on = |node: NodeId| {
        (step.kinds.is_empty() || step.kinds.contains(&tree.node(node).kind))
            && (step.texts.is_empty() || step.texts.contains(&tree.text(node)))
            && follow(tree, rest, node, enough)
    };
    match step.axis {
        Axis::Here => go_on(from),
        Axis::Parent => tree.node(from).parent.is_some_and(go_on),
        Axis::Previous => tree.node(from).previous.is_some_and(go_on),
        Axis::Children => tree.children(from).any(go_on),
        Axis::Last => tree.children(from).last().is_some_and(go_on),
        Axis::Nth(index) => tree.children(from).nth(index).is_some_and(go_on),
        Axis::Field(field) => {
            tree.children(from).filter(|&child| tree.node(child).field == field).any(go_on)
        }
    }
}
