//! The units of pprof's values. The format leaves them open, and these are the spellings that
//! `go tool pprof` converts.

const NANOSECONDS: &str = "nanoseconds";
const BYTES: &str = "bytes";

/// A file's unit, as a multiple of the one that profiles use.
#[derive(Clone, Copy, PartialEq, Debug)]
pub struct Unit<'a> {
    pub base: &'a str,
    pub factor: u64,
}

impl<'a> Unit<'a> {
    /// A unit that is neither a time nor a size stays as it is.
    pub fn parse(name: &'a str) -> Self {
        let lower = name.to_lowercase();
        // The last letter of `ms` is no plural.
        let is_word = lower.chars().count() > 2;
        let singular = lower.strip_suffix('s').filter(|_| is_word).unwrap_or(&lower);
        let (base, factor) = match singular {
            "ns" | "nsec" | "nanosecond" => (NANOSECONDS, 1),
            "us" | "µs" | "μs" | "usec" | "microsecond" => (NANOSECONDS, 1_000),
            "ms" | "msec" | "millisecond" => (NANOSECONDS, 1_000_000),
            "s" | "sec" | "second" => (NANOSECONDS, 1_000_000_000),
            "min" | "minute" => (NANOSECONDS, 60_000_000_000),
            "hr" | "hour" => (NANOSECONDS, 3_600_000_000_000),
            "b" | "byte" => (BYTES, 1),
            "kb" | "kib" | "kbyte" | "kilobyte" => (BYTES, 1 << 10),
            "mb" | "mib" | "mbyte" | "megabyte" => (BYTES, 1 << 20),
            "gb" | "gib" | "gbyte" | "gigabyte" => (BYTES, 1 << 30),
            "tb" | "tib" | "tbyte" | "terabyte" => (BYTES, 1 << 40),
            _ => (name, 1),
        };
        Self { base, factor }
    }

    /// Whether it measures a time or a size, and so is no number of samples.
    pub fn is_measure(self) -> bool {
        matches!(self.base, NANOSECONDS | BYTES)
    }

    /// A value in the base unit. A negative one becomes 0.
    pub fn convert(self, value: i64) -> u64 {
        (value.max(0) as u64).saturating_mul(self.factor)
    }
}
