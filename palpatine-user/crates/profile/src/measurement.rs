//! What a recording knows of its hot loops beyond their samples, and of the core that ran them.
//!
//! All of it is derived from sampled registers. None of it is a register's value or an address.
//! These types are stored as they are, so their tags are part of the recording format.

use prost::{Enumeration, Message};

/// What was measured of one function in one process, over one stretch of time.
///
/// Offsets count from the function's first instruction. Whatever couldn't be measured is `None`.
#[derive(Clone, PartialEq, Message)]
pub struct Measurement {
    /// The process.
    #[prost(uint32, tag = "1")]
    pub pid: u32,
    /// The time of its last snapshot. It stands for the time since the function's last measurement.
    #[prost(uint64, tag = "2")]
    pub end_ns: u64,
    /// The loops that had enough snapshots.
    #[prost(message, repeated, tag = "3")]
    pub loops: Vec<MeasuredLoop>,
    /// The names of the objects that `waits` refer to.
    #[prost(string, repeated, tag = "4")]
    pub objects: Vec<String>,
    /// All its snapshots, by their instruction and the object that they waited for.
    #[prost(message, repeated, tag = "5")]
    pub waits: Vec<Wait>,
    /// The stores to cache lines that other threads wrote at the same time.
    #[prost(message, repeated, tag = "6")]
    pub shared_stores: Vec<SharedStore>,
    /// The compiler and its flags for speed, as `DW_AT_producer` has them. Empty if they are unknown.
    #[prost(string, tag = "7")]
    pub producer: String,
    /// Its process's label `source`, if several files were merged. Those of two hosts may share a pid.
    #[prost(string, tag = "8")]
    pub source: String,
}

impl Measurement {
    /// What tells its process from all others.
    pub(crate) fn process(&self) -> (u32, &str) {
        (self.pid, &self.source)
    }
}

/// One loop. Iterations are those of the source, of which the compiler may have joined several.
#[derive(Clone, PartialEq, Message)]
pub struct MeasuredLoop {
    /// The offset of the instruction that its iterations start with.
    #[prost(uint32, tag = "1")]
    pub head: u32,
    /// The iterations that one turn of the machine code does, by unrolling and with vectors.
    /// It is 0 if that is unknown.
    #[prost(uint32, tag = "2")]
    pub iterations_per_turn: u32,
    /// The iterations of the pass that a typical sample is in.
    #[prost(double, optional, tag = "3")]
    pub trip_count: Option<f64>,
    /// The iterations of one thread in a second of the loop's own time.
    #[prost(double, optional, tag = "4")]
    pub rate: Option<f64>,
    /// The bytes of the cache lines that its nest touches.
    #[prost(double, optional, tag = "5")]
    pub footprint: Option<f64>,
    /// Its loads and stores, other than of local variables.
    #[prost(message, repeated, tag = "6")]
    pub accesses: Vec<MeasuredAccess>,
}

/// One load or store of a loop.
#[derive(Clone, PartialEq, Message)]
pub struct MeasuredAccess {
    /// The offset of its instruction.
    #[prost(uint32, tag = "1")]
    pub offset: u32,
    /// The bytes that it moves by in an iteration, if that is constant.
    #[prost(sint64, optional, tag = "2")]
    pub stride: Option<i64>,
    /// Its stride in each loop around its own, from the inside out, as far as they are constant.
    #[prost(sint64, repeated, tag = "3")]
    pub outer_strides: Vec<i64>,
    /// The bytes that the loop touches before this access comes back to a cache line. They decide
    /// which cache it is served from.
    #[prost(double, optional, tag = "4")]
    pub reuse_distance: Option<f64>,
    /// Accesses with the same number go through the same cache lines.
    #[prost(uint32, tag = "5")]
    pub stream: u32,
    /// The object that it goes to most often, or empty if that is unknown.
    #[prost(string, tag = "6")]
    pub object: String,
}

/// Snapshots that were at one instruction, and waited for one object.
#[derive(Clone, Copy, PartialEq, Message)]
pub struct Wait {
    /// The offset that their samples point at.
    #[prost(uint32, tag = "1")]
    pub offset: u32,
    /// An index of [`Measurement::objects`]. `None` if they didn't wait for a load or a store.
    #[prost(uint32, optional, tag = "2")]
    pub object: Option<u32>,
    /// How many they are.
    #[prost(uint32, tag = "3")]
    pub snapshots: u32,
}

/// How threads share a cache line that they write.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Enumeration)]
#[repr(i32)]
pub enum Sharing {
    /// Each writes its own words of it.
    False = 0,
    /// They write the same word.
    Contention = 1,
}

/// A store to a cache line that a thread on another CPU wrote at the same time.
#[derive(Clone, PartialEq, Message)]
pub struct SharedStore {
    /// The offset of its instruction.
    #[prost(uint32, tag = "1")]
    pub offset: u32,
    /// A [`Sharing`]; the method of the same name gives it as one.
    #[prost(enumeration = "Sharing", tag = "2")]
    pub sharing: i32,
    /// The most threads that wrote one line.
    #[prost(uint32, tag = "3")]
    pub threads: u32,
    /// The bytes between the two nearest words that different threads wrote.
    #[prost(uint32, tag = "4")]
    pub distance: u32,
    /// The object that holds the line, or empty if that is unknown.
    #[prost(string, tag = "5")]
    pub object: String,
}

/// The core that a recording's loops ran on.
#[derive(Clone, PartialEq, Message)]
pub struct Machine {
    /// Its design, as the label `cpu_id` has it.
    #[prost(string, tag = "1")]
    pub cpu_id: String,
    /// The width of its widest vectors that compilers use by default.
    #[prost(uint32, tag = "2")]
    pub vector_bytes: u32,
    /// The sizes of its data caches, from the first level on.
    #[prost(uint64, repeated, tag = "3")]
    pub caches: Vec<u64>,
    /// `None` if they hadn't been measured, and couldn't be without disturbing the target.
    #[prost(message, optional, tag = "4")]
    pub ceilings: Option<CoreCeilings>,
}

/// The most that one core did, with nothing else to do.
#[derive(Clone, PartialEq, Message)]
pub struct CoreCeilings {
    /// Its clock.
    #[prost(double, tag = "1")]
    pub ghz: f64,
    /// The latency of an addition in double precision.
    #[prost(double, tag = "2")]
    pub add_cycles: f64,
    /// The latency of a division in double precision.
    #[prost(double, tag = "3")]
    pub divide_cycles: f64,
    /// Double-precision operations with its widest vectors, in 10^9 a second.
    #[prost(double, tag = "4")]
    pub gflops: f64,
    /// By rising size.
    #[prost(message, repeated, tag = "5")]
    pub bandwidths: Vec<Bandwidth>,
}

impl CoreCeilings {
    /// Whether all of them are positive numbers, as those of a damaged file may not be.
    pub fn is_plausible(&self) -> bool {
        let bandwidths = self.bandwidths.iter().map(|level| level.gb_per_s);
        let mut figures =
            bandwidths.chain([self.ghz, self.add_cycles, self.divide_cycles, self.gflops]);
        !self.bandwidths.is_empty() && figures.all(|figure| figure.is_finite() && figure > 0.0)
    }
}

/// How fast one core reads an array over and over.
#[derive(Clone, Copy, PartialEq, Message)]
pub struct Bandwidth {
    /// The array's size.
    #[prost(uint64, tag = "1")]
    pub bytes: u64,
    /// In 10^9 bytes a second.
    #[prost(double, tag = "2")]
    pub gb_per_s: f64,
}
