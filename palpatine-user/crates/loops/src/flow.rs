//! A function's control-flow graph: its basic blocks, their dominators and its nest of loops.

use std::collections::BTreeSet;
use std::ops::Range;

use palpatine_profile::{IdVec, ids};

use crate::instruction::{Flow, Instruction};

ids! {
    /// A basic block. Blocks are numbered so that each comes after all that lead to it, other than
    /// by jumping back.
    BlockId,
    /// A loop. Each comes after the loops around it.
    LoopId,
}

/// Instructions that always run together.
pub struct Block {
    /// Their indexes.
    pub instructions: Range<usize>,
    pub predecessors: Vec<BlockId>,
    pub successors: Vec<BlockId>,
    /// The nearest block that every way here passes. The entry is its own.
    pub dominator: BlockId,
    /// The innermost loop that holds it.
    pub in_loop: Option<LoopId>,
    /// The first block of the innermost cycle with several entries that holds it. Such a cycle is no
    /// natural loop. Compilers make one when they copy a loop's first test to its end.
    pub in_irreducible_cycle: Option<BlockId>,
}

/// A natural loop: a header, and all blocks that lead back to it without leaving it.
pub struct Loop {
    /// The block that every iteration starts with.
    pub header: BlockId,
    /// The blocks that jump back to the header.
    pub latches: Vec<BlockId>,
    /// All its blocks in order, with those of the loops inside it.
    pub blocks: Vec<BlockId>,
    pub parent: Option<LoopId>,
    /// Whether no other loop is inside it.
    pub is_innermost: bool,
}

/// A cycle that may have several entries.
pub(crate) struct Cycle {
    /// In order, with those of the cycles inside it.
    pub blocks: Vec<BlockId>,
    /// The edges that lead into it, from and to.
    pub entries: Vec<(BlockId, BlockId)>,
}

/// The part of a function that can be reached from its entry.
#[derive(Default)]
pub struct Graph {
    pub blocks: IdVec<BlockId, Block>,
    pub loops: IdVec<LoopId, Loop>,
    /// By the index of an instruction.
    block_of: Vec<Option<BlockId>>,
}

impl Graph {
    pub fn new(instructions: &[Instruction]) -> Self {
        Self::with_dead_ends(instructions, &BTreeSet::new())
    }

    /// The blocks that start at the indexes in `dead_ends` lead nowhere.
    pub(crate) fn with_dead_ends(
        instructions: &[Instruction],
        dead_ends: &BTreeSet<usize>,
    ) -> Self {
        let ranges = block_ranges(instructions);
        let mut successors = successors(instructions, &ranges);
        for (range, next) in ranges.iter().zip(&mut successors) {
            if dead_ends.contains(&range.start) {
                next.clear();
            }
        }
        let order = reverse_postorder(&successors);
        let mut id_of = vec![BlockId::FIRST; ranges.len()];
        for (position, range) in order.iter().enumerate() {
            id_of[*range] = BlockId::new(position);
        }

        let mut graph = Self { block_of: vec![None; instructions.len()], ..Self::default() };
        for range in order {
            let id = graph.blocks.push(Block {
                instructions: ranges[range].clone(),
                predecessors: Vec::new(),
                successors: successors[range].iter().map(|next| id_of[*next]).collect(),
                dominator: BlockId::FIRST,
                in_loop: None,
                in_irreducible_cycle: None,
            });
            graph.block_of[ranges[range].clone()].fill(Some(id));
        }
        for id in graph.blocks.ids() {
            for next in graph.blocks[id].successors.clone() {
                graph.blocks[next].predecessors.push(id);
            }
        }
        graph.find_dominators();
        graph.find_loops();
        graph.find_irreducible_cycles();
        graph
    }

    /// `None` for an instruction that can't be reached, such as padding.
    pub fn block_of(&self, instruction: usize) -> Option<BlockId> {
        *self.block_of.get(instruction)?
    }

    /// The innermost loop that holds an instruction.
    pub fn loop_of(&self, instruction: usize) -> Option<LoopId> {
        self.blocks[self.block_of(instruction)?].in_loop
    }

    /// A loop, and those around it from the inside out.
    pub fn nest(&self, innermost: Option<LoopId>) -> impl Iterator<Item = LoopId> {
        std::iter::successors(innermost, |id| self.loops[*id].parent)
    }

    /// Whether a block is in a loop, or in one inside it.
    pub fn holds(&self, id: LoopId, block: BlockId) -> bool {
        self.nest(self.blocks[block].in_loop).any(|around| around == id)
    }

    /// The index of the instruction that a loop's iterations start with.
    pub fn head_of(&self, id: LoopId) -> usize {
        self.blocks[self.loops[id].header].instructions.start
    }

    /// A loop's instructions, with those of the loops inside it.
    pub(crate) fn all_instructions(&self, id: LoopId) -> impl Iterator<Item = usize> {
        let blocks = self.loops[id].blocks.iter();
        blocks.flat_map(move |block| self.blocks[*block].instructions.clone())
    }

    /// A loop's instructions in the order in which they run, without those of the loops inside it.
    pub fn own_instructions(&self, id: LoopId) -> impl Iterator<Item = usize> {
        let blocks = self.loops[id].blocks.iter().map(|block| &self.blocks[*block]);
        blocks.filter(move |block| block.in_loop == Some(id)).flat_map(|b| b.instructions.clone())
    }

    /// Whether every way to `block` passes `dominator`.
    pub fn dominates(&self, dominator: BlockId, mut block: BlockId) -> bool {
        while block > dominator {
            block = self.blocks[block].dominator;
        }
        block == dominator
    }

    /// Whether one loop can follow the other, in either order, within a turn of the loop around both.
    pub fn are_in_sequence(&self, first: LoopId, second: LoopId) -> bool {
        let headers = [first, second].map(|id| self.loops[id].header);
        let target = headers[0].max(headers[1]);
        let mut is_reached = self.blocks.map(|_| false);
        is_reached[headers[0].min(headers[1])] = true;
        // Only a jump back goes to an earlier block, and that starts another turn.
        for (id, block) in self.blocks.enumerate().take(target.index() + 1) {
            is_reached[id] |= block.predecessors.iter().any(|from| *from < id && is_reached[*from]);
        }
        is_reached[target]
    }

    /// Whether every whole iteration of a loop runs this block.
    pub fn always_runs(&self, id: LoopId, block: BlockId) -> bool {
        self.loops[id].latches.iter().all(|latch| self.dominates(block, *latch))
    }

    /// Whether every whole iteration of a loop runs the instruction with this index.
    pub fn always_runs_instruction(&self, id: LoopId, at: usize) -> bool {
        self.block_of(at).is_some_and(|block| self.always_runs(id, block))
    }

    /// The blocks outside a loop that lead into it.
    pub(crate) fn entries_of(&self, id: LoopId) -> Vec<BlockId> {
        let this = &self.loops[id];
        let predecessors = self.blocks[this.header].predecessors.iter().copied();
        predecessors.filter(|before| !this.latches.contains(before)).collect()
    }

    /// The blocks from `first` on that lead back to it.
    pub(crate) fn cycle_from(&self, first: BlockId) -> Cycle {
        let mut blocks = BTreeSet::from([first]);
        let mut entries = Vec::new();
        let mut unvisited = vec![first];
        while let Some(to) = unvisited.pop() {
            for from in self.blocks[to].predecessors.iter().copied() {
                if from < first {
                    entries.push((from, to));
                } else if blocks.insert(from) {
                    unvisited.push(from);
                }
            }
        }
        Cycle { blocks: blocks.into_iter().collect(), entries }
    }

    /// The iterative algorithm of Cooper, Harvey and Kennedy.
    fn find_dominators(&mut self) {
        let mut is_first_pass = true;
        loop {
            let mut has_changed = false;
            for id in self.blocks.ids().skip(1) {
                let predecessors = self.blocks[id].predecessors.iter().copied();
                let known = predecessors.filter(|before| !is_first_pass || *before < id);
                let nearest = known.reduce(|a, b| self.common_dominator(a, b));
                let dominator = nearest.unwrap_or(BlockId::FIRST);
                has_changed |= self.blocks[id].dominator != dominator;
                self.blocks[id].dominator = dominator;
            }
            if !has_changed && !is_first_pass {
                return;
            }
            is_first_pass = false;
        }
    }

    fn common_dominator(&self, mut a: BlockId, mut b: BlockId) -> BlockId {
        while a != b {
            if a > b {
                a = self.blocks[a].dominator;
            } else {
                b = self.blocks[b].dominator;
            }
        }
        a
    }

    /// A header comes before the blocks of its loop, so outer loops are found first.
    fn find_loops(&mut self) {
        for header in self.blocks.ids() {
            let mut latches = self.blocks[header].predecessors.clone();
            latches.retain(|latch| self.dominates(header, *latch));
            if latches.is_empty() {
                continue;
            }
            let id = self.loops.next_id();
            let parent = self.blocks[header].in_loop.replace(id);
            if let Some(parent) = parent {
                self.loops[parent].is_innermost = false;
            }
            let mut blocks = vec![header];
            let mut unvisited = latches.clone();
            while let Some(block) = unvisited.pop() {
                if self.blocks[block].in_loop.replace(id) != Some(id) {
                    blocks.push(block);
                    unvisited.extend(&self.blocks[block].predecessors);
                }
            }
            blocks.sort_unstable();
            self.loops.push(Loop { header, latches, blocks, parent, is_innermost: true });
        }
    }

    /// An edge that leads back to a block which doesn't dominate its start closes such a cycle.
    fn find_irreducible_cycles(&mut self) {
        for first in self.blocks.ids() {
            let mut unvisited = self.blocks[first].predecessors.clone();
            unvisited.retain(|last| *last > first && !self.dominates(first, *last));
            while let Some(id) = unvisited.pop() {
                let block = &mut self.blocks[id];
                if id >= first && block.in_irreducible_cycle.replace(first) != Some(first) {
                    unvisited.extend(&block.predecessors);
                }
            }
        }
    }
}

fn index_of(instructions: &[Instruction], address: u64) -> Option<usize> {
    instructions.binary_search_by_key(&address, |instruction| instruction.address).ok()
}

/// The basic blocks, in the order of their addresses.
fn block_ranges(instructions: &[Instruction]) -> Vec<Range<usize>> {
    let mut starts = vec![0, instructions.len()];
    for (at, instruction) in instructions.iter().enumerate() {
        if !matches!(instruction.flow, Flow::Next | Flow::Call) {
            starts.push(at + 1);
            starts.extend(instruction.target().and_then(|target| index_of(instructions, target)));
        }
    }
    starts.sort_unstable();
    starts.dedup();
    starts.windows(2).map(|pair| pair[0]..pair[1]).collect()
}

/// Where each of `ranges` can go on. Jump tables aren't part of the code, so an indirect jump is
/// taken to reach every block that nothing else does.
fn successors(instructions: &[Instruction], ranges: &[Range<usize>]) -> Vec<Vec<usize>> {
    /// With more, the function is an interpreter, whose edges would only cost time.
    const MOST_INDIRECT_JUMPS: usize = 4;

    let range_at = |start: usize| ranges.binary_search_by_key(&start, |range| range.start).ok();
    let direct = |range: &Range<usize>| -> Vec<usize> {
        let last = &instructions[range.end - 1];
        let next = last.falls_through().then_some(range.end);
        let target = last.target().and_then(|target| index_of(instructions, target));
        next.into_iter().chain(target).filter_map(range_at).collect()
    };
    let mut successors: Vec<Vec<usize>> = ranges.iter().map(direct).collect();

    let mut is_reached = vec![false; ranges.len()];
    for next in successors.iter().flatten() {
        is_reached[*next] = true;
    }
    let cases: Vec<usize> = (1..ranges.len())
        .filter(|range| !is_reached[*range])
        .filter(|range| !instructions[ranges[*range].clone()].iter().all(Instruction::is_padding))
        .collect();
    let is_indirect = |range: &usize| instructions[ranges[*range].end - 1].flow == Flow::Indirect;
    for range in (0..ranges.len()).filter(is_indirect).take(MOST_INDIRECT_JUMPS) {
        successors[range].clone_from(&cases);
    }
    successors
}

/// The nodes that node 0 reaches, each before its successors unless the edge closes a cycle.
fn reverse_postorder(successors: &[Vec<usize>]) -> Vec<usize> {
    let Some(first) = successors.first() else { return Vec::new() };
    let mut is_seen = vec![false; successors.len()];
    is_seen[0] = true;
    let mut order = Vec::new();
    let mut path = vec![(0, first.iter().rev())];
    while let Some((node, unvisited)) = path.last_mut() {
        match unvisited.find(|next| !is_seen[**next]) {
            Some(&next) => {
                is_seen[next] = true;
                path.push((next, successors[next].iter().rev()));
            }
            None => {
                order.push(*node);
                path.pop();
            }
        }
    }
    order.reverse();
    order
}
