//! How a raw event is written into `perf_event_attr`.

/// The fields of `perf_event_attr` that select a raw event of the core's PMU.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Encoding {
    /// The event's number, with its masks and flags.
    pub config: u64,
    /// The value of an extra register, which Intel's off-core, load-latency and front-end events
    /// need. It is 0 for the others.
    pub config1: u64,
}

impl From<u64> for Encoding {
    fn from(config: u64) -> Self {
        Self { config, config1: 0 }
    }
}

/// The `config` of an x86 core event, as Intel and AMD both lay it out.
///
/// `umask` chooses among the event's conditions. With a `cmask` other than 0, the counter counts
/// the cycles in which the event occurred at least that often. AMD's event numbers have 12 bits,
/// whose upper four go to bits 32 to 35.
pub const fn x86(event: u64, umask: u64, cmask: u64) -> u64 {
    (event & 0xff) | (event >> 8 << 32) | (umask << 8) | (cmask << 24)
}

/// The bit of an x86 `config` that counts the starts of a condition and not its cycles.
pub const EDGE: u64 = 1 << 18;
/// The bit of an Intel `config` that counts for both hardware threads of the core.
pub const ANY_THREAD: u64 = 1 << 21;
/// The bit of an x86 `config` that counts the cycles below the counter mask instead.
pub const INVERT: u64 = 1 << 23;
/// Where an Intel `config` has the second byte of the unit mask.
pub const UMASK_EXTENSION_SHIFT: u32 = 40;
