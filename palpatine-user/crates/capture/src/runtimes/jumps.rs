//! The direct jumps in some machine code of this CPU.

use iced_x86::{Decoder, DecoderOptions, FlowControl};

pub struct Jump {
    /// The address after it.
    pub end: u64,
    pub target: u64,
    pub is_conditional: bool,
}

/// `address` is that of the code's first byte.
pub fn jumps(code: &[u8], address: u64) -> Vec<Jump> {
    if cfg!(target_arch = "aarch64") {
        let at = |index: u64| address.wrapping_add(4 * index);
        let words = code.as_chunks().0.iter().copied().map(i32::from_le_bytes);
        return (0..).zip(words).filter_map(|(index, word)| on_arm64(word, at(index))).collect();
    }
    let instructions = Decoder::with_ip(64, code, address, DecoderOptions::NONE).into_iter();
    let jumps = instructions.filter_map(|instruction| {
        let is_conditional = match instruction.flow_control() {
            FlowControl::ConditionalBranch => true,
            FlowControl::UnconditionalBranch => false,
            _ => return None,
        };
        Some(Jump {
            end: instruction.next_ip(),
            target: instruction.near_branch_target(),
            is_conditional,
        })
    });
    jumps.collect()
}

fn on_arm64(instruction: i32, address: u64) -> Option<Jump> {
    let (words, is_conditional) = match instruction as u32 >> 24 {
        0x14..=0x17 => (instruction << 6 >> 6, false),
        // `b.cond`, `cbz` and `cbnz`.
        0x54 | 0x34 | 0x35 | 0xb4 | 0xb5 => (instruction << 8 >> 13, true),
        // `tbz` and `tbnz`.
        0x36 | 0x37 | 0xb6 | 0xb7 => (instruction << 13 >> 18, true),
        _ => return None,
    };
    let target = address.wrapping_add_signed(4 * i64::from(words));
    Some(Jump { end: address.wrapping_add(4), target, is_conditional })
}
