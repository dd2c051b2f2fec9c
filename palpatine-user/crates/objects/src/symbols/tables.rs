//! Gives the functions and source files that resolvers find their ids in a profile.

use palpatine_profile::{
    BinaryId, FrameId, Function, FunctionId, Interner, Line, SourceId, Symbols,
};

use super::symbol::Symbol;

/// How many bytes are kept of a symbol or a path.
const LONGEST_NAME: usize = 16 << 10;

/// What tells one function from another. Static functions of one binary can share a name, so the
/// offset is part of it. That is 0 for inlined calls, which makes all copies of one a single
/// function.
#[derive(PartialEq, Eq, Hash)]
struct FunctionKey {
    binary: Option<BinaryId>,
    offset: u64,
    symbol: String,
}

/// The ids of all functions and source files so far. The entries themselves are handed on in
/// [`Symbols`], each only once.
#[derive(Default)]
pub struct SymbolTables {
    functions: Interner<FunctionKey, FunctionId>,
    sources: Interner<String, SourceId>,
}

impl SymbolTables {
    /// The id that the next new function will get.
    pub fn next_function(&self) -> FunctionId {
        FunctionId::new(self.functions.count())
    }

    /// Frees its memory. A function or a file that comes again gets a new id.
    pub fn forget(&mut self) {
        self.functions.forget();
        self.sources.forget();
    }

    /// The id of a source file, which is added to `new` if it had none.
    pub fn source(&mut self, path: String, new: &mut Symbols) -> SourceId {
        self.sources.intern(path, |path| new.sources.push(path.clone()))
    }

    /// Adds a frame's lines to `new`, and returns the function whose machine code the frame is in.
    pub fn define(
        &mut self,
        frame: FrameId,
        binary: Option<BinaryId>,
        symbol: Symbol,
        new: &mut Symbols,
    ) -> Option<FunctionId> {
        let mut lines = Vec::with_capacity(symbol.calls.len());
        for call in symbol.calls {
            let is_inlined = !lines.is_empty();
            let offset = if is_inlined { 0 } else { symbol.start };
            let size = if is_inlined { 0 } else { symbol.size };
            let key = FunctionKey { binary, offset, symbol: shortened(call.symbol) };
            let function = self.functions.intern(key, |key| {
                let symbol = key.symbol.clone();
                new.functions.push(Function {
                    symbol,
                    binary,
                    offset,
                    size,
                    start_line: call.start_line,
                });
            });
            let source = call.source.map(|path| self.source(shortened(path), new));
            lines.push(Line { function, source, number: call.line });
        }
        let outermost = lines.first().map(|line| line.function);
        // A profile lists a frame's lines from the innermost out.
        lines.reverse();
        new.lines.push((frame, lines));
        outermost
    }
}

/// Cuts a name to [`LONGEST_NAME`], and frees the rest, since the tables keep it for the whole run.
fn shortened(mut name: String) -> String {
    name.truncate(name.floor_char_boundary(LONGEST_NAME));
    name.shrink_to_fit();
    name
}
