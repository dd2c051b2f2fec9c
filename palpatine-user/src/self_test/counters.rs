//! Checks each preset's metrics on loops whose counts are known.
//!
//! A count of instructions or operations is exact. The ranges for caches and Top-down only say where
//! a figure must lie on any core, so they catch a wrong event or formula and not a small error.

use std::num::NonZeroU64;
use std::ops::RangeInclusive;

use anyhow::ensure;
use palpatine_analysis::metrics::Metrics;
use palpatine_analysis::repeats::MeanRun;
use palpatine_capture::known::{self, Addition, Chain, Stream};
use palpatine_capture::stat::{Overflow, Plan, count_call};
use palpatine_capture::{EventList, Target, describe, has_pmu};
use palpatine_profile::{Meta, Total};

use super::{Comparison, Measured, NoValue, near};

const MILLION: NonZeroU64 = NonZeroU64::new(1_000_000).unwrap();
/// The bytes of the chain that is followed through memory, and those from one link to the next.
/// No prefetcher of neighbouring lines reaches so far.
const FAR_BYTES: usize = 64 << 20;
const FAR_SPACING: usize = 256;

/// Runs all checks of counters, in the order in which they are shown.
pub fn run() -> Vec<Comparison> {
    let mut all = Vec::new();
    let areas = [instructions, branches, flops, caches, tlb, traffic, top_down, dram, energy];
    for check in areas {
        all.append(&mut check().comparisons);
    }
    all
}

/// The checks of one list of events.
struct Area {
    name: &'static str,
    /// What is counted, or why nothing can be.
    counting: Result<Counting, NoValue>,
    comparisons: Vec<Comparison>,
}

struct Counting {
    plan: Plan,
    meta: Meta,
}

/// What one piece of work has counted.
struct Counted {
    /// How the names of its checks begin.
    work: String,
    totals: Result<Vec<Total>, NoValue>,
    duration: u64,
}

impl Area {
    fn new(name: &'static str, events: &str) -> Self {
        let plan = EventList::parse(events).and_then(|list| {
            ensure!(list.events.is_empty() || has_pmu(), "there is no hardware PMU here");
            Plan::new(&list, Overflow::Rerun)
        });
        let counting = plan.map(|plan| {
            let meta = Meta { counters: plan.counters.clone(), ..describe(&Target::All, 0) };
            Counting { plan, meta }
        });
        // What follows a semicolon is a remedy, which `doctor` has given above.
        let lack = |error: anyhow::Error| error.to_string().split(';').next().map(str::to_owned);
        let counting = counting.map_err(|error| NoValue::Lack(lack(error).unwrap_or_default()));
        Self { name, counting, comparisons: Vec::new() }
    }

    /// Counts `work` on the data that `make` gives, after `prepare`. Nothing is made in vain.
    fn count_on<T: Sync>(
        &self,
        name: &str,
        make: impl FnOnce() -> Result<T, &'static str>,
        prepare: impl Fn(&T) + Sync,
        work: impl Fn(&T) + Sync,
    ) -> Counted {
        let data = self.counting.as_ref().map_err(NoValue::clone).and_then(|counting| {
            let input = make().map_err(|lack| NoValue::Lack(lack.into()))?;
            let passes = count_call(&counting.plan, &|| prepare(&input), &|| work(&input));
            Ok(MeanRun::of(&passes.map_err(|error| NoValue::Fault(format!("{error:#}")))?).data)
        });
        Counted {
            work: name.to_owned(),
            duration: data.as_ref().map_or(0, |data| data.row_interval(0).length()),
            totals: data.map(|data| data.totals(0..data.row_count())),
        }
    }

    fn count(&self, name: &str, work: impl Fn() + Sync) -> Counted {
        self.count_on(name, || Ok(()), |()| work(), |()| work())
    }

    /// The value of a formula, as `--metric` would give it.
    fn evaluate(&self, counted: &Counted, formula: &str) -> Measured {
        const NAME: &str = "checked";
        let Counting { meta, .. } = self.counting.as_ref().map_err(NoValue::clone)?;
        let totals = counted.totals.as_ref().map_err(NoValue::clone)?;
        let meta = Meta { formulas: vec![format!("{NAME}={formula}")], ..meta.clone() };
        let metrics = Metrics::new(&meta, &meta.counters);
        if metrics.lack(NAME).is_some() {
            return Err(NoValue::Lack("this CPU, kernel or user lacks its events".into()));
        }
        let value = metrics.values(|counter| totals[counter].value(), counted.duration).get(NAME);
        value.ok_or_else(|| NoValue::Fault("its events opened, but didn't count".into()))
    }

    fn expect(
        &mut self,
        counted: &Counted,
        figure: &str,
        formula: &str,
        range: RangeInclusive<f64>,
    ) {
        let check = format!("{}: {figure}", counted.work);
        let measured = self.evaluate(counted, formula);
        self.comparisons.push(Comparison::new(self.name, check, range, measured));
    }

    fn expect_metric(&mut self, counted: &Counted, metric: &str, range: RangeInclusive<f64>) {
        self.expect(counted, metric, metric, range);
    }
}

fn instructions() -> Area {
    let mut area = Area::new("basic", "{cycles,instructions},task-clock");
    let counted = area.count("additions", || known::add_integers(MILLION));
    let truth = (MILLION.get() * known::INSTRUCTIONS_PER_TURN) as f64;
    area.expect_metric(&counted, "instructions", near(truth, 0.01));
    area.expect_metric(&counted, "ghz", 0.3..=7.0);
    area
}

fn branches() -> Area {
    let mut area = Area::new("basic", "{branches,branch-misses}");
    let turns = MILLION.get() as f64;
    let random = area.count("random branches", || known::mispredict(MILLION));
    area.expect_metric(&random, "branches", near(2.0 * turns, 0.02));
    area.expect_metric(&random, "branch-misses", near(0.5 * turns, 0.1));
    area
}

fn flops() -> Area {
    let mut area = Area::new("flops", "flops");
    for Addition { name, lanes, run } in known::additions() {
        let make = || run.ok_or("this CPU lacks such vectors");
        let counted = area.count_on(name, make, |_| (), |run| run(MILLION));
        let truth = (MILLION.get() * known::ADDITIONS_PER_TURN * lanes) as f64;
        area.expect(&counted, "FLOPs", "gflops * duration_time", near(truth, 0.02));
        if name.ends_with("double") {
            let packed = if lanes == 1 { 0.0..=0.05 } else { 0.95..=1.0 };
            area.expect_metric(&counted, "vectorization_ratio", packed);
        }
    }
    area
}

/// Counts loads from a chain that the cache at `level` holds, and that the one before doesn't.
fn count_in_cache(area: &Area, level: usize) -> Counted {
    let make = || {
        let sizes = known::cache_sizes();
        let size = *sizes.get(level - 1).ok_or("sysfs shows no such cache")? as usize;
        let Some(inner) = level.checked_sub(2).map(|index| sizes[index] as usize) else {
            return Ok(Chain::new(size / 2, 64));
        };
        // Every other line is left out, since some cores fetch lines in pairs.
        let chain = (4 * inner <= size / 2).then(|| Chain::new(4 * inner, 128));
        chain.ok_or("that cache is too little larger than the one before")
    };
    let follow = |chain: &Chain| chain.follow(MILLION.get());
    area.count_on(&format!("loads from L{level}"), make, follow, follow)
}

/// Counts loads that no cache can serve.
fn count_in_memory(area: &Area) -> Counted {
    let make = || Ok(Chain::new(FAR_BYTES, FAR_SPACING));
    area.count_on("loads from memory", make, Chain::evict, |chain| chain.follow(chain.links))
}

fn caches() -> Area {
    let mut area = Area::new("cache", "cache");
    let hits = 0.0..=0.3;
    let misses = 0.6..=1.1;
    let first = count_in_cache(&area, 1);
    area.expect_metric(&first, "l1_miss_ratio", 0.0..=0.05);
    let second = count_in_cache(&area, 2);
    area.expect_metric(&second, "l1_miss_ratio", misses.clone());
    area.expect_metric(&second, "l2_miss_ratio", hits.clone());
    let third = count_in_cache(&area, 3);
    area.expect_metric(&third, "l2_miss_ratio", misses.clone());
    area.expect_metric(&third, "l3_miss_ratio", hits);
    let memory = count_in_memory(&area);
    area.expect_metric(&memory, "l3_miss_ratio", misses);
    area
}

fn tlb() -> Area {
    let mut area = Area::new("tlb", "tlb");
    let follow = |chain: &Chain| chain.follow(MILLION.get());
    let pages =
        area.count_on("a page for each load", || Ok(Chain::through_pages()), |_| (), follow);
    let per_load = format!("dtlb_mpki * instructions / 1000 / {MILLION}");
    area.expect(&pages, "dTLB misses a load", &per_load, 0.5..=1.2);
    let small = area.count("additions", || known::add_integers(MILLION));
    area.expect_metric(&small, "itlb_mpki", 0.0..=0.01);
    area
}

/// Walks of the page tables and fetches of a line's neighbour may each add a line to a load.
fn traffic() -> Area {
    let mut area = Area::new("roofline", "roofline");
    let counted = count_in_memory(&area);
    let per_load = format!("memory_gb_per_s * duration_time / {}", FAR_BYTES / FAR_SPACING);
    area.expect(&counted, "bytes a load", &per_load, 48.0..=192.0);
    area
}

fn top_down() -> Area {
    const PASSES_THROUGH_CODE: NonZeroU64 = NonZeroU64::new(2000).unwrap();
    let mut area = Area::new("topdown", "topdown");
    let most = 0.5..=1.0;
    let additions = area.count("additions", || known::add_integers(MILLION));
    area.expect_metric(&additions, "retiring", most.clone());
    let random = area.count("random branches", || known::mispredict(MILLION));
    // AMD and Arm give the slots in which the pipeline fills up again to the front end.
    area.expect_metric(&random, "bad_speculation", 0.2..=1.0);
    let jumps = area.count("far jumps", || known::jump_far(PASSES_THROUGH_CODE));
    area.expect_metric(&jumps, "frontend_bound", most.clone());
    let loads = count_in_memory(&area);
    area.expect_metric(&loads, "backend_bound", 0.7..=1.0);
    area.expect_metric(&loads, "memory_bound", most.clone());
    let divisions = area.count("divisions", || known::divide(MILLION));
    area.expect_metric(&divisions, "core_bound", most);
    area
}

/// Whatever else runs on the machine adds to this.
fn dram() -> Area {
    const BYTES: usize = 256 << 20;
    let mut area = Area::new("dram", "dram");
    let counted = area.count_on("a stream", || Ok(Stream::new(BYTES)), Stream::evict, Stream::read);
    let truth = BYTES as f64;
    area.expect(&counted, "bytes", "dram_gb_per_s * duration_time", 0.85 * truth..=1.5 * truth);
    area
}

/// No truth is known, but a wrong unit would be off by far more than this range.
fn energy() -> Area {
    let mut area = Area::new("energy", "energy");
    let work = || known::add_integers(MILLION.saturating_mul(NonZeroU64::new(30).unwrap()));
    let counted = area.count("additions", work);
    area.expect_metric(&counted, "socket_watts", 1.0..=4000.0);
    area
}
