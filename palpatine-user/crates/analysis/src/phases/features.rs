//! A stack as the set of functions in it.

use std::rc::Rc;

use palpatine_common::mix;
use palpatine_profile::{Code, Function, FunctionId, Line, Node, StackId, Symbols};
use rustc_hash::FxHashMap;

/// A function, by a hash of its name, so that it is the same in every recording.
pub type Feature = u64;

/// Stacks whose sets are remembered.
const REMEMBERED: usize = 1 << 16;

#[derive(Default)]
pub struct Features {
    nodes: Vec<Node>,
    functions: Vec<Feature>,
    /// For each frame, its functions.
    frames: Vec<Box<[FunctionId]>>,
    known: FxHashMap<StackId, Rc<[Feature]>>,
    /// Stacks that differ only in addresses share a set.
    sets: FxHashMap<u64, Rc<[Feature]>>,
}

pub fn feature(name: &str) -> Feature {
    name.bytes().fold(1, |hash, byte| mix(hash, byte.into()))
}

fn functions_of(lines: &[Line]) -> Box<[FunctionId]> {
    lines.iter().map(|line| line.function).collect()
}

impl Features {
    pub fn of(code: &Code) -> Self {
        Self {
            nodes: code.nodes.to_vec(),
            functions: code.names.iter().map(|name| feature(name)).collect(),
            frames: code.lines.iter().map(|lines| functions_of(lines)).collect(),
            ..Self::default()
        }
    }

    /// Takes in a recording's tables as they grow.
    pub fn extend(&mut self, nodes: &[Node], symbols: &Symbols) {
        self.nodes.extend(nodes);
        let id = |function: &Function| mix(feature(&function.symbol), function.offset);
        self.functions.extend(symbols.functions.iter().map(id));
        for (frame, lines) in &symbols.lines {
            self.frames.resize(self.frames.len().max(frame.index() + 1), Box::default());
            self.frames[frame.index()] = functions_of(lines);
        }
    }

    /// Sorted. Equal sets are mostly the same allocation.
    pub fn of_stack(&mut self, stack: StackId) -> Rc<[Feature]> {
        if let Some(set) = self.known.get(&stack) {
            return set.clone();
        }
        if self.known.len() >= REMEMBERED {
            self.known.clear();
            self.sets.clear();
        }
        let mut set = Vec::new();
        let mut at = stack;
        while let Some(&Node::Call { parent, frame }) = self.nodes.get(at.index()) {
            let functions = self.frames.get(frame.index()).into_iter().flatten();
            set.extend(functions.map(|function| self.functions[function.index()]));
            at = parent;
        }
        set.sort_unstable();
        set.dedup();
        let set = self
            .sets
            .entry(set.iter().fold(1, |hash, id| mix(hash, *id)))
            .or_insert_with(|| set.into());
        self.known.entry(stack).or_insert(set.clone()).clone()
    }
}
