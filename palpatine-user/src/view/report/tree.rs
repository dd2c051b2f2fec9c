//! The call tree of `report --tree`.

use std::io::{self, Write};

use palpatine_analysis::call_tree::{Direction, TreeNode, call_tree};
use palpatine_analysis::table::{By, Cost};
use palpatine_analysis::written::WrittenNames;
use palpatine_profile::units::{percent, plural};
use palpatine_profile::{Event, EventId, Profile};
use serde::Serialize;
use serde_json::Value;

use crate::view::csv;
use crate::view::grid::RowLimit;
use crate::view::schema::{NameMap, weights};
use crate::view::text::{Screen, fit};

/// Text shows the nodes that have this share, unless it is asked for all.
const SHOWN_SHARE: f64 = 0.01;
/// The columns before the tree's lines.
const FIGURES_WIDTH: usize = 18;
/// A name has at least this much room, however deep it is.
const NARROWEST_NAME: usize = 24;

pub struct Tree {
    by: By,
    direction: Direction,
    nodes: Vec<TreeNode>,
}

/// One path through the stacks. Each node comes right before its children, the costliest first.
#[derive(Serialize)]
pub(super) struct NodeJson<'a> {
    name: &'a str,
    /// The name as its author wrote it.
    display_name: &'a str,
    /// How many ancestors it has.
    depth: usize,
    /// The index of its parent in this list, or null at the top.
    parent: Option<usize>,
    /// The weight of the samples in which this is the innermost call.
    #[serde(rename = "self")]
    self_cost: NameMap<u64>,
    /// The weight of the samples that have this path.
    total: NameMap<u64>,
}

impl Tree {
    /// `by` is a key of code.
    pub fn new(profile: &Profile, by: &By, direction: Direction) -> Self {
        Self { by: by.clone(), direction, nodes: call_tree(profile, by, direction) }
    }

    /// Writes the paths with their shares of `whole`, which is the cost of the first event.
    pub(super) fn text(
        &self,
        out: &mut dyn Write,
        whole: Cost,
        names: &WrittenNames,
        limit: RowLimit,
        screen: Screen,
    ) -> io::Result<()> {
        let share = |costs: &[Cost]| costs.first().map_or(0.0, |cost| cost.share_of(whole));
        let least = if limit == RowLimit::All { f64::MIN_POSITIVE } else { SHOWN_SHARE };
        let is_shown: Vec<bool> =
            self.nodes.iter().map(|node| share(&node.total_cost) >= least).collect();
        let mut children_left = vec![0; self.nodes.len()];
        for (node, _) in self.nodes.iter().zip(&is_shown).filter(|(_, is_shown)| **is_shown) {
            if let Some(parent) = node.parent {
                children_left[parent] += 1;
            }
        }

        let title = match self.direction {
            Direction::TopDown => "each above its callees",
            Direction::Inverted => "each above its callers",
        };
        writeln!(out, "{}", screen.dim(&format!("   total    self  {}, {title}", self.by.name())))?;
        // What comes before the names of each node's children.
        let mut indents = vec![String::new(); self.nodes.len()];
        for (index, node) in self.nodes.iter().enumerate().filter(|(index, _)| is_shown[*index]) {
            let (branch, indent) = match node.parent {
                None => (String::new(), String::new()),
                // A call that has all of its parent's time isn't indented, so that long chains stay narrow.
                Some(parent)
                    if self.nodes[parent].total_cost[EventId::FIRST].weight
                        == node.total_cost[EventId::FIRST].weight =>
                {
                    (indents[parent].clone(), indents[parent].clone())
                }
                Some(parent) => {
                    children_left[parent] -= 1;
                    let [branch, below] =
                        if children_left[parent] == 0 { ["`- ", "   "] } else { ["|- ", "|  "] };
                    (format!("{}{branch}", indents[parent]), format!("{}{below}", indents[parent]))
                }
            };
            if index != 0 && node.parent.is_none() {
                writeln!(out)?;
            }
            let own = Some(share(&node.self_cost))
                .filter(|own| *own != 0.0)
                .map(percent)
                .unwrap_or_default();
            let room =
                screen.width.saturating_sub(FIGURES_WIDTH + branch.len()).max(NARROWEST_NAME);
            let name = fit(names.of(&node.cell.name), room);
            writeln!(
                out,
                "  {:>6}  {own:>6}  {}{name}",
                percent(share(&node.total_cost)),
                screen.dim(&branch)
            )?;
            indents[index] = indent;
        }
        let hidden = self
            .nodes
            .iter()
            .filter(|node| (f64::MIN_POSITIVE..least).contains(&share(&node.total_cost)))
            .count();
        if hidden != 0 {
            let hint = format!("  {} below 1%; -n 0 shows all.", plural(hidden, "path"));
            writeln!(out, "{}", screen.dim(&hint))?;
        }
        Ok(())
    }

    pub(super) fn json<'a>(
        &'a self,
        events: &[Event],
        names: &'a WrittenNames,
    ) -> Vec<NodeJson<'a>> {
        let entries = self.nodes.iter().map(|node| NodeJson {
            name: &node.cell.name,
            display_name: names.of(&node.cell.name),
            depth: node.depth,
            parent: node.parent,
            self_cost: weights(events, &node.self_cost),
            total: weights(events, &node.total_cost),
        });
        entries.collect()
    }

    /// Writes a row for each node. `parent` is another row's `id`.
    pub(super) fn csv(&self, out: &mut dyn Write, events: &[Event]) -> io::Result<()> {
        let of_events = events
            .iter()
            .flat_map(|event| ["self", "total"].map(|part| format!("{part} {}", event.name)));
        let header =
            ["id", "parent", "depth", "name"].map(String::from).into_iter().chain(of_events);
        let rows = self.nodes.iter().enumerate().map(|(id, node)| {
            let costs = node
                .self_cost
                .iter()
                .zip(&node.total_cost)
                .flat_map(|(own, total)| [own.weight, total.weight]);
            let place =
                [id.into(), node.parent.into(), node.depth.into(), node.cell.name.as_str().into()];
            place.into_iter().chain(costs.map(Value::from)).collect()
        });
        csv(out, header, rows)
    }
}
