//! `--memory`: samples of the pages that become resident, and the ranges that are given back.
//!
//! Those come through [`Aggregates`](super::aggregates::Aggregates). This source keeps the events
//! open that run the kernel program at each page fault.

use std::os::fd::OwnedFd;

use anyhow::{Context, Result};
use aya::util::KernelVersion;
use palpatine_common::maps::Delta;
use palpatine_profile::{Event, memory};
use perf_event::Counter;

use super::plan::{Opening, Plan};
use super::source::Source;
use crate::bpf::programs::{Program, SharedPrograms};
use crate::events::perf::{self, Modes};
use crate::events::registry::{DeltaValues, MemoryEvents, Sampling};
use crate::events::spec::EventSpec;
use crate::host::sys;

const FAULT_PROGRAM: &str = "after_fault";
const PROGRAMS: [Program; 3] = [
    Program::Overflow { name: FAULT_PROGRAM, title: "the program for page faults" },
    Program::Hook { name: "on_mapping", tracepoint: "sys_exit" },
    Program::Hook { name: "on_resident_change", tracepoint: "rss_stat" },
];
/// Tells the faults that copy a page. Before Linux 6.2 most other faults look the same, since they
/// change the kernel's count only later.
const COPIES: Program = Program::Hook { name: "on_new_page", tracepoint: "mm_page_alloc" };
/// Unlike `page-faults`, these two come when the page is there.
const FAULT_EVENTS: [&str; 2] = ["minor-faults", "major-faults"];

/// The counts a second that a CPU's buffer has room for, before it wakes the collector.
const COUNTS_PER_SECOND: u64 = 8000;
/// The changes of resident memory that a CPU's buffer has room for. A thread that only faults makes as many in 0.1 s.
const CHANGES: u32 = 4096;
/// The room for changes in each buffer, if the target has at most [`FEW_CPUS`].
const MOST_CHANGES: u32 = 16_384;
const FEW_CPUS: usize = 16;

pub fn plan(plan: &mut Plan) -> Result<()> {
    if !plan.settings.memory {
        return Ok(());
    }
    let registry = &mut plan.registry;
    let [growth, peak, kept] =
        memory::EVENTS.map(|name| registry.add_sampled(Event::new(name), Sampling::Bytes));
    registry.memory = Some(MemoryEvents { growth, peak, kept });
    for source in [Delta::GROWTH, Delta::RELEASE, Delta::MOVE, Delta::BREAK, Delta::FALL] {
        registry.route_deltas(source, DeltaValues::MemoryChange);
    }
    plan.load.config.records_memory = 1;
    plan.load.config.growth_event = growth.index() as u32;
    let has_few_cpus = plan.settings.target.cpus()?.len() <= FEW_CPUS;
    plan.extra_deltas += if has_few_cpus { MOST_CHANGES } else { CHANGES };
    plan.counts_per_second += COUNTS_PER_SECOND * if has_few_cpus { 2 } else { 1 };
    plan.needed_by.get_or_insert("--memory");
    plan.notes.push(
        "memory belongs to the stack that first touched its page, also when an allocator hands it out \
         again"
            .into(),
    );
    if !plan.sees_target_start() {
        plan.notes.push("memory that was resident before the recording is in no stack".into());
    }
    if KernelVersion::current().is_ok_and(|is| is >= KernelVersion::new(6, 2, 0)) {
        plan.load.programs.push(COPIES);
    }
    plan.add_with_bpf(&PROGRAMS, |kernel, opening| {
        let mut source =
            Faults { programs: kernel.programs.clone(), events: Vec::new(), links: Vec::new() };
        source.reopen_cpus(opening)?;
        Ok(source)
    });
    Ok(())
}

struct Faults {
    programs: SharedPrograms,
    events: Vec<Counter>,
    /// Each keeps the program attached to one event.
    links: Vec<OwnedFd>,
}

impl Source for Faults {
    fn close_cpus(&mut self) {
        self.events.clear();
        self.links.clear();
    }

    fn reopen_cpus(&mut self, opening: &Opening) -> Result<()> {
        const ACTION: &str = "follow page faults";
        let mut programs = self.programs.lock();
        let program = programs.overflow_program(FAULT_PROGRAM)?;
        for name in FAULT_EVENTS {
            let mut builder = EventSpec::parse(name)?.counter(Modes::UserAndKernel);
            builder.any_pid().sample_period(1);
            for cpu in opening.cpus {
                let opened = builder.one_cpu(*cpu).build();
                let mut event = opened.map_err(|error| perf::explain(error, ACTION, None))?;
                let link = sys::attach(program, &mut event, 0);
                self.links.extend(link.with_context(|| format!("can't {ACTION}"))?);
                event.enable()?;
                self.events.push(event);
            }
        }
        Ok(())
    }
}
