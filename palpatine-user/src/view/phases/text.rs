//! Phases for people: a timeline, a table, and the segments.

use std::cmp::Reverse;
use std::io::{self, Write};

use palpatine_analysis::phases::{Cycle, Phase, Segment};
use palpatine_profile::units::{duration, grouped, percent, plural};

use super::View;
use crate::view::grid::{Grid, Kind};
use crate::view::quantities::metric;
use crate::view::text::{Screen, clean};

/// Okabe and Ito's colour-blind-safe palette, as the nearest of a terminal's 256 colours.
const COLOURS: [u8; 7] = [74, 214, 36, 227, 175, 202, 32];
/// The metrics that a line about a phase has room for, the most telling first.
const METRICS: [&str; 8] = [
    "ipc",
    "retiring",
    "bad_speculation",
    "frontend_bound",
    "backend_bound",
    "branch_mpki",
    "cache_mpki",
    "cpus_utilized",
];
const GROUPS: usize = 8;

/// Black on the phase's colour.
fn painted(screen: Screen, id: u32, text: &str) -> String {
    screen.styled(&format!("30;48;5;{}", COLOURS[(id as usize - 1) % COLOURS.len()]), text)
}

impl View<'_> {
    /// `limit` is the number of lines of segments for each group, or 0 for all.
    pub fn text(&self, out: &mut dyn Write, limit: usize, screen: Screen) -> io::Result<()> {
        let groups = self.busiest_groups();
        if groups.is_empty() {
            return writeln!(out, "No phases: nothing ran in this time.");
        }
        let shown = if limit == 0 { groups.len() } else { groups.len().min(GROUPS) };
        for (rank, group) in groups[..shown].iter().enumerate() {
            let (phases, segments) = (self.phases_of(*group), self.segments_of(*group));
            let time = duration(phases.iter().map(|phase| phase.time as f64).sum());
            let title = format!(
                "{}: {} in {}, {time}",
                clean(self.group(*group)),
                plural(phases.len(), "phase"),
                plural(segments.len(), "segment")
            );
            writeln!(out, "{}{}\n", if rank == 0 { "" } else { "\n" }, screen.bold(&title))?;
            self.timeline(out, segments, screen)?;
            writeln!(out)?;
            self.table(&phases, false).write(out, screen)?;
            if segments.len() > 1 {
                writeln!(out)?;
                self.segments(out, *group, limit, screen)?;
            }
        }
        if shown < groups.len() {
            writeln!(
                out,
                "\n{} more services; choose one with --where service=NAME, or show all with -n 0",
                groups.len() - shown
            )?;
        }
        Ok(())
    }

    /// The largest phases, for the top of a report.
    pub fn brief(&self, out: &mut dyn Write, most: usize, screen: Screen) -> io::Result<()> {
        let groups = self.busiest_groups();
        let mut phases: Vec<&Phase> = self.phases.phases.iter().collect();
        phases.sort_by_key(|phase| {
            Reverse(if groups.len() > 1 {
                phase.events.first().map_or(0, |cost| cost.weight)
            } else {
                phase.time
            })
        });
        let hidden = phases.split_off(most.min(phases.len())).len();
        if let [group] = groups[..] {
            phases.sort_by_key(|phase| phase.id);
            if phases.len() > 1 {
                self.timeline(out, self.segments_of(group), screen)?;
            }
        }
        if !phases.is_empty() {
            self.table(&phases, groups.len() > 1).write(out, screen)?;
        }
        if let Some(cycle) = self
            .phases
            .cycles
            .iter()
            .filter(|_| groups.len() == 1)
            .max_by_key(|cycle| cycle.span.length())
        {
            writeln!(
                out,
                "  {}",
                crate::view::text::wrap(&format!("Cycle: {}", self.cycle(cycle)), 2, screen.width)
            )?;
        }
        if hidden != 0 {
            writeln!(
                out,
                "{}",
                screen.dim(&format!("  {hidden} more; `palpatine phases` shows all"))
            )?;
        }
        Ok(())
    }

    fn busiest_groups(&self) -> Vec<u32> {
        let mut weights = std::collections::BTreeMap::<u32, f64>::new();
        for phase in &self.phases.phases {
            *weights.entry(phase.group).or_default() +=
                phase.events.first().map_or(0.0, |cost| cost.weight as f64);
        }
        let mut groups: Vec<u32> = weights.keys().copied().collect();
        groups.sort_by(|a, b| weights[b].total_cmp(&weights[a]));
        groups
    }

    fn phases_of(&self, group: u32) -> Vec<&Phase> {
        self.phases.phases.iter().filter(|phase| phase.group == group).collect()
    }

    fn segments_of(&self, group: u32) -> &[Segment] {
        let all = &self.phases.segmentation.segments;
        &all[all.partition_point(|segment| segment.group < group)
            ..all.partition_point(|segment| segment.group <= group)]
    }

    /// Each column shows the phase that fills most of it: its id at the start of a stay, then a rule.
    fn timeline(
        &self,
        out: &mut dyn Write,
        segments: &[Segment],
        screen: Screen,
    ) -> io::Result<()> {
        let (span, width) = (self.profile.span, screen.width.min(100) - 4);
        let edge = |column: usize| {
            span.start + (u128::from(span.length()) * column as u128 / width as u128) as u64
        };
        let fullest = |column: usize| {
            let part = palpatine_profile::Interval { start: edge(column), end: edge(column + 1) };
            let inside = segments
                [segments.partition_point(|segment| segment.span.end <= part.start)..]
                .iter();
            let mut times = std::collections::BTreeMap::<u32, u64>::new();
            inside.take_while(|segment| segment.span.start < part.end).for_each(|segment| {
                *times.entry(segment.phase + 1).or_default() +=
                    segment.span.intersect(part).length()
            });
            times.into_iter().max_by_key(|(_, time)| *time).map(|(id, _)| id)
        };
        let columns: Vec<Option<u32>> = (0..width).map(fullest).collect();
        let stay = |run: &[Option<u32>]| match run[0] {
            Some(id) => {
                let label = Some(id.to_string())
                    .filter(|label| label.len() <= run.len())
                    .unwrap_or("|".into());
                painted(
                    screen,
                    id,
                    &(label.clone()
                        + &if screen.colour { " " } else { "-" }.repeat(run.len() - label.len())),
                )
            }
            None => " ".repeat(run.len()),
        };
        writeln!(out, "  {}", columns.chunk_by(|a, b| a == b).map(stay).collect::<String>())?;
        let (first, last) = (
            if span.start == 0 { "0".into() } else { duration(span.start as f64) },
            duration(span.end as f64),
        );
        writeln!(
            out,
            "  {}",
            screen.dim(&format!("{first}{last:>room$}", room = width - first.chars().count()))
        )
    }

    fn table(&self, phases: &[&Phase], with_group: bool) -> Grid {
        let values: Vec<_> = phases
            .iter()
            .map(|phase| self.phases.metrics.of_totals(&phase.counters, phase.time))
            .collect();
        let known = |name: &&str| {
            values.iter().flatten().map(|value| value.0).find(|metric| metric.name == *name)
        };
        let metrics: Vec<_> = METRICS.iter().filter_map(known).collect();
        let has_code = phases.iter().any(|phase| !phase.top.is_empty());
        let mut grid = Grid::default();
        grid.column(Kind::Figure, "phase").column(Kind::Name, "name");
        if with_group {
            grid.column(Kind::Name, "service");
        }
        grid.column(Kind::Figure, "share")
            .column(Kind::Extra, "time")
            .column(Kind::Extra, "visits");
        metrics.iter().for_each(|metric| _ = grid.column(Kind::Extra, &metric.label));
        for title in
            [has_code.then_some("mostly"), self.other.map(|_| "matches")].into_iter().flatten()
        {
            grid.column(Kind::Name, title);
        }
        for (phase, values) in phases.iter().zip(&values) {
            let mut row = vec![phase.id.to_string(), phase.name.clone()];
            row.extend(with_group.then(|| self.group(phase.group).to_owned()));
            row.extend([
                percent(phase.share),
                duration(phase.time as f64),
                grouped(phase.visits as u64),
            ]);
            row.extend(metrics.iter().map(|shown| {
                values
                    .iter()
                    .find(|value| value.0.name == shown.name)
                    .map_or("-".into(), |value| metric(shown, value.1))
            }));
            let hottest = phase.top.first().map(|top| {
                format!("{} {:.0}%", top.name, 100.0 * top.own[0].share_of(phase.events[0]))
            });
            row.extend(has_code.then(|| hottest.unwrap_or_default()));
            let twin = |other| {
                self.phases
                    .counterpart(phase, other)
                    .map_or("nothing".into(), |(twin, _)| format!("{} {}", twin.id, twin.name))
            };
            row.extend(self.other.map(twin));
            grid.row(row);
        }
        grid
    }

    fn cycle(&self, cycle: &Cycle) -> String {
        let ids: Vec<String> = cycle.phases.iter().map(|phase| (phase + 1).to_string()).collect();
        let drift = cycle.drift.map_or(String::new(), |[first, last]| {
            format!(", drifting from {} to {}", duration(first), duration(last))
        });
        format!(
            "{}, {} times, every {}{drift}",
            ids.join(" > "),
            grouped(cycle.repeats as u64),
            duration(cycle.period)
        )
    }

    /// A cycle takes one line.
    fn segments(
        &self,
        out: &mut dyn Write,
        group: u32,
        limit: usize,
        screen: Screen,
    ) -> io::Result<()> {
        let all = &self.phases.segmentation.segments;
        let mut cycles = self.phases.cycles.iter().filter(|cycle| cycle.group == group).peekable();
        let mut grid = Grid::default();
        grid.column(Kind::Figure, "from s")
            .column(Kind::Figure, "to s")
            .column(Kind::Name, "phase");
        let (mut at, end) = (
            all.partition_point(|segment| segment.group < group),
            all.partition_point(|segment| segment.group <= group),
        );
        for _ in 0..if limit == 0 { usize::MAX } else { limit } {
            let Some(segment) = all[..end].get(at) else { break };
            let (span, what, next) = match cycles.next_if(|cycle| cycle.segments.start == at) {
                Some(cycle) => {
                    (cycle.span, format!("cycle {}", self.cycle(cycle)), cycle.segments.end)
                }
                None => (
                    segment.span,
                    format!("{} {}", segment.phase + 1, self.phase(segment.phase).name),
                    at + 1,
                ),
            };
            grid.row(
                [span.start, span.end]
                    .map(|time| format!("{:.3}", time as f64 / 1e9))
                    .into_iter()
                    .chain([what]),
            );
            at = next;
        }
        grid.write(out, screen)?;
        if at < end {
            writeln!(
                out,
                "{}",
                screen.dim(&format!(
                    "  {} more segments; -n 0 shows all",
                    grouped((end - at) as u64)
                ))
            )?;
        }
        Ok(())
    }
}
