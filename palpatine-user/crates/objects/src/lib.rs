//! The code that a process runs: its ELF files, their unwind tables and symbols, and where they are mapped.

pub mod elf;
pub mod http;
pub mod paths;
pub mod privileges;
pub mod symbols;
pub mod unwind_info;
