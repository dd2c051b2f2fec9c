//! The state that the collector and the running kernel programs both read and write.

use std::mem::offset_of;
use std::sync::atomic::{Ordering, fence};
use std::time::Duration;

use anyhow::Result;
use bytemuck::Zeroable;
use palpatine_common::maps::{Buffers, Control, Cpu, Tallies};
use palpatine_profile::{EventId, Interval};

use super::programs::Programs;
use crate::host::sys::Shared;

/// How often a CPU's busy flag is read before the reader starts to sleep between reads.
const MOST_SPINS: u32 = 2000;

/// A view of the maps `CONTROL` and `CPUS`. [`Control`] and [`Cpu`] explain their fields.
pub struct SharedState {
    control: Shared<Control>,
    cpus: Shared<Cpu>,
    /// How many CPUs the machine could have.
    pub cpu_count: usize,
}

impl SharedState {
    pub fn new(programs: &Programs, cpu_count: usize) -> Result<Self> {
        let control = programs.share("CONTROL", 1)?;
        Ok(Self { control, cpus: programs.share("CPUS", cpu_count as u32)?, cpu_count })
    }

    /// Time 0, or 0 until it is set.
    pub fn origin(&self) -> u64 {
        self.control.read(0, offset_of!(Control, origin))
    }

    pub fn set_origin(&mut self, time: u64) {
        self.control.write(0, offset_of!(Control, origin), time);
    }

    pub fn set_enabled(&mut self, enabled: bool) {
        self.control.write(0, offset_of!(Control, enabled), u64::from(enabled));
    }

    pub fn set_barrier(&mut self, time: u64) {
        self.control.write(0, offset_of!(Control, barrier), time);
    }

    /// Sets the time in which samples get a snapshot.
    pub fn set_burst(&mut self, burst: Interval) {
        self.control.write(0, offset_of!(Control, burst_start), burst.start);
        self.control.write(0, offset_of!(Control, burst_length), burst.length());
    }

    pub fn set_period(&mut self, event: EventId, period: u64) {
        self.control.write(0, offset_of!(Control, periods) + 8 * event.index(), period);
    }

    /// Sends the programs to one side of the buffers, where they hash chains with `seed`.
    pub fn set_side(&mut self, side: usize, seed: u64) {
        self.control.write(0, offset_of!(Control, seeds) + 8 * side, seed);
        // A program that sees the new side must see its seed too.
        fence(Ordering::Release);
        self.control.write(0, offset_of!(Control, side), side as u64);
    }

    /// Where one side of a CPU's buffers lies, and how full it is.
    pub fn buffers(&self, cpu: usize, side: usize) -> Buffers {
        self.cpus.read(cpu, offset_of!(Cpu, sides) + side * size_of::<Buffers>())
    }

    /// The programs must not be writing to this side.
    pub fn set_buffers(&mut self, cpu: usize, side: usize, buffers: Buffers) {
        self.cpus.write(cpu, offset_of!(Cpu, sides) + side * size_of::<Buffers>(), buffers);
    }

    pub fn set_copy_limit(&mut self, cpu: usize, limit: u64) {
        self.cpus.write(cpu, offset_of!(Cpu, copy_limit), limit);
    }

    /// The stack copies that all CPUs have asked for.
    pub fn copies(&self) -> u64 {
        (0..self.cpu_count).map(|cpu| self.cpus.read::<u64>(cpu, offset_of!(Cpu, copies))).sum()
    }

    /// The tallies of all CPUs together.
    pub fn tallies(&self) -> Tallies {
        let mut sum = Tallies::zeroed();
        let sums: &mut [u64] = bytemuck::cast_slice_mut(std::slice::from_mut(&mut sum));
        for cpu in 0..self.cpu_count {
            let tallies: Tallies = self.cpus.read(cpu, offset_of!(Cpu, tallies));
            for (sum, tally) in sums.iter_mut().zip(bytemuck::cast_slice::<_, u64>(&[tallies])) {
                *sum += tally;
            }
        }
        sum
    }

    /// Waits until every program that was running has ended. Any that runs afterwards sees all that
    /// was written before this call.
    pub fn quiesce(&self) {
        fence(Ordering::SeqCst);
        for cpu in 0..self.cpu_count {
            let mut spins = 0;
            while self.cpus.read::<u64>(cpu, offset_of!(Cpu, busy)) != 0 {
                // A program takes microseconds, unless its virtual CPU is descheduled.
                spins += 1;
                if spins > MOST_SPINS {
                    std::thread::sleep(Duration::from_micros(50));
                }
                std::hint::spin_loop();
            }
        }
        fence(Ordering::SeqCst);
    }
}
