//! The language runtimes whose frames the kernel programs walk, and what they need to do so.

pub mod generated;
pub mod hotspot;
pub mod names;
pub mod perl;
pub mod php;
pub mod python;
pub mod ruby;
pub mod v8;

use bytemuck::{Pod, Zeroable};

/// A language runtime. Its number tags its frames in a chain, and so lies between 2 and 15.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[repr(u32)]
pub enum RuntimeKind {
    /// CPython.
    Python = 2,
    /// OpenJDK's virtual machine.
    HotSpot = 3,
    /// The JavaScript engine of Node.js.
    V8 = 4,
    /// CRuby.
    Ruby = 5,
    Php = 6,
    Perl = 7,
}

impl RuntimeKind {
    /// The runtime with this number.
    #[inline(always)]
    pub const fn from_number(number: u32) -> Option<Self> {
        match number {
            2 => Some(Self::Python),
            3 => Some(Self::HotSpot),
            4 => Some(Self::V8),
            5 => Some(Self::Ruby),
            6 => Some(Self::Php),
            7 => Some(Self::Perl),
            _ => None,
        }
    }

    /// Its bit in a set of runtimes.
    #[inline(always)]
    pub const fn bit(self) -> u32 {
        1 << self as u32
    }

    /// Whether its frames are on the native stack. Each then takes the place of a native address in
    /// a chain, and none is in a group.
    pub const fn generates_code(self) -> bool {
        matches!(self, Self::HotSpot | Self::V8)
    }
}

/// The memory of a process, as a walk reads it. A read that fails gives 0.
pub trait Reader {
    /// The 8 bytes at any address.
    fn word(&mut self, address: u64) -> u64;

    /// The same, for an address in the thread's stack. Rising addresses are the cheapest to read.
    fn stack(&mut self, address: u64) -> u64;

    /// Copies the start of an object, so that its fields take one read together. `bytes` is less
    /// than [`OBJECT_BYTES`].
    fn fetch(&mut self, address: u64, bytes: u16) -> bool;

    /// The bytes of the fetched object from `offset` to the end of their word.
    fn field(&mut self, offset: u16) -> u64;

    /// What this walk has last [remembered](Self::remember) of the object at `address`, or 0. The
    /// frames of a stack share few classes and files, and an object that a frame uses isn't freed.
    fn recall(&mut self, _address: u64) -> u64 {
        0
    }

    /// Keeps a value for [`Self::recall`], if the reader has room for such.
    fn remember(&mut self, _address: u64, _value: u64) {}
}

/// The room for the object of [`Reader::fetch`].
pub const OBJECT_BYTES: usize = 512;

/// The room for a runtime's own layout.
const LAYOUT_WORDS: usize = 23;

/// A process's runtime, and where that runtime keeps its threads and frames. All zeros means none.
///
/// Only the runtime's own code reads the layout, so the maps don't change with each new runtime.
#[derive(Clone, Copy, PartialEq, Pod, Zeroable)]
#[repr(C)]
pub struct RuntimeLayout {
    kind: u32,
    reserved: u32,
    words: [u64; LAYOUT_WORDS],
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

    /// Whether it is this runtime's.
    #[inline(always)]
    pub const fn is(&self, kind: RuntimeKind) -> bool {
        self.kind == kind as u32
    }

    /// The layout that [`Self::new`] was given.
    #[inline(always)]
    pub fn get<T: Pod>(&self) -> &T {
        const { assert!(size_of::<T>() <= size_of::<[u64; LAYOUT_WORDS]>() && align_of::<T>() == 8) };
        // A cast from words needs no check of the address's alignment, which BPF doesn't allow.
        &bytemuck::cast_slice(&self.words[..size_of::<T>() / 8])[0]
    }
}
