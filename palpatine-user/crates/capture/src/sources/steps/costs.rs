//! What a breakpoint costs on this machine, as tried on a loop of palpatine's own.

use std::sync::LazyLock;

/// It takes under a millisecond to measure.
pub static COSTS: LazyLock<Costs> = LazyLock::new(|| measure().unwrap_or(ASSUMED));

const ASSUMED: Costs = Costs { hit_ns: 5000, slows_neighbours: true };

pub struct Costs {
    /// A hypervisor makes a hit several times dearer.
    pub hit_ns: u64,
    /// Whether the other code in its cache line gets slower.
    pub slows_neighbours: bool,
}

#[cfg(target_arch = "x86_64")]
fn measure() -> Option<Costs> {
    use std::num::NonZeroU64;

    use super::breakpoint::{Breakpoint, Watch};
    use crate::events::perf;
    use crate::host::sys;

    /// A hit in a program, whose work has pushed the handler out of the caches, takes twice as long
    /// as one of several in a row, but at most this much longer: a hypervisor's part doesn't double.
    const MOST_COLD_NS: u64 = 4000;
    const TRIES: usize = 9;
    const THIS_THREAD: u32 = 0;
    const MANY_TURNS: NonZeroU64 = NonZeroU64::new(10_000).expect("it isn't 0");

    let least_ns = |turns: NonZeroU64| {
        let times = [0; TRIES].map(|_| {
            let start = perf::now();
            sys::small_loop(turns);
            perf::now() - start
        });
        // Whatever else happens on the machine can only add to a try.
        times.into_iter().min()
    };
    let least_ns_with = |address: u64, turns: NonZeroU64| {
        let mut breakpoint = Breakpoint::open(THIS_THREAD, Watch::Execute(address)).ok()?;
        breakpoint.top_up(2 * TRIES as u32).ok()?;
        least_ns(turns)
    };
    let alone = least_ns(MANY_TURNS)?;
    let beside = least_ns_with(sys::beside_small_loop(), MANY_TURNS)?;
    let hit_ns = least_ns_with(sys::start_of_small_loop(), NonZeroU64::MIN)?;
    log::debug!(
        "a breakpoint's hit takes {hit_ns} ns; a loop takes {alone} ns, and {beside} beside one"
    );
    let cold_ns = hit_ns.clamp(1, MOST_COLD_NS);
    Some(Costs { hit_ns: hit_ns + cold_ns, slows_neighbours: 2 * beside > 3 * alone })
}

#[cfg(not(target_arch = "x86_64"))]
fn measure() -> Option<Costs> {
    None
}
