//! Languages whose frames are not on the native stack.

pub mod python;
