//! A limit on the DWARF that one symbolizer loads.

use std::cell::Cell;
use std::rc::Rc;

/// How many more bytes of DWARF may be loaded. Parsed, they take several times that in memory.
///
/// Clones share one budget. The default has no limit.
#[derive(Clone, Default)]
pub struct DwarfBudget {
    bytes_left: Option<Rc<Cell<u64>>>,
}

impl DwarfBudget {
    pub fn limited_to(bytes: u64) -> Self {
        Self { bytes_left: Some(Rc::new(Cell::new(bytes))) }
    }

    /// Takes what one file needs, and returns whether it may. None may take more than a quarter of
    /// what is left, so that the first files don't leave the later ones nothing.
    pub fn take(&self, bytes: u64) -> bool {
        let Some(left) = &self.bytes_left else { return true };
        let is_allowed = bytes <= left.get() / 4;
        if is_allowed {
            left.set(left.get() - bytes);
        }
        is_allowed
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_file_gets_at_most_a_quarter_of_what_is_left() {
        let budget = DwarfBudget::limited_to(400);
        assert!(!budget.take(101) && budget.clone().take(100));
        assert!(!budget.take(76) && budget.take(75));
    }
}
