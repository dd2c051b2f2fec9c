//! Answers a collector's requests with the names of its new frames.

use palpatine_profile::recent::Recent;
use palpatine_profile::{BinaryId, Frame, FrameId, FunctionId, Symbols};
use rustc_hash::FxHashMap;

use super::budget::DwarfBudget;
use super::hot_code::{FunctionCode, HotFunctions};
use super::jit::Jit;
use super::kernel::Kernel;
use super::native::Native;
use super::request::{Leaf, Request, SymbolSource};
use super::symbol::{Call, Symbol};
use super::tables::SymbolTables;
use crate::panics::catch_quietly;

/// Memory for the names of all processes' generated code.
const MOST_JIT_BYTES: usize = 128 << 20;
/// The bytes of DWARF that [`Symbolizer::frugal`] loads, over all files.
const FRUGAL_DWARF_BYTES: u64 = 8 << 20;
/// How many binaries get a warning. A whole machine may run hundreds from one build.
const MOST_WARNINGS: usize = 8;

/// Finds names in one binary.
enum Resolver {
    Native(Box<Native>),
    Kernel(Box<Kernel>),
    Jit(Box<Jit>),
}

/// Names the frames of one profile, request by request, and keeps the machine code of hot
/// functions.
///
/// Each answer holds only the functions and source files that no earlier answer had, so the caller
/// has to apply all answers, in order.
#[derive(Default)]
pub struct Symbolizer {
    resolvers: FxHashMap<BinaryId, Resolver>,
    tables: SymbolTables,
    /// For each frame, the function whose machine code it is in, if it was named at once.
    function_of_frame: Recent<FrameId, Option<FunctionId>>,
    pub(super) hot_functions: HotFunctions,
    /// What the resolvers of generated code have taken of [`MOST_JIT_BYTES`].
    jit_bytes: usize,
    dwarf_budget: DwarfBudget,
    warnings_given: usize,
    /// Whether it has panicked outside any one file, after which every answer is empty.
    has_failed: bool,
}

impl Symbolizer {
    /// A symbolizer for an agent, which loads little DWARF. A file with too much of it gets the
    /// names of its functions, but neither inlined calls nor lines.
    pub fn frugal() -> Self {
        Self { dwarf_budget: DwarfBudget::limited_to(FRUGAL_DWARF_BYTES), ..Self::default() }
    }

    /// Names the request's frames, and any earlier frames of generated code that have a name by
    /// now.
    pub fn resolve(&mut self, request: Request) -> Symbols {
        self.catching_panics(|symbolizer| symbolizer.answer(request))
    }

    /// The last answer: generated code that was listed only at the end, and the machine code of
    /// functions that are hot in a short run.
    pub fn finish(&mut self) -> Symbols {
        self.catching_panics(|symbolizer| {
            let mut new = Symbols::default();
            symbolizer.name_generated_code(&mut new);
            for code in symbolizer.hot_functions.hot_at_end() {
                symbolizer.keep_code(code, &mut new);
            }
            new
        })
    }

    /// A panic that no resolver contains costs the names from then on, but not the recording.
    fn catching_panics(&mut self, work: impl FnOnce(&mut Self) -> Symbols) -> Symbols {
        if self.has_failed {
            return Symbols::default();
        }
        catch_quietly(|| work(self)).unwrap_or_else(|| {
            log::warn!("the symbolizer failed; code that is first seen from now on stays unnamed");
            *self = Self { has_failed: true, ..Self::default() };
            Symbols::default()
        })
    }

    /// Works through a request in the order in which its parts depend on each other: binaries,
    /// their frames, the samples in those, and last the binaries that are gone.
    fn answer(&mut self, mut request: Request) -> Symbols {
        if request.forgets_earlier {
            self.function_of_frame.keep_last(0);
            self.tables.forget();
            self.hot_functions.forget_counts();
        }
        for (binary, source) in request.opened {
            self.open(binary, source);
        }
        for resolver in self.resolvers.values_mut() {
            if let Resolver::Native(native) = resolver {
                native.recheck();
            }
        }

        let mut new = Symbols::default();
        let first_function = self.tables.next_function();
        for frame in request.frames {
            let id = self.function_of_frame.next_id();
            let symbol = self.look_up(id, frame, &mut request.named);
            let function =
                symbol.and_then(|symbol| self.tables.define(id, frame.binary, symbol, &mut new));
            self.function_of_frame.push(function);
        }
        self.name_generated_code(&mut new);

        for (index, function) in (first_function.index()..).zip(&new.functions) {
            self.hot_functions.track(FunctionId::new(index), function);
        }
        self.count_samples(&request.leaves, &mut new);
        self.add_warnings(&mut new);

        for binary in request.closed {
            self.close(binary);
        }
        new
    }

    fn add_warnings(&mut self, new: &mut Symbols) {
        for resolver in self.resolvers.values_mut() {
            if let Resolver::Native(native) = resolver
                && let Some(warning) = native.take_warning()
                && self.warnings_given < MOST_WARNINGS
            {
                self.warnings_given += 1;
                new.warnings.push(warning);
            }
        }
    }

    fn open(&mut self, binary: BinaryId, source: SymbolSource) {
        let resolver = match source {
            SymbolSource::File(file) => {
                Resolver::Native(Box::new(Native::new(file, self.dwarf_budget.clone(), &[])))
            }
            SymbolSource::Jit(files) => Resolver::Jit(Box::new(Jit::new(files))),
            SymbolSource::Kernel { base } => Resolver::Kernel(Box::new(Kernel::new(base))),
        };
        self.resolvers.insert(binary, resolver);
    }

    /// Frees a binary's resolver, and gives back the room that its generated code took.
    fn close(&mut self, binary: BinaryId) {
        if let Some(Resolver::Jit(jit)) = self.resolvers.remove(&binary) {
            self.jit_bytes -= jit.bytes();
        }
    }

    /// Asks the frame's resolver. A frame whose binary has none may have its name in `named`.
    /// Generated code is only queued, for [`Self::name_generated_code`].
    fn look_up(
        &mut self,
        id: FrameId,
        frame: Frame,
        named: &mut FxHashMap<Frame, Call>,
    ) -> Option<Symbol> {
        match frame.binary.and_then(|binary| self.resolvers.get_mut(&binary)) {
            Some(Resolver::Native(native)) => native.find(frame.offset),
            Some(Resolver::Kernel(kernel)) => kernel.find(frame.offset),
            Some(Resolver::Jit(jit)) => {
                jit.queue(id, frame.offset);
                None
            }
            None => Some(Symbol { start: 0, size: 0, calls: vec![named.remove(&frame)?] }),
        }
    }

    /// Names the queued frames of generated code that their processes have listed by now.
    fn name_generated_code(&mut self, new: &mut Symbols) {
        let mut room = MOST_JIT_BYTES - self.jit_bytes;
        for (binary, resolver) in &mut self.resolvers {
            let Resolver::Jit(jit) = resolver else { continue };
            for (frame, symbol) in jit.resolve(&mut room) {
                self.tables.define(frame, Some(*binary), symbol, new);
            }
        }
        self.jit_bytes = MOST_JIT_BYTES - room;
    }

    /// Counts samples for their functions, and adds the code of those that become hot to `new`.
    fn count_samples(&mut self, leaves: &[Leaf], new: &mut Symbols) {
        // The total comes first, so that a function's share doesn't depend on the order of leaves.
        self.hot_functions.add_to_total(leaves.iter().map(|leaf| u64::from(leaf.samples)).sum());
        for leaf in leaves {
            if let Some(&Some(function)) = self.function_of_frame.get(leaf.frame)
                && let Some(code) = self.hot_functions.count(function, leaf.samples.into())
            {
                self.keep_code(code, new);
            }
        }
    }

    /// Adds a hot function's machine code to `new`, if its binary is still open.
    fn keep_code(&mut self, code: FunctionCode, new: &mut Symbols) {
        if let Some(Resolver::Native(binary)) = self.resolvers.get_mut(&code.binary) {
            code.keep(binary, &mut self.tables, new);
            self.hot_functions.note_kept(code);
        }
    }

    /// A binary's resolver, if it is an ELF file and still open.
    pub(super) fn native(&mut self, binary: BinaryId) -> Option<&mut Native> {
        match self.resolvers.get_mut(&binary)? {
            Resolver::Native(native) => Some(native),
            Resolver::Kernel(_) | Resolver::Jit(_) => None,
        }
    }
}
