//! Narrowing a profile to a time, to some labels, to some stacks or to some events.

use anyhow::{Result, bail, ensure};

use crate::query::Mismatch;
use crate::{
    DATA, Event, EventId, IdVec, Interval, OFF_CPU, Owner, Profile, REGION, RUN_QUEUE, Sample,
    Thread, WALL_CLOCK, canonical_event,
};

/// A choice of time, in nanoseconds since time 0.
#[derive(Clone, Copy, Default)]
pub struct Window {
    /// `None` for the source's start.
    pub from: Option<u64>,
    /// `None` for the source's end.
    pub to: Option<u64>,
}

impl Window {
    /// The chosen time, with an open edge at the limit of all time.
    pub fn interval(self) -> Interval {
        Interval { start: self.from.unwrap_or(0), end: self.to.unwrap_or(u64::MAX) }
    }
}

/// Whether a label's value is the wanted one. A region also stands for those inside it, and may
/// itself be inside others.
fn value_matches(label: &str, wanted: &str, value: &str) -> bool {
    wanted == value || label == REGION && format!("/{value}/").contains(&format!("/{wanted}/"))
}

impl Profile {
    /// Gives the readings of the whole target to a thread of its first process, so that they can be
    /// told from another source's.
    pub fn give_rows_a_thread(&mut self) {
        let all_threads = self.threads.push(Thread {
            process: self.processes.ids().next(),
            name: "[all threads]".into(),
            ..Thread::default()
        });
        self.data.move_owners(|_, owner| match owner.thread {
            Some(_) => owner,
            None => all_threads.into(),
        });
    }

    /// Keeps the time in `window`. An interval that straddles an edge counts in proportion.
    pub fn keep_window(&mut self, window: Window) -> Result<()> {
        if window.from.is_none() && window.to.is_none() {
            return Ok(());
        }
        ensure!(self.meta.interval_ns != 0, Mismatch::NoTimes);
        let whole = self.span;
        let gaps = self.gaps();
        let wanted = window.interval();
        ensure!(wanted.start < wanted.end, Mismatch::ReversedTime);
        self.span = whole.intersect(wanted);
        ensure!(
            self.span.length() != 0,
            Mismatch::EmptyTime(format!(
                "the source runs from {:.3}s to {:.3}s",
                whole.start as f64 / 1e9,
                whole.end as f64 / 1e9
            ))
        );
        ensure!(gaps.recorded_time(self.span) != 0, Mismatch::EmptyTime("it lies in a gap".into()));
        let share = |interval: Interval| {
            // The last interval ends after the recording does, and that part of it holds nothing.
            let inside = interval.intersect(whole);
            let recorded = if inside.length() == 0 { interval } else { inside };
            let part = gaps.recorded_time(recorded.intersect(wanted));
            part as f64 / gaps.recorded_time(recorded).max(1) as f64
        };
        self.data.keep(|interval, _| share(interval));
        self.residences = self.residences.iter().filter_map(|whole| whole.within(wanted)).collect();
        Ok(())
    }

    /// Keeps what matches every label in `filters`, in any of the values given for that label.
    pub fn keep_labels(&mut self, filters: &[(String, String)]) -> Result<()> {
        let Some((first_label, _)) = filters.first() else { return Ok(()) };
        for (label, _) in filters {
            if label == DATA {
                self.label_data();
            }
            self.require_label(label)?;
        }
        let owners = self.owners();
        let kept: Vec<bool> = owners.iter().map(|owner| self.matches(*owner, filters)).collect();
        let keeps_every_thread = !kept.is_empty() && !kept.contains(&false);
        let keeps_whole_target = self.matches(Owner::WHOLE_TARGET, filters) || keeps_every_thread;
        if !keeps_whole_target && !kept.contains(&true) {
            bail!(Mismatch::NoMatch(first_label.clone()));
        }
        if !keeps_whole_target && self.data.rows().any(|row| row.owner.thread.is_none()) {
            self.warnings
                .push("counters of the whole target can't be split, and are left out".into());
        }
        let keeps = |owner| owners.binary_search(&owner).map_or(keeps_whole_target, |at| kept[at]);
        self.data.keep(|_, owner| f64::from(keeps(owner)));
        let kept_owners = owners.iter().filter(|owner| keeps(**owner));
        self.keep_residences_of(kept_owners.filter_map(|owner| owner.thread));
        Ok(())
    }

    fn matches(&self, owner: Owner, filters: &[(String, String)]) -> bool {
        filters.iter().all(|(label, _)| {
            let Some(value) = self.label(owner, label) else { return false };
            let mut alternatives = filters.iter().filter(|(other, _)| other == label);
            alternatives.any(|(_, wanted)| value_matches(label, wanted, &value))
        })
    }

    /// Keeps the samples whose stacks hold a function that `is_named`. If `wanted` is false, it
    /// keeps the others instead.
    pub fn keep_stacks(&mut self, is_named: impl Fn(&str) -> bool, wanted: bool) {
        let code = &self.code;
        let named = code.names.map(|name| is_named(name));
        let holds = code.stacks_with(|line| named[line.function]);
        self.data.samples.retain(|sample| holds[sample.stack] == wanted);
    }

    /// Adds the event [`WALL_CLOCK`], whose samples are copies of those of its parts.
    fn add_wall_clock(&mut self) -> Result<()> {
        let Self { meta, data, .. } = self;
        let on_cpu = meta.event("cpu-clock").or(meta.event("task-clock"));
        let parts = [on_cpu, meta.event(OFF_CPU), meta.event(RUN_QUEUE)];
        ensure!(
            !parts.contains(&None),
            "wall-clock time is cpu-clock and waiting together; record with `-e cpu-clock --off-cpu`"
        );
        let event = EventId::new(meta.events.len());
        meta.events.push(Event::new(WALL_CLOCK));
        let of_parts = data.samples.iter().filter(|sample| parts.contains(&Some(sample.event)));
        let copies: Vec<Sample> = of_parts.map(|sample| Sample { event, ..*sample }).collect();
        data.samples.extend(copies);
        data.normalize();
        Ok(())
    }

    /// Keeps the named sampled events, in that order. With no names, it keeps all.
    pub fn keep_events(&mut self, names: &[String]) -> Result<()> {
        if names.is_empty() {
            return Ok(());
        }
        if names.iter().any(|name| canonical_event(name) == WALL_CLOCK)
            && self.meta.event(WALL_CLOCK).is_none()
        {
            self.add_wall_clock()?;
        }
        let mut new_ids: IdVec<EventId, Option<EventId>> =
            vec![None; self.meta.events.len()].into();
        let mut kept: Vec<Event> = Vec::new();
        for name in names {
            let event = self.require_event(name)?;
            if new_ids[event].is_none() {
                new_ids[event] = Some(EventId::new(kept.len()));
                kept.push(self.meta.events[event.index()].clone());
            }
        }
        self.meta.events = kept;
        self.data.samples.retain_mut(|sample| {
            let Some(event) = new_ids[sample.event] else { return false };
            sample.event = event;
            true
        });
        Ok(())
    }

    /// The sampled event with this name, or an error that says how to record it.
    fn require_event(&self, name: &str) -> Result<EventId> {
        if let Some(event) = self.meta.event(name) {
            return Ok(event);
        }
        let sampled: Vec<&str> = self.meta.events.iter().map(|event| event.name.as_str()).collect();
        let sampled = if sampled.is_empty() { "none".into() } else { sampled.join(", ") };
        let flag = Event::flag(name).map_or_else(|| format!("-e {name}"), String::from);
        bail!("`{name}` was not sampled (sampled: {sampled}); record with `{flag}`");
    }
}
