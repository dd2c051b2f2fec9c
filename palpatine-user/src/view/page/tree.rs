//! Stacks as a tree of function names, which is all that the page draws.

use palpatine_analysis::names;
use palpatine_profile::{Code, NONE, TRUNCATED};
use rustc_hash::FxHashMap;
use serde_json::{Value, json};

/// Node 0 is the root, and a parent comes before its children.
pub struct Tree {
    names: Vec<String>,
    libraries: Vec<String>,
    functions: FxHashMap<(String, String), u32>,
    parents: Vec<u32>,
    owners: Vec<u32>,
    nodes: FxHashMap<(u32, u32), u32>,
    /// Whether functions match by name alone, as those of two builds do.
    across_builds: bool,
}

/// What a tree has worked out for one profile: by function and by stack.
pub struct Seen(Vec<u32>, Vec<u32>);

impl Seen {
    pub fn new(code: &Code) -> Self {
        Self(vec![NONE; code.functions.len()], vec![NONE; code.nodes.len()])
    }
}

impl Tree {
    pub fn new(across_builds: bool) -> Self {
        let (functions, nodes) = Default::default();
        Self {
            names: vec!["all".into()],
            libraries: vec![String::new()],
            functions,
            parents: vec![0],
            owners: vec![0],
            nodes,
            across_builds,
        }
    }

    fn function(&mut self, name: &str, library: &str) -> u32 {
        let key = if self.across_builds {
            (names::stable(name).into(), String::new())
        } else {
            (name.into(), library.into())
        };
        *self.functions.entry(key).or_insert_with_key(|key| {
            self.names.push(key.0.clone());
            self.libraries.push(library.into());
            self.names.len() as u32 - 1
        })
    }

    fn child(&mut self, parent: u32, function: u32) -> u32 {
        *self.nodes.entry((parent, function)).or_insert_with(|| {
            self.parents.push(parent);
            self.owners.push(function);
            self.parents.len() as u32 - 1
        })
    }

    pub fn node(&mut self, code: &Code, stack: u32, Seen(functions, stacks): &mut Seen) -> u32 {
        let mut unseen = Vec::new();
        let mut at = stack;
        while stacks.get(at as usize) == Some(&NONE) {
            unseen.push(at);
            at = code.nodes[at as usize].parent;
        }
        let mut node = stacks.get(at as usize).copied().unwrap_or(0);
        for at in unseen.into_iter().rev() {
            let own = code.nodes[at as usize];
            if own.parent != NONE {
                for function in
                    code.lines[own.frame as usize].iter().rev().map(|line| line.function)
                {
                    if functions[function as usize] == NONE {
                        functions[function as usize] = self
                            .function(&code.names[function as usize], code.library_of(function));
                    }
                    node = self.child(node, functions[function as usize]);
                }
            } else if own.frame != 0 {
                let truncated = self.function(TRUNCATED, "");
                node = self.child(0, truncated);
            }
            stacks[at as usize] = node;
        }
        node
    }

    pub fn json(&self) -> Value {
        json!({"names": self.names, "libraries": self.libraries, "parents": self.parents, "owners": self.owners})
    }
}
