//! Programs for the self-test to record. They are palpatine's own binary, with a hidden flag.

use std::hint::black_box;
use std::num::NonZeroU64;
use std::time::Duration;

use anyhow::Result;
use nix::time::clock_getcpuclockid;
use nix::unistd::getppid;
use perf_event::Builder;
use perf_event::events::Software;
use serde::{Deserialize, Serialize};

use crate::host::procfs::own_cpu_time;
use crate::host::sys::kernels::{INSTRUCTIONS_PER_TURN, add_integers, read_strided};

/// How many frames of one function lie above the two of [`Program::Split`].
pub const DEPTH: usize = 24;
/// The share of its work that the heavier of the two has.
pub const HEAVY_SHARE: f64 = 0.75;
/// The iterations of each pass of the inner loop of [`Program::Loop`].
pub const TRIPS: usize = 1000;
/// The bytes from one of its loads to the next.
pub const STRIDE_BYTES: usize = 192;

/// The CPU time of each program, in nanoseconds.
const DURATION: u64 = 1_500_000_000;

/// A program whose profile is known.
#[derive(Clone, Copy)]
pub enum Program {
    /// Two functions deep in a stack, of which one calls their common leaf three times as often.
    Split,
    /// One strided loop.
    Loop,
}

/// What a program has counted itself.
#[derive(Serialize, Deserialize)]
pub struct Truth {
    /// Those of the two functions of [`Program::Split`].
    pub instructions: u64,
    /// The nanoseconds that it was on a CPU. Like samples, they include the interrupts.
    pub cpu_time: u64,
}

impl Program {
    /// Runs it, and returns what it knows of that run.
    pub fn run(self) -> Result<Truth> {
        await_tables()?;
        let mut clock = Builder::new(Software::TASK_CLOCK).enabled(true).build()?;
        let instructions = self.work();
        Ok(Truth { instructions, cpu_time: clock.read()? })
    }

    /// Returns the instructions of its two functions, if it has those.
    fn work(self) -> u64 {
        let turns = |count: u64| NonZeroU64::MIN.saturating_add(count - 1);
        match self {
            Self::Split => descend(DEPTH, &|| {
                let mut instructions = 0;
                // The rounds differ in length, so that no sampling period is in step with them.
                for round in (30_000..60_000).step_by(97).cycle() {
                    instructions += heavy(turns(round)) + light(turns(round));
                    if own_cpu_time() >= DURATION {
                        break;
                    }
                }
                instructions
            }),
            Self::Loop => {
                let rows = vec![[1; STRIDE_BYTES / size_of::<u64>()]; TRIPS];
                while own_cpu_time() < DURATION {
                    read_strided(&rows, turns(10_000));
                }
                0
            }
        }
    }
}

/// Runs for long enough to be sampled, and then waits until the recording parent has built its unwind
/// tables. Until then each sample wakes the parent, which skews the samples if they share a CPU.
fn await_tables() -> Result<()> {
    const WARM_UP: u64 = 10_000_000;
    const PAUSE: Duration = Duration::from_millis(100);
    const MOST_PAUSES: usize = 100;
    let end = own_cpu_time() + WARM_UP;
    while own_cpu_time() < end {
        black_box((0..10_000u64).map(black_box).max());
    }
    let parent = clock_getcpuclockid(getppid())?;
    for _ in 0..MOST_PAUSES {
        let before = Duration::from(parent.now()?);
        std::thread::sleep(PAUSE);
        if Duration::from(parent.now()?) - before < PAUSE / 4 {
            break;
        }
    }
    Ok(())
}

/// Returns its instructions, like [`light`].
#[inline(never)]
fn heavy(turns: NonZeroU64) -> u64 {
    for _ in 0..3 {
        add_integers(turns);
    }
    black_box(3 * turns.get() * INSTRUCTIONS_PER_TURN)
}

#[inline(never)]
fn light(turns: NonZeroU64) -> u64 {
    add_integers(turns);
    black_box(turns.get() * INSTRUCTIONS_PER_TURN)
}

/// Calls `work` below this many frames.
#[inline(never)]
fn descend(depth: usize, work: &dyn Fn() -> u64) -> u64 {
    let result = if depth == 1 { black_box(work)() } else { descend(black_box(depth - 1), work) };
    // Using the result keeps the compiler from turning the calls into jumps.
    black_box(result)
}
