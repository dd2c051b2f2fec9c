//! The table that `stat -I` prints while it counts.

use palpatine_analysis::metrics::Metrics;
use palpatine_profile::text::clean;
use palpatine_profile::{Data, Event, Meta, Overlaps};

use crate::view::grid::MISSING;
use crate::view::quantities::{amount, metric, seconds};

/// The header is repeated after this many lines, so that it doesn't scroll out of sight for long.
const LINES_PER_HEADER: usize = 40;
/// The least width of a column. Later values aren't known yet, so only a title can widen it.
const NARROWEST_COLUMN: usize = 8;
const COLUMN_GAP: usize = 2;

/// A table with a line for each interval, and a column for each counter and metric.
pub struct LiveTable {
    counters: Vec<Event>,
    metrics: Metrics,
    /// The intervals that have been shown so far.
    shown: usize,
}

/// One figure of an interval, and the title of its column.
struct Cell<'a> {
    title: &'a str,
    /// `None` if the interval has no such figure.
    value: Option<String>,
}

impl LiveTable {
    pub fn new(meta: &Meta) -> Self {
        let metrics = Metrics::new(meta, &meta.counters);
        Self { counters: meta.counters.clone(), metrics, shown: 0 }
    }

    /// The line for the one row of `data`, after a header if that is due.
    pub fn next_lines(&mut self, data: &Data) -> String {
        let cells = self.cells(data);
        let mut lines = String::new();
        if self.shown.is_multiple_of(LINES_PER_HEADER) {
            lines += &line(&cells, |cell| cell.title);
        }
        lines += &line(&cells, |cell| cell.value.as_deref().unwrap_or(MISSING));
        self.shown += 1;
        lines
    }

    fn cells(&self, data: &Data) -> Vec<Cell<'_>> {
        let span = data.row_interval(0);
        let totals = data.totals(0..1);
        let end = format!("{:.3}", seconds(span.end));
        let mut cells = vec![Cell { title: "time s", value: Some(end) }];
        for (counter, total) in self.counters.iter().zip(&totals) {
            let value = total.value().map(|count| amount(counter, count));
            cells.push(Cell { title: &counter.name, value });
        }
        let values = self.metrics.of_totals(&totals, &Overlaps::default(), span.length());
        for known in self.metrics.known().filter(|known| !known.is_top_down_detail()) {
            let value = values.get(&known.name).map(|value| metric(known, value));
            cells.push(Cell { title: &known.label, value });
        }
        cells
    }
}

/// One line, with the `text` of each cell at the right edge of its column.
fn line<'a>(cells: &'a [Cell], text: impl Fn(&'a Cell) -> &'a str) -> String {
    let mut line = String::new();
    for cell in cells {
        let width = cell.title.chars().count().max(NARROWEST_COLUMN) + COLUMN_GAP;
        line += &format!("{:>width$}", clean(text(cell)));
    }
    line + "\n"
}
