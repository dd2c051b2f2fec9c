//! Rules from rows of arm64's call frame information.

use gimli::{AArch64, CfaRule, RegisterRule, UnwindTableRow};
use palpatine_common::unwind::{Rule, register};

use super::frame::Slots;

/// A row as a rule, or `None` if no rule can express it.
pub fn rule(row: &UnwindTableRow<usize>) -> Option<Rule> {
    // Unlike on x86-64, a row that doesn't mention the return address is a leaf's, not a root's.
    if row.register(AArch64::X30) == Some(RegisterRule::Undefined) {
        return Some(Rule::ROOT);
    }
    let (base, offset) = match *row.cfa() {
        CfaRule::RegisterAndOffset { register: AArch64::SP, offset } => (register::SP, offset),
        CfaRule::RegisterAndOffset { register: AArch64::X29, offset } => (register::BP, offset),
        _ => return None,
    };
    let mut slots = Slots::default();
    for (saved, slot) in
        [(AArch64::X30, &mut slots.return_address), (AArch64::X29, &mut slots.frame_pointer)]
    {
        match row.register(saved) {
            Some(RegisterRule::Offset(offset)) => *slot = Some(offset),
            None | Some(RegisterRule::SameValue) => {}
            Some(_) => return None,
        }
    }
    slots.rule(base, offset)
}
