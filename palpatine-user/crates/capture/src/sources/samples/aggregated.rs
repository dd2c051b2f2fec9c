//! Sampling with BPF. Each CPU has a sampler whose program filters, unwinds and aggregates.
//!
//! The counts come through [`Aggregates`](crate::sources::aggregates::Aggregates). This source
//! only reads the stack copies that the programs ask for when they can't finish a stack.

use std::ops::RangeInclusive;
use std::os::fd::{OwnedFd, RawFd};

use anyhow::{Context, Result, ensure};
use palpatine_common::config::HAS_CALL_CHAIN;
use palpatine_profile::EventId;
use palpatine_profile::units::SECOND;
use perf_event::SampleFlag;
use rustc_hash::FxHashMap;

use super::events::{self, Sampled};
use crate::bpf::programs::{Program, SharedPrograms};
use crate::bpf::shared::SharedState;
use crate::events::perf::{self, Dither, Modes, Rate};
use crate::events::records::{Layout, Record};
use crate::events::rings::Rings;
use crate::host::sys;
use crate::pipeline::{Collector, CopyId, Delivery};
use crate::settings::Settings;
use crate::sources::plan::{Opening, Plan};
use crate::sources::source::Source;

const PROGRAM: &str = "on_sample";
/// The bound on stack copies: this many a second on all CPUs together, and as many at once.
const COPIES_PER_SECOND: u64 = 4000;
/// The room that a copy takes in a ring.
const COPY_RECORD: usize = 64 << 10;
/// The bytes of all the rings that copies come through, and the bounds for each.
const ALL_RINGS: usize = 16 << 20;
const RING: RangeInclusive<usize> = (128 << 10)..=(2 << 20);
/// The rate is drawn anew after this many samples of a busy CPU. A change drops the period that has
/// begun, and so a thousandth of the time.
const SAMPLES_PER_RATE: u64 = 500;

pub fn plan(plan: &mut Plan) -> Result<()> {
    let events = events::register(plan);
    plan.counts_per_second += events.iter().map(most_samples_per_second).sum::<u64>();
    let program = Program::Overflow { name: PROGRAM, title: "the sampler" };
    plan.add_with_bpf(&[program], |kernel, opening| {
        let mut source = AggregatedSamples {
            state: SharedState::new(&kernel.programs.lock(), kernel.possible_cpus)?,
            programs: kernel.programs.clone(),
            events,
            slowdown: 1,
            dither: Dither::default(),
            next_change: 0,
            per_cpu: PerCpu::default(),
            copy_numbers: FxHashMap::default(),
            copies_read: vec![0; kernel.possible_cpus],
            allowance_spent_until: 0,
        };
        source.per_cpu = source.open_cpus(opening.cpus, opening.settings)?;
        source.change_rates()?;
        source.allow_copies(perf::now(), 0);
        Ok(source)
    });
    Ok(())
}

fn most_samples_per_second(event: &Sampled) -> u64 {
    match event.rate {
        Rate::Period(period) if event.spec.is_clock() => SECOND / period,
        // Nothing is known of how often such an event comes.
        Rate::Period(_) => u32::MAX.into(),
        // The kernel's adjustment overshoots when an event comes in bursts.
        Rate::Frequency(frequency) => 4 * frequency,
    }
}

/// The perf events on each CPU. They end with their CPU, so all are opened anew when CPUs come or go.
#[derive(Default)]
struct PerCpu {
    cpus: Vec<usize>,
    /// The samplers, with the rings for their stack copies. They start disabled.
    rings: Rings,
    /// Each keeps the program attached to one sampler.
    _links: Vec<OwnedFd>,
}

struct AggregatedSamples {
    programs: SharedPrograms,
    state: SharedState,
    events: Vec<Sampled>,
    slowdown: u32,
    dither: Dither,
    /// When the rates are next drawn.
    next_change: u64,
    per_cpu: PerCpu,
    /// How many copies of samples have arrived, by CPU and event.
    copy_numbers: FxHashMap<(usize, EventId), u32>,
    /// How many copies of any kind have arrived, by CPU.
    copies_read: Vec<u64>,
    /// Each copy moves this time on, and the allowance is what lies between it and the present.
    allowance_spent_until: u64,
}

impl AggregatedSamples {
    fn open_cpus(&self, cpus: &[usize], settings: &Settings) -> Result<PerCpu> {
        let mut programs = self.programs.lock();
        let mut owner = perf::dummy();
        owner.any_pid();
        // By frame pointers the programs ask for no copies, so the smallest rings will do.
        let share = if settings.uses_tables() { ALL_RINGS / cpus.len().max(1) } else { 0 };
        let mut rings = Rings::open(cpus, *RING.start()..=share.min(*RING.end()), owner, |_| 1)?;

        let mut links = Vec::new();
        for Sampled { id, spec, rate } in &self.events {
            ensure!(
                !spec.is_tracepoint(),
                "BPF can't sample the tracepoint `{}`; use --count, or --unwind user",
                spec.name
            );
            let mut builder = spec.sampler(*rate, Modes::UserAndKernel);
            let mut layout = Layout::plain(*id, rate.fixed());
            let mut cookie = id.index() as u64;
            if spec.precision != 0 {
                builder.sample(SampleFlag::CALLCHAIN);
                layout.has_kernel_stack = true;
                cookie |= HAS_CALL_CHAIN;
            }
            for sampler in rings.add_sampler(spec, builder.any_pid(), layout)? {
                let link = sys::attach(programs.overflow_program(PROGRAM)?, sampler, cookie);
                links.extend(link.context("can't attach the sampler")?);
            }
        }
        // The copies of hooks' stacks share these rings, and so the bound on copies.
        if settings.has_hook_stacks() {
            let layout = Layout { has_number: true, ..Layout::plain(EventId::FIRST, 1) };
            let copiers = rings
                .add_writer(perf::copier().any_pid(), Some(layout))
                .map_err(|error| perf::explain(error, "copy stacks", None))?;
            programs.set_events("HOOK_COPIES", cpus.iter().copied().zip(copiers.iter()))?;
        }
        Ok(PerCpu { cpus: cpus.to_vec(), rings, _links: links })
    }

    /// Gives all samplers a new rate, and tells the programs what a sample then weighs.
    fn change_rates(&mut self) -> Result<()> {
        let frequency = (events::lowest_frequency(&self.events) / u64::from(self.slowdown)).max(1);
        let dither = self.dither.next(frequency);
        self.next_change = perf::now() + SAMPLES_PER_RATE * SECOND / frequency;
        for (sampler, layout) in
            self.per_cpu.rings.samplers().filter(|(_, layout)| !layout.has_number)
        {
            let Some(event) = self.events.iter().find(|event| event.id == layout.event) else {
                continue;
            };
            let rate = event.actual_rate(self.slowdown, dither);
            let (Rate::Period(value) | Rate::Frequency(value)) = rate;
            // Setting even the same period would drop the events since the last sample.
            if !event.is_exact() {
                sys::set_rate(sampler, value).context("can't change the sampling rate")?;
            }
            self.state.set_period(event.id, rate.fixed());
        }
        Ok(())
    }

    /// Lets each CPU fill its ring with copies, as far as the overall rate allows.
    fn allow_copies(&mut self, now: u64, arrived: u64) {
        let spent_until = self.allowance_spent_until.max(now.saturating_sub(SECOND));
        self.allowance_spent_until = spent_until + arrived * SECOND / COPIES_PER_SECOND;
        let allowance = now.saturating_sub(self.allowance_spent_until) * COPIES_PER_SECOND / SECOND;
        let room = (self.per_cpu.rings.bytes / COPY_RECORD).saturating_sub(1) as u64;
        for cpu in &self.per_cpu.cpus {
            self.state.set_copy_limit(*cpu, self.copies_read[*cpu] + room.min(allowance));
        }
    }
}

impl Source for AggregatedSamples {
    fn descriptors(&self) -> Vec<RawFd> {
        self.per_cpu.rings.descriptors()
    }

    fn enable(&mut self, _: &mut Collector) -> Result<()> {
        Ok(self.per_cpu.rings.enable()?)
    }

    fn read(&mut self, until: u64, collector: &mut Collector) {
        let mut arrived = 0;
        self.per_cpu.rings.read(until, |cpu, record| match record {
            Record::Sample(at, sample) => {
                let id = match sample.number {
                    Some(number) => CopyId::Hook { tid: at.tid, number },
                    None => {
                        let number = self.copy_numbers.entry((cpu, sample.event)).or_default();
                        *number = number.wrapping_add(1);
                        CopyId::Sample { cpu, event: sample.event, number: *number }
                    }
                };
                self.copies_read[cpu] += 1;
                arrived += 1;
                collector.deliver(Delivery::StackCopy { id, at, copy: sample.user });
            }
            Record::Throttled => collector.deliver(Delivery::THROTTLED),
            _ => {}
        });
        self.allow_copies(until, arrived);
        // A CPU may just have gone, and then all samplers are opened anew.
        if until >= self.next_change
            && let Err(error) = self.change_rates()
        {
            log::debug!("{error:#}");
        }
    }

    fn slow_down(&mut self, times: u32) -> Result<()> {
        self.slowdown = times;
        self.change_rates()
    }

    fn disable(&mut self) -> Result<()> {
        Ok(self.per_cpu.rings.disable()?)
    }

    fn close_cpus(&mut self) {
        self.per_cpu = PerCpu::default();
    }

    fn reopen_cpus(&mut self, opening: &Opening) -> Result<()> {
        self.per_cpu = self.open_cpus(opening.cpus, opening.settings)?;
        self.change_rates()?;
        Ok(self.per_cpu.rings.enable()?)
    }
}
