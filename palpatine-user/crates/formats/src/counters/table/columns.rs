//! What a table's columns hold, as told from their names and their first cells.

use anyhow::{Result, bail, ensure};
use palpatine_profile::{Event, position_or_push};

use super::cell;
use super::header::{Heading, headings};
use super::layout::{Layout, is_mostly_numbers};
use super::units::{events_in, seconds_in, seconds_in_time_column};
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
    pub unit_seconds: f64,
}

impl TimeColumn {
    fn among(headings: &[Heading]) -> Result<Option<Self>> {
        for (index, heading) in headings.iter().enumerate() {
            if let Some(of_name) = seconds_in_time_column(&heading.name) {
                return Ok(Some(Self {
                    index,
                    unit_seconds: stated_seconds(heading)?.unwrap_or(of_name),
                }));
            }
        }
        Ok(None)
    }
}

/// The seconds in the unit that the row of units gives a column of time.
fn stated_seconds(Heading { name, unit, .. }: &Heading) -> Result<Option<f64>> {
    let seconds = seconds_in(unit);
    ensure!(
        seconds.is_some() || unit.is_empty(),
        "`{name}` has the unknown unit `{unit}`; write s, ms, us or ns"
    );
    Ok(seconds)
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
    /// What was assumed or passed over in the header.
    pub warnings: Vec<String>,
}

impl Columns {
    /// Fails if there is no counter, or two columns have one name.
    pub fn of(layout: &Layout) -> Result<Self> {
        let mut warnings = Vec::new();
        let headings = headings(layout, &mut warnings)?;
        let time = TimeColumn::among(&headings)?;
        let time_index = time.map(|time| time.index);
        let (numeric, ignored): (Vec<usize>, Vec<usize>) = (0..headings.len())
            .filter(|index| !headings[*index].name.is_empty() && Some(*index) != time_index)
            .partition(|index| is_mostly_numbers(layout.cells(*index)));
        ensure!(!numeric.is_empty(), "the table has no column of counts");
        let decimal = layout.decimal(numeric.iter().copied().chain(time_index));
        let mut columns = Self {
            headings,
            time,
            counters: Vec::new(),
            places: Vec::new(),
            ignored,
            decimal,
            warnings,
        };
        for index in numeric {
            columns.add_counter(index, layout)?;
        }
        Ok(columns)
    }

    fn add_counter(&mut self, index: usize, layout: &Layout) -> Result<()> {
        let heading @ Heading { name, unit, place } = &self.headings[index];
        let counter = position_or_push(&mut self.counters, |e| e.name == *name, || event(name));
        let new_place = || Place { name: place.clone(), columns: Vec::new() };
        let place = position_or_push(&mut self.places, |known| known.name == *place, new_place);
        let columns = &mut self.places[place].columns;
        if columns.iter().any(|column| column.counter == counter) {
            bail!(
                "two columns are named `{name}`; rename one, and if there are two header rows, join them"
            );
        }
        let factor = if !self.counters[counter].is_time() {
            events_in(unit).unwrap_or(1.0)
        } else if let Some(seconds) = stated_seconds(heading)? {
            (seconds * 1e9).round()
        } else if is_like_milliseconds(layout.cells(index), self.decimal) {
            self.warnings.push(format!("`{name}` has fractions, and so is read as milliseconds"));
            1e6
        } else {
            1.0
        };
        columns.push(CounterColumn { index, counter, factor });
        Ok(())
    }
}

/// Whether a clock without a unit is as perf prints it: nanoseconds are whole, and far more.
fn is_like_milliseconds<'a>(
    cells: impl Iterator<Item = &'a str>,
    decimal: Option<Decimal>,
) -> bool {
    const MOST_MILLISECONDS: f64 = 1e6;
    let values: Vec<f64> =
        cells.filter_map(|text| cell::parse(text.as_bytes(), decimal).ok()?).collect();
    values.iter().any(|value| value.fract() != 0.0)
        && values.iter().all(|value| *value < MOST_MILLISECONDS)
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
