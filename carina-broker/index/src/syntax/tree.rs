//! A syntax tree's named nodes in one array, where every step to a neighbour is an index.

use std::ops::ControlFlow;

use tree_sitter::{ParseOptions, ParseState, Parser};

use crate::facts::Position;

pub type NodeId = u32;

/// The parser reports every 100 steps. Source code takes less than one step for each byte.
const BYTES_PER_REPORT: usize = 10;

pub struct Node {
    pub kind: u16,
    /// Its field in its parent, or 0.
    pub field: u16,
    pub start: u32,
    pub end: u32,
    pub at: Position,
    pub parent: Option<NodeId>,
    pub previous: Option<NodeId>,
    /// The first node that is not inside this one.
    pub after: NodeId,
}

pub struct Tree<'a> {
    pub source: &'a str,
    /// Parents come before their children.
    pub nodes: Vec<Node>,
    line_starts: Vec<u32>,
}

impl<'a> Tree<'a> {
    /// `None` for text so unlike the language that the parser gets lost in it.
    pub fn parse(parser: &mut Parser, source: &'a str) -> Option<Self> {
        let mut reports = 0..source.len() / BYTES_PER_REPORT + 1000;
        let mut report = |_: &ParseState| {
            reports.next().map_or(ControlFlow::Break(()), |_| ControlFlow::Continue(()))
        };
        let parsed = parser.parse_with_options(
            &mut |offset, _| source.as_bytes().get(offset..).unwrap_or_default(),
            None,
            Some(ParseOptions::new().progress_callback(&mut report)),
        )?;
        let breaks = memchr::memchr_iter(b'\n', source.as_bytes()).map(|at| at as u32 + 1);
        let line_starts = [0].into_iter().chain(breaks).collect();
        Some(Self { source, nodes: flatten(&parsed), line_starts })
    }

    pub fn node(&self, id: NodeId) -> &Node {
        &self.nodes[id as usize]
    }

    pub fn text(&self, id: NodeId) -> &'a str {
        let node = self.node(id);
        self.source.get(node.start as usize..node.end as usize).unwrap_or_default()
    }

    pub fn last_line(&self, id: NodeId) -> u32 {
        let node = self.node(id);
        (self.line_starts.partition_point(|&start| start < node.end) as u32).max(node.at.line)
    }

    pub fn children(&self, id: NodeId) -> impl Iterator<Item = NodeId> {
        let inside = move |child: NodeId| (child < self.node(id).after).then_some(child);
        std::iter::successors(inside(id + 1), move |&child| inside(self.node(child).after))
    }

    pub fn contains(&self, outer: NodeId, inner: NodeId) -> bool {
        (outer..self.node(outer).after).contains(&inner)
    }
}

fn flatten(tree: &tree_sitter::Tree) -> Vec<Node> {
    let mut nodes = Vec::<Node>::with_capacity(tree.root_node().descendant_count() * 2 / 3);
    let mut cursor = tree.walk();
    let (mut parent, mut previous) = (None, None);
    loop {
        let node = cursor.node();
        if node.is_named() && (!node.is_extra() || node.is_error()) {
            let (id, point) = (nodes.len() as NodeId, node.start_position());
            nodes.push(Node {
                kind: node.kind_id(),
                field: cursor.field_id().map_or(0, Into::into),
                start: node.start_byte() as u32,
                end: node.end_byte() as u32,
                at: Position { line: point.row as u32 + 1, column: point.column as u32 + 1 },
                parent,
                previous,
                after: id + 1,
            });
            if cursor.goto_first_child() {
                (parent, previous) = (Some(id), None);
                continue;
            }
            previous = Some(id);
        }
        while !cursor.goto_next_sibling() {
            let Some(finished) = parent else { return nodes };
            cursor.goto_parent();
            nodes[finished as usize].after = nodes.len() as NodeId;
            (parent, previous) = (nodes[finished as usize].parent, Some(finished));
        }
    }
}
