//! Hands events over to versions of the programs that walk more runtimes, as
//! [`palpatine_common::config::walking`] describes.

use core::ffi::c_void;

use aya_ebpf::helpers::generated::bpf_tail_call;
use aya_ebpf::macros::map;
use aya_ebpf::maps::ProgramArray;
use palpatine_common::config::walking;
use palpatine_common::runtimes::RuntimeKind;

use crate::maps::config;
use crate::verifier::load;

/// The bits of the runtimes that this version of a program walks, besides Python. It has a frozen
/// map to itself, which the collector replaces before it loads a successor.
#[unsafe(no_mangle)]
#[unsafe(link_section = ".rodata.runtimes")]
static RUNTIMES: u32 = 0;

/// An array holds programs of only one type.
#[map]
pub static LATER_SAMPLERS: ProgramArray = ProgramArray::with_max_entries(walking::COUNT, 0);
#[map]
pub static LATER_HOOKS: ProgramArray = ProgramArray::with_max_entries(walking::COUNT, 0);

/// Whether this version walks a runtime. The verifier knows that, and skips the code of the others.
#[inline(always)]
pub fn walks(runtime: RuntimeKind) -> bool {
    load(&RUNTIMES) & runtime.bit() != 0
}

/// Goes on in the program's successor and doesn't return, if it has one. `context` is the program's own.
#[inline(always)]
pub fn hand_over(context: *mut c_void, successors: &ProgramArray, program: u32) {
    if config!(has_successors) != 0 && load(&RUNTIMES) == 0 {
        // SAFETY: the successor has the same type, and so expects this context.
        unsafe { bpf_tail_call(context, (&raw const *successors).cast_mut().cast(), program) };
    }
}
