//! The loops that could be a program's time steps, and where a breakpoint would count each.

use std::cell::Cell;
use std::collections::BTreeSet;
use std::ops::Range;

use crate::CACHE_LINE;
use crate::flow::{BlockId, Cycle, Graph, LoopId};
use crate::instruction::{Flow, Instruction};
use crate::no_return::{ends_in_call, graph_with_headers};

/// How many of a loop's exits are listed.
const MOST_EXITS: usize = 8;
/// How many other points are listed for a loop.
const MOST_OTHER_POINTS: usize = 8;
/// How many blocks of a cycle with several entries are tried as its head.
const MOST_TRIED_HEADS: usize = 256;
/// How many visits of blocks the cycles with several entries may take in one function. A compiler's
/// main function would take seconds, in which the collector drains nothing.
const MOST_WORK: usize = 500_000;

/// A loop that calls functions or holds other loops.
pub struct OuterLoop {
    /// The address of an instruction that each iteration runs once.
    pub head: u64,
    /// Later instructions that each iteration runs once, each in another cache line.
    pub other_points: Vec<u64>,
    /// The addresses of the branches that can leave it, or if there are none, of the jumps back.
    pub exits: Vec<u64>,
    /// Whether it only comes round if a call returns that may not, such as a failed assertion's.
    pub is_doubtful: bool,
    /// Its code, with that of the loops inside it, by address.
    extents: Vec<Range<u64>>,
}

impl OuterLoop {
    /// Whether an address is in one of its instructions.
    pub fn holds(&self, address: u64) -> bool {
        let started = self.extents.partition_point(|extent| extent.start <= address);
        self.extents[..started].last().is_some_and(|extent| extent.contains(&address))
    }
}

/// The outer loops of a function that ends at the address `end`. Each comes before those inside it.
pub fn outer_loops(instructions: &[Instruction], end: u64) -> Vec<OuterLoop> {
    let function = Function {
        instructions,
        graph: graph_with_headers(instructions),
        end,
        work_left: Cell::new(MOST_WORK),
    };
    let graph = &function.graph;
    let mut loops = Vec::new();
    for (id, natural) in graph.loops.enumerate() {
        if !natural.is_innermost || natural.blocks.iter().any(|block| function.calls(*block)) {
            let found = function.describe(function.head_of(id), &natural.blocks);
            loops.push(OuterLoop { other_points: function.other_points(id, found.head), ..found });
        }
    }
    let mut heads: Vec<BlockId> = Vec::new();
    for (first, block) in graph.blocks.enumerate() {
        if block.in_irreducible_cycle != Some(first) {
            continue;
        }
        if function.work_left.get() == 0 {
            break;
        }
        let cycle = graph.cycle_from(first);
        function.spend(cycle.blocks.len());
        // With the head of a cycle around it, it is only a shorter way round that one.
        let is_known = heads.iter().any(|head| cycle.blocks.binary_search(head).is_ok());
        if !is_known && let Some(head) = function.head_of_cycle(&cycle) {
            heads.push(head);
            let is_doubtful = function.hangs_on_a_return(&cycle);
            loops.push(OuterLoop { is_doubtful, ..function.describe(head, &cycle.blocks) });
        }
    }
    loops.sort_by_key(|found| std::cmp::Reverse(found.extents.len()));
    loops
}

struct Function<'a> {
    instructions: &'a [Instruction],
    graph: Graph,
    end: u64,
    /// What is left of [`MOST_WORK`].
    work_left: Cell<usize>,
}

impl Function<'_> {
    /// Counts visits of blocks, and returns whether more are allowed.
    fn spend(&self, visits: usize) -> bool {
        self.work_left.set(self.work_left.get().saturating_sub(visits));
        self.work_left.get() != 0
    }

    fn calls(&self, block: BlockId) -> bool {
        let own = &self.instructions[self.graph.blocks[block].instructions.clone()];
        own.iter().any(|instruction| instruction.flow == Flow::Call)
    }

    /// The header, unless that only tests whether to go on. Such a test runs once more than the body.
    fn head_of(&self, id: LoopId) -> BlockId {
        let graph = &self.graph;
        let header = graph.loops[id].header;
        let (inside, outside): (Vec<BlockId>, Vec<BlockId>) =
            graph.blocks[header].successors.iter().partition(|next| graph.holds(id, **next));
        match inside[..] {
            [body]
                if !outside.is_empty()
                    && !self.calls(header)
                    && graph.blocks[body].predecessors == [header]
                    && graph.always_runs(id, body) =>
            {
                body
            }
            _ => header,
        }
    }

    /// The first instruction of each cache line but the head's that the loop always runs itself.
    fn other_points(&self, id: LoopId, head: u64) -> Vec<u64> {
        let graph = &self.graph;
        let runs_once = |block: &&BlockId| {
            graph.blocks[**block].in_loop == Some(id)
                && graph.blocks[**block].in_irreducible_cycle.is_none()
                && graph.always_runs(id, **block)
        };
        let blocks = graph.loops[id].blocks.iter().filter(runs_once);
        let indexes = blocks.flat_map(|block| graph.blocks[*block].instructions.clone());
        let mut points: Vec<u64> = indexes.map(|index| self.instructions[index].address).collect();
        points.sort_by_key(|point| point.wrapping_sub(head));
        points.retain(|point| point / CACHE_LINE != head / CACHE_LINE);
        points.dedup_by_key(|point| *point / CACHE_LINE);
        points.truncate(MOST_OTHER_POINTS);
        points
    }

    /// A cycle with several entries has no header, but may have a block that every way round passes.
    fn head_of_cycle(&self, cycle: &Cycle) -> Option<BlockId> {
        let graph = &self.graph;
        let first = cycle.blocks[0];
        let is_candidate = |id: &BlockId| {
            graph.blocks[*id].in_loop == graph.blocks[first].in_loop && self.calls(*id)
        };
        let mut candidates: Vec<BlockId> =
            cycle.blocks.iter().copied().filter(is_candidate).collect();
        // A block of a cycle further inside may run several times in an iteration.
        candidates.sort_by_key(|id| graph.blocks[*id].in_irreducible_cycle);
        candidates.into_iter().take(MOST_TRIED_HEADS).find(|head| self.cuts(*head, cycle))
    }

    /// Whether every way round passes a call that need not return, or that can't be told.
    fn hangs_on_a_return(&self, cycle: &Cycle) -> bool {
        let graph = &self.graph;
        let enters_loop = |id: BlockId| {
            graph.blocks[id]
                .successors
                .iter()
                .any(|next| graph.blocks[*next].in_loop != graph.blocks[id].in_loop)
        };
        let calls = cycle
            .blocks
            .iter()
            .copied()
            .filter(|id| ends_in_call(graph, self.instructions, *id) && !enters_loop(*id));
        calls.take(MOST_TRIED_HEADS).any(|call| self.cuts(call, cycle)) || !self.spend(0)
    }

    /// Whether every way round passes `block`. It is false once the work is spent.
    fn cuts(&self, block: BlockId, cycle: &Cycle) -> bool {
        let entries: BTreeSet<BlockId> = cycle.entries.iter().map(|(_, entry)| *entry).collect();
        entries
            .into_iter()
            .all(|entry| self.spend(0) && !self.comes_round(entry, block, &cycle.blocks))
    }

    /// Whether `start` can run again without `cut`, within `blocks` and other than in a natural loop.
    fn comes_round(&self, start: BlockId, cut: BlockId, blocks: &[BlockId]) -> bool {
        let graph = &self.graph;
        let mut is_seen = graph.blocks.map(|_| false);
        let mut unvisited = vec![start];
        while let Some(from) = unvisited.pop()
            && !is_seen[start]
        {
            if from == cut {
                continue;
            }
            self.spend(1);
            for to in graph.blocks[from].successors.iter().copied() {
                if !is_seen[to] && blocks.binary_search(&to).is_ok() && !graph.dominates(to, from) {
                    is_seen[to] = true;
                    unvisited.push(to);
                }
            }
        }
        is_seen[start]
    }

    /// `blocks` are sorted.
    fn describe(&self, head: BlockId, blocks: &[BlockId]) -> OuterLoop {
        let graph = &self.graph;
        let address = |index: usize| self.instructions.get(index).map_or(self.end, |i| i.address);
        let leads = |from: &BlockId, is_wanted: &dyn Fn(&BlockId) -> bool| {
            graph.blocks[*from].successors.iter().any(is_wanted)
        };
        let leaves = |from: &BlockId| leads(from, &|to| blocks.binary_search(to).is_err());
        let jumps_back = |from: &BlockId| leads(from, &|to| *to == blocks[0]);

        let mut exits: Vec<BlockId> = blocks.iter().copied().filter(leaves).collect();
        if exits.is_empty() {
            exits.extend(blocks.iter().copied().filter(jumps_back));
        }
        // The loop's own test is at its top or its bottom. Those between are mostly checks for errors.
        exits.sort_by_key(|exit| !(*exit == blocks[0] || jumps_back(exit)));
        exits.truncate(MOST_EXITS);

        let indexes = |id: &BlockId| graph.blocks[*id].instructions.clone();
        let mut extents: Vec<Range<u64>> =
            blocks.iter().map(indexes).map(|own| address(own.start)..address(own.end)).collect();
        extents.sort_by_key(|extent| extent.start);
        OuterLoop {
            head: address(indexes(&head).start),
            other_points: Vec::new(),
            exits: exits.iter().map(|exit| address(indexes(exit).end - 1)).collect(),
            is_doubtful: false,
            extents,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::decode::Architecture;

    fn heads(code: &[u8]) -> Vec<u64> {
        let instructions = Architecture::X86_64.decode(0, code);
        outer_loops(&instructions, code.len() as u64).iter().map(|found| found.head).collect()
    }

    #[test]
    fn a_test_at_the_top_is_not_counted() {
        // 0: jmp 4; 2: call rax; 4: dec ebx; 6: jne 2; 8: ret
        assert_eq!(heads(&[0xeb, 2, 0xff, 0xd0, 0xff, 0xcb, 0x75, 0xfa, 0xc3]), [2]);
    }

    #[test]
    fn a_loop_without_calls_or_inner_loops_is_no_time_step() {
        // 0: dec ebx; 2: jne 0; 4: ret
        assert!(heads(&[0xff, 0xcb, 0x75, 0xfc, 0xc3]).is_empty());
    }

    #[test]
    fn an_assertion_before_a_loop_is_no_way_into_it() {
        // 0: je 13; 2: inc eax; 4: js 16; 6: call rax; 8: dec ebx; 10: jne 2; 12: ret
        // 13: call rbx, which never returns; 15: nop; 16: call rcx; 18: jmp 8
        let code = [
            0x74, 11, 0xff, 0xc0, 0x78, 10, 0xff, 0xd0, 0xff, 0xcb, 0x75, 0xf6, 0xc3, 0xff, 0xd3,
            0x90, 0xff, 0xd1, 0xeb, 0xf4,
        ];
        assert_eq!(heads(&code), [2]);
    }

    #[test]
    fn a_cycle_with_two_entries_is_counted_at_its_call() {
        // 0: je 4; 2: inc eax; 4: call rax; 6: dec ebx; 8: jne 2; 10: ret
        assert_eq!(heads(&[0x74, 2, 0xff, 0xc0, 0xff, 0xd0, 0xff, 0xcb, 0x75, 0xf8, 0xc3]), [4]);
    }
}
