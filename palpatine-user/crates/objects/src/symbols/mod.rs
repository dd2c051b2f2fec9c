//! Symbolization: from a frame's binary and offset to its function, inlined calls and source lines.
//!
//! A collector sends each [`Request`] to a [`Symbolizer`], which keeps a resolver for each open
//! binary: `native` for an ELF file, `kernel` for the kernel, and `jit` for generated code.
//! [`name_late`] and [`contents`] work on a finished profile, with the files of the reading
//! machine.

mod bounds;
mod budget;
mod contents;
mod debug_file;
mod debuginfod;
mod dwarf;
mod hot_code;
mod inspect;
mod jit;
mod kernel;
mod late;
mod loss;
mod names;
mod native;
mod plt;
mod producers;
mod request;
mod search;
mod symbol;
mod symbol_table;
mod symbolizer;
mod tables;
mod vetting;

pub use self::bounds::Bounds;
pub use self::contents::{contents, functions};
#[cfg(feature = "fuzz")]
pub use self::jit::fuzz_lists;
pub use self::jit::{DESCRIPTOR as JIT_DESCRIPTOR, JitFiles, Registrations};
pub use self::kernel::kernel_base;
pub use self::late::name_late;
pub use self::request::{Leaf, OpenBinary, Request, SymbolSource};
pub use self::symbol::Call;
pub use self::symbolizer::Symbolizer;
