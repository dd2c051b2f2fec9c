//! Where Perl keeps its frames.

use bytemuck::{Pod, Zeroable};

/// Where one version of Perl keeps things. Offsets are in bytes.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Layout {
    /// The address of `PL_curinterp`, which points to the process's first interpreter.
    pub first_interpreter: u64,
    /// `PL_curcop` in an interpreter. `PL_curstack` and `PL_curstackinfo` follow it.
    pub statement: u32,
    /// Not 0 if a hash's name is behind its buckets, as it is before 5.36, and not in its body.
    pub has_name_behind_buckets: u32,
}

/// The values of [`NamesNote::role`](super::names::NamesNote::role).
pub mod role {
    /// A subroutine or a format.
    pub const SUBROUTINE: u64 = 0;
    /// The code of a required file or an evaluated string that is in no subroutine.
    pub const EVALUATED: u64 = 1;
    /// The same of the main program.
    pub const MAIN: u64 = 2;
}
