//! A stack as the set of functions in it.
//!
//! Phases are told apart by inclusive shares, for which neither the order of a stack's calls nor
//! their addresses matter, and a recursive function counts once.

use std::rc::Rc;

use palpatine_common::mix;
use palpatine_profile::recent::{MOST_ENTRIES, MOST_STACKS, Recent};
use palpatine_profile::{Code, Definitions, FrameId, FunctionId, Line, Node, StackId, Symbols};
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
    nodes: Recent<StackId, Node>,
    /// Each frame's function, and those that are inlined into it.
    frames: Recent<FrameId, Box<[FunctionId]>>,
    functions: Recent<FunctionId, Feature>,
    sets_by_stack: FxHashMap<StackId, Rc<[Feature]>>,
    /// Lets the stacks that differ only in addresses share one set.
    sets_by_hash: FxHashMap<u64, Rc<[Feature]>>,
}

impl Features {
    /// The features of a whole profile's stacks.
    pub(super) fn of(code: &Code) -> Self {
        Self {
            nodes: code.nodes.iter().copied().collect(),
            frames: code.lines.iter().map(|lines| functions_of(lines)).collect(),
            functions: code.names.iter().map(|name| Feature::of_name(name)).collect(),
            ..Self::default()
        }
    }

    /// Takes in a session's new stacks and frames. A frame has no functions until its symbols come.
    pub fn define(&mut self, definitions: &Definitions) {
        for node in &definitions.nodes {
            self.nodes.push(*node);
        }
        for _ in &definitions.frames {
            self.frames.push(Box::default());
        }
    }

    /// Drops what a session's last `new_stacks` stacks, and the samples since those, can't refer to.
    pub fn keep_recent(&mut self, new_stacks: usize) {
        self.nodes.keep_last(MOST_STACKS + new_stacks);
        // The session may just have forgotten its frames, while those samples need the old ones.
        self.frames.keep_last(2 * MOST_ENTRIES);
        self.functions.keep_last(4 * MOST_ENTRIES);
    }

    /// Takes in the symbols of frames that have been defined.
    pub fn name(&mut self, symbols: &Symbols) {
        for function in &symbols.functions {
            // A stripped function has no symbol, and only its offset tells it from the others.
            let Feature(hash) = Feature::of_name(&function.symbol);
            self.functions.push(Feature(mix(hash, function.offset)));
        }
        for (frame, lines) in &symbols.lines {
            if let Some(functions) = self.frames.get_mut(*frame) {
                *functions = functions_of(lines);
            }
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
            if let Some(functions) = self.frames.get(frame) {
                features
                    .extend(functions.iter().filter_map(|function| self.functions.get(*function)));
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
