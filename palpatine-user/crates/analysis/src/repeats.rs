//! The mean and the spread of counts over repeated runs of a command.

use palpatine_profile::statistics::mean_and_deviation;
use palpatine_profile::{Column, Data, Interval, Owner, Reading};

/// How far repeated runs differ. Each figure is a standard deviation, which takes two runs.
pub struct Spread {
    /// How many runs there were.
    pub runs: usize,
    /// Of the runs' durations, in nanoseconds.
    pub duration: Option<f64>,
    /// Of each counter, among the runs that counted it.
    pub counters: Vec<Option<f64>>,
}

/// The average of several runs.
pub struct MeanRun {
    /// A single row with each counter's mean, over an interval of the mean duration.
    pub data: Data,
    /// How far the runs are from that row.
    pub spread: Spread,
}

impl MeanRun {
    /// Averages data that has one row for each run.
    ///
    /// A counter's mean covers only the runs that counted it, so runs may count different events.
    pub fn of(runs: &Data) -> Self {
        let count = runs.row_count();
        let lengths: Vec<f64> =
            (0..count).map(|run| runs.row_interval(run).length() as f64).collect();
        let duration = mean_and_deviation(&lengths).unwrap_or_default();

        let mut data = Data::new(runs.columns.len());
        let interval = data.intervals.push(Interval { start: 0, end: duration.mean as u64 });
        let row = data.push_row(interval, Owner::WHOLE_TARGET);
        let mut deviations = Vec::new();
        for (of_runs, column) in runs.columns.iter().zip(&mut data.columns) {
            let (mean, deviation) = mean_reading(&known_readings(of_runs, count));
            column.set(row, mean);
            deviations.push(deviation);
        }
        let spread = Spread { runs: count, duration: duration.deviation, counters: deviations };
        Self { data, spread }
    }
}

/// A counter's readings in those of the runs in which it counted.
fn known_readings(column: &Column, runs: usize) -> Vec<Reading> {
    let totals = (0..runs).map(|run| column.total(run..run + 1));
    totals.filter(|total| total.value().is_some()).map(|total| total.reading()).collect()
}

/// The mean of the readings' values and times, and the standard deviation of the values.
fn mean_reading(readings: &[Reading]) -> (Reading, Option<f64>) {
    let values: Vec<f64> = readings.iter().map(|reading| reading.value).collect();
    let Some(value) = mean_and_deviation(&values) else { return (Reading::UNKNOWN, None) };
    let count = readings.len() as u64;
    let enabled = readings.iter().map(|reading| reading.enabled).sum::<u64>() / count;
    let running = readings.iter().map(|reading| reading.running).sum::<u64>() / count;
    (Reading::new(value.mean, enabled, running), value.deviation)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_run_that_missed_a_counter_is_left_out_of_its_mean() {
        let mut runs = Data::new(2);
        let readings = [Reading::exact(10.0), Reading::UNKNOWN, Reading::exact(30.0)];
        for (end, reading) in [100, 200, 300].into_iter().zip(readings) {
            let interval = runs.intervals.push(Interval { start: 0, end });
            let row = runs.push_row(interval, Owner::WHOLE_TARGET);
            runs.columns[0].set(row, reading);
            runs.columns[1].set(row, Reading::UNKNOWN);
        }
        let MeanRun { data, spread } = MeanRun::of(&runs);
        assert_eq!(data.row_interval(0).length(), 200);
        assert_eq!(data.columns[0].get(0), Reading::exact(20.0));
        assert_eq!(data.columns[1].get(0), Reading::UNKNOWN);
        assert_eq!(spread.duration, Some(100.0));
        assert_eq!(spread.counters, [Some(200f64.sqrt()), None]);
    }
}
