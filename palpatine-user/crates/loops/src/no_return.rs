//! Finds the calls that seem to lead into the middle of a loop, because they never return.
//!
//! A compiler puts any block after a call such as `abort`, and the code doesn't say that the call is
//! one of those. An assertion before a loop then gives the loop a second entry, and so no header.

use std::collections::BTreeSet;

use crate::flow::{BlockId, Cycle, Graph};
use crate::instruction::{Flow, Instruction};

/// Each round mends one level of a nest.
const MOST_ROUNDS: usize = 8;

/// A function's graph, in which no loop has a further entry that is only the return from a call.
///
/// A call that does return may lose its edge. That does no harm in counting iterations, but the
/// graph isn't fit for deriving values.
pub(crate) fn graph_with_headers(instructions: &[Instruction]) -> Graph {
    let mut graph = Graph::new(instructions);
    let mut dead_ends = BTreeSet::new();
    for _ in 0..MOST_ROUNDS {
        let known = dead_ends.len();
        let false_entries = false_entries(&graph, instructions).into_iter();
        dead_ends.extend(false_entries.map(|block| graph.blocks[block].instructions.start));
        if dead_ends.len() == known {
            break;
        }
        graph = Graph::with_dead_ends(instructions, &dead_ends);
    }
    graph
}

/// The blocks that end in a call and give a cycle a further entry. Cycles inside such a cycle are
/// left for the next round, since they only take their shape once it has its header.
fn false_entries(graph: &Graph, instructions: &[Instruction]) -> Vec<BlockId> {
    let ends_in_call = |block: BlockId| ends_in_call(graph, instructions, block);
    let mut found = Vec::new();
    let mut is_mended = graph.blocks.map(|_| false);
    for (first, block) in graph.blocks.enumerate() {
        if block.in_irreducible_cycle != Some(first) || is_mended[first] {
            continue;
        }
        let Cycle { blocks, mut entries } = graph.cycle_from(first);
        // If all are calls, the first is the one that returns: compilers move the others to the end.
        entries
            .sort_by_key(|(from, _)| (ends_in_call(*from), graph.blocks[*from].instructions.start));
        let Some(&(_, header)) = entries.first() else { continue };
        entries.retain(|(from, to)| *to != header && ends_in_call(*from));
        if !entries.is_empty() {
            for block in blocks {
                is_mended[block] = true;
            }
            found.extend(entries.iter().map(|(from, _)| *from));
        }
    }
    found
}

/// Whether a block's last act is a call. What follows it is then reached by a jump too, so the call needn't return.
pub(crate) fn ends_in_call(graph: &Graph, instructions: &[Instruction], block: BlockId) -> bool {
    let own = instructions[graph.blocks[block].instructions.clone()].iter();
    own.rev().find(|i| !i.is_padding()).is_some_and(|last| last.flow == Flow::Call)
}
