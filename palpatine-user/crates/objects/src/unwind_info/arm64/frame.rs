//! Where an arm64 function keeps what unwinding needs.

use palpatine_common::unwind::{Rule, register};

/// Where the caller's registers are saved, in bytes from the CFA. `None` means in the register
/// itself.
#[derive(Clone, Copy, Default)]
pub struct Slots {
    /// `x30`.
    pub return_address: Option<i64>,
    /// `x29`.
    pub frame_pointer: Option<i64>,
}

impl Slots {
    /// The rule for a frame with `cfa = base + offset`, or `None` if a distance is too large for
    /// one.
    pub fn rule(self, base: u8, offset: i64) -> Option<Rule> {
        // A rule has only 16 bits for the slot of `x29`. In a large frame that is far from the CFA,
        // but close to the return address, so it counts from there.
        let anchor = self.return_address.or(self.frame_pointer).unwrap_or(0);
        let bp_slot = match self.frame_pointer {
            Some(slot) => slot.checked_sub(anchor)?.try_into().ok()?,
            None => Rule::UNCHANGED,
        };
        Some(Rule {
            base,
            offset: offset.try_into().ok()?,
            addend: anchor.try_into().ok()?,
            return_in: if self.return_address.is_some() { register::COUNT } else { register::LINK },
            bp_slot,
            ..Rule::LEAF
        })
    }
}
