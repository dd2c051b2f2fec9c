//! HotSpot, the virtual machine of OpenJDK 8 and later.

mod compiled;
mod methods;
mod offsets;
mod stream;
mod tables;

use std::cell::Cell;

use palpatine_common::runtimes::generated::{Origin, Outcome, Sighting};
use palpatine_common::runtimes::hotspot::{self, frame};
use palpatine_common::runtimes::{RuntimeKind, RuntimeLayout};
use palpatine_common::unwind::Cursor;
use palpatine_profile::Language;

use self::methods::Methods;
use self::offsets::Offsets;
use self::tables::Directory;
use super::named::{Instructions, Place, call};
use super::{Build, Candidate, Code, Fetcher, Instance, Memory, Obstacle, Recognised, Runtime};

/// How the names of the threads of each collector start. The VM thread runs the serial one.
const COLLECTORS: [&str; 9] =
    ["GC ", "G1 ", "ParGC ", "CMS ", "Shenandoah", "ZWorker", "ZDriver", "ZDirector", "VM Thread"];
/// How the names of the JIT compilers' threads start.
const COMPILERS: [&str; 4] = ["C1 Compiler", "C2 Compiler", "JVMCI", "Sweeper thread"];

pub struct HotSpot;

impl Runtime for HotSpot {
    fn kind(&self) -> RuntimeKind {
        RuntimeKind::HotSpot
    }

    fn language(&self) -> Language {
        Language::Java
    }

    fn recognise(&self, file: &Candidate) -> Option<Recognised> {
        let directory = Directory::find(&file.exports)?;
        Some(Ok(Box::new(Library { directory, interpreter: Cell::new(None) })))
    }

    fn role_of_thread(&self, name: &str) -> Option<&'static str> {
        let roles = [(&COLLECTORS[..], "garbage collector"), (&COMPILERS, "compiler")];
        let has = |starts: &[&str]| starts.iter().any(|start| name.starts_with(start));
        roles.into_iter().find(|(starts, _)| has(starts)).map(|(_, role)| role)
    }

    #[cfg(any(test, feature = "fuzz"))]
    fn decoders(&self, memory: &dyn Memory) -> Vec<Box<dyn Instance>> {
        let tables = tables::Tables::made_up(memory);
        let machine =
            |offsets| Machine { title: String::new(), offsets, methods: Methods::default() };
        Offsets::read(&tables, memory)
            .into_iter()
            .map(|offsets| Box::new(machine(offsets)) as _)
            .collect()
    }
}

/// One `libjvm.so`.
struct Library {
    directory: Directory,
    /// Its own address of the pointer to the interpreter, once its tables have been read. That spares
    /// reading them again and again while a JVM starts.
    interpreter: Cell<Option<u64>>,
}

impl Build for Library {
    fn attach(&self, load_bias: u64, memory: &dyn Memory) -> Result<Box<dyn Instance>, Obstacle> {
        // The code cache is set up before the interpreter is.
        let is_starting = || {
            self.interpreter
                .get()
                .is_some_and(|variable| memory.word_at(variable, load_bias).unwrap_or(0) == 0)
        };
        if is_starting() {
            return Err(Obstacle::Starting);
        }
        let tables = self.directory.read(load_bias, memory).ok_or(Obstacle::Starting)?;
        let interpreter = tables.address("AbstractInterpreter::_code").ok();
        self.interpreter.set(interpreter.map(|variable| variable.wrapping_sub(load_bias)));
        if is_starting() {
            return Err(Obstacle::Starting);
        }
        let release = tables.address("Abstract_VM_Version::_s_vm_release").ok();
        let release = release.and_then(|variable| memory.c_string(memory.word(variable)?));
        let title = format!("HotSpot {}", release.as_deref().unwrap_or("of an unknown version"));
        let offsets = Offsets::read(&tables, memory).map_err(|lack| {
            Obstacle::Unsupported(format!(
                "{title} shows its native frames only, since its tables lack {lack}"
            ))
        })?;
        Ok(Box::new(Machine { title, offsets, methods: Methods::default() }))
    }

    fn reads_memory(&self) -> bool {
        true
    }

    fn shortfall(&self) -> String {
        "Java's methods are named only from a perf map, for which the JVM needs \
         -XX:+PreserveFramePointer and `jcmd PID Compiler.perfmap`; BPF with unwind tables needs neither"
            .into()
    }
}

/// One running JVM.
struct Machine {
    title: String,
    offsets: Offsets,
    methods: Methods,
}

impl Instance for Machine {
    fn title(&self) -> String {
        self.title.clone()
    }

    fn layout(&self) -> RuntimeLayout {
        RuntimeLayout::new(RuntimeKind::HotSpot, &self.offsets.layout)
    }

    fn read_code(&mut self, sighting: &Sighting, memory: &dyn Memory) -> Option<Box<dyn Code>> {
        let Self { offsets, methods, .. } = self;
        let stub = |name: &str| Place(vec![call(name, None, 0)]);
        Some(match sighting.detail {
            frame::INTERPRETED => {
                let (check, method) = methods.get(sighting.subject, offsets, memory)?;
                let method: &Instructions = (check == sighting.check).then_some(method)?;
                Box::new(method.clone())
            }
            frame::COMPILED => {
                Box::new(Place(compiled::calls(sighting, offsets, methods, memory)?))
            }
            frame::STUB if memory.word(sighting.subject)? == sighting.check => {
                Box::new(stub(&memory.c_string(sighting.subject)?))
            }
            frame::ENTERING => Box::new(stub("Interpreter")),
            _ => return None,
        })
    }

    /// Classes are unloaded only by a garbage collection.
    fn has_freed_nothing(&self, memory: &dyn Memory) -> bool {
        self.offsets.collections.and_then(|count| memory.u32_at(count, 0)) == Some(0)
    }

    fn step(
        &self,
        cursor: &mut Cursor,
        origin: Origin,
        reader: &mut Fetcher,
        sighting: &mut Sighting,
    ) -> Outcome {
        if origin == Origin::File {
            return Outcome::Foreign;
        }
        hotspot::step(&self.offsets.layout, cursor, reader, sighting)
    }
}
