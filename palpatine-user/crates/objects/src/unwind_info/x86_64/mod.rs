//! Rules for x86-64, where a call pushes its return address, and `rbp` and `rbx` are followed too.

pub mod cfi;
pub mod plain;
pub mod trace;
