//! The code that a process runs: its ELF files, their unwind tables and symbols, and where they are
//! mapped.
//!
//! The profiled programs choose these files, and palpatine may run as root. So every size, count
//! and path in one is distrusted, and a bad file costs names or unwind rules, never the recording.
//!
//! Two kinds of number point into a file, and names in this crate keep them apart:
//!
//! - An *offset* counts bytes from the start of the file. Frames and unwind tables hold offsets,
//!   since a mapping gives them without the file being read.
//! - An *address* is in the file's own address space, which its symbols and its DWARF use. It
//!   differs from an address in a process by wherever the file was loaded.
//!
//! [`elf::Elf::address_of`] and [`elf::Elf::offset_of`] convert between the two.

pub mod address_space;
pub mod elf;
pub mod http;
pub mod panics;
pub mod paths;
pub mod privileges;
pub mod symbols;
pub mod unwind_info;
