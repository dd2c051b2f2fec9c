//! Findings from hardware counters: from Top-down where it was counted, and else from miss rates.

use palpatine_profile::units::{percent, significant};
use palpatine_profile::{EventId, canonical_event};

use super::finding::{Finding, Gain, Kind, UNBOUNDED};
use super::run::Run;
use crate::metrics::{Metrics, UsualShares, Values};
use crate::place::Place;
use crate::table::{By, Table};

/// Each may give one finding for the whole run, and several can hold at once.
const CHECKS: &[fn(&Counters) -> Option<Finding>] = &[
    memory_bound,
    core_bound,
    backend_bound,
    bad_speculation,
    frontend_bound,
    scalar_floating_point,
    fp_inefficiency,
];

/// No finding from counters is said to be about more than this share of the time.
const MAX_SHARE: f64 = 0.95;
/// A first-level Top-down node must have more than this share of the slots, however little tuned
/// code has.
const MIN_SLOTS: f64 = 0.15;
/// A second-level node must have this share of its parent's slots.
const MIN_SHARE_OF_PARENT: f64 = 0.4;

/// A kind of miss, and what it is taken to cost where there is no Top-down to say.
struct Miss {
    /// Its name in the evidence.
    plural: &'static str,
    /// The most that one miss is taken to cost. An out-of-order core hides some of it.
    cycles: f64,
    /// The estimate is reported from this share of all cycles on.
    min_share: f64,
}

const LAST_LEVEL: Miss = Miss { plural: "last-level misses", cycles: 200.0, min_share: 0.3 };
const DTLB: Miss = Miss { plural: "dTLB misses", cycles: 40.0, min_share: 0.2 };
const ITLB: Miss = Miss { plural: "iTLB misses", cycles: 40.0, min_share: 0.1 };
const ICACHE: Miss = Miss { plural: "instruction-cache misses", cycles: 14.0, min_share: 0.25 };
const BRANCH: Miss = Miss { plural: "mispredictions", cycles: 20.0, min_share: 0.15 };

/// The findings of all [`CHECKS`], in their order.
pub(super) fn findings(run: &Run) -> Vec<Finding> {
    let Run { profile, summary, .. } = run;
    let values = summary.values(profile.duration());
    // Without a PMU there is nothing to check, and making the table of functions can be spared.
    let has_counts = values.get("ipc").is_some() || values.get("retiring").is_some();
    if !has_counts && profile.meta.events.len() < 2 {
        return Vec::new();
    }
    let functions = Table::of_samples(profile, &By::Function, &profile.data.samples);
    let counters = Counters { run, values, functions };
    let mut findings: Vec<Finding> = CHECKS.iter().filter_map(|check| check(&counters)).collect();
    for finding in &mut findings {
        finding.share = finding.share.min(MAX_SHARE);
    }
    findings
}

/// What the checks in this file look at.
struct Counters<'a> {
    run: &'a Run<'a>,
    /// The metrics of the whole run.
    values: Values<'a>,
    functions: Table,
}

/// A share of the core's time that is lost, and how that is known.
struct Loss {
    share: f64,
    evidence: String,
}

impl Counters<'_> {
    /// The slots of a first-level Top-down node, if it has more than tuned code does.
    fn first_level(&self, node: &str) -> Option<Loss> {
        let share = self.values.get(node)?;
        let usual = UsualShares::of(node)?.hpc.high;
        (share > usual.max(MIN_SLOTS)).then(|| Loss { share, evidence: slots(share, "", usual) })
    }

    /// The slots of a child of `backend_bound`. A child matters only where its parent does.
    fn back_end_part(&self, node: &str) -> Option<Loss> {
        const PARENT: &str = "backend_bound";
        let parent = self.first_level(PARENT)?.share;
        let share = self.values.get(node)?;
        let usual = UsualShares::of(PARENT)?.hpc.high;
        let remark = format!(", of {} in the back end", percent(parent));
        (share >= MIN_SHARE_OF_PARENT * parent)
            .then(|| Loss { share, evidence: slots(share, &remark, usual) })
    }

    /// The cycles that misses may cost, from the `metric` that counts them in a thousand instructions.
    fn estimate(&self, metric: &str, miss: Miss) -> Option<Loss> {
        // Top-down measures what this only estimates, so its verdict stands.
        if self.values.get("retiring").is_some() {
            return None;
        }
        let Miss { plural, cycles, min_share } = miss;
        let mpki = self.values.get(metric)?;
        let share = mpki / 1000.0 * cycles * self.values.get("ipc")?;
        let evidence = format!(
            "{} {plural} in a thousand instructions, at up to {cycles} cycles each",
            significant(mpki)
        );
        (share >= min_share).then_some(Loss { share, evidence })
    }

    /// The function with the most of a telling event: the first sampled one that has `word` in its
    /// name. If none was sampled, it is the hottest function.
    fn function_with_most(&self, word: &str) -> Option<Place> {
        let mut events = self.run.profile.meta.events.iter();
        let telling = events.position(|event| canonical_event(&event.name).contains(word));
        let event = telling.map_or(EventId::FIRST, EventId::new);
        // `max_by_key` takes the last of equals, and the hotter row should win.
        let row = self.functions.rows.iter().rev().max_by_key(|row| row.self_cost[event].weight)?;
        Some(Place::in_function(row.name.clone()))
    }
}

/// The evidence for a Top-down node, beside the `usual` upper limit.
fn slots(share: f64, remark: &str, usual: f64) -> String {
    let share = percent(share);
    format!("{share} of the pipeline's slots{remark}; tuned code has up to {:.0}%", 100.0 * usual)
}

/// Top-down's `memory_bound`, or else an estimate from the last cache's or the dTLB's misses.
fn memory_bound(counters: &Counters) -> Option<Finding> {
    let estimate = || {
        // A core that retires an instruction every cycle hides its misses well enough.
        if counters.values.get("ipc")? >= 1.0 {
            return None;
        }
        (counters.estimate("l3_mpki", LAST_LEVEL))
            .or_else(|| counters.estimate("cache_mpki", LAST_LEVEL))
            .or_else(|| counters.estimate("dtlb_mpki", DTLB))
    };
    let Loss { share, evidence } = counters.back_end_part("memory_bound").or_else(estimate)?;
    Some(Finding {
        kind: Kind::MemoryBound,
        title: "The core waits for memory",
        evidence,
        place: counters.function_with_most("miss"),
        remedy: "interchange or block loops, follow fewer pointers, make structs denser, use huge \
                 pages"
            .into(),
        share,
        gain: Gain::AtMost(UNBOUNDED),
    })
}

/// Top-down's `core_bound`. No count of misses can stand in for it.
fn core_bound(counters: &Counters) -> Option<Finding> {
    let Loss { share, evidence } = counters.back_end_part("core_bound")?;
    Some(Finding {
        kind: Kind::CoreBound,
        title: "The execution units are the limit",
        evidence,
        place: counters.function_with_most("cycles"),
        remedy: "hoist divisions and other invariants, split long dependency chains, unroll".into(),
        share,
        gain: Gain::AtMost(UNBOUNDED),
    })
}

/// Stands in for [`memory_bound`] and [`core_bound`] where only the first level was counted.
fn backend_bound(counters: &Counters) -> Option<Finding> {
    if counters.values.get("memory_bound").is_some() {
        return None;
    }
    let Loss { share, evidence } = counters.first_level("backend_bound")?;
    Some(Finding {
        kind: Kind::BackendBound,
        title: "The back end is the limit",
        evidence,
        place: counters.function_with_most("stall"),
        remedy: "count Top-down's second level with `palpatine stat --topdown`, to tell memory \
                 from the core"
            .into(),
        share,
        gain: Gain::AtMost(UNBOUNDED),
    })
}

/// Top-down's `bad_speculation`, or else an estimate from the mispredicted branches.
fn bad_speculation(counters: &Counters) -> Option<Finding> {
    let Loss { share, evidence } = (counters.first_level("bad_speculation"))
        .or_else(|| counters.estimate("branch_mpki", BRANCH))?;
    Some(Finding {
        kind: Kind::BadSpeculation,
        title: "Branches are mispredicted",
        evidence,
        place: counters.function_with_most("branch"),
        remedy: "use branchless code, test the most selective condition first, make fewer virtual \
                 calls in loops"
            .into(),
        share,
        gain: Gain::AtMost(UNBOUNDED),
    })
}

/// Top-down's `frontend_bound`, or else an estimate from the iTLB's or the instruction cache's misses.
fn frontend_bound(counters: &Counters) -> Option<Finding> {
    let Loss { share, evidence } = (counters.first_level("frontend_bound"))
        .or_else(|| counters.estimate("itlb_mpki", ITLB))
        .or_else(|| counters.estimate("icache_mpki", ICACHE))?;
    Some(Finding {
        kind: Kind::FrontendBound,
        title: "The core waits for instructions",
        evidence,
        place: counters.function_with_most("itlb"),
        remedy: "inline less and duplicate fewer templates (see --bloat), move cold paths out of \
                 line, use LTO and PGO"
            .into(),
        share,
        gain: Gain::AtMost(UNBOUNDED),
    })
}

/// Vectors help only a core that is busy. One that stalls would stall as much with them.
fn scalar_floating_point(counters: &Counters) -> Option<Finding> {
    const BUSY_RETIRING: f64 = 0.4;
    const BUSY_IPC: f64 = 1.5;
    const MAX_PACKED: f64 = 0.3;
    const MIN_FLOATING_POINT: f64 = 0.2;
    /// The doubles in a 512-bit vector.
    const LANES: f64 = 8.0;

    let is_busy = match counters.values.get("retiring") {
        Some(retiring) => retiring > BUSY_RETIRING,
        None => counters.values.get("ipc")? > BUSY_IPC,
    };
    let packed = counters.values.get("vectorization_ratio")?;
    let floating_point = counters.values.get("fp_instruction_ratio")?;
    if !is_busy || packed >= MAX_PACKED || floating_point <= MIN_FLOATING_POINT {
        return None;
    }
    Some(Finding {
        kind: Kind::ScalarFloatingPoint,
        title: "The core is busy, but with scalar arithmetic",
        evidence: format!(
            "{} of the instructions are floating point, and only {} of the operations are packed",
            percent(floating_point),
            percent(packed)
        ),
        place: counters.function_with_most("fp_"),
        remedy: "vectorize, use FMA, and then parallelize".into(),
        share: 1.0 - packed,
        gain: Gain::AtMost(LANES),
    })
}

/// The function that is worst by Norris's measure. It needs events that are sampled, not counted.
fn fp_inefficiency(counters: &Counters) -> Option<Finding> {
    const MIN_INEFFICIENCY: f64 = 0.02;

    let meta = &counters.run.profile.meta;
    let whole = &counters.run.summary.events;
    let metrics = Metrics::new(meta, &meta.events);
    let rated = counters.functions.rows.iter().filter_map(|row| {
        let inefficiency = metrics.of_code(row, whole, &meta.events).get("fp_inefficiency")?;
        (inefficiency > MIN_INEFFICIENCY).then_some((row, inefficiency))
    });
    let (row, inefficiency) = rated.max_by(|(_, a), (_, b)| a.total_cmp(b))?;
    Some(Finding {
        kind: Kind::FpInefficiency,
        title: "A floating-point function stalls",
        evidence: format!(
            "its share of cycles, of floating point in its instructions and of all stalls multiply \
             to {}, the highest",
            significant(inefficiency)
        ),
        place: Some(Place::in_function(row.name.clone())),
        remedy: "keep its data in the cache by blocking, and split its dependency chains".into(),
        share: row.self_cost[EventId::FIRST].share_of(whole[EventId::FIRST]),
        gain: Gain::AtMost(UNBOUNDED),
    })
}
