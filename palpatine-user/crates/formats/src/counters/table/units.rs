//! The units that a table gives its columns, in their names or in a row of their own.

/// The units that leave a count as it is, in lower case.
const PLAIN: [&str; 16] = [
    "", "count", "counts", "events", "#", "%", "-", "ratio", "hz", "mhz", "ghz", "w", "j",
    "joules", "bytes", "mib",
];

/// The seconds in a unit of time.
pub fn seconds_in(unit: &str) -> Option<f64> {
    Some(match unit.to_lowercase().as_str() {
        "h" | "hour" | "hours" => 3600.0,
        "min" | "mins" | "minute" | "minutes" => 60.0,
        "s" | "sec" | "secs" | "second" | "seconds" => 1.0,
        "ms" | "msec" | "msecs" | "millisecond" | "milliseconds" => 1e-3,
        "us" | "µs" | "μs" | "usec" | "microsecond" | "microseconds" => 1e-6,
        "ns" | "nsec" | "nanosecond" | "nanoseconds" => 1e-9,
        _ => return None,
    })
}

/// How many events one of a unit is, if the unit is a number's word.
pub fn events_in(unit: &str) -> Option<f64> {
    Some(match unit {
        "k" | "K" | "thousand" | "thousands" | "Thousands" => 1e3,
        "M" | "million" | "millions" | "Millions" => 1e6,
        "G" | "billion" | "billions" | "Billions" => 1e9,
        _ => return None,
    })
}

pub fn is_unit(cell: &str) -> bool {
    let is_plain = PLAIN.contains(&&*cell.to_lowercase());
    is_plain || cell.starts_with(['[', '(']) || seconds_in(cell).or(events_in(cell)).is_some()
}

/// For the name of a time column, such as `time` or `Elapsed (ms)`, the seconds in its unit.
pub fn seconds_in_time_column(name: &str) -> Option<f64> {
    let letters = name.chars().filter(|c| c.is_alphabetic()).collect::<String>().to_lowercase();
    let words = ["timestamp", "time", "elapsed", "seconds"];
    match words.iter().find_map(|word| letters.strip_prefix(word))? {
        "" | "time" => Some(1.0),
        unit => seconds_in(unit.strip_prefix("time").unwrap_or(unit)),
    }
}
