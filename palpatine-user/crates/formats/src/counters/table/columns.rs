//! What a table's columns hold, as told from their names and their first cells.

use anyhow::{Result, bail, ensure};
use palpatine_profile::{Event, position_or_push};

use super::header::{Heading, headings};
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

/// A column of numbers.
pub struct CounterColumn {
    pub index: usize,
    /// Its position in [`Columns::counters`].
    pub counter: usize,
    /// What its numbers are multiplied by to be in the counter's unit.
    pub factor: f64,
}

/// The columns of one CPU or rank, or of the whole target if the name is empty.
pub struct Place {
    pub name: String,
    pub columns: Vec<CounterColumn>,
}

/// The role of each column that has a name. Columns are given by their index in a row.
pub struct Columns {
    pub headings: Vec<Heading>,
    pub time: Option<TimeColumn>,
    pub counters: Vec<Event>,
    pub places: Vec<Place>,
    /// The columns of text, such as notes.
    pub ignored: Vec<usize>,
    /// `None` if nothing in the first rows tells.
    pub decimal: Option<Decimal>,
}

impl Columns {
    /// Fails if there is no counter, or two columns have one name.
    pub fn of(layout: &Layout) -> Result<Self> {
        let headings = headings(layout)?;
        let time = headings.iter().enumerate().find_map(|(index, Heading { name, unit, .. })| {
            let of_name = time_units_per_second(name)?;
            let units_per_second = units_per_second(unit).filter(|_| of_name == 1.0);
            Some(TimeColumn { index, units_per_second: units_per_second.unwrap_or(of_name) })
        });
        let time_index = time.map(|time| time.index);
        let (numeric, ignored): (Vec<usize>, Vec<usize>) = (0..headings.len())
            .filter(|index| !headings[*index].name.is_empty() && Some(*index) != time_index)
            .partition(|index| is_mostly_numbers(layout.cells(*index)));
        ensure!(!numeric.is_empty(), "the table has no column of counts");
        let decimal = layout.decimal(numeric.iter().copied().chain(time_index));
        let mut columns =
            Self { headings, time, counters: Vec::new(), places: Vec::new(), ignored, decimal };
        for index in numeric {
            columns.add_counter(index)?;
        }
        Ok(columns)
    }

    fn add_counter(&mut self, index: usize) -> Result<()> {
        let Heading { name, unit, place } = &self.headings[index];
        let counter = position_or_push(&mut self.counters, |e| e.name == *name, || event(name));
        let new_place = || Place { name: place.clone(), columns: Vec::new() };
        let place = position_or_push(&mut self.places, |known| known.name == *place, new_place);
        let columns = &mut self.places[place].columns;
        if columns.iter().any(|column| column.counter == counter) {
            bail!(
                "two columns are named `{name}`; rename one, and if there are two header rows, join them"
            );
        }
        let of_clock = units_per_second(unit).filter(|_| self.counters[counter].is_time());
        let factor = of_clock.map_or(1.0, |units| 1e9 / units);
        columns.push(CounterColumn { index, counter, factor });
        Ok(())
    }
}

/// For the name of a time column, such as `time` or `Elapsed (ms)`, how many of its units make a
/// second.
pub fn time_units_per_second(name: &str) -> Option<f64> {
    let letters = name.chars().filter(|c| c.is_alphabetic()).collect::<String>().to_lowercase();
    let words = ["timestamp", "time", "elapsed", "seconds"];
    match words.iter().find_map(|word| letters.strip_prefix(word))? {
        "" | "time" => Some(1.0),
        unit => units_per_second(unit),
    }
}

fn units_per_second(unit: &str) -> Option<f64> {
    match unit {
        "s" | "sec" | "seconds" => Some(1.0),
        "ms" | "msec" => Some(1e3),
        "us" | "µs" | "usec" => Some(1e6),
        "ns" => Some(1e9),
        _ => None,
    }
}

/// The counter for a column with this name.
fn event(name: &str) -> Event {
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
