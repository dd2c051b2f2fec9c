//! Builds a profile's tables, with each distinct entry once.

use std::hash::Hash;

use crate::{
    AttributesId, Binary, BinaryId, COMPLETE, EndingId, Frame, FrameId, Function, FunctionId, Id,
    IdVec, Interner, Labels, Line, Node, Process, ProcessId, Profile, SourceId, StackId, Thread,
    ThreadId, position_or_push,
};

/// A profile under construction. Each method returns the id of an equal entry if there is one.
///
/// Add to the tables through these methods only. Finish with [`Code::complete`](crate::Code::complete).
#[derive(Default)]
pub struct ProfileBuilder {
    /// The profile so far. Its metadata and samples are the caller's to fill in.
    pub profile: Profile,
    binaries: Interner<Binary, BinaryId>,
    functions: Interner<Function, FunctionId>,
    sources: Interner<String, SourceId>,
    frames: Interner<(Frame, Vec<Line>), FrameId>,
    nodes: Interner<Node, StackId>,
    processes: Interner<Process, ProcessId>,
    threads: Interner<Thread, ThreadId>,
    attributes: Interner<Labels, AttributesId>,
}

/// Interns an entry that is its own key.
fn intern<I: Id, T: Hash + Eq + Clone>(
    interner: &mut Interner<T, I>,
    table: &mut IdVec<I, T>,
    entry: T,
) -> I {
    interner.intern(entry, |entry| _ = table.push(entry.clone()))
}

impl ProfileBuilder {
    /// Adds a binary.
    pub fn binary(&mut self, binary: Binary) -> BinaryId {
        intern(&mut self.binaries, &mut self.profile.code.binaries, binary)
    }

    /// Adds a function.
    pub fn function(&mut self, function: Function) -> FunctionId {
        intern(&mut self.functions, &mut self.profile.code.functions, function)
    }

    /// Adds the path of a source file, unless it is empty.
    pub fn source(&mut self, path: &str) -> Option<SourceId> {
        if path.is_empty() {
            return None;
        }
        let table = &mut self.profile.code.sources;
        self.sources.get(path).or_else(|| Some(intern(&mut self.sources, table, path.into())))
    }

    /// Adds a frame with its lines, innermost first.
    pub fn frame(&mut self, frame: Frame, lines: Vec<Line>) -> FrameId {
        let code = &mut self.profile.code;
        self.frames.intern((frame, lines), |(frame, lines)| {
            code.frames.push(*frame);
            code.lines.push(lines.clone());
        })
    }

    /// The stack that `parent` becomes by a call of `frame`.
    pub fn node(&mut self, parent: StackId, frame: FrameId) -> StackId {
        intern(&mut self.nodes, &mut self.profile.code.nodes, Node::Call { parent, frame })
    }

    /// The root of the stacks that end for this reason, which is [`COMPLETE`] for whole ones.
    pub fn root(&mut self, ending: &str) -> StackId {
        let endings = &mut self.profile.meta.endings;
        if endings.is_empty() {
            endings.push(COMPLETE.into());
        }
        let index = position_or_push(endings, |known| known == ending, || ending.into());
        intern(&mut self.nodes, &mut self.profile.code.nodes, Node::Root(EndingId::new(index)))
    }

    /// Adds a thread of `process`. The thread's own `process` field is ignored.
    pub fn thread(&mut self, process: Process, thread: Thread) -> ThreadId {
        let process = Some(intern(&mut self.processes, &mut self.profile.processes, process));
        intern(&mut self.threads, &mut self.profile.threads, Thread { process, ..thread })
    }

    /// Adds a set of sample attributes, unless it is empty.
    pub fn attributes(&mut self, attributes: Labels) -> Option<AttributesId> {
        if attributes.is_empty() {
            return None;
        }
        Some(intern(&mut self.attributes, &mut self.profile.attributes, attributes))
    }
}
