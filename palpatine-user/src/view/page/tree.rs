//! Stacks as a tree of functions. The page draws no addresses, so this is far smaller than the
//! profile's tree of frames.

use palpatine_analysis::names;
use palpatine_profile::{
    Code, EndingId, FrameId, FunctionId, IdVec, Interner, Language, Node, StackId, TRUNCATED,
};
use rustc_hash::FxHashMap;
use serde::Serialize;

/// The node of the empty stack. Its function is called `all`.
pub const ROOT: u32 = 0;
/// The library of a node that stands for a program. Its stacks are below it.
const PROGRAM: &str = "[program]";

/// A call tree as parallel lists. Node 0 is the root, and a parent comes before its children.
#[derive(Serialize)]
pub struct Tree {
    /// Each function's name.
    names: Vec<String>,
    /// Each function's library, or an empty string.
    libraries: Vec<String>,
    /// The language of each function of a script, and for the others an empty string.
    languages: Vec<&'static str>,
    /// Each node's parent. The root is its own.
    parents: Vec<u32>,
    /// Each node's function.
    owners: Vec<u32>,
}

/// What makes two functions the same.
#[derive(Clone, Copy)]
pub enum Matching {
    /// The name and the library, for the functions of one source.
    Exact,
    /// The name without the compiler's suffixes, since two builds differ in those and in their
    /// files' names.
    AcrossBuilds,
}

/// Grows a [`Tree`] from the stacks of one profile or of several.
pub struct TreeBuilder {
    tree: Tree,
    matching: Matching,
    /// By name and library.
    functions: Interner<(String, String), usize>,
    /// By parent and function.
    nodes: Interner<(u32, u32), usize>,
}

impl TreeBuilder {
    /// Starts with only the root.
    pub fn new(matching: Matching) -> Self {
        let tree = Tree {
            names: vec!["all".into()],
            libraries: vec![String::new()],
            languages: vec![""],
            parents: vec![ROOT],
            owners: vec![0],
        };
        let mut builder =
            Self { tree, matching, functions: Interner::default(), nodes: Interner::default() };
        // The root has no key, so that a real function called `all` stays apart from it.
        builder.functions.fresh();
        builder.nodes.fresh();
        builder
    }

    /// Prepares to add the stacks of one profile.
    pub fn importer<'a>(&'a mut self, code: &'a Code) -> Importer<'a> {
        let functions = code.functions.map(|_| None);
        Importer { builder: self, code, functions, stacks: FxHashMap::default() }
    }

    /// The node below the root for a program's stacks. Those of all programs begin alike.
    pub fn program(&mut self, name: &str) -> u32 {
        let function = self.function(name, PROGRAM, None);
        self.child(ROOT, function)
    }

    /// The tree of all stacks that were added.
    pub fn finish(self) -> Tree {
        self.tree
    }

    fn function(&mut self, name: &str, library: &str, language: Option<Language>) -> u32 {
        let key = match self.matching {
            Matching::Exact => (name.into(), library.into()),
            Matching::AcrossBuilds => (names::stable(name).into(), String::new()),
        };
        let function = self.functions.intern(key, |(name, _)| {
            self.tree.names.push(name.clone());
            self.tree.libraries.push(library.into());
            self.tree.languages.push(language.map_or("", Language::name));
        });
        function as u32
    }

    fn child(&mut self, parent: u32, function: u32) -> u32 {
        let node = self.nodes.intern((parent, function), |_| {
            self.tree.parents.push(parent);
            self.tree.owners.push(function);
        });
        node as u32
    }
}

/// Adds one profile's stacks to a tree, and remembers where each went.
pub struct Importer<'a> {
    builder: &'a mut TreeBuilder,
    code: &'a Code,
    /// The tree's function for each of the profile's that has been added.
    functions: IdVec<FunctionId, Option<u32>>,
    /// The tree's node for each stack that has been added, by the node that it was put below.
    stacks: FxHashMap<(u32, StackId), u32>,
}

impl Importer<'_> {
    /// The node that `stack` ends in, if it starts below the node `base`.
    pub fn node(&mut self, base: u32, stack: StackId) -> u32 {
        // A loop and not recursion, since another tool's file may have stacks of any depth.
        let mut missing: Vec<(StackId, FrameId)> = Vec::new();
        let mut outermost = stack;
        let mut node = loop {
            if let Some(node) = self.stacks.get(&(base, outermost)) {
                break *node;
            }
            match self.code.nodes[outermost] {
                Node::Root(ending) => break self.root(base, ending),
                Node::Call { parent, frame } => {
                    missing.push((outermost, frame));
                    outermost = parent;
                }
            }
        };
        for (stack, frame) in missing.into_iter().rev() {
            node = self.call(node, frame);
            self.stacks.insert((base, stack), node);
        }
        node
    }

    /// Unfinished stacks share one node below `base`, whatever the reason for their end.
    fn root(&mut self, base: u32, ending: EndingId) -> u32 {
        if ending == EndingId::COMPLETE {
            return base;
        }
        let truncated = self.builder.function(TRUNCATED, "", None);
        self.builder.child(base, truncated)
    }

    /// Descends from `node` through a frame's function and those that are inlined into it.
    fn call(&mut self, mut node: u32, frame: FrameId) -> u32 {
        let code = self.code;
        for line in code.lines[frame].iter().rev() {
            let function = *self.functions[line.function].get_or_insert_with(|| {
                let id = line.function;
                self.builder.function(&code.names[id], code.library_of(id), code.language_of(id))
            });
            node = self.builder.child(node, function);
        }
        node
    }
}
