//! Finds the loops that a sampled stack is inside.

use std::collections::hash_map::Entry;
use std::fs::File;
use std::rc::{Rc, Weak};

use palpatine_common::chain::RuntimeFrame;
use palpatine_loops::decode::Architecture;
use palpatine_loops::outer::{OuterLoop, outer_loops};
use palpatine_objects::address_space::Address;
use palpatine_objects::symbols::Bounds;
use palpatine_profile::origin::is_runtime_library;
use rustc_hash::FxHashMap;

use super::breakpoint::Watch;
use crate::events::records::TaskAt;
use crate::host::procfs;
use crate::pipeline::BatchBuilder;
use crate::process::files::{MappedFile, load_bias};
use crate::runtimes::{self, InterpretedLoop, Step};

/// The bytes of the largest function that is searched. Main loops are often in very long ones.
const LARGEST_FUNCTION: u64 = 512 << 10;
/// How much code may be searched at once, and how long it takes to earn a further byte. A byte can
/// take 0.4 µs, and a compiler's outer functions have millions.
const FIRST_BYTES: u64 = 192 << 10;
const NANOSECONDS_A_BYTE: u64 = 20_000;
/// With more functions than this, all that is known of them is forgotten.
const MOST_FUNCTIONS: usize = 4096;

/// A loop in one process.
pub struct Site {
    /// It identifies the loop.
    pub watch: Watch,
    /// Further instructions that each iteration runs once.
    pub other_points: Vec<u64>,
    pub head: Step,
    pub exits: Vec<Step>,
    /// Whether it may be no loop at all.
    pub is_doubtful: bool,
}

/// A function in one process.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Function {
    /// With the address of its first instruction.
    Native(u64),
    /// With the id of its code.
    Interpreted(u64),
}

/// What is known of one file.
struct Library {
    /// It keeps the key's address from being reused.
    file: Weak<MappedFile>,
    /// `None` if the file's loops are never a program's time steps.
    bounds: Option<Bounds>,
    /// By the file's own address of a function.
    loops: FxHashMap<u64, Vec<OuterLoop>>,
}

impl Library {
    fn new(file: &Rc<MappedFile>) -> Self {
        let name = file.path.file_name().unwrap_or_default().to_string_lossy();
        let is_machinery =
            is_runtime_library(&name) || runtimes::of_file_name(&file.path).is_some();
        let bounds = file.elf().filter(|_| !is_machinery).map(|elf| Bounds::new(elf));
        // A goroutine moves between threads, and a breakpoint doesn't follow it.
        let bounds = bounds.filter(|bounds| !bounds.is_go());
        Self { file: Rc::downgrade(file), bounds, loops: FxHashMap::default() }
    }
}

#[derive(Default)]
pub struct Finder {
    libraries: FxHashMap<*const MappedFile, Library>,
    /// By the id of a runtime's code.
    interpreted: FxHashMap<u64, Vec<InterpretedLoop>>,
    /// The machine code that has been searched so far.
    searched_bytes: u64,
}

/// An address of a process, in the terms of the file that it is in.
struct Located<'a> {
    file: Rc<MappedFile>,
    library: &'a mut Library,
    bias: u64,
    function: std::ops::Range<u64>,
}

impl Finder {
    /// Forgets the files that are no longer mapped, and all functions if they are many.
    pub fn trim(&mut self) {
        self.libraries.retain(|_, library| library.file.strong_count() != 0);
        let native: usize = self.libraries.values().map(|library| library.loops.len()).sum();
        if native + self.interpreted.len() > MOST_FUNCTIONS {
            *self = Self { searched_bytes: self.searched_bytes, ..Self::default() };
        }
    }

    fn locate(
        &mut self,
        address: u64,
        at: TaskAt,
        batch: &mut BatchBuilder,
    ) -> Option<Located<'_>> {
        let mapping = batch.processes.image_at(at).space.lookup(Address(address), at.time)?;
        let file = mapping.file.clone()?;
        let bias = load_bias(mapping)?;
        let library =
            self.libraries.entry(Rc::as_ptr(&file)).or_insert_with(|| Library::new(&file));
        let function =
            library.bounds.as_ref()?.addresses_around(file.elf()?, address.wrapping_sub(bias))?;
        Some(Located { file, library, bias, function })
    }

    /// The function of a place, unless its loops are of no interest.
    pub fn function_of(
        &mut self,
        place: Step,
        at: TaskAt,
        batch: &mut BatchBuilder,
    ) -> Option<Function> {
        match place {
            Step::Runtime(frame) => runtimes::of_kind(frame.runtime)?
                .finds_loops()
                .then_some(Function::Interpreted(frame.code)),
            Step::Native(address) => {
                let Located { bias, function, .. } = self.locate(address, at, batch)?;
                Some(Function::Native(function.start.wrapping_add(bias)))
            }
        }
    }

    /// The loops around a place, from the outermost in. The first call for a function reads its code.
    pub fn loops_at(&mut self, place: Step, at: TaskAt, batch: &mut BatchBuilder) -> Vec<Site> {
        match place {
            Step::Native(address) => self.native_loops(address, at, batch).unwrap_or_default(),
            Step::Runtime(frame) => self.interpreted_loops(frame, at, batch).unwrap_or_default(),
        }
    }

    fn native_loops(
        &mut self,
        address: u64,
        at: TaskAt,
        batch: &mut BatchBuilder,
    ) -> Option<Vec<Site>> {
        let allowance = FIRST_BYTES + at.time.saturating_sub(batch.origin) / NANOSECONDS_A_BYTE;
        let bytes_left = allowance.saturating_sub(self.searched_bytes);
        let Located { file, library, bias, function } = self.locate(address, at, batch)?;
        let is_new = !library.loops.contains_key(&function.start);
        let cost = Some(function.end - function.start)
            .filter(|size| is_new && *size <= LARGEST_FUNCTION)
            .unwrap_or(0);
        if cost > bytes_left {
            return None;
        }
        let read = || {
            let elf = file.elf()?;
            let size =
                Some(function.end - function.start).filter(|size| *size <= LARGEST_FUNCTION)?;
            let bytes = elf.code_at(function.start, size)?;
            let instructions =
                Architecture::named(std::env::consts::ARCH)?.decode(function.start, &bytes);
            Some(outer_loops(&instructions, function.end))
        };
        let loops =
            library.loops.entry(function.start).or_insert_with(|| read().unwrap_or_default());
        let site = |found: &OuterLoop| Site {
            watch: Watch::Execute(found.head.wrapping_add(bias)),
            other_points: found.other_points.iter().map(|at| at.wrapping_add(bias)).collect(),
            head: Step::Native(found.head.wrapping_add(bias)),
            exits: found.exits.iter().map(|exit| Step::Native(exit.wrapping_add(bias))).collect(),
            is_doubtful: found.is_doubtful,
        };
        let around = loops.iter().filter(|found| found.holds(address.wrapping_sub(bias)));
        let sites = around.map(site).collect();
        self.searched_bytes += cost;
        Some(sites)
    }

    fn interpreted_loops(
        &mut self,
        frame: RuntimeFrame,
        at: TaskAt,
        batch: &mut BatchBuilder,
    ) -> Option<Vec<Site>> {
        if let Entry::Vacant(unknown) = self.interpreted.entry(frame.code) {
            let code = batch.runtime_code.get(frame.code)?;
            let memory = File::open(procfs::live_folder(at.pid)?.join("mem")).ok()?;
            unknown.insert(code.loops(&memory));
        }
        let place = |position: u64| Step::Runtime(RuntimeFrame { position, ..frame });
        let site = |found: &InterpretedLoop| Site {
            watch: Watch::Access(found.address),
            other_points: Vec::new(),
            head: place(found.head),
            exits: vec![place(*found.positions.start()), place(*found.positions.end())],
            is_doubtful: false,
        };
        let loops = self.interpreted[&frame.code].iter();
        Some(loops.filter(|found| found.positions.contains(&frame.position)).map(site).collect())
    }
}
