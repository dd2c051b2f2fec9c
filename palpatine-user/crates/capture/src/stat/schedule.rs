//! When counters are read, and the form in which each reading is delivered.

use palpatine_profile::{Data, Interval, Owner, Reading};

/// When a run's counters are read. Times are in nanoseconds.
#[derive(Clone, Copy)]
pub struct Schedule {
    /// The time between readings. Without it there is one reading, at the end.
    pub interval: Option<u64>,
    /// When counting stops, if the target is still running by then.
    pub duration: Option<u64>,
}

/// Data with a single row, for the whole target, and a column for each reading.
pub(super) fn single_row(span: Interval, readings: impl ExactSizeIterator<Item = Reading>) -> Data {
    let mut data = Data::new(readings.len());
    let interval = data.intervals.push(span);
    let row = data.push_row(interval, Owner::WHOLE_TARGET);
    for (column, reading) in data.columns.iter_mut().zip(readings) {
        column.set(row, reading);
    }
    data
}
