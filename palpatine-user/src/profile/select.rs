//! Narrowing a profile to a time, to some threads or to one event.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, bail, ensure};

use super::{
    Event, Interval, Labels, NONE, OFF_CPU, Profile, RUN_QUEUE, Sample, Thread, WALL_CLOCK,
    canonical_event,
};

/// A choice of time, in nanoseconds since time 0.
#[derive(Clone, Copy, Default)]
pub struct Window {
    pub from: Option<u64>,
    pub to: Option<u64>,
}

impl Window {
    pub fn interval(self) -> Interval {
        Interval { start: self.from.unwrap_or(0), end: self.to.unwrap_or(u64::MAX) }
    }
}

/// Values of a label that are offered to choose from.
pub const MOST_VALUES: usize = 200;
/// Labels that every thread has.
const BUILT_IN: [&str; 5] = ["process", "pid", "thread", "tid", "service"];

impl Profile {
    /// A thread's label: its own, else its process's, else its host's.
    pub fn label(&self, thread: u32, name: &str) -> Option<Cow<'_, str>> {
        let (entry, process) = (self.threads.get(thread as usize), self.process_of(thread));
        let own = entry.and_then(|entry| entry.labels.get(name));
        let label =
            own.or_else(|| process?.labels.get(name)).or_else(|| self.meta.labels.get(name));
        label.map(Cow::from).or_else(|| match name {
            "process" | "service" => Some(process?.name.as_str().into()),
            "pid" => Some(process?.pid.to_string().into()),
            "thread" => Some(entry?.name.as_str().into()),
            "tid" => Some(entry?.tid.to_string().into()),
            _ => None,
        })
    }

    /// A thread's labels, other than its host's, its ids and its own name.
    pub fn own_labels(&self, thread: u32) -> Labels {
        let mut labels =
            self.process_of(thread).map(|process| process.labels.clone()).unwrap_or_default();
        labels.extend(self.threads[thread as usize].labels.clone());
        for name in
            ["process", "service"].into_iter().filter(|name| !self.meta.labels.contains_key(*name))
        {
            labels.extend(self.label(thread, name).map(|value| (name.into(), value.into_owned())));
        }
        labels
    }

    /// Some values of each label.
    pub fn label_values(&self) -> BTreeMap<String, BTreeSet<String>> {
        let mut all: BTreeMap<_, BTreeSet<_>> = BTreeMap::new();
        for (name, value) in (0..self.threads.len() as u32)
            .flat_map(|thread| self.own_labels(thread))
            .chain(self.meta.labels.clone())
        {
            let values = all.entry(name).or_default();
            values.extend((values.len() < MOST_VALUES).then_some(value));
        }
        all
    }

    /// Gives the readings of the whole target to a thread of its first process, so that they can be
    /// told from another source's.
    pub fn give_rows_a_thread(&mut self) {
        let whole = self.threads.len() as u32;
        self.threads.push(Thread { name: "[all threads]".into(), ..Thread::default() });
        self.data.move_threads(|_, thread| if thread == NONE { whole } else { thread });
    }

    /// Fails, with the names that exist, unless some thread has this label.
    pub fn require_label(&self, name: &str) -> Result<()> {
        let maps = (self.threads.iter().map(|thread| &thread.labels))
            .chain(self.processes.iter().map(|process| &process.labels))
            .chain([&self.meta.labels]);
        let names: BTreeSet<&str> =
            maps.flat_map(|map| map.keys().map(String::as_str)).chain(BUILT_IN).collect();
        let list = || names.iter().copied().collect::<Vec<_>>().join(", ");
        ensure!(names.contains(name), "this source has no label `{name}`; it has {}", list());
        Ok(())
    }

    /// An interval that straddles an edge of the window counts in proportion.
    pub fn keep_window(&mut self, window: Window) -> Result<()> {
        if window.from.is_none() && window.to.is_none() {
            return Ok(());
        }
        ensure!(self.meta.interval_ns != 0, "this source has no times; leave out --from and --to");
        let (whole, wanted) = (self.span, window.interval());
        ensure!(wanted.start < wanted.end, "--from must be earlier than --to");
        self.span = whole.intersect(wanted);
        ensure!(
            self.span.length() != 0,
            "nothing was recorded in that time: the source runs from {:.3}s to {:.3}s",
            whole.start as f64 / 1e9,
            whole.end as f64 / 1e9,
        );
        let share = |interval: Interval| {
            let recorded = Some(interval.intersect(whole)).filter(|part| part.length() != 0);
            let recorded = recorded.unwrap_or(interval);
            recorded.intersect(wanted).length() as f64 / recorded.length().max(1) as f64
        };
        self.data.keep(|interval, _| share(interval));
        Ok(())
    }

    /// Keeps the threads that match every label, in any of the values given for it.
    pub fn keep_labels(&mut self, filters: &[(String, String)]) -> Result<()> {
        if filters.is_empty() {
            return Ok(());
        }
        filters.iter().try_for_each(|(name, _)| self.require_label(name))?;
        let matches = |thread: u32| {
            filters.iter().all(|(name, _)| {
                let value = self.label(thread, name);
                // A region holds those inside it, and may itself be inside others.
                let fits = |wanted: &str, value: &str| {
                    wanted == value
                        || name == "region" && format!("/{value}/").contains(&format!("/{wanted}/"))
                };
                filters.iter().any(|other| {
                    other.0 == *name && value.as_deref().is_some_and(|value| fits(&other.1, value))
                })
            })
        };
        let kept: Vec<bool> = (0..self.threads.len() as u32).map(matches).collect();
        let whole_target = matches(NONE) || (!kept.is_empty() && !kept.contains(&false));
        if !whole_target && !kept.contains(&true) {
            let name = &filters[0].0;
            bail!("nothing matches --where; `palpatine report --by {name}` lists the values");
        }
        if !whole_target && (0..self.data.row_count()).any(|row| self.data.owner(row).1 == NONE) {
            self.warnings
                .push("counters of the whole target can't be split, and are left out".into());
        }
        let keep = |thread: u32| kept.get(thread as usize).copied().unwrap_or(whole_target);
        self.data.keep(|_, thread| f64::from(keep(thread)));
        Ok(())
    }

    /// Keeps the samples whose stacks hold a function that `is_named`, or those whose stacks don't.
    pub fn keep_stacks(&mut self, is_named: impl Fn(&str) -> bool, wanted: bool) {
        let named: Vec<bool> = self.code.names.iter().map(|name| is_named(name)).collect();
        let mut holds: Vec<bool> = Vec::with_capacity(self.code.nodes.len());
        for node in &self.code.nodes {
            let is_own = || {
                self.code.lines[node.frame as usize]
                    .iter()
                    .any(|line| named[line.function as usize])
            };
            holds.push(holds.get(node.parent as usize).is_some_and(|above| *above || is_own()));
        }
        self.data.samples.retain(|sample| holds[sample.stack as usize] == wanted);
    }

    fn add_wall_clock(&mut self) -> Result<()> {
        let Self { meta, data, .. } = self;
        let parts = [
            meta.event("cpu-clock").or(meta.event("task-clock")),
            meta.event(OFF_CPU),
            meta.event(RUN_QUEUE),
        ];
        ensure!(
            !parts.contains(&None),
            "wall-clock time is cpu-clock and waiting together; record with `-e cpu-clock --off-cpu`"
        );
        let (event, own) = (
            meta.events.len() as u32,
            data.samples.iter().filter(|sample| parts.contains(&Some(sample.event as usize))),
        );
        let copies: Vec<Sample> = own.map(|sample| Sample { event, ..*sample }).collect();
        data.samples.extend(copies);
        data.normalize();
        meta.events.push(Event::new(WALL_CLOCK));
        Ok(())
    }

    /// Keeps the named sampled events, in that order.
    pub fn keep_events(&mut self, names: &[String]) -> Result<()> {
        if names.is_empty() {
            return Ok(());
        }
        if names.iter().any(|name| canonical_event(name) == WALL_CLOCK)
            && self.meta.event(WALL_CLOCK).is_none()
        {
            self.add_wall_clock()?;
        }
        let mut moved = vec![NONE; self.meta.events.len()];
        let mut events: Vec<Event> = Vec::new();
        for name in names {
            let Some(index) = self.meta.event(name) else {
                let sampled: Vec<&str> = self.meta.events.iter().map(|e| e.name.as_str()).collect();
                let sampled = if sampled.is_empty() { "none".into() } else { sampled.join(", ") };
                let flag = if [OFF_CPU, RUN_QUEUE].contains(&name.as_str()) {
                    "--off-cpu".into()
                } else {
                    format!("-e {name}")
                };
                bail!("`{name}` was not sampled (sampled: {sampled}); record with `{flag}`");
            };
            if moved[index] == NONE {
                moved[index] = events.len() as u32;
                events.push(self.meta.events[index].clone());
            }
        }
        self.meta.events = events;
        self.data.samples.retain_mut(|sample| {
            sample.event = moved[sample.event as usize];
            sample.event != NONE
        });
        Ok(())
    }
}
