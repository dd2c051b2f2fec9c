//! Findings from hardware counters.

use palpatine_profile::units::{percent, significant};
use palpatine_profile::{Profile, canonical_event};

use super::{Finding, Place};
use crate::metrics::{Metrics, UsualShares};
use crate::summary::Summary;
use crate::table::{By, Table};

/// Cycles that one miss is taken to cost at most, where there is no Top-down to say.
const BRANCH_MISS: f64 = 20.0;
const MEMORY_ACCESS: f64 = 200.0;
const PAGE_WALK: f64 = 40.0;
const INSTRUCTION_MISS: f64 = 14.0;

const MEMORY: (&str, &str, &str) = (
    "memory_bound",
    "The core waits for memory",
    "interchange or block loops, follow fewer pointers, make structs denser, use huge pages",
);
const CORE: (&str, &str, &str) = (
    "core_bound",
    "The execution units are the limit",
    "hoist divisions and other invariants, split long dependency chains, unroll",
);
const BACK_END: (&str, &str, &str) = (
    "backend_bound",
    "The back end is the limit",
    "count Top-down's second level with `palpatine stat --topdown`, to tell memory from the core",
);
const SPECULATION: (&str, &str, &str) = (
    "bad_speculation",
    "Branches are mispredicted",
    "use branchless code, test the most selective condition first, make fewer virtual calls in loops",
);
const FRONT_END: (&str, &str, &str) = (
    "frontend_bound",
    "The core waits for instructions",
    "inline less and duplicate fewer templates (see --bloat), move cold paths out of line, use LTO and PGO",
);

pub fn findings(profile: &Profile, summary: &Summary) -> Vec<Finding> {
    let values = summary.metrics.of_totals(&summary.counters, profile.duration());
    let value = |name: &str| values.get(name);
    if value("ipc").or(value("retiring")).is_none() && profile.meta.events.len() < 2 {
        return Vec::new();
    }
    let table = Table::of_samples(profile, &By::Function, &profile.data.samples);
    // The function with the most of a telling event, if one was sampled, or else the hottest.
    let place = |word: &str| {
        let event = profile
            .meta
            .events
            .iter()
            .position(|event| canonical_event(&event.name).contains(word))
            .unwrap_or(0);
        let row = table.rows.iter().rev().max_by_key(|row| (*row.self_cost)[event].weight)?;
        Some(Place { function: row.name.clone(), ..Place::default() })
    };
    let finding = |(kind, title, remedy), word, evidence, share: f64| Finding {
        kind,
        title,
        evidence,
        place: place(word),
        remedy,
        share: share.min(0.95),
        factor: f64::INFINITY,
    };
    // A node matters only if it, or its parent, is above what tuned code has.
    let node = |name: &str, parent: &str| {
        let usual = UsualShares::of(parent)?.hpc.high;
        let (share, whole) = (value(name)?, value(parent)?);
        let part = if name == parent {
            String::new()
        } else {
            format!(", of {} in the back end", percent(whole))
        };
        (whole > usual.max(0.15) && share >= 0.4 * whole).then(|| {
            (
                format!(
                    "{} of the pipeline's slots{part}; tuned code has up to {:.0}%",
                    percent(share),
                    100.0 * usual
                ),
                share,
            )
        })
    };
    let estimate = |metric: &str, what: &str, cycles: f64, least: f64| {
        let mpki = value(metric)?;
        let share = mpki / 1000.0 * cycles * value("ipc")?;
        (share >= least && value("retiring").is_none()).then(|| {
            (
                format!(
                    "{} {what} in a thousand instructions, at up to {cycles} cycles each",
                    significant(mpki)
                ),
                share,
            )
        })
    };
    let is_slow = value("ipc").is_some_and(|ipc| ipc < 1.0);
    let memory = || {
        ["l3_mpki", "cache_mpki"]
            .iter()
            .find_map(|metric| estimate(metric, "last-level misses", MEMORY_ACCESS, 0.3))
            .or_else(|| estimate("dtlb_mpki", "dTLB misses", PAGE_WALK, 0.2))
            .filter(|_| is_slow)
    };
    let front_end = || {
        estimate("itlb_mpki", "iTLB misses", PAGE_WALK, 0.1)
            .or_else(|| estimate("icache_mpki", "instruction-cache misses", INSTRUCTION_MISS, 0.25))
    };
    let mut findings: Vec<Finding> = [
        (MEMORY, "miss", node("memory_bound", "backend_bound").or_else(memory)),
        (CORE, "cycles", node("core_bound", "backend_bound")),
        (
            BACK_END,
            "stall",
            node("backend_bound", "backend_bound").filter(|_| value("memory_bound").is_none()),
        ),
        (
            SPECULATION,
            "branch",
            node("bad_speculation", "bad_speculation")
                .or_else(|| estimate("branch_mpki", "mispredictions", BRANCH_MISS, 0.15)),
        ),
        (FRONT_END, "itlb", node("frontend_bound", "frontend_bound").or_else(front_end)),
    ]
    .into_iter()
    .filter_map(|(what, word, found)| {
        found.map(|(evidence, share)| finding(what, word, evidence, share))
    })
    .collect();

    let is_busy = value("retiring").map_or(value("ipc") > Some(1.5), |retiring| retiring > 0.4);
    if let Some((packed, floating)) = value("vectorization_ratio")
        .zip(value("fp_instruction_ratio"))
        .filter(|(packed, floating)| is_busy && *packed < 0.3 && *floating > 0.2)
    {
        let evidence = format!(
            "{} of the instructions are floating point, and only {} of the operations are packed",
            percent(floating),
            percent(packed)
        );
        let what = (
            "scalar_floating_point",
            "The core is busy, but with scalar arithmetic",
            "vectorize, use FMA, and then parallelize",
        );
        findings.push(Finding { factor: 8.0, ..finding(what, "fp_", evidence, 1.0 - packed) });
    }
    let sampled = Metrics::new(&profile.meta, &profile.meta.events);
    let rated = table.rows.iter().filter_map(|row| {
        Some((
            sampled.of_code(row, &summary.events, &profile.meta.events).get("fp_inefficiency")?,
            row,
        ))
    });
    if let Some((inefficiency, row)) =
        rated.filter(|rated| rated.0 > 0.02).max_by(|a, b| a.0.total_cmp(&b.0))
    {
        let what = (
            "fp_inefficiency",
            "A floating-point function stalls",
            "keep its data in the cache by blocking, and split its dependency chains",
        );
        let evidence = format!(
            "its share of cycles, of floating point in its instructions and of all stalls multiply to {}, the highest",
            significant(inefficiency)
        );
        let place = Some(Place { function: row.name.clone(), ..Place::default() });
        findings.push(Finding {
            place,
            ..finding(
                what,
                "",
                evidence,
                (*row.self_cost)[0].share_of(summary.events[palpatine_profile::EventId::FIRST]),
            )
        });
    }
    findings
}
