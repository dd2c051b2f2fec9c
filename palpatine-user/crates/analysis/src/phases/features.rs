//! A stack as the set of functions in it.
//!
//! Phases are told apart by inclusive shares, for which neither the order of a stack's calls nor
//! their addresses matter, and a recursive function counts once.

use std::rc::Rc;

use palpatine_common::mix;
use palpatine_profile::{Code, FrameId, FunctionId, IdVec, Line, Node, StackId, Symbols};
use rustc_hash::FxHashMap;

/// The cache of sets is emptied when it has this many stacks, so that its memory is bounded.
const MOST_CACHED: usize = 1 << 16;

/// A function, known by a hash of its name. Unlike an id, that is the same in every recording.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Feature(u64);

impl Feature {
    pub fn of_name(name: &str) -> Self {
        Self(name.bytes().fold(1, |hash, byte| mix(hash, byte.into())))
    }
}

/// Turns stacks into sets of functions. It has its own copy of the tables that this takes, so that
/// it also serves a running session, which keeps no profile.
#[derive(Default)]
pub struct Features {
    nodes: IdVec<StackId, Node>,
    /// Each frame's function, and those that are inlined into it.
    frames: IdVec<FrameId, Box<[FunctionId]>>,
    functions: IdVec<FunctionId, Feature>,
    sets_by_stack: FxHashMap<StackId, Rc<[Feature]>>,
    /// Lets the stacks that differ only in addresses share one set.
    sets_by_hash: FxHashMap<u64, Rc<[Feature]>>,
}

impl Features {
    /// The features of a whole profile's stacks.
    pub(super) fn of(code: &Code) -> Self {
        Self {
            nodes: code.nodes.clone(),
            frames: code.lines.map(|lines| functions_of(lines)),
            functions: code.names.map(|name| Feature::of_name(name)),
            ..Self::default()
        }
    }

    /// Takes in a session's new stacks, with the symbols of their frames.
    pub fn extend(&mut self, nodes: &[Node], symbols: &Symbols) {
        self.nodes.extend(nodes.iter().copied());
        for function in &symbols.functions {
            // A stripped function has no symbol, and only its offset tells it from the others.
            let Feature(hash) = Feature::of_name(&function.symbol);
            self.functions.push(Feature(mix(hash, function.offset)));
        }
        for (frame, lines) in &symbols.lines {
            if frame.index() >= self.frames.len() {
                self.frames.resize(frame.index() + 1, Box::default());
            }
            self.frames[*frame] = functions_of(lines);
        }
    }

    /// A stack's functions, sorted. Equal sets are the same allocation, unless the cache was
    /// emptied in between.
    pub(super) fn of_stack(&mut self, stack: StackId) -> Rc<[Feature]> {
        if let Some(set) = self.sets_by_stack.get(&stack) {
            return Rc::clone(set);
        }
        if self.sets_by_stack.len() >= MOST_CACHED {
            self.sets_by_stack.clear();
            self.sets_by_hash.clear();
        }
        let features = self.walk(stack);
        let hash = features.iter().fold(1, |hash, Feature(feature)| mix(hash, *feature));
        let set = self.sets_by_hash.entry(hash).or_insert_with(|| features.into());
        self.sets_by_stack.insert(stack, Rc::clone(set));
        Rc::clone(set)
    }

    fn walk(&self, mut stack: StackId) -> Vec<Feature> {
        let mut features = Vec::new();
        while let Some(&Node::Call { parent, frame }) = self.nodes.get(stack) {
            // A session's frame that got no lines has no entry, or an empty one.
            if let Some(functions) = self.frames.get(frame) {
                features.extend(functions.iter().map(|function| self.functions[*function]));
            }
            stack = parent;
        }
        features.sort_unstable();
        features.dedup();
        features
    }
}

fn functions_of(lines: &[Line]) -> Box<[FunctionId]> {
    lines.iter().map(|line| line.function).collect()
}
