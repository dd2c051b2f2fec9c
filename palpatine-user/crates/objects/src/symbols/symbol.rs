//! What a resolver finds at an offset.

/// The function whose code holds an offset, and the calls that were inlined at that offset.
pub struct Symbol {
    /// Where the function starts, counted like the offset that was looked up.
    pub start: u64,
    /// The function's bytes, or 0 if that is unknown.
    pub size: u64,
    /// The function itself, then the calls inlined into it from the outermost in. Never empty.
    pub calls: Vec<Call>,
}

/// A function, and the place in its source that is being run.
#[derive(Clone, Default)]
pub struct Call {
    /// The linker's name, still mangled.
    pub symbol: String,
    /// The path of the source file, if it is known.
    pub source: Option<String>,
    /// The line of the next inlined call, or in the innermost call that of the instruction. It is 0
    /// if unknown.
    pub line: u32,
    /// The column in that line, or 0.
    pub column: u16,
    /// The line of the function's declaration, or 0.
    pub start_line: u32,
}

impl Call {
    /// A call without a place in the source.
    pub(super) fn named(symbol: impl Into<String>) -> Self {
        Self { symbol: symbol.into(), ..Self::default() }
    }
}

/// The nearest function at or before an address, which may not reach that far.
pub(super) struct NearestFunction {
    /// One of the file's own addresses, or 0 if only the address that was looked up is known.
    pub start: u64,
    /// The size in bytes, if the file states one.
    pub size: Option<u64>,
    /// The function itself, then the calls inlined into it from the outermost in.
    pub calls: Vec<Call>,
}
