//! The language runtimes whose frames the kernel programs walk, and what they need to do so.

pub mod python;

use bytemuck::{Pod, Zeroable};

/// A language runtime. Its number tags its frames in a chain, and so lies between 2 and 15.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[repr(u32)]
pub enum RuntimeKind {
    /// CPython.
    Python = 2,
}

impl RuntimeKind {
    /// The runtime with this number.
    #[inline(always)]
    pub const fn from_number(number: u32) -> Option<Self> {
        match number {
            2 => Some(Self::Python),
            _ => None,
        }
    }
}

/// A process's runtime, and where that runtime keeps its threads and frames. All zeros means none.
///
/// Only the runtime's own code reads the layout, so the maps don't change with each new runtime.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct RuntimeLayout {
    kind: u32,
    reserved: u32,
    words: [u64; 11],
}

impl RuntimeLayout {
    /// Wraps a runtime's own layout.
    pub fn new<T: Pod>(kind: RuntimeKind, layout: &T) -> Self {
        let mut wrapped = Self { kind: kind as u32, ..Self::zeroed() };
        let bytes: &mut [u8] = bytemuck::bytes_of_mut(&mut wrapped.words);
        bytes[..size_of::<T>()].copy_from_slice(bytemuck::bytes_of(layout));
        wrapped
    }

    /// `None` for a process that has only native frames.
    #[inline(always)]
    pub const fn kind(&self) -> Option<RuntimeKind> {
        RuntimeKind::from_number(self.kind)
    }

    /// The layout that [`Self::new`] was given.
    #[inline(always)]
    pub fn get<T: Pod>(&self) -> &T {
        const { assert!(size_of::<T>() <= size_of::<[u64; 11]>() && align_of::<T>() == 8) };
        // A cast from words needs no check of the address's alignment, which BPF doesn't allow.
        &bytemuck::cast_slice(&self.words[..size_of::<T>() / 8])[0]
    }
}
