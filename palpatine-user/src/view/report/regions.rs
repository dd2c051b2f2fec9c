//! The regions that the program named.

use std::io::{self, Write};

use palpatine_analysis::metrics::value_of;
use palpatine_analysis::table::{By, Row, Table};
use palpatine_profile::units::{count, percent, significant};
use palpatine_profile::{Profile, VISITS, find_event};
use serde_json::{Value, json};

use super::Report;
use crate::view::grid::{Grid, Kind};
use crate::view::quantities::{amount, counters_json, metrics_json};
use crate::view::text::Screen;

/// Each region with those inside it, in the order of their paths.
pub fn rows(profile: &Profile) -> Vec<Row> {
    if !profile.threads.iter().any(|thread| thread.labels.contains_key("region")) {
        return Vec::new();
    }
    let mut rows =
        Table::of_samples(profile, &By::Label("region".into()), &profile.data.samples).rows;
    rows.retain(|row| row.name != "[none]");
    rows.sort_by(|a, b| a.name.split('/').cmp(b.name.split('/')));
    let visits = find_event(&profile.meta.counters, VISITS);
    for at in 0..rows.len() {
        let (outer, rest) = rows[at..].split_first_mut().expect("it is in range");
        let start = format!("{}/", outer.name);
        for inner in rest.iter().take_while(|inner| inner.name.starts_with(&start)) {
            outer.total.iter_mut().zip(&inner.own).for_each(|(sum, own)| *sum += *own);
            for (_, (sum, own)) in outer
                .counters
                .iter_mut()
                .zip(&inner.counters)
                .enumerate()
                .filter(|(index, _)| Some(*index) != visits)
            {
                sum.iter_mut().zip(own).for_each(|(sum, own)| *sum += own.reading());
            }
        }
    }
    rows
}

impl Report<'_> {
    fn counted(&self, row: &Row, name: &str) -> Option<f64> {
        (*row.counters.get(find_event(&self.profile.meta.counters, name)?)?)?.value()
    }

    pub(super) fn regions_text(
        &self,
        out: &mut dyn Write,
        limit: usize,
        screen: Screen,
    ) -> io::Result<()> {
        let (Some(event), false) = (self.profile.meta.events.first(), self.regions.is_empty())
        else {
            return Ok(());
        };
        let mut grid = Grid::default();
        grid.column(Kind::Name, "region")
            .column(Kind::Figure, "total")
            .column(Kind::Figure, "self")
            .column(Kind::Extra, &event.name);
        grid.column(Kind::Figure, "visits")
            .column(Kind::Extra, "CPU each")
            .column(Kind::Extra, "page-faults");
        let ipc = |row| value_of(&self.counter_metrics(row), "ipc");
        let has_ipc = self.regions.iter().any(|row| ipc(row).is_some());
        if has_ipc {
            grid.column(Kind::Extra, "IPC");
        }
        for row in self.regions.iter().take(if limit == 0 { usize::MAX } else { limit }) {
            let visits = self.counted(row, VISITS);
            let each = self
                .counted(row, "task-clock")
                .zip(visits.filter(|visits| *visits != 0.0))
                .map(|(time, visits)| palpatine_profile::units::duration(time / visits));
            let figures = [visits.map(count), each, self.counted(row, "page-faults").map(count)]
                .into_iter()
                .chain(has_ipc.then(|| ipc(row).map(significant)));
            let shares = [row.total[0], row.own[0]]
                .map(|cost| percent(cost.share_of(self.summary.events[0])));
            grid.row(
                [row.name.clone()]
                    .into_iter()
                    .chain(shares)
                    .chain([amount(event, row.total[0].weight as f64)])
                    .chain(figures.map(|figure| figure.unwrap_or("-".into()))),
            );
        }
        grid.write(out, screen)?;
        writeln!(out)
    }

    pub(super) fn regions_json(&self) -> Value {
        let entry = |row: &Row| {
            json!({
                "name": row.name,
                "visits": self.counted(row, VISITS).map(|visits| visits as u64),
                "self": self.by_event(|event| row.own[event].weight),
                "total": self.by_event(|event| row.total[event].weight),
                "counters": counters_json(&self.profile.meta.counters, row.counters.iter().copied()),
                "metrics": metrics_json(&self.counter_metrics(row)),
            })
        };
        self.regions.iter().map(entry).collect()
    }
}
