//! Puts the events and the counter readings of several sources together.

use crate::{Column, Data, Event, Gap, Reading, Total};

/// Where each of a part's `events` is among the `known` ones, to which new ones are added. Two
/// names of one event stay apart only where one source has both.
pub fn positions_in(known: &mut Vec<Event>, events: &[Event]) -> Vec<usize> {
    let by_name =
        |event: &Event| known.iter().position(|e| e.name == event.name && e.unit == event.unit);
    let named: Vec<Option<usize>> = events.iter().map(by_name).collect();
    let mut positions = Vec::new();
    for (event, named_at) in events.iter().zip(&named) {
        let is_free = |index: &usize| !named.contains(&Some(*index)) && !positions.contains(index);
        let same = || (0..known.len()).filter(is_free).find(|index| known[*index].is_same(event));
        positions.push(named_at.or_else(same).unwrap_or_else(|| {
            known.push(event.clone());
            known.len() - 1
        }));
    }
    positions
}

/// The readings that one part has for one of the whole's counters.
pub struct PartColumn<'a> {
    /// `None` if the part lacks the counter.
    readings: Option<(&'a Column, Total)>,
    /// The reading of each row if it does.
    lacking: Reading,
}

/// The reading of a counter in a source that lacks it. One rank counts the sockets for all the
/// others on its node, so nothing is to be estimated for those.
pub fn lacking(counter: &Event) -> Reading {
    if counter.is_for_sockets() { Reading::default() } else { Reading::UNKNOWN }
}

impl<'a> PartColumn<'a> {
    pub fn new(part: &'a Data, counter: &Event, column: Option<usize>) -> Self {
        let column = column.and_then(|index| part.columns.get(index));
        let readings = column.map(|column| (column, column.total(0..part.row_count())));
        Self { readings, lacking: lacking(counter) }
    }

    /// Whether the counter didn't count all the time.
    pub fn is_incomplete(&self) -> bool {
        match self.readings {
            Some((_, total)) => total.coverage() < 1.0,
            None => self.lacking.gap != Gap::None,
        }
    }

    /// What the first `rows` show of the counter's turns.
    pub fn turns(&self, rows: usize) -> Option<Turns> {
        Turns::of(self.readings?.0, rows)
    }

    /// A row's reading. A gap is estimated here, once, from the source that has it: the other
    /// sources may run at any pace.
    pub fn get(&self, row: usize) -> Reading {
        let Some((column, total)) = self.readings else { return self.lacking };
        let reading = column.get(row);
        if reading.gap == Gap::Open { total.estimate(reading).unwrap_or(reading) } else { reading }
    }
}

/// The share of the time that a counter has had on the PMU, leaving out its gaps.
///
/// A blank reading is in a row that was made for other counters. It has had the same share, and with the
/// times of its whole interval it would raise the counter's coverage.
#[derive(Clone, Copy)]
pub struct Turns(f64);

impl Turns {
    pub const ALL: Self = Self(1.0);

    /// `None` if the column's first `rows` have only blanks and gaps.
    pub fn of(column: &Column, rows: usize) -> Option<Self> {
        let is_count = |reading: &Reading| {
            reading.running != 0 || reading.enabled == 0 && reading.value != 0.0
        };
        let mut counts = (0..rows).map(|row| column.get(row)).filter(is_count).peekable();
        counts.peek()?;
        let mut total = Total::default();
        counts.for_each(|reading| total += reading);
        Some(Self(total.coverage()))
    }

    /// Gives a reading without times those of an interval of `length` nanoseconds.
    pub fn timed(self, reading: Reading, length: u64) -> Reading {
        let timed = reading.timed(length);
        if reading == Reading::default() {
            Reading { running: timed.part(self.0).running, ..timed }
        } else {
            timed
        }
    }

    /// Gives times to all readings of one counter, so that those of sources with other intervals can be
    /// weighed against each other.
    pub fn add_times(self, data: &mut Data, counter: usize) {
        for row in 0..data.row_count() {
            let reading =
                self.timed(data.columns[counter].get(row), data.row_interval(row).length());
            data.columns[counter].set(row, reading);
        }
    }
}
