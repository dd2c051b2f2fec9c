//! The output of `stat`.

use std::io::{self, Write};

use palpatine_analysis::metrics::{Metrics, Style};
use palpatine_analysis::summary::Summary;
use palpatine_profile::units::{duration, percent, plural};
use palpatine_profile::{Data, Event, Meta, Profile};
use serde_json::{Map, Value, json};

use super::quantities::{amount, counters_json, metric, metrics_json, number, seconds};
use super::text::{Screen, clean};
use super::totals;

/// Standard deviations between runs.
pub struct Spread {
    pub runs: usize,
    pub duration: Option<f64>,
    pub counters: Vec<Option<f64>>,
}

pub struct View<'a> {
    profile: &'a Profile,
    summary: Summary,
    spread: Option<&'a Spread>,
}

impl<'a> View<'a> {
    pub fn new(profile: &'a Profile, spread: Option<&'a Spread>) -> Self {
        Self { profile, summary: Summary::new(profile), spread }
    }

    pub fn text(&self, out: &mut dyn Write, screen: Screen) -> io::Result<()> {
        let time = self.profile.duration() as f64;
        let runs = |spread: &Spread| {
            format!(
                " ± {}, the mean of {} and their standard deviation",
                percent(spread.duration.unwrap_or(0.0) / time),
                plural(spread.runs, "run")
            )
        };
        let title = format!(
            "{}: {}{}",
            clean(&self.profile.meta.target),
            duration(time),
            self.spread.map(runs).unwrap_or_default()
        );
        writeln!(out, "\n{}", screen.bold(&title))?;
        totals::notes(out, self.profile, screen)?;
        writeln!(out)?;
        totals::text(
            out,
            self.profile,
            &self.summary,
            self.spread.map_or(&[], |spread| &spread.counters),
            screen,
        )
    }

    pub fn json(&self) -> Value {
        let Profile { meta, data, .. } = self.profile;
        let mut object = json!({"summary": totals::json(self.profile, &self.summary), "rows": []});
        if let Some(spread) = self.spread {
            let counters =
                meta.counters.iter().zip(&spread.counters).filter_map(|(event, deviation)| {
                    Some((event.name.clone(), (*deviation)?.into()))
                });
            object["summary"]["runs"] = spread.runs.into();
            object["summary"]["stddev"] = json!({"duration_s": spread.duration.map(|time| time / 1e9), "counters": counters.collect::<Map<_, _>>()});
        }
        if meta.interval_ns != 0 {
            let interval = |row: usize| {
                let (span, totals) =
                    (data.intervals.get(data.owner(row).0), data.totals(row..row + 1));
                let metrics = metrics_json(&self.summary.metrics.of_totals(&totals, span.length()));
                json!({"start_s": seconds(span.start), "end_s": seconds(span.end), "counters": counters_json(&meta.counters, totals.into_iter().map(Some)), "metrics": metrics})
            };
            object["intervals"] = (0..data.row_count()).map(interval).collect();
        }
        object
    }

    /// One row an interval, which every reading command takes.
    pub fn csv(&self, out: &mut dyn Write) -> io::Result<()> {
        let Profile { meta, data, .. } = self.profile;
        let row = |row: usize| {
            let counts =
                data.totals(row..row + 1).into_iter().map(|total| total.value().map(number).into());
            [seconds(data.intervals.get(data.owner(row).0).end).into()]
                .into_iter()
                .chain(counts)
                .collect()
        };
        super::csv(
            out,
            ["time".into()].into_iter().chain(meta.counters.iter().map(|event| event.name.clone())),
            (0..data.row_count()).map(row),
        )
    }
}

/// Prints intervals as they end.
pub struct Live {
    counters: Vec<Event>,
    metrics: Metrics,
    printed: usize,
}

impl Live {
    /// Lines between headers.
    const PAGE: usize = 40;

    pub fn new(meta: &Meta) -> Self {
        Self {
            counters: meta.counters.clone(),
            metrics: Metrics::new(meta, &meta.counters),
            printed: 0,
        }
    }

    /// `data` has one row.
    pub fn lines(&mut self, data: &Data) -> String {
        let (span, totals) = (data.intervals.get(0), data.totals(0..1));
        let values = self.metrics.of_totals(&totals, span.length());
        let counts =
            self.counters.iter().zip(&totals).map(|(event, total)| {
                (&*event.name, total.value().map(|value| amount(event, value)))
            });
        let shown = self.metrics.known().filter(|known| !matches!(known.style, Style::Slots(2..)));
        let metrics = shown.map(|known| {
            (
                &*known.label,
                values
                    .iter()
                    .find(|value| value.0.name == known.name)
                    .map(|value| metric(known, value.1)),
            )
        });
        let cells: Vec<_> = [("time s", Some(format!("{:.3}", seconds(span.end))))]
            .into_iter()
            .chain(counts)
            .chain(metrics)
            .collect();
        let line = |is_header: bool| {
            let cell = |(title, value): &(&str, Option<String>)| {
                format!(
                    "{:>1$}",
                    clean(if is_header { title } else { value.as_deref().unwrap_or("-") }),
                    title.chars().count().max(8) + 2
                )
            };
            cells.iter().map(cell).collect::<String>() + "\n"
        };
        self.printed += 1;
        if self.printed % Self::PAGE == 1 { line(true) + &line(false) } else { line(false) }
    }
}
