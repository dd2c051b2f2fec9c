//! Phases for people: a timeline, a table, and a list of the segments.

use std::cmp::Reverse;
use std::io::{self, Write};

use palpatine_analysis::metrics::{Metric, Values};
use palpatine_analysis::phases::{Cycle, GroupId, Phase, PhaseId, Phases};
use palpatine_analysis::written::WrittenNames;
use palpatine_profile::text::clean;
use palpatine_profile::units::{duration, grouped, percent, plural, size};
use palpatine_profile::{Interval, find_event, memory};

use super::{View, timeline};
use crate::view::grid::{Grid, Kind, MISSING, RowLimit};
use crate::view::quantities::{self, seconds};
use crate::view::text::{Screen, wrap};
use crate::view::{efficiency, steps};

/// The metrics that a line about a phase has room for. A narrow screen drops the last ones first.
const METRICS: [&str; 10] = [
    "ipc",
    "dram_gb_per_s",
    "retiring",
    "bad_speculation",
    "frontend_bound",
    "backend_bound",
    "branch_mpki",
    "cache_mpki",
    "cpus_utilized",
    "socket_watts",
];
/// A column of bytes is shown if some phase has this many.
const NOTABLE_BYTES: u64 = 4_000_000;
/// How many services are shown, unless the user asks for everything.
const MOST_GROUPS: usize = 8;

impl View<'_> {
    /// Writes the busiest groups, each with up to `limit` lines of segments. Without a limit,
    /// it writes all groups too.
    pub fn text(&self, out: &mut dyn Write, limit: RowLimit, screen: Screen) -> io::Result<()> {
        let groups = self.phases.busiest_groups();
        if groups.is_empty() {
            return writeln!(out, "No phases: nothing ran in this time.");
        }
        let shown = if matches!(limit, RowLimit::All) {
            groups.len()
        } else {
            groups.len().min(MOST_GROUPS)
        };
        for (rank, group) in groups[..shown].iter().enumerate() {
            if rank != 0 {
                writeln!(out)?;
            }
            self.write_group(out, *group, limit, screen)?;
        }
        if shown < groups.len() {
            writeln!(
                out,
                "\n{} more services; choose one with --where service=NAME, or show all with -n 0",
                groups.len() - shown
            )?;
        }
        steps::text(out, self.profile, self.insights, screen)?;
        efficiency::text(out, self.insights, self.phases, screen)
    }

    /// Writes the `most` largest phases, for the top of a report.
    pub fn brief(&self, out: &mut dyn Write, most: usize, screen: Screen) -> io::Result<()> {
        match self.phases.busiest_groups()[..] {
            [] => {}
            [group] => self.write_longest(out, group, most, screen)?,
            _ => self.write_heaviest(out, most, screen)?,
        }
        let hidden = self.phases.phases.len().saturating_sub(most);
        if hidden != 0 {
            let hint = format!("  {hidden} more; `palpatine phases` shows all");
            writeln!(out, "{}", screen.dim(&hint))?;
        }
        steps::line(out, self.insights, screen)
    }

    /// Writes the only group's timeline, its longest phases and its longest cycle.
    fn write_longest(
        &self,
        out: &mut dyn Write,
        group: GroupId,
        most: usize,
        screen: Screen,
    ) -> io::Result<()> {
        let mut phases: Vec<&Phase> = self.phases.of_group(group).collect();
        phases.sort_by_key(|phase| Reverse(phase.time));
        phases.truncate(most);
        phases.sort_by_key(|phase| phase.id);
        if phases.len() > 1 {
            let segments = self.phases.segmentation.segments_of(group);
            timeline::write(out, segments, self.profile.span, screen)?;
        }
        if !phases.is_empty() {
            self.table(&phases, GroupColumn::Hidden).write(out, screen)?;
        }
        if let Some(cycle) = self.phases.cycles.iter().max_by_key(|cycle| cycle.span.length()) {
            let line = format!("Cycle: {}", describe_cycle(cycle));
            writeln!(out, "  {}", wrap(&line, 2, screen.width))?;
        }
        Ok(())
    }

    /// Writes the costliest phases of several services. Their length says little, since a service
    /// that sleeps throughout has the longest phase of all.
    fn write_heaviest(&self, out: &mut dyn Write, most: usize, screen: Screen) -> io::Result<()> {
        let mut phases: Vec<&Phase> = self.phases.phases.iter().collect();
        phases.sort_by_key(|phase| Reverse(phase.weight()));
        phases.truncate(most);
        if phases.is_empty() {
            return Ok(());
        }
        self.table(&phases, GroupColumn::Shown).write(out, screen)
    }

    fn write_group(
        &self,
        out: &mut dyn Write,
        group: GroupId,
        limit: RowLimit,
        screen: Screen,
    ) -> io::Result<()> {
        let phases: Vec<&Phase> = self.phases.of_group(group).collect();
        let segments = self.phases.segmentation.segments_of(group);
        let title = format!(
            "{}: {} in {}, {}",
            clean(self.group_name(group)),
            plural(phases.len(), "phase"),
            plural(segments.len(), "segment"),
            duration(phases.iter().map(|phase| phase.time as f64).sum()),
        );
        writeln!(out, "{}\n", screen.bold(&title))?;
        timeline::write(out, segments, self.profile.span, screen)?;
        writeln!(out)?;
        self.table(&phases, GroupColumn::Hidden).write(out, screen)?;
        if segments.len() > 1 {
            writeln!(out)?;
            self.write_segment_list(out, group, limit, screen)?;
        }
        Ok(())
    }

    /// One row for each of `phases`. A column appears only if one of them has something for it.
    fn table(&self, phases: &[&Phase], group_column: GroupColumn) -> Grid {
        let values: Vec<Values> =
            phases.iter().map(|phase| self.phases.metrics_of(phase)).collect();
        let metrics = metrics_to_show(&values);
        let has_code = phases.iter().any(|phase| !phase.top_functions.is_empty());

        let mut grid = Grid::default();
        grid.column(Kind::Figure, "phase").column(Kind::Name, "name");
        if group_column == GroupColumn::Shown {
            grid.column(Kind::Name, "service");
        }
        grid.column(Kind::Figure, "share").column(Kind::Extra, "time");
        grid.column(Kind::Extra, "visits");
        for metric in &metrics {
            grid.column(Kind::Extra, &metric.label);
        }
        let amounts = self.amounts(phases);
        for (title, _) in &amounts {
            grid.column(Kind::Extra, *title);
        }
        if has_code {
            grid.column(Kind::Name, "mostly");
        }
        if self.other.is_some() {
            grid.column(Kind::Name, "matches");
        }

        for (index, (phase, values)) in phases.iter().zip(&values).enumerate() {
            let mut row = vec![phase.id.to_string(), self.written(phase)];
            if group_column == GroupColumn::Shown {
                row.push(self.group_name(phase.group).to_owned());
            }
            row.push(percent(phase.share));
            row.push(duration(phase.time as f64));
            row.push(grouped(phase.visits as u64));
            row.extend(metrics.iter().map(|metric| metric_cell(metric, values)));
            row.extend(amounts.iter().map(|(_, bytes)| bytes[index].map_or(MISSING.into(), size)));
            if has_code {
                row.push(hottest_cell(phase, &self.insights.names));
            }
            if let Some(other) = self.other {
                row.push(self.counterpart_cell(phase, other));
            }
            grid.row(row);
        }
        grid
    }

    /// The titles and the bytes of those columns of memory, input and output that say something.
    fn amounts(&self, phases: &[&Phase]) -> Vec<(&'static str, Vec<Option<u64>>)> {
        let column = |bytes: &dyn Fn(&Phase) -> Option<u64>| {
            phases.iter().map(|phase| bytes(phase)).collect()
        };
        let counted = |name| {
            let counter = find_event(&self.profile.meta.counters, name);
            column(&|phase| Some(phase.counters[counter?].value()? as u64))
        };
        let growth = find_event(&self.phases.events, memory::GROWTH);
        let [read, written] = palpatine_profile::io::COUNTERS;
        let mut all: Vec<(_, Vec<Option<u64>>)> = vec![
            ("peak RSS", column(&|phase| phase.peak_resident)),
            ("made resident", column(&|phase| Some(phase.events[growth?].weight))),
            ("read", counted(read)),
            ("written", counted(written)),
        ];
        all.retain(|(_, bytes)| bytes.iter().any(|bytes| *bytes >= Some(NOTABLE_BYTES)));
        all
    }

    fn counterpart_cell(&self, phase: &Phase, other: &Phases) -> String {
        match self.phases.counterpart(phase, other) {
            Some(counterpart) => {
                format!("{} {}", counterpart.phase.id, self.written(counterpart.phase))
            }
            None => "nothing".into(),
        }
    }

    /// Writes a group's segments in the order of time. All segments of a cycle share one line.
    fn write_segment_list(
        &self,
        out: &mut dyn Write,
        group: GroupId,
        limit: RowLimit,
        screen: Screen,
    ) -> io::Result<()> {
        let mut grid = Grid::default();
        grid.column(Kind::Figure, "from s").column(Kind::Figure, "to s");
        grid.column(Kind::Name, "phase");
        let mut add_line = |span: Interval, text: String| {
            let time = |nanoseconds| format!("{:.3}", seconds(nanoseconds));
            grid.row([time(span.start), time(span.end), text]);
        };

        let segmentation = &self.phases.segmentation;
        let mut cycles = self.phases.cycles.iter().filter(|cycle| cycle.group == group).peekable();
        let mut unlisted = segmentation.segment_range(group);
        let mut lines = 0;
        while !unlisted.is_empty() && lines < limit.rows() {
            if let Some(cycle) = cycles.next_if(|cycle| cycle.segments.start == unlisted.start) {
                add_line(cycle.span, format!("cycle {}", describe_cycle(cycle)));
                unlisted.start = cycle.segments.end;
            } else {
                let segment = &segmentation.segments[unlisted.start];
                add_line(
                    segment.span,
                    format!("{} {}", segment.phase, self.written(self.phase_of(segment))),
                );
                unlisted.start += 1;
            }
            lines += 1;
        }

        grid.write(out, screen)?;
        if !unlisted.is_empty() {
            let hint =
                format!("  {} more segments; -n 0 shows all", grouped(unlisted.len() as u64));
            writeln!(out, "{}", screen.dim(&hint))?;
        }
        Ok(())
    }
}

/// Whether a table of phases says which service each belongs to.
#[derive(Clone, Copy, PartialEq)]
enum GroupColumn {
    Shown,
    Hidden,
}

/// Those of [`METRICS`] that at least one phase has a value for.
fn metrics_to_show<'a>(phases: &[Values<'a>]) -> Vec<&'a Metric> {
    let measured = || phases.iter().flat_map(Values::iter).map(|(metric, _)| metric);
    METRICS.iter().filter_map(|name| measured().find(|metric| metric.name == *name)).collect()
}

fn metric_cell(metric: &Metric, values: &Values) -> String {
    match values.get(&metric.name) {
        Some(value) => quantities::metric(metric, value),
        None => MISSING.into(),
    }
}

fn hottest_cell(phase: &Phase, names: &WrittenNames) -> String {
    match phase.top_functions.first() {
        Some(hottest) => format!("{} {:.0}%", names.of(&hottest.name), 100.0 * hottest.share),
        None => String::new(),
    }
}

/// A cycle in words, as in `2 > 3, 50 times, every 390 ms`.
fn describe_cycle(cycle: &Cycle) -> String {
    let ids: Vec<String> = cycle.phases.iter().map(PhaseId::to_string).collect();
    let mut text = format!(
        "{}, {} times, every {}",
        ids.join(" > "),
        grouped(cycle.repeats as u64),
        duration(cycle.period)
    );
    if let Some(drift) = cycle.drift {
        text += &format!(", drifting from {} to {}", duration(drift.first), duration(drift.last));
    }
    text
}
