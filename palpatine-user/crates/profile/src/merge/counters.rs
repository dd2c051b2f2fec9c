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

    /// Whether the counter had to wait for its turn on the PMU.
    pub fn takes_turns(&self, rows: usize) -> bool {
        let has_waited =
            |reading: Reading| reading.gap == Gap::None && reading.running < reading.enabled;
        self.is_incomplete()
            && self
                .readings
                .is_some_and(|(column, _)| (0..rows).any(|row| has_waited(column.get(row))))
    }

    /// A row's reading. A gap is estimated here, once, from the source that has it: the other
    /// sources may run at any pace.
    pub fn get(&self, row: usize) -> Reading {
        let Some((column, total)) = self.readings else { return self.lacking };
        let reading = column.get(row);
        if reading.gap == Gap::Open { total.estimate(reading).unwrap_or(reading) } else { reading }
    }
}

/// Which readings of one counter get times, so that those of sources with other intervals can be weighed
/// against each other. Only a level and a counter with gaps need them, and they take twice the room of the
/// values.
#[derive(Clone, Copy, PartialEq)]
pub enum Timing {
    None,
    All,
    /// For a counter that takes turns. Its blanks are in rows that were made for other counters, and with
    /// times they would claim that it had counted all through those.
    AllButBlanks,
}

impl Timing {
    /// The reading of a row that lasts `length` nanoseconds.
    pub fn apply(self, reading: Reading, length: u64) -> Reading {
        match self {
            Self::None => reading,
            Self::AllButBlanks if reading == Reading::default() => reading,
            Self::All | Self::AllButBlanks => reading.timed(length),
        }
    }

    /// Applies it to the readings that a counter has so far.
    pub fn apply_to_all(self, data: &mut Data, counter: usize) {
        for row in 0..data.row_count() {
            let reading =
                self.apply(data.columns[counter].get(row), data.row_interval(row).length());
            data.columns[counter].set(row, reading);
        }
    }
}
