//! What the measurement of loops asks of the binaries that a symbolizer has open.

use std::ops::Range;

use palpatine_profile::{BinaryId, FunctionId};

use super::symbolizer::Symbolizer;

/// Places are file offsets.
impl Symbolizer {
    /// The function that holds an offset, with its extent, if its machine code has been kept.
    pub fn kept_function(&self, binary: BinaryId, offset: u64) -> Option<(FunctionId, Range<u64>)> {
        self.hot_functions.kept_at(binary, offset)
    }

    /// The extent of the function that holds an offset.
    pub fn function_extent(&mut self, binary: BinaryId, offset: u64) -> Option<Range<u64>> {
        let symbol = self.native(binary)?.find(offset)?;
        Some(symbol.start..symbol.start.checked_add(symbol.size)?)
    }

    /// Some of a binary's machine code.
    pub fn code(&mut self, binary: BinaryId, extent: &Range<u64>) -> Option<Vec<u8>> {
        self.native(binary)?.code(extent.start, extent.end - extent.start)
    }

    /// The line and the column that an instruction was compiled from.
    pub fn line_and_column(&mut self, binary: BinaryId, offset: u64) -> Option<(u32, u16)> {
        let innermost = self.native(binary)?.find(offset)?.calls.pop()?;
        (innermost.line != 0).then_some((innermost.line, innermost.column))
    }

    /// The compiler that made an instruction, with its flags if it wrote them down.
    pub fn producer(&mut self, binary: BinaryId, offset: u64) -> Option<String> {
        self.native(binary)?.producer(offset)
    }
}
