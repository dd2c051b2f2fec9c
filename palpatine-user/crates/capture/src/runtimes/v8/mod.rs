//! V8, as Node.js 18 to 26 build it: without pointer compression.

mod checkpoints;
mod code;
mod functions;
mod heap;
mod positions;
mod versions;

use std::rc::Rc;

use palpatine_common::runtimes::generated::{Origin, Outcome, Sighting};
use palpatine_common::runtimes::v8::{self, INNERMOST};
use palpatine_common::runtimes::{RuntimeKind, RuntimeLayout};
use palpatine_common::unwind::Cursor;
use palpatine_objects::symbols::Call;
use palpatine_profile::Language;

use self::code::{Generated, Tier};
use self::functions::Functions;
use self::heap::Heap;
use self::versions::Engine;
use super::named::{Place, call};
use super::{
    Build, Candidate, Code, Fetcher, Instance, Landmarks, Memory, Obstacle, Recognised, Runtime,
};

pub struct V8;

impl Runtime for V8 {
    fn kind(&self) -> RuntimeKind {
        RuntimeKind::V8
    }

    fn language(&self) -> Language {
        Language::JavaScript
    }

    fn recognise(&self, file: &Candidate) -> Option<Recognised> {
        Some(Engine::find(file)?.map(|engine| Box::new(Rc::new(engine)) as _))
    }

    #[cfg(any(test, feature = "fuzz"))]
    fn decoders(&self, _: &dyn Memory) -> Vec<Box<dyn Instance>> {
        Engine::made_up().map(|engine| Box::new(Process::new(Rc::new(engine))) as _).collect()
    }
}

impl Build for Rc<Engine> {
    fn attach(&self, _: u64, _: &dyn Memory) -> Result<Box<dyn Instance>, Obstacle> {
        Ok(Box::new(Process::new(self.clone())))
    }

    fn reads_memory(&self) -> bool {
        true
    }

    fn shortfall(&self) -> String {
        "JavaScript's functions are named only from a perf map, for which Node needs \
         --perf-basic-prof; BPF with unwind tables needs no flag"
            .into()
    }

    fn landmarks(&self) -> Option<&Landmarks> {
        Some(&self.landmarks)
    }
}

/// The V8 of one process, with the heaps of all its workers.
struct Process {
    engine: Rc<Engine>,
    functions: Functions,
}

/// Generated code that is in no heap, such as WebAssembly's.
struct Foreign(u64);

impl Code for Foreign {
    fn calls_at(&self, _: u64) -> Vec<Call> {
        Vec::new()
    }

    fn native_address(&self) -> Option<u64> {
        Some(self.0)
    }

    fn size(&self) -> usize {
        size_of::<Self>()
    }
}

impl Process {
    fn new(engine: Rc<Engine>) -> Self {
        Self { engine, functions: Functions::default() }
    }

    fn read(&mut self, sighting: &Sighting, heap: &Heap) -> Option<Box<dyn Code>> {
        let Sighting { subject: function, address, detail, hint: bytecode, .. } = *sighting;
        let generated = if address == 0 { None } else { Generated::around(address, heap) };
        let calls = match generated {
            Some(code) if code.tier == Tier::Other && function == 0 => {
                vec![call("(regular expression)", None, 0)]
            }
            Some(code) if code.is_of(function, heap) => {
                self.calls_in(&code, address, function, heap)?
            }
            // The code has no frame at present, so the frame is its caller's.
            Some(code @ Generated { tier: Tier::Optimized { function: own }, .. })
                if detail != 0 =>
            {
                let mut calls = self.calls_in(&code, address, own, heap)?;
                if function != 0 {
                    calls.extend(self.calls_before(detail, function, heap)?);
                }
                calls
            }
            None if function == 0 => return Some(Box::new(Foreign(address))),
            _ if bytecode != 0 => {
                return Some(Box::new(self.functions.interpreted(function, bytecode, heap)?));
            }
            _ => vec![self.functions.call(function, None, heap)?],
        };
        Some(Box::new(Place(calls)))
    }

    /// The calls at an address in the code of a function.
    fn calls_in(
        &mut self,
        code: &Generated,
        address: u64,
        function: u64,
        heap: &Heap,
    ) -> Option<Vec<Call>> {
        let places = code.places(address, function, heap)?;
        places
            .into_iter()
            .map(|(function, offset)| self.functions.call(function, offset, heap))
            .collect()
    }

    /// The calls of a function's frame, with their lines if `return_address` is in its code.
    fn calls_before(
        &mut self,
        return_address: u64,
        function: u64,
        heap: &Heap,
    ) -> Option<Vec<Call>> {
        if return_address != INNERMOST
            && let Some(code) = Generated::around(return_address - 1, heap)
            && code.is_of(function, heap)
        {
            return self.calls_in(&code, return_address - 1, function, heap);
        }
        Some(vec![self.functions.call(function, None, heap)?])
    }
}

impl Instance for Process {
    fn title(&self) -> String {
        self.engine.title.clone()
    }

    fn layout(&self) -> RuntimeLayout {
        RuntimeLayout::new(RuntimeKind::V8, &self.engine.layout)
    }

    fn read_code(&mut self, sighting: &Sighting, memory: &dyn Memory) -> Option<Box<dyn Code>> {
        let engine = self.engine.clone();
        let code = self.read(sighting, &Heap { memory, engine: &engine })?;
        let reader = &mut Fetcher::without_stack(memory);
        let mut check = v8::check_function(&engine.layout, sighting.subject, reader);
        if sighting.address != 0 {
            check ^= v8::check_code(sighting.address, reader);
        }
        (check == sighting.check).then_some(code)
    }

    fn step(
        &self,
        cursor: &mut Cursor,
        origin: Origin,
        reader: &mut Fetcher,
        sighting: &mut Sighting,
    ) -> Outcome {
        v8::step(&self.engine.layout, cursor, origin, reader, sighting)
    }
}
