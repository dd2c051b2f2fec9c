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

    /// Whether a file may load this much. None may take more than a quarter of what is left, so
    /// that the first files don't leave the later ones nothing.
    pub fn allows(&self, bytes: u64) -> bool {
        self.bytes_left.as_ref().is_none_or(|left| bytes <= left.get() / 4)
    }

    /// Takes an amount that it [allows](Self::allows).
    pub fn spend(&self, bytes: u64) {
        if let Some(left) = &self.bytes_left {
            left.set(left.get() - bytes);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_file_gets_at_most_a_quarter_of_what_is_left() {
        let budget = DwarfBudget::limited_to(400);
        assert!(budget.allows(100) && !budget.allows(101));
        budget.clone().spend(100);
        assert!(budget.allows(75) && !budget.allows(76));
    }
}
