//! perf ring buffers, one for each CPU.

use std::io;
use std::os::fd::{AsRawFd, RawFd};

use anyhow::{Result, bail};
use nix::sched::{CpuSet, sched_setaffinity};
use nix::sys::prctl;
use nix::unistd::Pid;
use perf_event::{Builder, Counter, Sampler};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::events::hybrid::CORE_PMUS;
use crate::events::perf;
use crate::events::records::{self, Layout, Record};
use crate::host::sys;

/// A record's header has 16 bits for its size.
const LARGEST_RECORD: usize = 1 << 16;
/// Without samples, the largest is that of a mapping with the longest path.
const LARGEST_CHANGE: usize = libc::PATH_MAX as usize + 256;
/// The size of `perf_event_header`.
const HEADER: usize = 8;

/// A ring for each CPU, which any number of events share. The default has none.
#[derive(Default)]
pub struct Rings {
    /// Events that write to the rings.
    writers: Vec<Counter>,
    rings: Vec<Ring>,
    /// By perf's id of each writer that samples.
    layouts: FxHashMap<u64, Layout>,
    /// The CPUs whose ring may have been full at some time.
    crowded: FxHashSet<usize>,
    /// The size of each ring.
    pub bytes: usize,
}

struct Ring {
    cpu: usize,
    /// The event that the buffer belongs to.
    owner: Sampler,
}

impl Rings {
    /// Opens the largest rings within `sizes` that the limit on locked memory allows. Each belongs
    /// to an `owner` event, and wakes its reader when it holds `watermark(size)` bytes.
    pub fn open(
        cpus: &[usize],
        sizes: std::ops::RangeInclusive<usize>,
        mut owner: Builder,
        watermark: impl Fn(usize) -> usize,
    ) -> Result<Self> {
        let mut bytes = 1 << sizes.end().max(sizes.start()).ilog2();
        loop {
            owner.wakeup_watermark(watermark(bytes));
            let owners: io::Result<Vec<Counter>> =
                cpus.iter().map(|cpu| owner.one_cpu(*cpu).build()).collect();
            let owners = owners.map_err(|error| perf::explain(error, "open perf events", None))?;
            let map = |(cpu, owner): (&usize, Counter)| {
                Ok(Ring { cpu: *cpu, owner: owner.sampled(bytes)? })
            };
            match cpus.iter().zip(owners).map(map).collect::<io::Result<_>>() {
                Ok(rings) => return Ok(Self { rings, bytes, ..Self::default() }),
                Err(_) if bytes / 2 >= *sizes.start() => bytes /= 2,
                Err(error) => bail!(
                    "can't lock {} KiB for perf's buffers: {error}; raise `ulimit -l` or kernel.perf_event_mlock_kb",
                    (bytes * cpus.len()) >> 10
                ),
            }
        }
    }

    /// Rings for side-band records. Each record wakes the reader, which has files to open, unless
    /// it `is_patient`: then it sleeps until a ring is half full.
    pub fn side_band(cpus: &[usize], owner: Builder, is_patient: bool) -> Result<Self> {
        const ALL_RINGS: usize = 8 << 20;
        let largest = (ALL_RINGS / cpus.len()).clamp(64 << 10, 512 << 10);
        let watermark = |size| if is_patient { size / 2 } else { 1 };
        Self::open(cpus, 16 << 10..=largest, owner, watermark)
    }

    /// Opens `event` on each ring's CPU, and returns those events. One that samples needs a `layout`.
    pub fn add_writer(
        &mut self,
        event: &mut Builder,
        layout: Option<Layout>,
    ) -> io::Result<&mut [Counter]> {
        let first = self.writers.len();
        for Ring { cpu, owner } in &self.rings {
            if !CORE_PMUS.select_for_cpu(event, *cpu) {
                continue;
            }
            let writer = event.one_cpu(*cpu).build()?;
            sys::share_ring(&writer, owner)?;
            if let Some(layout) = layout {
                self.layouts.insert(writer.id(), layout);
            }
            self.writers.push(writer);
        }
        Ok(&mut self.writers[first..])
    }

    /// The events that write samples, each with its layout.
    pub fn samplers(&mut self) -> impl Iterator<Item = (&mut Counter, Layout)> {
        self.writers
            .iter_mut()
            .filter_map(|writer| self.layouts.get(&writer.id()).map(|layout| (writer, *layout)))
    }

    pub fn enable(&mut self) -> io::Result<()> {
        self.writers.iter_mut().try_for_each(Counter::enable)
    }

    pub fn disable(&mut self) -> io::Result<()> {
        self.writers.iter_mut().try_for_each(Counter::disable)
    }

    /// Whether a ring may have lost records since [`Rings::provoke_losses`].
    pub fn was_crowded(&self) -> bool {
        !self.crowded.is_empty()
    }

    /// The kernel reports a ring's losses only with its next record, and the target may never
    /// make one on that CPU. So a thread of ours goes there and makes one, by taking a name.
    /// Returns how many CPUs it couldn't reach.
    pub fn provoke_losses(&mut self) -> u64 {
        let crowded = std::mem::take(&mut self.crowded);
        let mut unreached = 0;
        for ring in self.rings.iter().filter(|ring| crowded.contains(&ring.cpu)) {
            let cpu = ring.cpu;
            let ring = ring.owner.as_raw_fd();
            let visit = move || -> Result<()> {
                let mut only = CpuSet::new();
                only.set(cpu)?;
                sched_setaffinity(Pid::from_raw(0), &only)?;
                let writer = perf::dummy().comm(true).enabled(true).one_cpu(cpu).build()?;
                sys::share_ring(&writer, &ring)?;
                Ok(prctl::set_name(c"losses")?)
            };
            let outcome = std::thread::Builder::new().spawn(visit).map(|thread| thread.join());
            unreached += u64::from(!matches!(outcome, Ok(Ok(Ok(())))));
        }
        unreached
    }

    /// Each becomes readable when its ring reaches the watermark.
    pub fn descriptors(&self) -> impl Iterator<Item = RawFd> {
        self.rings.iter().map(|ring| ring.owner.as_raw_fd())
    }

    /// Hands over each CPU's records up to the time `until`. Later ones stay in their rings: what
    /// caused them on another CPU may not have been read yet.
    pub fn read(&mut self, until: u64, mut take: impl FnMut(usize, Record)) {
        let largest = if self.layouts.is_empty() { LARGEST_CHANGE } else { LARGEST_RECORD };
        for Ring { cpu, owner } in &mut self.rings {
            let mut held = 0;
            while let Some(raw) = owner.next_record() {
                held += HEADER + raw.len();
                let part = |index| raw.data().get(index).copied().unwrap_or_default();
                let parsed = records::parse(raw.ty(), raw.misc(), [part(0), part(1)], |id| {
                    self.layouts.get(&id).copied()
                });
                let Some(record) = parsed else { continue };
                if record.time().is_some_and(|time| time > until) {
                    // Dropping it would release its place in the ring.
                    std::mem::forget(raw);
                    break;
                }
                take(*cpu, record);
            }
            // The kernel drops a record that doesn't fit, so a ring that was nearly full may have.
            if held + 2 * largest > self.bytes {
                self.crowded.insert(*cpu);
            }
        }
    }
}
