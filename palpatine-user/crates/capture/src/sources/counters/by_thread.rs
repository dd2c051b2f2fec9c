//! Counting with BPF. Each CPU has the counters, and the kernel programs split them between threads.
//!
//! The deltas come through [`Aggregates`](crate::sources::aggregates::Aggregates), so this source
//! only keeps the events open.

use std::os::fd::OwnedFd;

use anyhow::{Context, Result, ensure};
use palpatine_common::config::MAX_COUNTERS;
use palpatine_common::maps::Delta;
use perf_event::Counter;

use crate::bpf::programs::{Program, Programs, SharedPrograms};
use crate::events::hybrid::CORE_PMUS;
use crate::events::perf::{self, Modes, Rate};
use crate::events::registry::DeltaValues;
use crate::events::spec::{self, EventSpec};
use crate::host::sys;
use crate::settings::Settings;
use crate::sources::plan::Plan;
use crate::sources::source::Source;

const ESTIMATOR: &str = "on_overflow";

pub fn plan(plan: &mut Plan) -> Result<()> {
    // The programs read these from `task_struct`, so they need no perf event.
    let registry = &mut plan.registry;
    registry.route_deltas(Delta::TASK, DeltaValues::Exact(registry.task.ids().map(Some)));
    let events = plan.perf_counters.to_vec();
    if events.is_empty() {
        return Ok(());
    }
    for (source, event) in (0..).zip(&events) {
        let counter = registry.add_counted(event.describe());
        registry.route_deltas(source, DeltaValues::Multiplexed(counter));
    }
    let program = if plan.settings.estimates_counters {
        Program::Overflow { name: ESTIMATOR, title: "the program for counters" }
    } else {
        plan.load.config.counters = events.len() as u32;
        Program::Hook { name: "on_switch", tracepoint: "sched_switch" }
    };
    plan.add_with_bpf(&[program], |kernel, opening| {
        ensure!(
            events.len() <= MAX_COUNTERS,
            "at most {MAX_COUNTERS} perf counters can be read at once; count fewer"
        );
        let mut source =
            ThreadCounters { programs: kernel.programs.clone(), events, open: Open::default() };
        source.reopen_cpus(opening.cpus, opening.settings)?;
        Ok(source)
    });
    Ok(())
}

/// What has to stay open.
#[derive(Default)]
struct Open {
    _counters: Vec<Counter>,
    /// Each keeps the estimator attached to one counter.
    _links: Vec<OwnedFd>,
}

struct ThreadCounters {
    programs: SharedPrograms,
    events: Vec<EventSpec>,
    open: Open,
}

impl Source for ThreadCounters {
    fn close_cpus(&mut self) {
        self.open = Open::default();
    }

    fn reopen_cpus(&mut self, cpus: &[usize], settings: &Settings) -> Result<()> {
        let mut programs = self.programs.lock();
        self.open = if settings.estimates_counters {
            open_estimated(&mut programs, &self.events, cpus, settings.frequency)?
        } else {
            open_exact(&mut programs, &self.events, cpus)?
        };
        Ok(())
    }
}

/// Makes each counter overflow into a program, on each CPU.
fn open_estimated(
    programs: &mut Programs,
    events: &[EventSpec],
    cpus: &[usize],
    frequency: u64,
) -> Result<Open> {
    let program = programs.overflow_program(ESTIMATOR)?;
    let mut counters = Vec::new();
    let mut links = Vec::new();
    for (source, event) in (0..).zip(events) {
        ensure!(
            !event.is_tracepoint(),
            "the tracepoint `{}` can only be counted with --exact-counters",
            event.name
        );
        let action = format!("count `{}` by its overflows (try --exact-counters)", event.name);
        let mut builder = event.sampler(Rate::of(event, frequency), Modes::UserAndKernel);
        for cpu in cpus {
            if CORE_PMUS.select_for_cpu(builder.any_pid().one_cpu(*cpu).enabled(true), *cpu) {
                let counter =
                    builder.build().map_err(|error| perf::explain(error, &action, Some(event)))?;
                links.push(sys::attach(program, &counter, source).context(action.clone())?);
                counters.push(counter);
            }
        }
    }
    Ok(Open { _counters: counters, _links: links })
}

/// One event's counter on one CPU.
struct OnCpu {
    cpu: usize,
    counter: Counter,
}

/// Opens each counter on each CPU, in its group, and hands it to the programs.
fn open_exact(programs: &mut Programs, events: &[EventSpec], cpus: &[usize]) -> Result<Open> {
    // For each event so far, its counters.
    let mut opened: Vec<Vec<OnCpu>> = Vec::new();
    for group in spec::groups(events) {
        let leader = opened.len();
        for event in group {
            let counters = open_member(event, opened.get_mut(leader).map(Vec::as_mut_slice), cpus)?;
            let by_cpu = counters.iter().map(|on| (on.cpu, &on.counter));
            programs
                .set_events(&format!("COUNTER_{}", opened.len()), by_cpu)
                .with_context(|| format!("BPF can't read `{}`; try --unwind user", event.name))?;
            opened.push(counters);
        }
    }
    let counters = opened.into_iter().flatten().map(|on| on.counter).collect();
    Ok(Open { _counters: counters, _links: Vec::new() })
}

/// Opens an event on each CPU that can count it. Without `leaders` it leads its own group.
fn open_member(
    event: &EventSpec,
    leaders: Option<&mut [OnCpu]>,
    cpus: &[usize],
) -> Result<Vec<OnCpu>> {
    let has_leader = leaders.is_some();
    let leaders = leaders.unwrap_or_default();
    let mut builder = event.counter(Modes::UserAndKernel);
    let mut counters = Vec::new();
    for &cpu in cpus {
        if !CORE_PMUS.select_for_cpu(builder.any_pid().one_cpu(cpu).enabled(true), cpu) {
            continue;
        }
        let opened = match leaders.iter_mut().find(|leader| leader.cpu == cpu) {
            Some(leader) => builder.build_with_group(&mut leader.counter),
            None => builder.build(),
        };
        let counter = opened.map_err(|error| perf::explain_member(error, event, has_leader))?;
        counters.push(OnCpu { cpu, counter });
    }
    Ok(counters)
}
