//! What a table's columns hold, as told from their names and their first cells.

use anyhow::{Result, bail, ensure};
use palpatine_profile::Event;

use super::layout::{Layout, is_mostly_numbers};
use crate::counters::numbers::Decimal;

/// Words in the name of a column that holds a ratio or a state.
const LEVEL_WORDS: [&str; 17] = [
    "ipc",
    "cpi",
    "ratio",
    "rate",
    "mpki",
    "per",
    "ghz",
    "utilized",
    "utilization",
    "bound",
    "percent",
    "power",
    "watts",
    "temp",
    "temperature",
    "freq",
    "mhz",
];
/// Intel's events that count slots, although they have one of [`LEVEL_WORDS`].
const SLOT_EVENTS: [&str; 3] = ["topdown-fe-bound", "topdown-be-bound", "topdown-mem-bound"];

/// The column with the end of each row's interval.
#[derive(Clone, Copy)]
pub struct TimeColumn {
    pub index: usize,
    pub units_per_second: f64,
}

/// The role of each column that has a name. Columns are given by their index in a row.
pub struct Columns {
    pub time: Option<TimeColumn>,
    /// The columns of numbers, each of which becomes a counter.
    pub counters: Vec<usize>,
    /// The columns of text, such as notes.
    pub ignored: Vec<usize>,
    /// `None` if nothing in the first rows tells.
    pub decimal: Option<Decimal>,
}

impl Columns {
    /// Fails if there is no counter, or two columns have one name.
    pub fn of(layout: &Layout) -> Result<Self> {
        let names = layout.names();
        let time = names.iter().enumerate().find_map(|(index, name)| {
            Some(TimeColumn { index, units_per_second: time_units_per_second(name)? })
        });
        let time_index = time.map(|time| time.index);
        let (counters, ignored): (Vec<usize>, Vec<usize>) = (0..names.len())
            .filter(|index| !names[*index].is_empty() && Some(*index) != time_index)
            .partition(|index| is_mostly_numbers(layout.cells(*index)));
        ensure!(!counters.is_empty(), "the table has no column of counts");
        for &index in &counters {
            if names[..index].contains(&names[index]) {
                bail!("two columns are named `{}`; rename one", names[index]);
            }
        }
        let decimal = layout.decimal(counters.iter().copied().chain(time_index));
        Ok(Self { time, counters, ignored, decimal })
    }
}

/// For the name of a time column, such as `time` or `Elapsed (ms)`, how many of its units make a
/// second.
fn time_units_per_second(name: &str) -> Option<f64> {
    let letters = name.chars().filter(|c| c.is_alphabetic()).collect::<String>().to_lowercase();
    let words = ["timestamp", "time", "elapsed", "seconds"];
    match words.iter().find_map(|word| letters.strip_prefix(word))? {
        "" | "s" | "sec" | "seconds" | "time" => Some(1.0),
        "ms" | "msec" => Some(1e3),
        "us" | "µs" | "usec" => Some(1e6),
        "ns" => Some(1e9),
        _ => None,
    }
}

/// The counter for a column with this name.
pub fn event(name: &str) -> Event {
    if is_level(name) { Event::level(name) } else { Event::new(name) }
}

/// Whether a column holds a ratio, which is averaged, and not a count, which is added up.
fn is_level(name: &str) -> bool {
    let name = name.to_ascii_lowercase();
    if SLOT_EVENTS.iter().any(|event| name.ends_with(event)) {
        return false;
    }
    let mut words = name.split(|c: char| !c.is_ascii_alphanumeric());
    name.contains('%') || words.any(|word| LEVEL_WORDS.contains(&word))
}
