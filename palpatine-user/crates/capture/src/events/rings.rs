//! perf ring buffers, one for each CPU.

use std::io;
use std::os::fd::{AsRawFd, RawFd};

use anyhow::{Context, Result};
use nix::sys::epoll::{Epoll, EpollCreateFlags};
use nix::sys::prctl;
use perf_event::{Builder, Counter, Sampler};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::events::hybrid::CORE_PMUS;
use crate::events::perf;
use crate::events::records::{self, Layout, Record};
use crate::events::spec::EventSpec;
use crate::host::{cpus, sys};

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
    /// Becomes readable when any ring reaches its watermark.
    readiness: Option<Epoll>,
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
                Ok(rings) => return Self::watching(rings, bytes).context("can't wait for a ring"),
                Err(_) if bytes / 2 >= *sizes.start() => bytes /= 2,
                Err(error) => return Err(perf::explain_lock(&error, bytes * cpus.len())),
            }
        }
    }

    fn watching(rings: Vec<Ring>, bytes: usize) -> io::Result<Self> {
        let readiness = Epoll::new(EpollCreateFlags::EPOLL_CLOEXEC)?;
        for ring in &rings {
            sys::add_to_epoll(&readiness, &ring.owner)?;
        }
        Ok(Self { rings, readiness: Some(readiness), bytes, ..Self::default() })
    }

    /// Opens `event` on each ring's CPU, and returns those events. One that samples needs a `layout`.
    pub fn add_writer(
        &mut self,
        event: &mut Builder,
        layout: Option<Layout>,
    ) -> io::Result<&mut [Counter]> {
        self.add_where(event, layout, |_, _| true)
    }

    /// Like [`Self::add_writer`], for the sampler of `spec`, on the CPUs that have that event.
    pub fn add_sampler(
        &mut self,
        spec: &EventSpec,
        event: &mut Builder,
        layout: Layout,
    ) -> Result<&mut [Counter]> {
        self.add_where(event, Some(layout), |event, cpu| CORE_PMUS.select_for_cpu(event, spec, cpu))
            .map_err(|error| perf::explain(error, &format!("sample `{}`", spec.name), Some(spec)))
    }

    /// `prepare` adapts the event to a CPU, or returns false to leave that out.
    fn add_where(
        &mut self,
        event: &mut Builder,
        layout: Option<Layout>,
        prepare: impl Fn(&mut Builder, usize) -> bool,
    ) -> io::Result<&mut [Counter]> {
        let first = self.writers.len();
        for Ring { cpu, owner } in &self.rings {
            if !prepare(event, *cpu) {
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
                cpus::bind_to(&[cpu])?;
                let writer = perf::dummy().comm(true).enabled(true).one_cpu(cpu).build()?;
                sys::share_ring(&writer, &ring)?;
                Ok(prctl::set_name(c"losses")?)
            };
            unreached += u64::from(!matches!(cpus::on_own_thread(visit), Some(Ok(()))));
        }
        unreached
    }

    /// One that becomes readable when a ring reaches its watermark, unless there are no rings.
    pub fn descriptors(&self) -> Vec<RawFd> {
        self.readiness.iter().map(|epoll| epoll.0.as_raw_fd()).collect()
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
