//! Stacks, and the code that they run through.

use std::collections::BTreeMap;
use std::iter;

use prost::{Enumeration, Message};

use super::NONE;
use super::demangle::demangle;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Enumeration)]
#[repr(i32)]
pub enum BinaryKind {
    /// An ELF file or the vDSO. Offsets are file offsets.
    File = 0,
    /// Offsets count from `_stext`.
    Kernel = 1,
    /// Code in no file, such as a JIT's, or in no mapping at all. Offsets are addresses.
    Anonymous = 2,
    /// A Python source file. Offsets only tell its frames apart.
    Script = 3,
}

#[derive(Clone, PartialEq, Eq, Hash, Message)]
pub struct Binary {
    /// As the process saw it.
    #[prost(string, tag = "1")]
    pub path: String,
    #[prost(enumeration = "BinaryKind", tag = "2")]
    pub kind: i32,
    #[prost(bytes = "vec", tag = "3")]
    pub build_id: Vec<u8>,
    /// The same on every host: a hash of its name, its size and its build id or contents.
    #[prost(fixed64, tag = "4")]
    pub id: u64,
    /// The executable segments.
    #[prost(message, repeated, tag = "5")]
    pub segments: Vec<Segment>,
}

impl Binary {
    pub fn name(&self) -> &str {
        self.path.rsplit('/').next().unwrap_or_default()
    }
}

/// Where a part of a file lies in the file's own address space.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Message)]
pub struct Segment {
    #[prost(uint64, tag = "1")]
    pub offset: u64,
    #[prost(uint64, tag = "2")]
    pub address: u64,
    #[prost(uint64, tag = "3")]
    pub size: u64,
}

impl Segment {
    pub fn address_of(segments: &[Self], offset: u64) -> Option<u64> {
        let found = segments.iter().find(|s| offset.wrapping_sub(s.offset) < s.size)?;
        Some(found.address.wrapping_add(offset.wrapping_sub(found.offset)))
    }

    pub fn offset_of(segments: &[Self], address: u64) -> Option<u64> {
        let found = segments.iter().find(|s| address.wrapping_sub(s.address) < s.size)?;
        Some(found.offset.wrapping_add(address.wrapping_sub(found.address)))
    }
}

/// A place in native code: in a caller, the last byte of the call. A frame that has only a name, a
/// file and a line has [`NONE`] for its binary.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Frame {
    pub binary: u32,
    pub offset: u64,
}

#[derive(Clone, PartialEq, Eq, Hash, Message)]
pub struct Function {
    /// The linker's name, or empty if there is none.
    #[prost(string, tag = "1")]
    pub symbol: String,
    #[prost(uint32, tag = "2")]
    pub binary: u32,
    /// Where its code starts, as a frame's offset. Both are 0 for an inlined function.
    #[prost(uint64, tag = "3")]
    pub offset: u64,
    #[prost(uint64, tag = "4")]
    pub size: u64,
}

/// One of the calls that a frame stands for; inlining makes several.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Line {
    pub function: u32,
    /// An index of [`Code::sources`], or [`NONE`].
    pub source: u32,
    /// 0 if unknown.
    pub number: u32,
}

/// A stack: a frame on top of an earlier stack. A root has [`NONE`] for its parent, and in place
/// of a frame, the index of why the walk ended (see [`Meta::endings`](super::Meta::endings)).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Node {
    pub parent: u32,
    pub frame: u32,
}

/// A hot function's machine code.
#[derive(Clone, Default)]
pub struct Body {
    pub bytes: Vec<u8>,
    /// Where the innermost source line changes: the offset in `bytes`, the source and the number.
    pub lines: Vec<(u32, u32, u32)>,
}

#[derive(Default)]
pub struct Code {
    pub binaries: Vec<Binary>,
    pub frames: Vec<Frame>,
    pub nodes: Vec<Node>,
    pub functions: Vec<Function>,
    pub sources: Vec<String>,
    /// For each frame, its lines from the innermost out.
    pub lines: Vec<Vec<Line>>,
    /// The machine code of hot functions.
    pub bodies: BTreeMap<u32, Body>,
    /// For each function, its name for people.
    pub names: Vec<String>,
}

impl Code {
    /// Gives each frame at least one line and each function a name. Every reader ends with this.
    pub fn complete(&mut self) {
        self.fill_lines();
        let unnamed: Vec<String> =
            self.functions[self.names.len()..].iter().map(|function| self.name(function)).collect();
        self.names.extend(unnamed);
    }

    /// Gives each frame that has no function one without a name.
    pub fn fill_lines(&mut self) {
        self.lines.resize(self.frames.len(), Vec::new());
        for (frame, lines) in self.frames.iter().zip(&mut self.lines) {
            if lines.is_empty() {
                lines.push(Line { function: self.functions.len() as u32, source: NONE, number: 0 });
                let Frame { binary, offset } = *frame;
                self.functions.push(Function { symbol: String::new(), binary, offset, size: 0 });
            }
        }
    }

    /// Whether any frame of this library has source lines, and so could show inlined calls.
    pub fn inlines_in(&self, library: &str) -> bool {
        self.lines
            .iter()
            .flatten()
            .any(|line| line.source != NONE && self.library_of(line.function) == library)
    }

    /// Leaves each frame only the function whose code it is in.
    pub fn drop_inlined(&mut self) {
        self.lines.iter_mut().for_each(|lines| drop(lines.drain(..lines.len() - 1)));
    }

    fn name(&self, function: &Function) -> String {
        match self.binaries.get(function.binary as usize) {
            _ if !function.symbol.is_empty() => demangle(&function.symbol),
            Some(binary) if binary.kind() == BinaryKind::Anonymous => binary.path.clone(),
            Some(binary) => format!("{}+{:#x}", binary.name(), function.offset),
            None => "[unknown]".to_owned(),
        }
    }

    pub fn binary_of(&self, function: u32) -> Option<&Binary> {
        self.binaries.get(self.functions[function as usize].binary as usize)
    }

    pub fn library_of(&self, function: u32) -> &str {
        self.binary_of(function).map_or("", Binary::name)
    }

    pub fn in_kernel(&self, function: u32) -> bool {
        self.binary_of(function).is_some_and(|binary| binary.kind() == BinaryKind::Kernel)
    }

    pub fn is_script(&self, function: u32) -> bool {
        self.binary_of(function).is_some_and(|binary| binary.kind() == BinaryKind::Script)
    }

    fn path(&self, stack: u32) -> impl Iterator<Item = Node> {
        let node = |id: u32| self.nodes.get(id as usize).copied();
        iter::successors(node(stack), move |child| node(child.parent))
    }

    /// A stack's frames from the leaf outwards.
    pub fn stack(&self, stack: u32) -> impl Iterator<Item = u32> {
        self.path(stack).filter(|node| node.parent != NONE).map(|node| node.frame)
    }

    /// A stack's lines from the innermost outwards.
    pub fn calls(&self, stack: u32) -> impl Iterator<Item = &Line> {
        self.stack(stack).flat_map(|frame| &self.lines[frame as usize])
    }

    /// For each stack, why its walk ended: 0 if it is complete.
    pub fn endings(&self) -> Vec<u32> {
        let mut endings: Vec<u32> = Vec::with_capacity(self.nodes.len());
        for node in &self.nodes {
            endings.push(endings.get(node.parent as usize).copied().unwrap_or(node.frame));
        }
        endings
    }
}
