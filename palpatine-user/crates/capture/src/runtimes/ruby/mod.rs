//! CRuby 3.1 to 4.0.

mod lines;
mod objects;
mod process;
mod run_loop;
mod versions;

use palpatine_common::runtimes::RuntimeKind;
use palpatine_common::unwind::{Rule, register};
use palpatine_objects::address_space::Frame;
use palpatine_objects::elf::NamedSymbols;
use palpatine_profile::Language;

use self::process::{Globals, Process};
use self::versions::{VERSIONS, Version};
use super::{
    Build, Candidate, Instance, Landmarks, Memory, Obstacle, Recognised, Runtime, warnings,
};

/// On x86-64, YJIT's code saves three registers on entry and keeps no frame pointer.
const GENERATED_FRAME: Option<u16> = if cfg!(target_arch = "x86_64") { Some(32) } else { None };

pub struct Ruby;

impl Runtime for Ruby {
    fn kind(&self) -> RuntimeKind {
        RuntimeKind::Ruby
    }

    fn language(&self) -> Language {
        Language::Ruby
    }

    fn recognise(&self, file: &Candidate) -> Option<Recognised> {
        let Candidate { elf, exports, .. } = file;
        exports.address_of("rb_id2name")?;
        let title = format!("Ruby {}", elf.text_at::<16>(exports.address_of("ruby_version")?)?);
        let is_it = |version: &&Version| title.starts_with(&format!("Ruby {}.", version.name));
        let Some(version) = VERSIONS.iter().find(is_it) else {
            let known = VERSIONS.map(|version| version.name).join(", ");
            return Some(Err(warnings::unknown_version(&title, self.language(), &known)));
        };
        // The collector's functions aren't exported, and so aren't known in a stripped file.
        let all = NamedSymbols::all(elf);
        let collector = ["gc_start", "gc_continue"].iter().filter_map(|name| all.extent_of(name));
        let kept = collector.chain(exports.extent_of("onig_search_gpos")).collect();
        let data = elf.segments.last()?;
        Some(Ok(Box::new(Interpreter {
            title,
            version,
            globals: Globals {
                data: data.address..data.address.saturating_add(data.size),
                vm: exports.address_of("ruby_current_vm_ptr").unwrap_or(0),
            },
            landmarks: Landmarks::folding_all_but(run_loop::find(file), kept),
        })))
    }

    fn generated_code_rule(&self, _: u64, mut frame: Frame) -> Option<Rule> {
        let size = GENERATED_FRAME.filter(|_| !frame.has_frame_record_on_top())?;
        Some(Rule::offset(register::SP, size.into()))
    }

    #[cfg(any(test, feature = "fuzz"))]
    fn decoders(&self, _: &dyn Memory) -> Vec<Box<dyn Instance>> {
        let process =
            |version| Process::new(String::new(), version, Globals { data: 0..512, vm: 8 });
        VERSIONS.iter().map(|version| Box::new(process(version)) as _).collect()
    }
}

/// The Ruby in one file.
struct Interpreter {
    title: String,
    version: &'static Version,
    /// At the file's own addresses.
    globals: Globals,
    landmarks: Landmarks,
}

impl Build for Interpreter {
    fn attach(&self, load_bias: u64, _: &dyn Memory) -> Result<Box<dyn Instance>, Obstacle> {
        let Globals { data, vm } = &self.globals;
        let data = data.start.wrapping_add(load_bias)..data.end.wrapping_add(load_bias);
        let globals = Globals { data, vm: vm.wrapping_add(load_bias) };
        Ok(Box::new(Process::new(self.title.clone(), self.version, globals)))
    }

    fn reads_memory(&self) -> bool {
        true
    }

    fn shortfall(&self) -> String {
        warnings::needs_bpf(&self.title)
    }

    fn landmarks(&self) -> Option<&Landmarks> {
        Some(&self.landmarks)
    }
}
