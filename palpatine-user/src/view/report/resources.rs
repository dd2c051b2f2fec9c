//! The report's short tables of memory, files and locks.

use std::cmp::Reverse;
use std::io::{self, Write};

use palpatine_analysis::advice::Place;
use palpatine_analysis::resources::{
    Contention, FileUse, Holding, contentions, files, holdings, waits_by_kind,
};
use palpatine_analysis::written::WrittenNames;
use palpatine_profile::units::{duration, grouped, size};
use palpatine_profile::{Interval, Profile, memory};

use crate::view::grid::{Grid, Kind, MISSING, RowLimit};
use crate::view::text::{Screen, file_name, wrap};

/// How many rows each table has, unless all are asked for.
const LISTED: usize = 5;
/// A line is listed only if it has this part of what the largest has.
const NOTABLE_PART: u64 = 200;

/// Each is empty unless the source has the events for it.
pub struct Resources {
    holdings: Vec<Holding>,
    /// Whether the source has each of [`memory::EVENTS`].
    has_memory_events: [bool; 3],
    files: Vec<FileUse>,
    locks: Vec<Contention>,
    waits: Vec<(String, u64)>,
}

impl Resources {
    pub fn new(profile: &Profile) -> Self {
        Self {
            holdings: holdings(profile, Interval::ALL),
            has_memory_events: memory::EVENTS.map(|name| profile.meta.event(name).is_some()),
            files: files(profile),
            locks: contentions(profile),
            waits: waits_by_kind(profile),
        }
    }

    /// Writes the tables. If the main table is `by` `path`, that of files is left out, and by `wait`
    /// those of waits and locks.
    pub fn text(
        &self,
        out: &mut dyn Write,
        by: &str,
        names: &WrittenNames,
        limit: RowLimit,
        screen: Screen,
    ) -> io::Result<()> {
        let most = if limit == RowLimit::All { usize::MAX } else { LISTED };
        if !self.holdings.is_empty() {
            write_title(out, "Memory", "report -e memory-peak --own has more", screen)?;
            self.memory_grid(most, names).write(out, screen)?;
        }
        if !self.files.is_empty() && by != "path" {
            write_title(out, "Files", "report --by path has more", screen)?;
            files_grid(&self.notable_files(most), names).write(out, screen)?;
        }
        if !self.waits.is_empty() && by != "wait" {
            write_title(out, "Waits", "report --by lock, waker or wait has more", screen)?;
            let parts =
                self.waits.iter().map(|(kind, time)| format!("{kind} {}", duration(*time as f64)));
            writeln!(out, "  {}", wrap(&parts.collect::<Vec<_>>().join(", "), 2, screen.width))?;
        }
        if !self.locks.is_empty() && by != "wait" {
            self.locks_grid(most, names).write(out, screen)?;
        }
        Ok(())
    }

    /// The tables that have rows, each with its title and up to `most` of those.
    pub fn grids(&self, names: &WrittenNames, most: usize) -> Vec<(&'static str, Grid)> {
        let mut grids = Vec::new();
        if !self.holdings.is_empty() {
            grids.push(("Memory", self.memory_grid(most, names)));
        }
        if !self.files.is_empty() {
            grids.push(("Files", files_grid(&self.notable_files(most), names)));
        }
        if !self.locks.is_empty() {
            grids.push(("Locks", self.locks_grid(most, names)));
        }
        if !self.waits.is_empty() {
            let mut grid = Grid::default();
            grid.filled_column(Kind::Figure, "time", &self.waits, |(_, time)| {
                duration(*time as f64)
            });
            grid.filled_column(Kind::Name, "waiting for", &self.waits, |(kind, _)| kind.clone());
            grids.push(("Waits", grid));
        }
        grids
    }

    fn locks_grid(&self, most: usize, names: &WrittenNames) -> Grid {
        let locks = &self.locks[..most.min(self.locks.len())];
        let mut grid = Grid::default();
        grid.filled_column(Kind::Figure, "waited", locks, |lock| duration(lock.time as f64));
        grid.filled_column(Kind::Name, "lock", locks, |lock| lock.lock.clone());
        grid.filled_column(Kind::Name, "most in", locks, |lock| {
            place_text(lock.waiter.as_ref(), names)
        });
        grid.filled_column(Kind::Name, "held by", locks, |lock| {
            lock.holder.as_ref().map_or("", |holder| names.of(&holder.function)).into()
        });
        grid
    }

    /// The files that took the most time and, for up to half the rows, those with the most bytes.
    fn notable_files(&self, most: usize) -> Vec<&FileUse> {
        let mut ranks: Vec<usize> = (0..self.files.len()).collect();
        if let Some(rest) = ranks.get_mut(most.div_ceil(2)..) {
            rest.sort_by_key(|rank| Reverse(bytes_of(&self.files[*rank])));
        }
        ranks.truncate(most);
        ranks.sort_unstable();
        ranks.into_iter().map(|rank| &self.files[rank]).collect()
    }

    /// The lines that have the most in any of the three events.
    fn memory_grid(&self, most: usize, names: &WrittenNames) -> Grid {
        let bytes = |holding: &Holding| [holding.growth, holding.peak, holding.kept];
        let largest =
            [0, 1, 2].map(|event| self.holdings.iter().map(|all| bytes(all)[event]).max());
        let is_notable = |holding: &&Holding| {
            let mut pairs = bytes(holding).into_iter().zip(largest);
            most == usize::MAX
                || pairs.any(|(own, largest)| own > largest.unwrap_or(0) / NOTABLE_PART)
        };
        let mut shown: Vec<&Holding> = self.holdings.iter().filter(is_notable).take(most).collect();
        // A line that churns may hold nothing at the peak.
        let busiest = self.holdings.iter().max_by_key(|holding| holding.growth);
        shown.extend(
            busiest.filter(|busiest| !shown.iter().any(|own| std::ptr::eq(*own, *busiest))),
        );

        let mut grid = Grid::default();
        for (event, title) in [(1, "at the peak"), (2, "kept"), (0, "made resident")] {
            if self.has_memory_events[event] {
                grid.filled_column(Kind::Figure, title, &shown, |holding| {
                    size(bytes(holding)[event])
                });
            }
        }
        grid.filled_column(Kind::Name, "first touched in", &shown, |holding| {
            place_text(Some(&holding.place), names)
        });
        grid
    }
}

fn bytes_of(file: &FileUse) -> u64 {
    file.reads.bytes.saturating_add(file.writes.bytes)
}

fn files_grid(files: &[&FileUse], names: &WrittenNames) -> Grid {
    let calls = |file: &FileUse| file.reads.calls.saturating_add(file.writes.calls);
    let mut grid = Grid::default();
    grid.filled_column(Kind::Figure, "time", files, |file| duration(file.time() as f64));
    grid.filled_column(Kind::Figure, "read", files, |file| size(file.reads.bytes));
    grid.filled_column(Kind::Figure, "written", files, |file| size(file.writes.bytes));
    grid.filled_column(Kind::Figure, "calls", files, |file| grouped(calls(file)));
    grid.filled_column(Kind::Extra, "each", files, |file| {
        bytes_of(file).checked_div(calls(file)).map_or(MISSING.into(), size)
    });
    if files.iter().any(|file| file.syncs.calls != 0) {
        grid.filled_column(Kind::Extra, "syncs", files, |file| grouped(file.syncs.calls));
    }
    grid.filled_column(Kind::Name, "path", files, |file| file.path.clone());
    grid.filled_column(Kind::Name, "most in", files, |file| {
        let longest =
            [&file.reads, &file.writes, &file.syncs].into_iter().max_by_key(|calls| calls.time);
        place_text(longest.and_then(|calls| calls.place.as_ref()), names)
    });
    grid
}

fn write_title(out: &mut dyn Write, title: &str, hint: &str, screen: Screen) -> io::Result<()> {
    writeln!(out, "\n{} {}", screen.bold(title), screen.dim(&format!("({hint})")))
}

fn place_text(place: Option<&Place>, names: &WrittenNames) -> String {
    let Some(place) = place else { return String::new() };
    let function = names.of(&place.function);
    match place.file.as_deref().zip(place.line) {
        Some((file, line)) => format!("{function}, {}:{line}", file_name(file)),
        None => function.into(),
    }
}
