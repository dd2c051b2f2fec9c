//! Stacks merged into a tree: from the roots down to what they call, or inverted, from where the
//! time is spent up to who calls it.

use std::cmp::Reverse;

use palpatine_profile::{EndingId, EventId, Interner, Line, Profile, TRUNCATED};
use rustc_hash::FxHashMap;

use crate::table::{By, Cell, Cost, Costs, StackCost, by_stack};

/// Which end of the stacks a tree starts from.
#[derive(Clone, Copy, PartialEq)]
pub enum Direction {
    /// A node's children are its callees.
    TopDown,
    /// The top nodes are the innermost calls, and a node's children are its callers.
    Inverted,
}

/// One path through the stacks.
pub struct TreeNode {
    /// The function, or whatever else the tree is by.
    pub cell: Cell,
    /// The index of its parent, unless it is at the top.
    pub parent: Option<usize>,
    /// How many ancestors it has.
    pub depth: usize,
    /// The samples in which this is the innermost call.
    pub self_cost: Costs,
    /// The samples that have this path.
    pub total_cost: Costs,
}

/// The tree of all samples by a key that [`By::is_code`]. Each node comes right before its
/// children, of which the costliest is first.
pub fn call_tree(profile: &Profile, by: &By, direction: Direction) -> Vec<TreeNode> {
    let code = &profile.code;
    let endings = code.endings();
    let mut cells: Vec<Cell> = Vec::new();
    let mut cell_ids: Interner<Cell, usize> = Interner::default();
    let mut intern = |cell: Cell| cell_ids.intern(cell, |cell| cells.push(cell.clone()));
    let truncated = intern(Cell { name: TRUNCATED.into(), detail: String::new() });
    let mut cell_of_line: FxHashMap<Line, usize> = FxHashMap::default();

    let mut tree = Tree { events: profile.meta.events.len(), ..Tree::default() };
    for StackCost { stack, event, cost } in by_stack(&profile.data.samples) {
        let cell_of = |line: &Line| {
            *cell_of_line.entry(*line).or_insert_with(|| intern(Cell::of_line(code, by, line)))
        };
        let mut path: Vec<usize> = code.calls(stack).map(cell_of).collect();
        if !matches!(by, By::Function | By::Line) {
            // Calls within a library or a class are one step of the path.
            path.dedup();
        }
        if endings[stack] != EndingId::COMPLETE {
            path.push(truncated);
        }
        tree.add(path, direction, event, cost);
    }
    tree.in_order(&cells)
}

#[derive(Default)]
struct Tree {
    events: usize,
    nodes: Vec<Branch>,
    /// By the parent and the cell.
    ids: FxHashMap<(Option<usize>, usize), usize>,
}

struct Branch {
    cell: usize,
    parent: Option<usize>,
    self_cost: Costs,
    total_cost: Costs,
}

impl Tree {
    /// `path` starts with the innermost call.
    fn add(&mut self, mut path: Vec<usize>, direction: Direction, event: EventId, cost: Cost) {
        let innermost = match direction {
            Direction::Inverted => 0,
            Direction::TopDown => {
                path.reverse();
                path.len().saturating_sub(1)
            }
        };
        let mut parent = None;
        for (depth, cell) in path.into_iter().enumerate() {
            let id = *self.ids.entry((parent, cell)).or_insert_with(|| {
                let zeros = || Cost::zeros(self.events);
                self.nodes.push(Branch { cell, parent, self_cost: zeros(), total_cost: zeros() });
                self.nodes.len() - 1
            });
            self.nodes[id].total_cost[event] += cost;
            if depth == innermost {
                self.nodes[id].self_cost[event] += cost;
            }
            parent = Some(id);
        }
    }

    /// It needs no recursion, since another tool's file may have stacks of any depth.
    fn in_order(mut self, cells: &[Cell]) -> Vec<TreeNode> {
        let mut order: Vec<usize> = (0..self.nodes.len()).collect();
        order.sort_by_key(|id| {
            let node = &self.nodes[*id];
            (node.total_cost.first().map(|cost| cost.weight), Reverse(&cells[node.cell]))
        });
        // Each list has the cheapest first, so that the costliest is popped first.
        let mut children: FxHashMap<Option<usize>, Vec<usize>> = FxHashMap::default();
        for id in order {
            children.entry(self.nodes[id].parent).or_default().push(id);
        }
        let mut sorted: Vec<TreeNode> = Vec::with_capacity(self.nodes.len());
        let mut children_of = |id| children.remove(&id).unwrap_or_default().into_iter();
        let mut unvisited: Vec<(usize, Option<usize>)> =
            children_of(None).map(|id| (id, None)).collect();
        while let Some((id, parent)) = unvisited.pop() {
            unvisited.extend(children_of(Some(id)).map(|child| (child, Some(sorted.len()))));
            let node = &mut self.nodes[id];
            sorted.push(TreeNode {
                cell: cells[node.cell].clone(),
                parent,
                depth: parent.map_or(0, |parent| sorted[parent].depth + 1),
                self_cost: std::mem::take(&mut node.self_cost),
                total_cost: std::mem::take(&mut node.total_cost),
            });
        }
        sorted
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::sampled;

    fn outline(direction: Direction) -> Vec<String> {
        let profile = sampled(&[("main;a;leaf", 1), ("main;b;leaf", 4), ("main;b", 2)]);
        let line = |node: TreeNode| {
            let [own, total] =
                [node.self_cost, node.total_cost].map(|cost| cost[EventId::FIRST].samples);
            format!("{}{} {own}/{total}", "-".repeat(node.depth), node.cell.name)
        };
        call_tree(&profile, &By::Function, direction).into_iter().map(line).collect()
    }

    #[test]
    fn both_directions_add_up() {
        assert_eq!(
            outline(Direction::TopDown),
            ["main 0/7", "-b 2/6", "--leaf 4/4", "-a 0/1", "--leaf 1/1"]
        );
        assert_eq!(
            outline(Direction::Inverted),
            ["leaf 5/5", "-b 0/4", "--main 0/4", "-a 0/1", "--main 0/1", "b 2/2", "-main 0/2"]
        );
    }
}
