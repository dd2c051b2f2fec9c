//! Builds a profile's tables, with each distinct entry once.

use std::hash::Hash;

use rustc_hash::FxHashMap;

use super::{Binary, Frame, Function, Line, NONE, Node, Process, Profile, Thread};

#[derive(Default)]
pub struct Interner {
    pub profile: Profile,
    binaries: FxHashMap<Binary, u32>,
    functions: FxHashMap<Function, u32>,
    sources: FxHashMap<String, u32>,
    frames: FxHashMap<(Frame, Vec<Line>), u32>,
    nodes: FxHashMap<Node, u32>,
    processes: FxHashMap<Process, u32>,
    threads: FxHashMap<Thread, u32>,
}

fn intern<T: Hash + Eq + Clone>(
    index: &mut FxHashMap<T, u32>,
    table: &mut Vec<T>,
    entry: T,
) -> u32 {
    *index.entry(entry).or_insert_with_key(|entry| {
        table.push(entry.clone());
        table.len() as u32 - 1
    })
}

impl Interner {
    pub fn binary(&mut self, binary: Binary) -> u32 {
        intern(&mut self.binaries, &mut self.profile.code.binaries, binary)
    }

    pub fn function(&mut self, function: Function) -> u32 {
        intern(&mut self.functions, &mut self.profile.code.functions, function)
    }

    /// [`NONE`] for an empty path.
    pub fn source(&mut self, path: &str) -> u32 {
        match self.sources.get(path) {
            Some(known) => *known,
            None if path.is_empty() => NONE,
            None => intern(&mut self.sources, &mut self.profile.code.sources, path.into()),
        }
    }

    pub fn frame(&mut self, frame: Frame, lines: Vec<Line>) -> u32 {
        let code = &mut self.profile.code;
        *self.frames.entry((frame, lines)).or_insert_with_key(|(frame, lines)| {
            code.frames.push(*frame);
            code.lines.push(lines.clone());
            code.frames.len() as u32 - 1
        })
    }

    pub fn node(&mut self, parent: u32, frame: u32) -> u32 {
        intern(&mut self.nodes, &mut self.profile.code.nodes, Node { parent, frame })
    }

    /// The root of the stacks that end for this reason.
    pub fn root(&mut self, ending: &str) -> u32 {
        let endings = &mut self.profile.meta.endings;
        if endings.is_empty() {
            endings.push(super::COMPLETE.into());
        }
        let index = super::position_or_push(endings, |known| known == ending, || ending.into());
        self.node(NONE, index as u32)
    }

    /// The thread's `process` is ignored.
    pub fn thread(&mut self, process: Process, thread: Thread) -> u32 {
        let process = intern(&mut self.processes, &mut self.profile.processes, process);
        intern(&mut self.threads, &mut self.profile.threads, Thread { process, ..thread })
    }
}
