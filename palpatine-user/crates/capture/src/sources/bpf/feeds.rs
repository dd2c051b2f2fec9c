//! The perf events on each CPU. They end with their CPU, so all are opened anew when CPUs come or go.

use std::os::fd::OwnedFd;

use anyhow::{Context, Result, ensure};

use super::counters::Counters;
use super::load::Programs;
use crate::Settings;
use crate::Unwind;
use crate::events::perf::{self, Rate};
use crate::events::records::Layout;
use crate::events::rings::Rings;
use crate::events::spec::EventSpec;
use crate::host::cpus;
use crate::host::sys;

/// Bytes of all the rings that copies come through, within bounds for each.
const ALL_COPY_RINGS: usize = 16 << 20;
const COPY_RING: std::ops::RangeInclusive<usize> = (128 << 10)..=(2 << 20);

#[derive(Default)]
pub struct Feeds {
    pub cpus: Vec<usize>,
    /// The sampled events, with the rings for their stack copies. They start disabled.
    pub samplers: Rings,
    /// These only have to stay open.
    _links: Vec<OwnedFd>,
    _counters: Counters,
}

impl Feeds {
    /// Also returns the side band.
    pub fn open(
        programs: &mut Programs,
        settings: &Settings,
        counters: &[EventSpec],
        cpus: Vec<usize>,
    ) -> Result<(Self, Rings)> {
        let counters = Counters::open(programs, counters, &cpus, settings)?;
        let mut owner = perf::dummy();
        owner.any_pid();
        let largest = if settings.unwind == Unwind::FramePointers {
            0
        } else {
            ALL_COPY_RINGS / cpus.len().max(1)
        };
        let mut samplers = Rings::open(
            &cpus,
            *COPY_RING.start()..=largest.min(*COPY_RING.end()),
            owner.clone(),
            |_| 1,
        )?;
        let mut links = Vec::new();
        for (index, event) in settings.events.iter().enumerate() {
            ensure!(
                !event.is_tracepoint(),
                "BPF can't sample the tracepoint `{}`; use --count, or --unwind user",
                event.name
            );
            let rate = Rate::of(event, settings.frequency);
            let layout = Layout { event: index as u32, period: rate.fixed(), ..Layout::default() };
            let opened = samplers.feed(perf::sampler(event, rate, true).any_pid(), Some(layout));
            for sampler in opened.map_err(|error| {
                perf::explain(error, &format!("sample `{}`", event.name), Some(event))
            })? {
                links.push(
                    sys::attach(programs.sampler()?, sampler, index as u64)
                        .context("can't attach the sampler")?,
                );
            }
        }
        if settings.off_cpu {
            let layout = Layout { period: 1, has_number: true, ..Layout::default() };
            let opened = samplers
                .feed(perf::copier().any_pid(), Some(layout))
                .map_err(|error| perf::explain(error, "copy the stacks of waits", None))?;
            programs.set_events("WAIT_COPIES", cpus.iter().copied().zip(opened.iter()))?;
        }
        // A process that gets a sample wakes us with its stack copy. The others can wait for the window.
        let mut side_band = Rings::side_band(&cpus::online()?, owner, settings.window.is_some())?;
        side_band
            .feed(perf::side_band().any_pid(), None)
            .map_err(|error| perf::explain(error, "follow processes", None))?;
        side_band.enable()?;
        Ok((Self { cpus, samplers, _links: links, _counters: counters }, side_band))
    }
}
