//! Finds `rb_vm_exec`, the function that runs a group of Ruby's frames.

use std::ops::Range;

use iced_x86::{Decoder, DecoderOptions, Mnemonic};
use palpatine_objects::symbols::Bounds;

use crate::runtimes::Candidate;

/// From 3.3 on it isn't exported, but `rb_iseq_eval` is, and ends by jumping to it.
pub fn find(Candidate { elf, exports, .. }: &Candidate) -> Option<Range<u64>> {
    if let Some(exported) = exports.extent_of("rb_vm_exec") {
        return Some(exported);
    }
    let caller = exports.extent_of("rb_iseq_eval")?;
    let code = elf.read(elf.offset_of(caller.start)?, (caller.end - caller.start).min(4096))?;
    let target = jumps(&code, caller.start).into_iter().find(|target| !caller.contains(target))?;
    Bounds::new(elf).addresses_around(elf, target)
}

/// The targets of the unconditional jumps in some code.
fn jumps(code: &[u8], address: u64) -> Vec<u64> {
    if cfg!(target_arch = "aarch64") {
        let target = |(index, bytes): (u64, &[u8; 4])| {
            let instruction = u32::from_le_bytes(*bytes);
            let distance = i64::from((instruction << 6) as i32 >> 4);
            let is_branch = instruction >> 26 == 0b101;
            is_branch.then(|| address.wrapping_add(4 * index).wrapping_add_signed(distance))
        };
        return (0..).zip(code.as_chunks().0).filter_map(target).collect();
    }
    let instructions = Decoder::with_ip(64, code, address, DecoderOptions::NONE).into_iter();
    let jumps = instructions.filter(|instruction| instruction.mnemonic() == Mnemonic::Jmp);
    jumps.map(|jump| jump.near_branch_target()).collect()
}
