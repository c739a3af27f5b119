//! Which symbol uses which, across the whole workspace, and the PageRank that follows.

use std::fs;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use carina_schemas::{Context, Result};
use petgraph::csr::Csr;
use petgraph::visit::IntoNeighbors;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::builder::in_parallel;
use crate::index::Index;
use crate::navigate::Precision;
use crate::resolve::{Resolution, Resolver, Symbol};
use crate::store::{FORMAT_VERSION, failed};
use crate::view::{FileId, Sight, Snapshot, View};

/// Neighbouring files use the same names, so one resolver takes this many in a row.
const RUN_LENGTH: usize = 128;
const DAMPING: f32 = 0.85;
const ROUNDS: usize = 20;
/// What a use in a test or an example counts for.
const PERIPHERAL_WEIGHT: f32 = 0.1;

/// A file's nodes are its definitions, and then one for its code outside any of them.
#[derive(Serialize, Deserialize)]
pub struct Graph {
    pub digest: u64,
    /// Each source file's id and first node, in order.
    files: Vec<(u64, u32)>,
    nodes: u32,
    /// In order, and resolved.
    edges: Vec<(u32, u32)>,
}

pub struct Ranked {
    pub symbol: Symbol,
    pub incoming: u32,
    pub outgoing: u32,
}

#[derive(Default)]
pub struct Ranking {
    /// The symbols that have an edge, the most relevant first.
    pub symbols: Vec<Ranked>,
    pub edges: usize,
}

impl Graph {
    /// `None` if it was interrupted.
    pub fn load_or_build(
        index: &Index,
        snapshot: Arc<Snapshot>,
        interrupted: &(dyn Fn() -> bool + Sync),
    ) -> Result<Option<Self>> {
        let path = index.dir.join("store/graph");
        // The sum covers the version and the files' contents as well as the bytes.
        let seed = snapshot.digest ^ u64::from(FORMAT_VERSION);
        let checksum = |bytes: &[u8]| xxh3_64_with_seed(bytes, seed).to_le_bytes();
        if let Ok(stored) = fs::read(&path)
            && let Some((bytes, sum)) = stored.split_last_chunk()
            && checksum(bytes) == *sum
        {
            return postcard::from_bytes(bytes).map(Some).map_err(failed);
        }
        let everything = |_: &str| true;
        let view = View::new(index, Arc::new(Sight::new(snapshot, &everything)), None, &everything);
        let Some(graph) = Self::build(&view, interrupted) else { return Ok(None) };
        let mut bytes = postcard::to_stdvec(&graph).map_err(failed)?;
        bytes.extend(checksum(&bytes));
        fs::write(&path, bytes).context(path.display())?;
        Ok(Some(graph))
    }

    fn build(view: &View, interrupted: &(dyn Fn() -> bool + Sync)) -> Option<Self> {
        let snapshot = &view.sight.snapshot;
        let mut graph =
            Self { digest: snapshot.digest, files: Vec::new(), nodes: 0, edges: Vec::new() };
        let (mut sources, mut first_nodes) = (Vec::new(), Vec::new());
        for (id, file) in (0..).zip(&snapshot.files) {
            first_nodes.push(graph.nodes);
            if let Some(card) = file.card.as_ref().filter(|_| file.family.is_some()) {
                sources.push(id);
                graph.files.push((card.id, graph.nodes));
                graph.nodes += card.defs + 1;
            }
        }
        let runs: Vec<_> = sources.chunks(RUN_LENGTH).collect();
        let next = AtomicUsize::new(0);
        let parts = in_parallel(|| {
            let mut parts = Vec::new();
            while let Some(run) = runs.get(next.fetch_add(1, Ordering::Relaxed)) {
                let resolver = Resolver::new(view);
                for &file in *run {
                    if interrupted() {
                        return None;
                    }
                    parts.push((file, edges_from(&resolver, file, &first_nodes)));
                    resolver.forget_files();
                }
            }
            Some(parts)
        });
        let mut parts: Vec<_> =
            parts.into_iter().collect::<Option<Vec<_>>>()?.into_iter().flatten().collect();
        parts.sort_unstable_by_key(|part| part.0);
        graph.edges.reserve_exact(parts.iter().map(|part| part.1.len()).sum());
        graph.edges.extend(parts.into_iter().flat_map(|part| part.1));
        Some(graph)
    }

    /// Over the files that `view` sees, and that are still as they were.
    fn rank(&self, view: &View) -> Ranking {
        let files: Vec<_> = self.files.iter().map(|&(id, _)| view.by_id(id)).collect();
        let mut is_seen = vec![false; self.nodes as usize];
        let ends = self.files.iter().skip(1).map(|file| file.1).chain([self.nodes]);
        let spans: Vec<_> = self.files.iter().zip(ends).map(|(file, end)| file.1..end).collect();
        for (span, file) in spans.iter().zip(&files) {
            is_seen[span.start as usize..span.end as usize].fill(file.is_some());
        }
        let seen_edges = || {
            self.edges.iter().filter(|(from, to)| is_seen[*from as usize] && is_seen[*to as usize])
        };

        // Most symbols of a large tree have no edge, and take no part.
        let mut numbers = vec![None; self.nodes as usize];
        seen_edges()
            .flat_map(|&(from, to)| [from, to])
            .for_each(|node| numbers[node as usize] = Some(0));
        let (mut symbols, mut weights) = (Vec::new(), Vec::new());
        for (span, &file) in
            spans.iter().zip(&files).filter_map(|(span, file)| Some((span, file.as_ref()?)))
        {
            let weight = if view.is_peripheral(file) { PERIPHERAL_WEIGHT } else { 1.0 };
            for node in span.clone() {
                if let Some(number) = &mut numbers[node as usize] {
                    *number = symbols.len() as u32;
                    symbols.push(
                        (node + 1 < span.end).then_some(Symbol { file, def: node - span.start }),
                    );
                    weights.push(weight);
                }
            }
        }
        let edges: Vec<_> = seen_edges()
            .filter_map(|&(from, to)| numbers[from as usize].zip(numbers[to as usize]))
            .collect();
        drop(numbers);
        let graph = Csr::<(), ()>::from_sorted_edges(&edges).expect("the edges are in order");
        drop(edges);

        let scores = page_rank(&graph, &weights);
        let mut incoming = vec![0; symbols.len()];
        (0..symbols.len() as u32)
            .flat_map(|node| graph.neighbors(node))
            .for_each(|to| incoming[to as usize] += 1);
        let mut order: Vec<_> = (0..symbols.len()).collect();
        order.sort_by(|&a, &b| scores[b].total_cmp(&scores[a]));
        let ranked = |node: usize| {
            Some(Ranked {
                symbol: symbols[node]?,
                incoming: incoming[node],
                outgoing: graph.out_degree(node as u32) as u32,
            })
        };
        Ranking {
            symbols: order.into_iter().filter_map(ranked).collect(),
            edges: graph.edge_count(),
        }
    }
}

impl View<'_> {
    pub(crate) fn ranking(&self) -> Option<Arc<Ranking>> {
        let graph = self.graph.as_ref()?;
        let mut kept = self.sight.ranking.lock();
        kept.take_if(|(digest, _)| *digest != graph.digest);
        Some(kept.get_or_insert_with(|| (graph.digest, Arc::new(graph.rank(self)))).1.clone())
    }

    /// How many there are, if the graph is up to date.
    pub fn edges(&self) -> Option<usize> {
        self.is_ranked().then(|| self.ranking()).flatten().map(|ranking| ranking.edges)
    }
}

fn edges_from(resolver: &Resolver, file: FileId, first_nodes: &[u32]) -> Vec<(u32, u32)> {
    let outside = resolver.outline(file).defs.len() as u32;
    let mut refs = resolver.view.refs(file);
    refs.sort_unstable_by_key(|it| (it.within, it.expr));
    refs.dedup_by_key(|it| (it.within, it.expr));
    let mut edges = Vec::new();
    for reference in &refs {
        if let Resolution::Symbols(symbols, Precision::Scip | Precision::Resolved) =
            resolver.reference(file, reference)
        {
            let from = first_nodes[file as usize] + reference.within.unwrap_or(outside);
            let to = first_nodes[symbols[0].file as usize] + symbols[0].def;
            edges.extend((from != to).then_some((from, to)));
        }
    }
    edges.sort_unstable();
    edges.dedup();
    edges.shrink_to_fit();
    edges
}

/// petgraph's own takes time in the square of the nodes. Only the order counts here, so what
/// reaches a node without edges is not handed back.
fn page_rank(graph: &Csr<(), ()>, weights: &[f32]) -> Vec<f32> {
    let mut scores = weights.to_vec();
    for _ in 0..ROUNDS {
        let mut next: Vec<_> = weights.iter().map(|weight| weight * (1.0 - DAMPING)).collect();
        for (node, score) in (0..).zip(&scores) {
            let targets = graph.neighbors_slice(node);
            targets
                .iter()
                .for_each(|&to| next[to as usize] += DAMPING * score / targets.len() as f32);
        }
        scores = next;
    }
    scores
}
