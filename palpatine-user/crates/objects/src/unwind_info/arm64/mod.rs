//! Rules for arm64, where a call leaves its return address in `x30`, and `x29` is the frame
//! pointer.

pub mod cfi;
mod frame;
pub mod trace;
