//! CPython 3.10 to 3.14.

mod bytecode;
mod code;
mod versions;

use palpatine_common::runtimes::RuntimeKind;
use palpatine_common::unwind::{Rule, register};
use palpatine_objects::address_space::Frame;
use palpatine_profile::Language;

use self::code::CodeObject;
use self::versions::Interpreter;
use super::{Candidate, Code, Recognised, Runtime};

/// CPython maps the memory for its perf trampolines in pieces of this size.
const TRAMPOLINE_ARENA: u64 = 64 << 10;

pub struct Python;

impl Runtime for Python {
    fn kind(&self) -> RuntimeKind {
        RuntimeKind::Python
    }

    fn language(&self) -> Language {
        Language::Python
    }

    fn recognise(&self, file: &Candidate) -> Option<Recognised> {
        Some(Interpreter::find(file)?.map(|interpreter| Box::new(interpreter) as _))
    }

    fn finds_loops(&self) -> bool {
        true
    }

    fn parse_note(&self, note: &[u8]) -> Option<Box<dyn Code>> {
        Some(Box::new(CodeObject::parse(note)?))
    }

    /// With it, CPython 3.12 and later call each function through a trampoline, and list those.
    fn perf_map_variable(&self) -> Option<(&'static str, &'static str)> {
        Some(("PYTHONPERFSUPPORT", "1"))
    }

    fn generated_code_rule(&self, size: u64, mut frame: Frame) -> Option<Rule> {
        let is_trampoline = size.is_multiple_of(TRAMPOLINE_ARENA);
        // On x86-64, some builds' trampolines only align the stack, and push no frame pointer.
        let lacks_frame_pointer =
            is_trampoline && !cfg!(target_arch = "aarch64") && !frame.has_frame_record_on_top();
        lacks_frame_pointer.then(|| Rule::offset(register::SP, 16))
    }
}
