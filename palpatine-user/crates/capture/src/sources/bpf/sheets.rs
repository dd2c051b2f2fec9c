//! The collector's side of the double-buffered sheets (see [`palpatine_common::maps`]).

use std::mem::offset_of;
use std::ops::Range;
use std::sync::atomic::{Ordering, fence};
use std::time::Duration;

use anyhow::Result;
use bytemuck::Zeroable;
use palpatine_common::maps::{self, Control, Count, Cpu, Delta, Sheet, Tallies};

use super::load::Programs;
use crate::host::sys::Shared;

/// Bytes of chain sheets on all CPUs together, within bounds for each.
const ALL_CHAINS: usize = 16 << 20;
const CHAIN_WORDS: Range<usize> = (8 << 10)..(64 << 10);
/// Deltas on a CPU that has no sampler: they come from exits and sweeps only.
const FEW_DELTAS: u32 = 256;

/// Entries in each sheet of a sampled CPU.
#[derive(Clone, Copy)]
pub struct Capacity {
    pub counts: u32,
    pub chains: u32,
    pub deltas: u32,
}

impl Capacity {
    /// Room for 1.5 s at `rate` samples a second, which is more than two drains. A sheet that
    /// fills faster wakes the collector when it is half full.
    pub fn new(cpus: usize, rate: u64, intervals_per_second: u64, counters: usize) -> Self {
        let rows = (4 * intervals_per_second).clamp(512, 2048) as u32;
        Self {
            counts: (rate * 3 / 2).clamp(256, 32 << 10) as u32,
            chains: (ALL_CHAINS / 16 / cpus).clamp(CHAIN_WORDS.start, CHAIN_WORDS.end) as u32,
            deltas: rows * (1 + counters as u32),
        }
    }
}

/// Where each CPU's sheets lie in the three arrays.
pub struct Plan {
    /// By CPU number, which is how the kernel finds them. Offline CPUs get little room.
    cpus: Vec<[maps::Sheets; 2]>,
    total: Capacity,
}

impl Plan {
    pub fn new(possible: usize, sampled: &[usize], each: Capacity) -> Self {
        let mut total = Capacity { counts: 0, chains: 0, deltas: 0 };
        let next = |total: &mut u32, capacity| Sheet {
            start: std::mem::replace(total, *total + capacity),
            capacity,
            used: 0,
        };
        let cpus = (0..possible).map(|cpu| {
            let own = if sampled.contains(&cpu) {
                each
            } else {
                Capacity { counts: 0, chains: 0, deltas: FEW_DELTAS }
            };
            [(); 2].map(|()| maps::Sheets {
                counts: next(&mut total.counts, own.counts),
                chains: next(&mut total.chains, own.chains),
                deltas: next(&mut total.deltas, own.deltas),
            })
        });
        Self { cpus: cpus.collect(), total }
    }

    pub fn sizes(&self) -> [(&'static str, u32); 4] {
        let Capacity { counts, chains, deltas } = self.total;
        [
            ("CPUS", self.cpus.len() as u32),
            ("COUNTS", counts),
            ("CHAINS", chains),
            ("DELTAS", deltas),
        ]
    }
}

/// One CPU's entries since the last drain.
pub struct Drained<'a> {
    pub cpu: usize,
    pub counts: &'a [Count],
    chains: &'a [u64],
    pub deltas: &'a [Delta],
}

impl<'a> Drained<'a> {
    /// Each new chain's hash and callers.
    pub fn chains(&self) -> impl Iterator<Item = (u64, &'a [u64])> + use<'a> {
        let mut words = self.chains;
        std::iter::from_fn(move || {
            let ([hash, length], rest) = words.split_first_chunk()?;
            let callers;
            (callers, words) = rest.split_at_checked(*length as usize)?;
            Some((*hash, callers))
        })
    }
}

pub struct Sheets {
    control: Shared<Control>,
    cpus: Shared<Cpu>,
    counts: Shared<Count>,
    chains: Shared<u64>,
    deltas: Shared<Delta>,
    cpu_count: usize,
    side: usize,
}

impl Sheets {
    pub fn new(programs: &mut Programs, plan: &Plan) -> Result<Self> {
        let mut cpus = programs.share("CPUS", plan.cpus.len() as u32)?;
        for (cpu, sides) in plan.cpus.iter().enumerate() {
            cpus.write(cpu, offset_of!(Cpu, sides), *sides);
        }
        Ok(Self {
            control: programs.share("CONTROL", 1)?,
            cpus,
            counts: programs.share("COUNTS", plan.total.counts)?,
            chains: programs.share("CHAINS", plan.total.chains)?,
            deltas: programs.share("DELTAS", plan.total.deltas)?,
            cpu_count: plan.cpus.len(),
            side: 0,
        })
    }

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

    pub fn set_period(&mut self, event: usize, period: u64) {
        self.control.write(0, offset_of!(Control, periods) + 8 * event, period);
    }

    /// Stack copies that a CPU has asked for.
    pub fn copies(&self, cpu: usize) -> u64 {
        self.cpus.read(cpu, offset_of!(Cpu, copies))
    }

    pub fn set_copy_limit(&mut self, cpu: usize, limit: u64) {
        self.cpus.write(cpu, offset_of!(Cpu, copy_limit), limit);
    }

    /// The tallies of all CPUs together.
    pub fn tallies(&self) -> Tallies {
        let mut sum = Tallies::zeroed();
        for cpu in 0..self.cpu_count {
            let own: Tallies = self.cpus.read(cpu, offset_of!(Cpu, tallies));
            let fields = bytemuck::cast_slice_mut::<_, u64>(std::slice::from_mut(&mut sum));
            fields
                .iter_mut()
                .zip(bytemuck::cast_slice::<_, u64>(&[own]))
                .for_each(|(sum, own)| *sum += own);
        }
        sum
    }

    /// Waits until every program that was running has ended, and so has seen all that we wrote.
    pub fn quiesce(&self) {
        fence(Ordering::SeqCst);
        for cpu in 0..self.cpu_count {
            let mut spins = 0;
            while self.cpus.read::<u64>(cpu, offset_of!(Cpu, busy)) != 0 {
                // A program takes microseconds, unless its virtual CPU is descheduled.
                spins += 1;
                if spins > 2000 {
                    std::thread::sleep(Duration::from_micros(50));
                }
                std::hint::spin_loop();
            }
        }
        fence(Ordering::SeqCst);
    }

    /// Sends the kernel to the other side, where it hashes chains with `seed`.
    pub fn flip(&mut self, seed: u64) {
        self.side ^= 1;
        self.control.write(0, offset_of!(Control, seeds) + 8 * self.side, seed);
        fence(Ordering::Release);
        self.control.write(0, offset_of!(Control, side), self.side as u64);
        self.quiesce();
    }

    /// Hands over and empties the side that [`Sheets::flip`] has made idle.
    pub fn drain(&mut self, mut take: impl FnMut(Drained)) {
        let at = offset_of!(Cpu, sides) + (self.side ^ 1) * size_of::<maps::Sheets>();
        let used = |sheet: Sheet| sheet.start as usize..(sheet.start + sheet.used) as usize;
        for cpu in 0..self.cpu_count {
            let mut sheets: maps::Sheets = self.cpus.read(cpu, at);
            let (counts, chains, deltas) =
                (used(sheets.counts), used(sheets.chains), used(sheets.deltas));
            take(Drained {
                cpu,
                counts: self.counts.idle(counts),
                chains: self.chains.idle(chains),
                deltas: self.deltas.idle(deltas),
            });
            (sheets.counts.used, sheets.chains.used, sheets.deltas.used) = (0, 0, 0);
            self.cpus.write(cpu, at, sheets);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sparse_cpus_get_their_own_sheets_by_number() {
        let sampled = crate::host::cpus::parse("0,3-4,200").unwrap();
        let plan = Plan::new(256, &sampled, Capacity::new(sampled.len(), 999, 100, 0));
        let with_room: Vec<_> =
            (0..256).filter(|cpu| plan.cpus[*cpu][1].counts.capacity != 0).collect();
        assert_eq!(with_room, [0, 3, 4, 200]);
        assert_eq!(plan.total.counts, 4 * 2 * 1498);
        let deltas: Vec<Sheet> = plan.cpus.iter().flatten().map(|sheets| sheets.deltas).collect();
        assert!(deltas.windows(2).all(|pair| pair[0].start + pair[0].capacity == pair[1].start));
    }
}
