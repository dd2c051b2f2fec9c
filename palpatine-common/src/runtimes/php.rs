//! Where PHP keeps its frames.

use bytemuck::{Pod, Zeroable};

/// Where one version of PHP keeps things. Offsets are in bytes.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Layout {
    /// The address of `EG(current_execute_data)`.
    pub current_frame: u64,
    /// The address of `EG(flags)`, or 0 in a server, where a request's end isn't the process's.
    pub flags: u64,
    /// The number of a function's instructions, in its `zend_op_array`.
    pub function_length: u16,
    /// Its first instruction.
    pub function_start: u16,
    /// Its file's name, which is the last of these three.
    pub function_file: u16,
    pub reserved: u16,
}
