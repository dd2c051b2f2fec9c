//! Turns a stack of addresses into a stack of the recording's frames.

use palpatine_common::chain::RuntimeFrame;
use palpatine_common::hash_bytes;
use palpatine_common::unwind::Ending;
use palpatine_common::{in_kernel, mix};
use palpatine_objects::address_space::Address;
use palpatine_objects::symbols::Call;
use palpatine_profile::limits::ending;
use palpatine_profile::{BinaryKind, EndingId, Frame, FrameId, Node, RARE_STACKS, StackId};

use super::aging::Aging;
use super::catalog::CodeCatalog;
use crate::process::image::{Image, ResolvedStack};
use crate::process::processes::UNKNOWN;
use crate::runtimes::{self, Attachment, Code, Landmark, Runtime, Step};

/// How the recording and the reports word each [`Ending`].
pub fn ending_name(ending: Ending) -> &'static str {
    match ending {
        Ending::Complete => palpatine_profile::COMPLETE,
        Ending::TooDeep => ending::TOO_DEEP,
        Ending::Unreadable => "unreadable stack",
        Ending::UnknownCode => "return to unknown code",
        Ending::Loading => ending::LOADING,
        Ending::NoFramePointer => "no unwind table and no frame pointer",
        Ending::Unsupported => "unsupported unwind rule",
        Ending::Replaced => "library just replaced",
        Ending::Unwalked => ending::UNWALKED,
        Ending::StackSwitch => "caller on another stack",
        Ending::NoRoom => ending::NO_ROOM,
        Ending::CopyTooShort => ending::COPY_TOO_SHORT,
    }
}

/// A stack as the words of a [chain](palpatine_common::chain).
#[derive(Clone, Copy)]
pub struct RawStack<'a> {
    pub leaf: u64,
    /// From the innermost out: return addresses in the kernel, then addresses inside user calls.
    pub callers: &'a [u64],
    /// Identifies the callers.
    pub hash: u64,
    pub ending: Ending,
}

impl<'a> RawStack<'a> {
    /// `words` starts with the leaf. Without any, the stack has one frame in unknown code.
    pub fn new(words: &'a [u64], ending: Ending) -> Self {
        let (leaf, callers) = words.split_first().unwrap_or((&0, &[]));
        let hash = callers.iter().fold(1, |hash, caller| mix(hash, *caller));
        Self { leaf: *leaf, callers, hash, ending }
    }
}

/// Resolves the stack of one sample.
pub struct StackResolver<'a> {
    catalog: &'a mut CodeCatalog,
    /// What runtime frames' ids stand for.
    runtime_code: &'a mut Aging<Box<dyn Code>>,
    image: &'a mut Image,
    time: u64,
    /// Whether the same words will always give the same stack. It turns false at an address or
    /// an id that may yet become known.
    is_cacheable: bool,
}

impl<'a> StackResolver<'a> {
    /// For a sample that was taken in `image` at `time`.
    pub fn new(
        catalog: &'a mut CodeCatalog,
        runtime_code: &'a mut Aging<Box<dyn Code>>,
        image: &'a mut Image,
        time: u64,
    ) -> Self {
        Self { catalog, runtime_code, is_cacheable: image.space.is_steady(), image, time }
    }

    pub fn resolve(mut self, stack: RawStack) -> ResolvedStack {
        let key = mix(mix(stack.hash, stack.leaf), stack.ending as u64);
        if self.is_cacheable
            && let Some(known) = self.image.stack_cache.stacks.get(&key)
        {
            return *known;
        }
        let is_mixed = runtimes::has_runtime_frames(stack.callers)
            || runtimes::has_runtime_frames(&[stack.leaf]);
        let resolved =
            if is_mixed { self.resolve_mixed(stack) } else { self.resolve_native(stack) };
        if self.is_cacheable {
            self.image.stack_cache.stacks.insert(key, resolved);
        }
        resolved
    }

    /// The frame of one place, unless that is in no mapping or is hidden.
    pub fn frame(mut self, place: Step) -> Option<FrameId> {
        match place {
            Step::Native(address) => self.native_frame(address),
            Step::Runtime(frame) => self.runtime_frames(frame).first().copied(),
        }
    }

    fn resolve_native(&mut self, stack: RawStack) -> ResolvedStack {
        let parent = self.native_callers(stack);
        let leaf = self.native_frame(stack.leaf).unwrap_or_else(|| self.placeholder(UNKNOWN));
        ResolvedStack { stack: self.catalog.stack(Node::Call { parent, frame: leaf }), leaf }
    }

    fn native_callers(&mut self, stack: RawStack) -> StackId {
        let key = mix(stack.hash, stack.ending as u64);
        if self.is_cacheable
            && let Some(known) = self.image.stack_cache.callers.get(&key)
        {
            return *known;
        }
        // What follows an address that is in no mapping is garbage.
        let frames: Vec<FrameId> =
            stack.callers.iter().map_while(|word| self.native_frame(inside_call(*word))).collect();
        let callers = self.stack_of(&frames, stack.ending, frames.len() == stack.callers.len());
        if self.is_cacheable {
            self.image.stack_cache.callers.insert(key, callers);
        }
        callers
    }

    /// Resolves a stack that has a language runtime's frames among the native ones.
    fn resolve_mixed(&mut self, stack: RawStack) -> ResolvedStack {
        let mut words = [&[stack.leaf], stack.callers].concat();
        if self.image.attachment.as_ref().is_some_and(Attachment::is_placed_by_order) {
            let is_loop = |address| self.landmark(address) == Landmark::Loop;
            let is_own = |address| self.is_machinery(address);
            runtimes::place_by_order(&mut words, stack.ending == Ending::Complete, is_loop, is_own);
        }
        let steps = runtimes::interleave(words.into_iter());
        let is_runtime = |step: &Step| matches!(step, Step::Runtime(_));
        let innermost = steps.iter().position(is_runtime).unwrap_or(0);
        let outermost = steps.iter().rposition(is_runtime).unwrap_or(0);

        let mut frames = Vec::new();
        let mut is_all_mapped = true;
        for (index, step) in steps.into_iter().enumerate() {
            match step {
                Step::Runtime(frame) => frames.extend(self.runtime_frames(frame)),
                Step::Native(_) if !is_all_mapped => {}
                Step::Native(word)
                    if index < outermost && self.is_left_out(word, index < innermost) => {}
                Step::Native(word) => {
                    let frame =
                        self.native_frame(if index == 0 { word } else { inside_call(word) });
                    is_all_mapped = frame.is_some();
                    frames.extend(frame);
                }
            }
        }
        let leaf = frames.first().copied().unwrap_or_else(|| self.placeholder(UNKNOWN));
        let parent =
            self.stack_of(frames.get(1..).unwrap_or_default(), stack.ending, is_all_mapped);
        ResolvedStack { stack: self.catalog.stack(Node::Call { parent, frame: leaf }), leaf }
    }

    /// Whether an address is in a runtime's own file or its trampolines. Between the frames of its
    /// language, such code only passes the call on.
    fn is_machinery(&self, address: u64) -> bool {
        self.image.space.lookup(Address(address), self.time).is_some_and(|mapping| {
            mapping.file.as_ref().is_none_or(|file| runtimes::of_file_name(&file.path).is_some())
        })
    }

    fn landmark(&self, address: u64) -> Landmark {
        let mapping = self.image.space.lookup(Address(address), self.time);
        let found = self.image.attachment.as_ref().zip(mapping);
        found.map_or(Landmark::Plain, |(runtime, mapping)| {
            runtime.landmark(mapping, Address(address))
        })
    }

    /// Whether a native frame below a runtime's is left out. `is_below_all` says that it calls none.
    fn is_left_out(&self, address: u64, is_below_all: bool) -> bool {
        self.is_machinery(address)
            && match self.landmark(address) {
                Landmark::Kept => false,
                Landmark::Loop | Landmark::Folded => true,
                Landmark::Plain => !is_below_all,
            }
    }

    /// The calls of a runtime's frame, from the innermost out. There are none if the runtime hides it.
    fn runtime_frames(&mut self, frame: RuntimeFrame) -> Vec<FrameId> {
        let Some(language) = runtimes::of_kind(frame.runtime).map(Runtime::language) else {
            return Vec::new();
        };
        if frame.is_left_out() {
            return vec![self.placeholder(&format!("[more {} frames]", language.name()))];
        }
        let Some(code) = self.runtime_code.get(frame.code) else {
            self.is_cacheable = false;
            self.catalog.unnamed_runtime_frames += 1;
            return vec![self.placeholder(&format!("[{}]", language.name().to_lowercase()))];
        };
        if let Some(address) = code.native_address() {
            return self.native_frame(address).into_iter().collect();
        }
        let named_frame = |call: Call| {
            let binary = match &call.source {
                Some(path) => self.catalog.binaries.script(path, language),
                None => self
                    .catalog
                    .binaries
                    .script(&format!("[{} built-in]", language.name()), language),
            };
            // The offset only tells a script's frames apart, and is the same in every process.
            let offset = mix(hash_bytes(1, call.symbol.as_bytes()), call.line.into()) >> 16;
            self.catalog.named_frame(Frame { binary: Some(binary), offset }, call)
        };
        code.calls_at(frame.position).into_iter().map(named_frame).collect()
    }

    /// `None` for an address in no mapping.
    fn native_frame(&mut self, address: u64) -> Option<FrameId> {
        let binaries = &mut self.catalog.binaries;
        if in_kernel(address) {
            let frame = binaries.kernel_frame(address);
            return Some(self.catalog.frame(frame));
        }
        let Some(mapping) = self.image.space.lookup(Address(address), self.time) else {
            self.is_cacheable = false;
            return None;
        };
        let frame = match &mapping.file {
            Some(file) => Frame {
                binary: Some(binaries.of_file(file)),
                offset: mapping.offset_of(Address(address)).0,
            },
            None => Frame {
                binary: Some(binaries.anonymous(self.image.generated_code.as_ref())),
                offset: address,
            },
        };
        Some(self.catalog.frame(frame))
    }

    /// A frame that has only this name.
    fn placeholder(&mut self, name: &str) -> FrameId {
        let binary = self.catalog.binaries.named(name, BinaryKind::Anonymous);
        self.catalog.frame(Frame { binary: Some(binary), offset: 0 })
    }

    /// The stack of these frames, which are from the innermost out.
    fn stack_of(&mut self, frames: &[FrameId], ending: Ending, is_all_mapped: bool) -> StackId {
        let ending = match ending {
            // A walk by frame pointers doesn't check that its addresses are code.
            Ending::Complete | Ending::TooDeep if !is_all_mapped => Ending::UnknownCode,
            other => other,
        };
        let mut stack = self.catalog.stack(Node::Root(EndingId::new(ending as usize)));
        if self.catalog.is_short_of_ids() {
            let frame = self.placeholder(RARE_STACKS);
            return self.catalog.stack(Node::Call { parent: stack, frame });
        }
        for frame in frames.iter().rev() {
            stack = self.catalog.stack(Node::Call { parent: stack, frame: *frame });
        }
        stack
    }
}

/// The last byte of a call. The kernel gives its own callers as return addresses, which may belong
/// to the next line, while user callers have been adjusted already.
fn inside_call(address: u64) -> u64 {
    address - u64::from(in_kernel(address))
}
