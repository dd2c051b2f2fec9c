//! Counters that the kernel programs read at each sample and each context switch.

use anyhow::{Context, Result, ensure};
use palpatine_common::config::MAX_COUNTERS;
use palpatine_profile::units::SECOND;
use perf_event::Counter;

use super::turns::Turns;
use crate::bpf::programs::{Program, SharedPrograms};
use crate::events::groups;
use crate::events::hybrid::CORE_PMUS;
use crate::events::perf::{self, Modes};
use crate::events::spec::{self, EventSpec};
use crate::events::totals::TIMES;
use crate::pipeline::{Collector, Delivery};
use crate::sources::plan::{Opening, Plan};
use crate::sources::source::{Round, Source};

/// The time between two looks for groups that get no time, after the first.
const WATCH_PERIOD: u64 = 2 * SECOND;

pub fn plan(plan: &mut Plan) {
    let events = plan.perf_counters.to_vec();
    plan.load.config.counters = events.len().min(MAX_COUNTERS) as u32;
    let program = Program::Hook { name: "on_switch", tracepoint: "sched_switch" };
    plan.add_with_bpf(&[program], |kernel, opening| {
        ensure!(
            events.len() <= MAX_COUNTERS,
            "at most {MAX_COUNTERS} perf counters can be read at once; count fewer"
        );
        let mut source = ExactCounters {
            programs: kernel.programs.clone(),
            has_times: kernel.programs.lock().has_counter_times,
            events,
            watched: Vec::new(),
            next_watch: perf::now() + SECOND / 2,
        };
        source.reopen_cpus(opening)?;
        Ok(source)
    });
}

/// The programs' array keeps the counters open, so only those that are watched take a descriptor.
struct ExactCounters {
    programs: SharedPrograms,
    /// Whether the programs read each counter's times with its count.
    has_times: bool,
    events: Vec<EventSpec>,
    watched: Vec<Turns>,
    next_watch: u64,
}

impl ExactCounters {
    /// Opens the events at these positions as a group on a CPU, unless that lacks them, and hands
    /// them to the programs in the place of any earlier ones.
    fn open_group(&mut self, cpu: usize, members: Vec<usize>) -> Result<()> {
        let mut counters: Vec<Counter> = Vec::new();
        for event in members.iter().map(|member| &self.events[*member]) {
            let mut builder = event.counter(Modes::UserAndKernel);
            let has_leader = !counters.is_empty();
            builder.any_pid().one_cpu(cpu).enabled(has_leader).read_format(TIMES);
            if !CORE_PMUS.select_for_cpu(&mut builder, event, cpu) {
                return Ok(());
            }
            let opened = match counters.first_mut() {
                Some(leader) => builder.build_with_group(leader),
                None => builder.build(),
            };
            counters.push(opened.map_err(|error| perf::explain_member(error, event, has_leader))?);
        }
        // The leader starts last, so that its running time is that of the whole group.
        counters[0].enable()?;
        for (member, counter) in members.iter().zip(&counters) {
            let name = &self.events[*member].name;
            let entry = (cpu * self.events.len() + member, counter);
            let added = self.programs.lock().set_events("COUNTERS", [entry].into_iter());
            added.with_context(|| format!("BPF can't read `{name}`; try --unwind user"))?;
        }
        let on_pmu = members.iter().filter(|member| self.events[**member].needs_pmu()).count();
        if on_pmu > usize::from(self.has_times) {
            self.watched.push(Turns::new(cpu, members, counters.swap_remove(0)));
        }
        Ok(())
    }

    /// Opens each group that gets no time anew, in its smallest parts.
    fn split_starved(&mut self, now: u64, collector: &mut Collector) -> Result<()> {
        let is_starved =
            |turns: &mut Turns| turns.starvation.is_starved(now) && turns.members.len() > 1;
        let starved: Vec<Turns> = self.watched.extract_if(.., is_starved).collect();
        for Turns { cpu, members, .. } in starved {
            let group: Vec<EventSpec> =
                members.iter().map(|member| self.events[*member].clone()).collect();
            let parts = groups::smallest_parts(&group);
            if parts.len() == 1 {
                continue;
            }
            for part in parts {
                self.open_group(cpu, part.into_iter().map(|member| members[member]).collect())?;
            }
            collector.deliver(Delivery::Warning(groups::split_warning(&group[0])));
        }
        Ok(())
    }
}

impl Source for ExactCounters {
    fn freeze(&mut self, round: Round, collector: &mut Collector) {
        let now = perf::now();
        if round != Round::Full || (self.has_times && now < self.next_watch) {
            return;
        }
        self.next_watch = now + WATCH_PERIOD;
        for turns in &mut self.watched {
            turns.read(now, collector);
        }
        if let Err(error) = self.split_starved(now, collector) {
            log::warn!("a group of counters gets no time, and can't be split: {error:#}");
        }
    }

    fn close_cpus(&mut self) {
        self.watched.clear();
    }

    fn reopen_cpus(&mut self, opening: &Opening) -> Result<()> {
        let sizes: Vec<usize> = spec::groups(&self.events).map(<[_]>::len).collect();
        for cpu in opening.cpus {
            let mut first = 0;
            for size in &sizes {
                self.open_group(*cpu, (first..first + size).collect())?;
                first += size;
            }
        }
        Ok(())
    }
}
