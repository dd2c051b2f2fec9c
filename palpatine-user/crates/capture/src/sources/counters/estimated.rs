//! Counters that go to the threads in which they overflow. That is unbiased, and needs no hook on
//! context switches.
//!
//! Their periods are fixed. With a frequency instead, the kernel would keep its tick running on
//! every CPU, which ends `nohz_full`, and would drop partly counted periods. So the collector steers.

use std::os::fd::OwnedFd;

use anyhow::{Context, Result};
use palpatine_profile::units::SECOND;
use palpatine_profile::{CounterId, canonical_event};

use super::turns::Turns;
use crate::bpf::programs::{Program, SharedPrograms};
use crate::events::hybrid::CORE_PMUS;
use crate::events::perf::{self, Modes};
use crate::events::spec::EventSpec;
use crate::events::totals::TIMES;
use crate::host::sys;
use crate::pipeline::{Collector, Delivery};
use crate::sources::plan::{Opening, Plan};
use crate::sources::source::{Round, Source};

const PROGRAM: &str = "on_overflow";
/// A period falls to no less than its first one divided by this. That bounds the interrupts when a
/// rare event becomes frequent.
const MOST_SHORTENING: u64 = 32;
/// A period changes only if it is off by this factor, since each change loses half of one.
const TOLERATED_FACTOR: f64 = 3.0;
/// A period is judged by as much CPU time as should give this many overflows.
const OVERFLOWS_TO_JUDGE: f64 = 20.0;

pub fn plan(plan: &mut Plan, counters: Vec<CounterId>) {
    let frequency = plan.settings.frequency;
    let new_estimate = |(event, counter): (&EventSpec, CounterId)| Estimate {
        period: first_period(event, frequency),
        event: event.clone(),
        counter,
        on_cpus: Vec::new(),
        links: Vec::new(),
        seen: Seen::default(),
    };
    let estimates = plan.perf_counters.iter().zip(counters).map(new_estimate).collect();
    let program = Program::Overflow { name: PROGRAM, title: "the program for counters" };
    plan.add_with_bpf(&[program], move |kernel, opening| {
        let programs = kernel.programs.clone();
        let mut source = EstimatedCounters { programs, estimates, cpus: Vec::new(), frequency };
        source.reopen_cpus(opening)?;
        Ok(source)
    });
}

/// The event's own period, or one that usually gives `frequency` overflows a second on a busy CPU.
fn first_period(event: &EventSpec, frequency: u64) -> u64 {
    let usual_rate = match canonical_event(&event.name).as_str() {
        _ if event.is_clock() => SECOND,
        "cycles" | "ref-cycles" | "instructions" => 2_500_000_000,
        _ if event.needs_pmu() => 100_000_000,
        _ => 1000,
    };
    event.period.unwrap_or((usual_rate / frequency).max(1))
}

/// What the target has done since an event's period was last judged.
#[derive(Default)]
struct Seen {
    events: f64,
    cpu_seconds: f64,
}

/// One event, on all CPUs.
struct Estimate {
    event: EventSpec,
    counter: CounterId,
    period: u64,
    on_cpus: Vec<Turns>,
    /// Each keeps the program attached to one counter.
    links: Vec<OwnedFd>,
    seen: Seen,
}

impl Estimate {
    /// The period that would give the wanted `frequency`, if the present one is far from that.
    fn better_period(&mut self, frequency: u64) -> Option<u64> {
        let wanted_overflows = self.seen.cpu_seconds * frequency as f64;
        if self.event.period.is_some() || wanted_overflows < OVERFLOWS_TO_JUDGE {
            return None;
        }
        let events = std::mem::take(&mut self.seen).events.max(self.period as f64);
        let shortest = (first_period(&self.event, frequency) / MOST_SHORTENING).max(1);
        let better = ((events / wanted_overflows) as u64).max(shortest);
        let ratio = better as f64 / self.period as f64;
        (ratio.max(1.0 / ratio) > TOLERATED_FACTOR).then_some(better)
    }
}

struct EstimatedCounters {
    programs: SharedPrograms,
    /// In the order of the sources of their deltas.
    estimates: Vec<Estimate>,
    cpus: Vec<usize>,
    /// The overflows a second that each event should have on a busy CPU.
    frequency: u64,
}

impl EstimatedCounters {
    /// Opens an event on each CPU with its present period, in the place of any earlier counters.
    fn open(&mut self, source: usize) -> Result<()> {
        let mut programs = self.programs.lock();
        let program = programs.overflow_program(PROGRAM)?;
        let Estimate { event, period, on_cpus, links, .. } = &mut self.estimates[source];
        on_cpus.clear();
        links.clear();
        let action = format!("count `{}` by its overflows (try --exact-counters)", event.name);
        let mut builder = event.counter(Modes::UserAndKernel);
        builder.any_pid().sample_period(*period).read_format(TIMES);
        for &cpu in &self.cpus {
            if CORE_PMUS.select_for_cpu(builder.one_cpu(cpu), event, cpu) {
                let mut counter =
                    builder.build().map_err(|error| perf::explain(error, &action, Some(event)))?;
                links.extend(
                    sys::attach(program, &mut counter, source as u64).context(action.clone())?,
                );
                counter.enable()?;
                on_cpus.push(Turns::new(cpu, vec![source], counter));
            }
        }
        Ok(())
    }
}

impl Source for EstimatedCounters {
    fn freeze(&mut self, round: Round, collector: &mut Collector) {
        if round != Round::Full {
            return;
        }
        let now = perf::now();
        for estimate in self.estimates.iter_mut().filter(|estimate| estimate.event.needs_pmu()) {
            for turns in &mut estimate.on_cpus {
                turns.read(now, collector);
            }
            if estimate.on_cpus.iter().any(|turns| turns.starvation.is_starved(now)) {
                collector.deliver(Delivery::Warning(format!(
                    "other programs held all counters for a time, so `{}` is too low",
                    estimate.event.name
                )));
            }
        }
    }

    fn end_batch(&mut self, _: u64, _: bool, collector: &mut Collector) {
        let batch = &collector.batch;
        let cpu_seconds = batch.counted(batch.registry.task.cpu_time) / SECOND as f64;
        for source in 0..self.estimates.len() {
            let estimate = &mut self.estimates[source];
            estimate.seen.cpu_seconds += cpu_seconds;
            estimate.seen.events += batch.counted(estimate.counter);
            let Some(period) = estimate.better_period(self.frequency) else { continue };
            log::debug!("`{}` now overflows after {period} events", estimate.event.name);
            estimate.period = period;
            // A CPU may just have gone, and then all counters are opened anew.
            if let Err(error) = self.open(source) {
                log::warn!("{error:#}");
            }
        }
    }

    fn close_cpus(&mut self) {
        self.cpus.clear();
        for estimate in &mut self.estimates {
            estimate.on_cpus.clear();
            estimate.links.clear();
        }
    }

    fn reopen_cpus(&mut self, opening: &Opening) -> Result<()> {
        self.cpus = opening.cpus.to_vec();
        (0..self.estimates.len()).try_for_each(|source| self.open(source))
    }
}
