//! The two kinds of number that locate code.

use std::fmt;

/// A virtual address in a process, or in the kernel.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Address(pub u64);

/// A position in a file. Unlike an [`Address`], it is the same in every process and every run.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct FileOffset(pub u64);

impl fmt::Debug for Address {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "Address({:#x})", self.0)
    }
}

impl fmt::Debug for FileOffset {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "FileOffset({:#x})", self.0)
    }
}
