//! A hardware breakpoint in one thread, which notes the time of each hit and changes no code.
//!
//! It works on credit: the kernel disables it once that is used up. So a point that turns out to be
//! hot costs the program a bounded time, however late the collector comes.
//!
//! One that has used up its credit is replaced. Recent kernels would let it trap again, but neither
//! report nor count those hits.

use std::collections::VecDeque;
use std::io;

use perf_event::{Builder, Clock, SampleFlag, Sampler, events};

use crate::events::perf;
use crate::host::sys;

/// The bytes of its ring. A hit takes 16.
const RING: usize = 16 << 10;
/// The most credit that it can hold, which is less than what the ring has room for.
pub const MOST_CREDIT: u32 = 1000;
const PERF_RECORD_SAMPLE: u32 = 9;

/// What a breakpoint waits for.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Watch {
    /// That the instruction at this address runs.
    Execute(u64),
    /// That the byte at this address is used, as an interpreter uses its instructions.
    Access(u64),
}

#[derive(Clone, Copy)]
pub struct Hit {
    /// Monotonic.
    pub time: u64,
    /// Whether it used up the credit, so that hits after it may have been missed.
    pub is_last: bool,
}

/// A rise of the credit.
struct Renewal {
    /// The hits that had been granted before.
    after: u64,
    time: u64,
}

pub struct Breakpoint {
    event: Sampler,
    tid: u32,
    watch: Watch,
    /// Hits since it was opened.
    granted: u64,
    seen: u64,
    /// Those whose earlier credit hasn't been seen used up.
    renewals: VecDeque<Renewal>,
}

impl Breakpoint {
    /// It has no credit at first. Opening fails if the thread has no free debug register.
    pub fn open(tid: u32, watch: Watch) -> io::Result<Self> {
        let mut builder = Builder::new(match watch {
            Watch::Execute(address) => events::Breakpoint::execute(address),
            // x86 can't watch reads alone.
            Watch::Access(address) => events::Breakpoint::read_write(address, 1),
        });
        builder.observe_pid(tid as i32).any_cpu().sample_period(1);
        builder.sample(SampleFlag::TIME).clockid(Clock::MONOTONIC).wakeup_watermark(RING);
        let event = builder.build()?.sampled(RING)?;
        Ok(Self { event, tid, watch, granted: 0, seen: 0, renewals: VecDeque::new() })
    }

    /// The credit that was left at the last [`Self::hits`].
    pub fn credit(&self) -> u32 {
        (self.granted - self.seen) as u32
    }

    /// Raises the credit to `wanted`.
    pub fn top_up(&mut self, wanted: u32) -> io::Result<()> {
        if self.credit() == 0 && self.granted != 0 {
            *self = Self::open(self.tid, self.watch)?;
        }
        let more = wanted.min(MOST_CREDIT).saturating_sub(self.credit());
        if more == 0 {
            return Ok(());
        }
        sys::allow_overflows(&self.event, more)?;
        if self.credit() != 0 {
            self.renewals.push_back(Renewal { after: self.granted, time: perf::now() });
        }
        self.granted += u64::from(more);
        Ok(())
    }

    /// The hits since the last call.
    pub fn hits(&mut self) -> Vec<Hit> {
        let mut hits = Vec::new();
        while let Some(record) = self.event.next_record() {
            let body = record.to_contiguous();
            let Some(time) = body.first_chunk().filter(|_| record.ty() == PERF_RECORD_SAMPLE)
            else {
                continue;
            };
            let time = u64::from_ne_bytes(*time);
            self.seen += 1;
            self.granted = self.granted.max(self.seen);
            // The old credit may have run out between a reading and the renewal that followed it.
            let renewal = self.renewals.pop_front_if(|renewal| renewal.after <= self.seen);
            let was_too_late = renewal.is_some_and(|renewal| time < renewal.time);
            hits.push(Hit { time, is_last: was_too_late || self.seen == self.granted });
        }
        if hits.last().is_some_and(|hit| hit.is_last) {
            self.granted = self.seen;
            // It only fails once the thread has ended.
            self.event.disable().ok();
        }
        hits
    }
}
