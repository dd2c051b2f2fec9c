//! What the kernel programs have aggregated for all other sources: counts, chains, deltas and notes.

use std::os::fd::{AsRawFd, RawFd};

use anyhow::Result;
use aya::maps::{MapData, RingBuf};

use super::plan::Kernel;
use super::source::{Round, Source, WindDown};
use crate::bpf::buffers::{BufferLayout, DoubleBuffers};
use crate::bpf::programs::SharedPrograms;
use crate::events::perf;
use crate::pipeline::{Collector, Delivery};

/// How often the threads are swept at the end. Each sweep books as many as one buffer holds.
const MOST_SWEEPS: u32 = 1000;

pub struct Aggregates {
    programs: SharedPrograms,
    buffers: DoubleBuffers,
    /// Has an entry when a buffer has become half full.
    doorbell: RingBuf<MapData>,
    notes: RingBuf<MapData>,
    /// Whether this round has flipped the buffers, and so has to drain them.
    is_flipped: bool,
    is_enabled: bool,
    final_sweeps: u32,
}

impl Aggregates {
    pub fn open(kernel: &Kernel, layout: &BufferLayout) -> Result<Self> {
        let mut programs = kernel.programs.lock();
        Ok(Self {
            programs: kernel.programs.clone(),
            buffers: DoubleBuffers::new(&programs, layout)?,
            doorbell: programs.take_map("DOORBELL")?.try_into()?,
            notes: programs.take_map("NOTES")?.try_into()?,
            is_flipped: false,
            is_enabled: false,
            final_sweeps: 0,
        })
    }
}

impl Source for Aggregates {
    fn descriptors(&self) -> Vec<RawFd> {
        vec![self.doorbell.as_raw_fd(), self.notes.as_raw_fd()]
    }

    fn set_origin(&mut self, time: u64) {
        self.buffers.state.set_origin(time);
    }

    fn enable(&mut self, _: &mut Collector) -> Result<()> {
        // While the programs are disabled, a sweep only takes each thread's baselines.
        self.programs.lock().sweep()?;
        self.buffers.state.set_enabled(true);
        self.is_enabled = true;
        Ok(())
    }

    fn freeze(&mut self, round: Round, collector: &mut Collector) {
        let mut has_rung = false;
        while self.doorbell.next().is_some() {
            has_rung = true;
        }
        self.is_flipped = has_rung || round == Round::Full;
        if self.is_flipped {
            collector.deliver(Delivery::Flipped(perf::now()));
            self.buffers.flip(collector.next_chain_seed());
        }
    }

    fn read(&mut self, until: u64, collector: &mut Collector) {
        if collector.batch.origin == 0 {
            // For a command, the hook on its `exec` sets it.
            collector.deliver(Delivery::Origin(self.buffers.state.origin()));
        }
        while let Some(note) = self.notes.next() {
            collector.deliver(Delivery::Note(&note));
        }
        if self.is_flipped {
            self.buffers.drain(until, |drained| collector.deliver(Delivery::Buffers(drained)));
            self.programs.lock().flush_log();
        }
    }

    fn end_batch(&mut self, _: u64, _: bool, collector: &mut Collector) {
        let state = &self.buffers.state;
        collector.deliver(Delivery::Tallies { tallies: state.tallies(), copies: state.copies() });
    }

    /// Books what each thread has used since its last sample, and then stops the programs.
    fn wind_down(&mut self, _: u64, _: &mut Collector) -> Result<WindDown> {
        if !self.is_enabled {
            return Ok(WindDown::Done);
        }
        let state = &mut self.buffers.state;
        let deferred = state.tallies().readings_deferred;
        self.programs.lock().sweep()?;
        self.final_sweeps += 1;
        // A sweep that fills a buffer leaves the other threads for the next one.
        if state.tallies().readings_deferred == deferred || self.final_sweeps == MOST_SWEEPS {
            state.set_enabled(false);
            state.quiesce();
            self.is_enabled = false;
        }
        Ok(WindDown::NeedsRound)
    }
}
