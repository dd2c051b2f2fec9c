//! Counters that cover whole sockets: the traffic of the memory controllers, and energy.
//!
//! They include whatever else runs on the machine, and belong to no thread. Opening them needs
//! `CAP_PERFMON`, or a `perf_event_paranoid` of 0.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use palpatine_profile::{Event, Reading, socket};
use perf_event::Counter;

use crate::events::names::CPU;
use crate::events::names::terms;
use crate::events::perf::{self, Modes};
use crate::events::spec::EventSpec;
use crate::events::sysfs::{DEVICES, Pmu};
use crate::events::totals::{RawCount, TIMES};
use crate::host::labels::speaks_for_node;

/// The bytes of one transfer of a memory controller, on every vendor's.
const CACHE_LINE: f64 = 64.0;
/// Energy is summed in whole microjoules.
const MICROJOULES: f64 = 1e6;

/// What the user is told when any of them is counted.
pub const NOTE: &str =
    "DRAM traffic and energy are those of whole sockets, with all that ran on them";

/// The aliases of Intel's memory controllers for reads and for writes: on servers, on servers with
/// two subchannels, and on two generations of desktop CPUs.
const INTEL_ALIASES: [(&str, &[&str]); 2] = [
    (
        socket::DRAM_READ,
        &[
            "cas_count_read",
            "cas_count_read_sch0",
            "cas_count_read_sch1",
            "data_reads",
            "data_read",
        ],
    ),
    (
        socket::DRAM_WRITE,
        &[
            "cas_count_write",
            "cas_count_write_sch0",
            "cas_count_write_sch1",
            "data_writes",
            "data_write",
        ],
    ),
];

/// A name for some counters of whole sockets, in a list of events.
#[derive(Clone, Copy, PartialEq, Debug)]
pub enum SocketPreset {
    /// The bytes that go to and from memory.
    Dram,
    /// The energy of the CPU packages and of their memory, from RAPL.
    Energy,
}

/// One hardware event that adds to one of the recording's counters, on each socket.
struct Part {
    counter: &'static str,
    event: EventSpec,
    cpus: Vec<usize>,
    /// The bytes or the microjoules that a count stands for.
    scale: f64,
}

impl SocketPreset {
    /// Every preset.
    pub const ALL: [Self; 2] = [Self::Dram, Self::Energy];

    /// The preset with this [`name`](Self::name), in any letter case.
    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|preset| preset.name().eq_ignore_ascii_case(name))
    }

    /// Its name in a list of events.
    pub fn name(self) -> &'static str {
        match self {
            Self::Dram => "dram",
            Self::Energy => "energy",
        }
    }

    /// Fails, with a remedy, unless this machine has its counters and this user may read them.
    pub fn check(self) -> Result<()> {
        let parts = self.parts();
        let (name, what, modules) = match self {
            Self::Dram => (self.name(), "memory controllers", "intel_uncore or amd_uncore"),
            Self::Energy => (self.name(), "RAPL", "rapl"),
        };
        let first = parts.first().with_context(|| {
            format!(
                "this machine shows no counters of {what}, which `{name}` needs; \
                 use bare metal of Intel or AMD, with the module {modules}"
            )
        })?;
        let opened = first.open(first.cpus[0]);
        let is_refused =
            |error: &anyhow::Error| matches!(perf::errno(error), Some(libc::EACCES | libc::EPERM));
        ensure!(
            !opened.as_ref().is_err_and(is_refused),
            "`{name}` counts for whole sockets, which this user may not do; \
             use sudo or CAP_PERFMON, or set kernel.perf_event_paranoid to 0"
        );
        opened.map(drop)
    }

    fn parts(self) -> Vec<Part> {
        let mut parts = Vec::new();
        match self {
            Self::Dram => {
                add_controllers(&mut parts);
                if parts.is_empty() {
                    add_data_fabric(&mut parts);
                }
            }
            Self::Energy => add_energy(&mut parts),
        }
        parts
    }
}

impl Part {
    /// `None` unless the PMU exists, and knows these terms or this alias.
    fn new(counter: &'static str, pmu: &Pmu, terms: &str, scale: f64) -> Option<Self> {
        let mut event = EventSpec::new(pmu.pmu_type().ok()?, 0);
        event.name = format!("{}/{terms}/", pmu.name().display());
        terms::apply(&mut event, pmu, terms).ok()?;
        let cpus = pmu.socket_cpus();
        (!cpus.is_empty()).then_some(Self { counter, event, cpus, scale })
    }

    fn open(&self, cpu: usize) -> Result<Counter> {
        let mut builder = self.event.counter(Modes::UserAndKernel);
        let opened = builder.any_pid().one_cpu(cpu).enabled(true).read_format(TIMES).build();
        opened.map_err(|error| perf::explain(error, &format!("count `{}`", self.event.name), None))
    }
}

/// Intel's IMCs, and AMD's UMCs from Zen 4 and Linux 6.8 on. Each channel has a PMU.
fn add_controllers(parts: &mut Vec<Part>) {
    for pmu in Pmu::all(Path::new(DEVICES)) {
        let name = pmu.name().to_string_lossy();
        let mut add = |counter, terms| parts.extend(Part::new(counter, &pmu, terms, CACHE_LINE));
        if name.starts_with("uncore_imc") {
            for (counter, aliases) in INTEL_ALIASES {
                for alias in aliases {
                    add(counter, alias);
                }
            }
        } else if name.starts_with("amd_umc_") {
            add(socket::DRAM_READ, "event=0x0a,rdwrmask=1");
            add(socket::DRAM_WRITE, "event=0x0a,rdwrmask=2");
        }
    }
}

/// AMD's data fabric, which has an event for each channel, and fewer counters than that.
fn add_data_fabric(parts: &mut Vec<Part>) {
    use palpatine_profile::pmu::Core::{Zen2, Zen3, Zen4};
    /// The distance between the event numbers of two channels.
    const CHANNEL_STEP: u64 = 0x40;

    // Zen 4 tells the requests of its own socket from those of the other.
    let (channels, first_event, masks): (u64, u64, &[(&str, u64)]) = match CPU.core {
        Some(Zen2 | Zen3) => (8, 0x07, &[(socket::DRAM_TRAFFIC, 0x38)]),
        Some(Zen4) => (
            12,
            0x1f,
            &[
                (socket::DRAM_READ, 0x7fe),
                (socket::DRAM_READ, 0xbfe),
                (socket::DRAM_WRITE, 0x7ff),
                (socket::DRAM_WRITE, 0xbff),
            ],
        ),
        _ => return,
    };
    let pmu = Pmu::named("amd_df");
    for channel in 0..channels {
        for (counter, mask) in masks {
            let terms = format!("event={},umask={mask}", first_event + channel * CHANNEL_STEP);
            parts.extend(Part::new(counter, &pmu, &terms, CACHE_LINE));
        }
    }
}

fn add_energy(parts: &mut Vec<Part>) {
    let pmu = Pmu::named("power");
    for (counter, alias) in [(socket::ENERGY, "energy-pkg"), (socket::DRAM_ENERGY, "energy-ram")] {
        let joules =
            pmu.alias(&format!("{alias}.scale")).and_then(|text| text.trim().parse::<f64>().ok());
        parts.extend(
            joules.and_then(|joules| Part::new(counter, &pmu, alias, joules * MICROJOULES)),
        );
    }
}

/// A [`Part`] on one socket.
struct OpenPart {
    /// Its position in [`SocketCounters::counters`].
    column: usize,
    counter: Counter,
    scale: f64,
    previous: RawCount,
}

/// The open counters of some presets, summed over all channels and sockets.
#[derive(Default)]
pub struct SocketCounters {
    /// What they give, as a profile lists it.
    pub counters: Vec<Event>,
    parts: Vec<OpenPart>,
}

impl SocketCounters {
    /// They count from now on. Of the ranks on a node only the first gets any, so that a sum over
    /// the ranks has each socket once.
    pub fn open(presets: &[SocketPreset]) -> Result<Self> {
        let mut open = Self::default();
        let wanted = SocketPreset::ALL.into_iter().filter(|preset| presets.contains(preset));
        for part in wanted.filter(|_| speaks_for_node()).flat_map(SocketPreset::parts) {
            let known = open.counters.iter().position(|counter| counter.name == part.counter);
            let column = known.unwrap_or(open.counters.len());
            if known.is_none() {
                open.counters.push(Event::new(part.counter));
            }
            for cpu in &part.cpus {
                let counter = part.open(*cpu)?;
                open.parts.push(OpenPart {
                    column,
                    counter,
                    scale: part.scale,
                    previous: RawCount::default(),
                });
            }
        }
        Ok(open)
    }

    /// What each of the [`counters`](Self::counters) has gained since the last call. The counts are
    /// scaled up already, since each part has its own turns.
    pub fn read_deltas(&mut self) -> Vec<RawCount> {
        let mut sums = vec![RawCount::default(); self.counters.len()];
        for part in &mut self.parts {
            let Ok(present) = RawCount::read(&mut part.counter) else { continue };
            let RawCount { count, enabled, running } = present.since(part.previous);
            // A part that had no turn is scaled over this time too when it next has one.
            if running != 0 {
                part.previous = present;
                let sum = &mut sums[part.column];
                sum.count += (Reading::scaled(count, enabled, running).value * part.scale) as u64;
                sum.enabled += enabled;
                sum.running += running;
            }
        }
        sums
    }

    /// A gain of the counter at this position, in the counter's own unit.
    pub fn scale(&self, column: usize, gain: RawCount) -> Reading {
        let unit = if self.counters[column].unit == "joules" { MICROJOULES } else { 1.0 };
        Reading::new(gain.count as f64 / unit, gain.enabled, gain.running)
    }
}
