//! Stacks, and the code that they run through.

use std::collections::BTreeMap;
use std::iter;

use crate::{
    Binary, BinaryId, BinaryKind, EndingId, FrameId, FunctionId, IdVec, Language, Machine,
    Measurement, SourceId, StackId, demangle,
};

/// The name that stands for the frames that an unfinished stack lacks.
pub const TRUNCATED: &str = "[truncated]";
/// The name that stands for the calls that were folded away from stacks with few samples. It is the
/// last call of such a stack, or the one before the last.
pub const RARE_STACKS: &str = "[rare stacks]";
/// The function that stands for all those which a database has added up without naming them.
pub const OTHER_FUNCTIONS: &str = "[other functions]";

/// A place in code. In a caller it is the last byte of the call, so that it has the call's line.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Frame {
    /// `None` for a frame that has only a name, a file and a line, as in other tools' files.
    pub binary: Option<BinaryId>,
    /// What it counts from depends on the binary's [`BinaryKind`].
    pub offset: u64,
}

/// A function of a binary, or one that was inlined into it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Function {
    /// The linker's name, or empty if there is none. [`Code::names`] has the name for people.
    pub symbol: String,
    /// `None` if the source gives only a name.
    pub binary: Option<BinaryId>,
    /// Where its code starts, as a frame's offset. It is 0 for an inlined function.
    pub offset: u64,
    /// The bytes of its code. It is 0 for an inlined function.
    pub size: u64,
    /// The line of its declaration, or 0 if that is unknown. Only Go's tables and pprof files give it.
    pub start_line: u32,
}

/// One of the calls that a frame stands for; inlining makes several.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Line {
    /// The function that the line is in.
    pub function: FunctionId,
    /// `None` without debug information.
    pub source: Option<SourceId>,
    /// Counts from 1, and is 0 if it is unknown.
    pub number: u32,
}

/// A stack. Stacks form trees, so that those with the same callers share them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Node {
    /// A stack without frames, which holds the reason why unwinding went no further.
    Root(EndingId),
    /// One more frame on top of another stack.
    Call {
        /// The callers. Its id is always lower than this stack's, so one pass in the order of
        /// ids can compute something for every stack.
        parent: StackId,
        /// The innermost frame.
        frame: FrameId,
    },
}

impl Node {
    /// The stack without its innermost frame, unless this is a root.
    #[inline]
    pub fn parent(self) -> Option<StackId> {
        match self {
            Self::Root(_) => None,
            Self::Call { parent, .. } => Some(parent),
        }
    }

    /// The innermost frame, unless this is a root.
    #[inline]
    pub fn frame(self) -> Option<FrameId> {
        match self {
            Self::Root(_) => None,
            Self::Call { frame, .. } => Some(frame),
        }
    }
}

/// A hot function's machine code.
#[derive(Clone, Default)]
pub struct Body {
    /// The instructions.
    pub bytes: Vec<u8>,
    /// The places where the innermost source line changes, by offset.
    pub lines: Vec<BodyLine>,
}

/// The source line of a [`Body`]'s instructions, from one offset up to the next entry's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BodyLine {
    /// An index of [`Body::bytes`].
    pub offset: u32,
    /// `None` where the debug information has no line.
    pub source: Option<SourceId>,
    /// Counts from 1, and is 0 if it is unknown.
    pub number: u32,
}

/// The stacks of a profile, with their frames, functions and binaries.
#[derive(Clone, Default)]
pub struct Code {
    /// The files, and other kinds of code, that frames lie in.
    pub binaries: IdVec<BinaryId, Binary>,
    /// The distinct places that stacks run through.
    pub frames: IdVec<FrameId, Frame>,
    /// The stacks. [`Code::stack`] and [`Code::calls`] walk one.
    pub nodes: IdVec<StackId, Node>,
    /// The functions that lines are in.
    pub functions: IdVec<FunctionId, Function>,
    /// The paths of source files.
    pub sources: IdVec<SourceId, String>,
    /// For each frame, its lines from the innermost out. There is at least one.
    pub lines: IdVec<FrameId, Vec<Line>>,
    /// The machine code of hot functions.
    pub bodies: BTreeMap<FunctionId, Body>,
    /// What was measured of hot functions. Each one's list is sorted by process, and then by time.
    pub measurements: BTreeMap<FunctionId, Vec<Measurement>>,
    /// The core that the measurements were made on. `None` without any, and if they are of several kinds.
    pub machine: Option<Machine>,
    /// For each function, its name for people.
    pub names: IdVec<FunctionId, String>,
}

impl Code {
    /// Gives each frame at least one line and each function a name. Every reader ends with this.
    pub fn complete(&mut self) {
        self.fill_lines();
        for function in self.functions.ids().skip(self.names.len()) {
            self.names.push(self.display_name(function));
        }
    }

    /// Makes up a function without a name for each frame that has no lines.
    pub fn fill_lines(&mut self) {
        self.lines.resize(self.frames.len(), Vec::new());
        for (frame, lines) in self.frames.iter().zip(&mut self.lines) {
            if lines.is_empty() {
                let Frame { binary, offset } = *frame;
                let function =
                    self.functions.push(Function { binary, offset, ..Default::default() });
                lines.push(Line { function, source: None, number: 0 });
            }
        }
    }

    /// Adds a measurement at its place in the function's list.
    pub fn add_measurement(&mut self, function: FunctionId, new: Measurement) {
        let all = self.measurements.entry(function).or_default();
        let at =
            all.partition_point(|old| (old.process(), old.end_ns) <= (new.process(), new.end_ns));
        all.insert(at, new);
    }

    /// The line of the function whose machine code a frame is in: the last of its [`Self::lines`].
    pub fn holder(&self, frame: FrameId) -> Line {
        *self.lines[frame].last().expect("every frame has a line")
    }

    /// Leaves each frame only the function whose code it is in.
    pub fn drop_inlined(&mut self) {
        self.drop_inlined_into(|_| true);
    }

    /// Like [`Self::drop_inlined`], for the frames in the code of the functions with a chosen name.
    pub fn drop_inlined_into(&mut self, is_chosen: impl Fn(&str) -> bool) {
        for frame in self.frames.ids() {
            let holder = self.holder(frame);
            if is_chosen(&self.names[holder.function]) {
                self.lines[frame].splice(.., [holder]);
            }
        }
    }

    fn display_name(&self, id: FunctionId) -> String {
        let function = &self.functions[id];
        if !function.symbol.is_empty() {
            return demangle(&function.symbol);
        }
        match self.binary_of(id) {
            // Addresses in anonymous memory differ from run to run, so they would only split rows.
            Some(binary) if binary.kind() == BinaryKind::Anonymous => binary.path.clone(),
            Some(binary) => format!("{}+{:#x}", binary.name(), function.offset),
            None => "[unknown]".to_owned(),
        }
    }

    /// The binary that holds a function, if the source knows it.
    pub fn binary_of(&self, function: FunctionId) -> Option<&Binary> {
        self.binaries.get(self.functions[function].binary?)
    }

    /// The file name of the binary that holds a function, or an empty string.
    pub fn library_of(&self, function: FunctionId) -> &str {
        self.binary_of(function).map_or("", Binary::name)
    }

    /// The path of a line's source file, if it has one.
    pub fn source_path(&self, source: Option<SourceId>) -> Option<&str> {
        self.sources.get(source?).map(String::as_str)
    }

    /// Whether a function is the kernel's.
    pub fn in_kernel(&self, function: FunctionId) -> bool {
        self.binary_of(function).is_some_and(|binary| binary.kind() == BinaryKind::Kernel)
    }

    /// Whether a function is interpreted, and so has no machine code of its own.
    pub fn is_script(&self, function: FunctionId) -> bool {
        self.binary_of(function).is_some_and(|binary| binary.kind() == BinaryKind::Script)
    }

    /// The language of a function that its runtime has named.
    pub fn language_of(&self, function: FunctionId) -> Option<Language> {
        self.binary_of(function)?.language()
    }

    /// A stack's frames from the leaf outwards.
    pub fn stack(&self, stack: StackId) -> impl Iterator<Item = FrameId> {
        let node = |id: StackId| self.nodes.get(id).copied();
        iter::successors(node(stack), move |child| node(child.parent()?)).filter_map(Node::frame)
    }

    /// A stack's calls from the innermost outwards, inlined ones included.
    pub fn calls(&self, stack: StackId) -> impl Iterator<Item = &Line> {
        self.stack(stack).flat_map(|frame| &self.lines[frame])
    }

    /// Whether a function only stands for others, as [`RARE_STACKS`] and [`OTHER_FUNCTIONS`] do.
    pub fn is_placeholder(&self, function: FunctionId) -> bool {
        [RARE_STACKS, OTHER_FUNCTIONS].contains(&self.functions[function].symbol.as_str())
    }

    /// Whether a frame is [`RARE_STACKS`], which stands for calls that were folded away.
    pub fn is_rare_stacks(&self, frame: FrameId) -> bool {
        self.lines[frame].iter().any(|line| self.functions[line.function].symbol == RARE_STACKS)
    }

    /// For each stack, whether any of its calls is one that `matches`. It takes one pass over them all.
    pub fn stacks_with(&self, matches: impl Fn(&Line) -> bool) -> IdVec<StackId, bool> {
        let is_match = self.lines.map(|lines| lines.iter().any(&matches));
        if !is_match.contains(&true) {
            return self.nodes.map(|_| false);
        }
        let mut holds = IdVec::from(Vec::with_capacity(self.nodes.len()));
        for node in &self.nodes {
            holds.push(match *node {
                Node::Root(_) => false,
                Node::Call { parent, frame } => holds[parent] | is_match[frame],
            });
        }
        holds
    }

    /// For each stack, why its walk ended.
    pub fn endings(&self) -> IdVec<StackId, EndingId> {
        let mut endings = IdVec::from(Vec::with_capacity(self.nodes.len()));
        for node in &self.nodes {
            endings.push(match *node {
                Node::Root(ending) => ending,
                Node::Call { parent, .. } => endings[parent],
            });
        }
        endings
    }
}
