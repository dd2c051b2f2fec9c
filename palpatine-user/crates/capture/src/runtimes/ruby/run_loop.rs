//! Finds `rb_vm_exec`, the function that runs a group of Ruby's frames.

use std::ops::Range;

use palpatine_objects::symbols::Bounds;

use crate::runtimes::Candidate;
use crate::runtimes::jumps::jumps;

/// From 3.3 on it isn't exported, but `rb_iseq_eval` is, and ends by jumping to it.
pub fn find(Candidate { elf, exports, .. }: &Candidate) -> Option<Range<u64>> {
    if let Some(exported) = exports.extent_of("rb_vm_exec") {
        return Some(exported);
    }
    let caller = exports.extent_of("rb_iseq_eval")?;
    let code = elf.code_at(caller.start, (caller.end - caller.start).min(4096))?;
    let mut jumps = jumps(&code, caller.start).into_iter();
    let last = jumps.find(|jump| !jump.is_conditional && !caller.contains(&jump.target))?;
    Bounds::new(elf).addresses_around(elf, last.target)
}
