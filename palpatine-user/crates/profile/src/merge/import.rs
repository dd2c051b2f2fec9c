//! Copies the table entries of one part into the merged profile, as its data comes to need them.

use rustc_hash::FxHashMap;

use super::folding::{Folded, Folding, Leaf};
use crate::labels::SOURCE;
use crate::{
    AttributesId, BinaryId, Body, BodyLine, COMPLETE, EndingId, Frame, FrameId, Function,
    FunctionId, Id, IdVec, Line, Node, Owner, Profile, ProfileBuilder, RARE_STACKS, Residence,
    SourceId, StackId, StepWindow, ThreadId, wait,
};

/// For each entry of one of a part's tables, its id in the whole, once it has been copied.
type Copies<I> = IdVec<I, Option<I>>;

fn none_copied<I: Id, T>(table: &IdVec<I, T>) -> Copies<I> {
    table.map(|_| None)
}

/// Translates a part's ids into those of the whole.
pub struct Importer<'a> {
    part: &'a Profile,
    pub whole: &'a mut ProfileBuilder,
    binaries: Copies<BinaryId>,
    functions: Copies<FunctionId>,
    frames: Copies<FrameId>,
    stacks: Copies<StackId>,
    threads: Copies<ThreadId>,
    attributes: Copies<AttributesId>,
    /// `None` if all stacks stay whole.
    pub folding: Option<Folding>,
    /// The frame of [`RARE_STACKS`], once it is needed.
    marker: Option<FrameId>,
}

impl<'a> Importer<'a> {
    pub fn new(part: &'a Profile, whole: &'a mut ProfileBuilder) -> Self {
        Self {
            part,
            whole,
            binaries: none_copied(&part.code.binaries),
            functions: none_copied(&part.code.functions),
            frames: none_copied(&part.code.frames),
            stacks: none_copied(&part.code.nodes),
            threads: none_copied(&part.threads),
            attributes: none_copied(&part.attributes),
            folding: None,
            marker: None,
        }
    }

    pub fn owner(&mut self, owner: Owner) -> Owner {
        Owner {
            thread: owner.thread.map(|thread| self.thread(thread)),
            attributes: self.attributes(owner.attributes),
        }
    }

    pub fn thread(&mut self, thread: ThreadId) -> ThreadId {
        if let Some(copy) = self.threads[thread] {
            return copy;
        }
        // The host's labels that other parts don't share move to the process.
        let mut process = self.part.process_of(thread).cloned().unwrap_or_default();
        for (name, value) in &self.part.meta.labels {
            if !self.whole.profile.meta.labels.contains_key(name) {
                process.labels.entry(name.clone()).or_insert_with(|| value.clone());
            }
        }
        let copy = self.whole.thread(process, self.part.threads[thread].clone());
        *self.threads[thread].insert(copy)
    }

    pub fn attributes(&mut self, attributes: Option<AttributesId>) -> Option<AttributesId> {
        let attributes = attributes?;
        if self.attributes[attributes].is_none() {
            let mut labels = self.part.attributes[attributes].clone();
            let waker = wait::waker_stack(&labels);
            labels.remove(wait::WAKER_STACK);
            if let Some(stack) = waker.filter(|stack| self.part.code.nodes.get(*stack).is_some()) {
                let copy = self.whole_stack(stack);
                labels.insert(wait::WAKER_STACK.into(), copy.index().to_string());
            }
            self.attributes[attributes] = self.whole.attributes(labels);
        }
        self.attributes[attributes]
    }

    /// Copies a sample's stack, and the machine code of the function that it ends in.
    pub fn stack(&mut self, stack: StackId) -> StackId {
        let folded = self.folding.as_ref().and_then(|folding| folding.fold(&self.part.code, stack));
        let copy = match folded {
            Some(folded) => self.folded_stack(folded),
            None => self.whole_stack(stack),
        };
        self.leaf_body(stack);
        copy
    }

    fn folded_stack(&mut self, Folded { callers, leaf }: Folded) -> StackId {
        let code = &self.part.code;
        let mut copy = self.whole_stack(callers);
        if !code.nodes[callers].frame().is_some_and(|frame| code.is_rare_stacks(frame)) {
            let marker = self.marker();
            copy = self.whole.node(copy, marker);
        }
        let frame = match leaf {
            Leaf::Frame(frame) => self.frame(frame),
            Leaf::Functions(frame) => {
                let functions: Vec<_> =
                    code.lines[frame].iter().map(|line| self.function(line.function)).collect();
                self.frame_of_names(&functions)
            }
            Leaf::Nothing => return copy,
        };
        self.whole.node(copy, frame)
    }

    fn marker(&mut self) -> FrameId {
        if let Some(marker) = self.marker {
            return marker;
        }
        let function =
            self.whole.function(Function { symbol: RARE_STACKS.into(), ..Function::default() });
        let marker = self.frame_of_names(&[function]);
        *self.marker.insert(marker)
    }

    /// A frame that has neither an address nor lines.
    fn frame_of_names(&mut self, functions: &[FunctionId]) -> FrameId {
        let line = |&function| Line { function, source: None, number: 0 };
        self.whole.frame(Frame { binary: None, offset: 0 }, functions.iter().map(line).collect())
    }

    fn whole_stack(&mut self, stack: StackId) -> StackId {
        // A loop and not recursion, since another tool's file may have stacks of any depth.
        let mut missing = Vec::new();
        let mut outermost = stack;
        let mut copy = loop {
            if let Some(copy) = self.stacks[outermost] {
                break copy;
            }
            match self.part.code.nodes[outermost] {
                Node::Root(ending) => {
                    let root = self.root(ending);
                    break *self.stacks[outermost].insert(root);
                }
                Node::Call { parent, frame } => {
                    missing.push((outermost, frame));
                    outermost = parent;
                }
            }
        };
        for (original, frame) in missing.into_iter().rev() {
            let frame = self.frame(frame);
            copy = self.whole.node(copy, frame);
            self.stacks[original] = Some(copy);
        }
        copy
    }

    /// Copies the measurements of the functions that have been copied. The part's time 0 is at `zero`.
    pub fn measurements(&mut self, zero: u64) {
        let part = self.part;
        if part.code.measurements.is_empty() {
            return;
        }
        let source_of = |thread| Some((part.process_of(thread)?.pid, part.label(thread, SOURCE)?));
        let sources: FxHashMap<u32, _> = part.threads.ids().filter_map(source_of).collect();
        for (function, all) in &part.code.measurements {
            let Some(function) = self.functions[*function] else { continue };
            for mut measurement in all.iter().cloned() {
                measurement.end_ns = measurement.end_ns.saturating_add(zero);
                if measurement.source.is_empty()
                    && let Some(source) = sources.get(&measurement.pid)
                {
                    measurement.source = source.to_string();
                }
                self.whole.profile.code.add_measurement(function, measurement);
            }
        }
    }

    /// Copies the counted loops of the threads that have been copied, as far as they lie in the
    /// part's span. The part's time 0 is at `zero`.
    pub fn steps(&mut self, zero: u64) {
        let mut copies = FxHashMap::default();
        for (thread, copy) in self.part.threads.iter().zip(&self.threads) {
            let process = copy.and_then(|copy| self.whole.profile.threads[copy].process);
            copies.extend(thread.process.zip(process));
        }
        let span = self.part.span;
        for window in &self.part.steps {
            let Some(process) = copies.get(&window.process_id()) else { continue };
            let Some(window) = window.within(span) else { continue };
            let mut frame = |index: &u32| self.frame(FrameId::new(*index as usize)).index() as u32;
            let copy = StepWindow {
                process: process.index() as u32,
                head: frame(&window.head),
                exits: window.exits.iter().map(&mut frame).collect(),
                outer_heads: window.outer_heads.iter().map(&mut frame).collect(),
                start_ns: window.start_ns.saturating_add(zero),
                end_ns: window.end_ns.saturating_add(zero),
                ..window
            };
            self.whole.profile.steps.push(copy);
        }
    }

    /// Copies the residences in the part's span, with their processes. The part's time 0 is at `zero`.
    pub fn residences(&mut self, zero: u64) {
        let part = self.part;
        let threads =
            part.threads.enumerate().filter_map(|(id, thread)| Some((thread.process?, id)));
        let a_thread_of: FxHashMap<_, _> = threads.collect();
        for residence in part.residences.iter().filter_map(|whole| whole.within(part.span)) {
            let Some(thread) = a_thread_of.get(&residence.process_id()) else { continue };
            let thread = self.thread(*thread);
            let Some(process) = self.whole.profile.threads[thread].process else { continue };
            self.whole.profile.residences.push(Residence {
                process: process.index() as u32,
                start_ns: residence.start_ns.saturating_add(zero),
                end_ns: residence.end_ns.saturating_add(zero),
                ..residence
            });
        }
    }

    fn root(&mut self, ending: EndingId) -> StackId {
        match self.part.meta.endings.get(ending.index()) {
            Some(name) if ending != EndingId::COMPLETE => self.whole.root(name),
            _ => self.whole.root(COMPLETE),
        }
    }

    fn frame(&mut self, id: FrameId) -> FrameId {
        if let Some(copy) = self.frames[id] {
            return copy;
        }
        let code = &self.part.code;
        let frame = Frame { binary: self.binary(code.frames[id].binary), ..code.frames[id] };
        let line = |line: &Line| Line {
            function: self.function(line.function),
            source: self.source(line.source),
            number: line.number,
        };
        let lines = code.lines.get(id).into_iter().flatten().map(line).collect();
        let copy = self.whole.frame(frame, lines);
        *self.frames[id].insert(copy)
    }

    fn function(&mut self, id: FunctionId) -> FunctionId {
        if let Some(copy) = self.functions[id] {
            return copy;
        }
        let function = &self.part.code.functions[id];
        let binary = self.binary(function.binary);
        let copy = self.whole.function(Function { binary, ..function.clone() });
        // Taking the part's name spares demangling it again.
        let names = &mut self.whole.profile.code.names;
        if names.next_id() == copy
            && let Some(name) = self.part.code.names.get(id)
        {
            names.push(name.clone());
        }
        *self.functions[id].insert(copy)
    }

    fn binary(&mut self, id: Option<BinaryId>) -> Option<BinaryId> {
        let binary = self.part.code.binaries.get(id?)?;
        Some(*self.binaries[id?].get_or_insert_with(|| self.whole.binary(binary.clone())))
    }

    fn source(&mut self, id: Option<SourceId>) -> Option<SourceId> {
        self.whole.source(self.part.code.source_path(id)?)
    }

    fn leaf_body(&mut self, stack: StackId) {
        let code = &self.part.code;
        let leaf = code.nodes[stack].frame().and_then(|frame| code.lines.get(frame)?.last());
        if let Some(leaf) = leaf
            && let Some(body) = code.bodies.get(&leaf.function)
            && let Some(function) = self.functions[leaf.function]
            && !self.whole.profile.code.bodies.contains_key(&function)
        {
            let line = |line: &BodyLine| BodyLine { source: self.source(line.source), ..*line };
            let lines = body.lines.iter().map(line).collect();
            let body = Body { bytes: body.bytes.clone(), lines };
            self.whole.profile.code.bodies.insert(function, body);
        }
    }
}

/// The same profile with new tables, which have only what its data uses, and each thing once.
pub fn rebuild(mut old: Profile, folding: Option<Folding>) -> ProfileBuilder {
    let mut new = ProfileBuilder::default();
    new.profile.meta = old.meta.clone();
    let mut data = std::mem::take(&mut old.data);
    let mut importer = Importer::new(&old, &mut new);
    importer.folding = folding;
    for sample in &mut data.samples {
        sample.stack = importer.stack(sample.stack);
    }
    data.move_owners(|_, owner| importer.owner(owner));
    importer.measurements(0);
    importer.steps(0);
    importer.residences(0);

    new.profile.code.machine = old.code.machine;
    let Profile { span, left_out, accounts, warnings, .. } = old;
    new.profile = Profile { data, span, left_out, accounts, warnings, ..new.profile };
    new
}
