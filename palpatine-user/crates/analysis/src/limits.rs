//! Which of the collector's fixed limits a profile ran into, and what can't be trusted because of that.

use palpatine_profile::limits::{ending, lost, missed};
use palpatine_profile::{Code, Node, Profile, RARE_STACKS, StackId, find_event};

use crate::summary::Truncation;

/// From this share of the samples or readings on, what a limit has cost could change a finding. It is
/// the least that a finding has to be able to save.
const MISLEADING_SHARE: f64 = 0.05;
/// A few stacks at the start of a run or in a burst of waits are no limit to speak of.
const NOTABLE_SHARE: f64 = 0.01;

/// What a limit can falsify.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Doubt {
    /// Every share, since the samples that are missing need not be like the others.
    Shares,
    /// What follows from counters.
    Counters,
    /// What follows from a function's name, or from the calls that lead to it.
    Calls,
    /// What follows from the outermost calls.
    OuterCalls,
}

/// Where a profile tells how often a limit was reached.
enum Count {
    Lost(&'static str),
    Missed(&'static str),
    Truncated(&'static str),
    /// Like `Truncated`, but it is passed over below [`NOTABLE_SHARE`].
    OftenTruncated(&'static str),
    Folded,
}

struct Limit {
    name: &'static str,
    count: Count,
    /// What follows the count, as in "12 threads not followed".
    effect: &'static str,
    remedy: &'static str,
    doubt: Option<Doubt>,
}

/// `docs/limits.md` lists them for users.
#[rustfmt::skip]
const LIMITS: [Limit; 24] = {
    use {Count::*, Doubt::*};
    const fn limit(
        name: &'static str, count: Count, effect: &'static str, remedy: &'static str, doubt: Option<Doubt>,
    ) -> Limit {
        Limit { name, count, effect, remedy, doubt }
    }
    [
        limit("threads", Missed(missed::THREADS), "threads not followed", "raise --max-threads", Some(Shares)),
        limit("thread_samples", Lost(lost::THREADS), "samples of threads not followed", "raise --max-threads", Some(Shares)),
        limit("counts", Lost(lost::COUNTS), "lost to a full count map", "lower -F, or leave palpatine a CPU", Some(Shares)),
        limit("chains", Lost(lost::CHAINS), "lost to a full stack map", "lower -F", Some(Shares)),
        limit("sample_ring", Lost(lost::RING), "lost to a full ring", "lower -F, or raise `ulimit -l`", Some(Shares)),
        limit("ring_cpus", Missed(missed::UNCOVERED), "ms of CPU time not sampled", "bind it before palpatine starts, or raise `ulimit -l` and `-n`", Some(Shares)),
        limit("deltas", Missed(missed::READINGS), "counter readings lost", "raise -I, or count fewer events", Some(Counters)),
        limit("memory_changes", Missed(missed::MEMORY_CHANGES), "changes of resident memory lost", "leave palpatine a CPU", None),
        limit("subjects", Missed(missed::SUBJECTS), "files, locks or wakers without their own rows", "record a shorter time", None),
        limit("endings", Missed(missed::ENDINGS), "last readings of threads booked to their main thread", "`report --by process` is exact", None),
        limit("throttling", Missed(missed::THROTTLED), "spells of throttled sampling", "lower -F", None),
        limit("side_band_ring", Missed(missed::RECORDS), "records of processes and mappings lost", "leave palpatine a CPU", None),
        limit("descriptors", Missed(missed::FILES), "files not opened", "raise `ulimit -n`", Some(Calls)),
        limit("mappings", Missed(missed::SPACES), "processes unwound from copies only", "choose a smaller target", None),
        limit("unwind_rows", Missed(missed::UNWIND_ROWS), "unwind tables cut short", "build with frame pointers", None),
        limit("kernel_frames", Missed(missed::KERNEL_FRAMES), "kernel stacks cut at 127 frames", "read their self costs only", Some(Calls)),
        limit("regions", Missed(missed::REGIONS), "region visits not told apart", "nest at most 8", None),
        limit("note_ring", Missed(missed::RUNTIME_NAMES), "frames of a language unnamed", "lower -F", Some(Calls)),
        limit("table_memory", Truncated(ending::NO_ROOM), "stacks without their unwind table", "raise --table-memory", Some(Calls)),
        limit("frames", Truncated(ending::TOO_DEEP), "stacks cut at 1,024 frames", "read totals as lower bounds", Some(OuterCalls)),
        limit("copy_size", OftenTruncated(ending::COPY_TOO_SHORT), "stacks cut at 64 KB", "record for longer, with BPF", Some(OuterCalls)),
        limit("copies", OftenTruncated(ending::LOADING), "stacks ahead of their unwind table", "record for longer", Some(OuterCalls)),
        limit("wait_walks", OftenTruncated(ending::UNWALKED), "waits without a stack", "`report --by thread` is exact", None),
        limit("rare_stacks", Folded, "samples in rare stacks folded into their callers", "choose newer or less time", Some(Calls)),
    ]
};

/// A limit that was reached.
pub struct Reached {
    /// A fixed word for scripts.
    pub name: &'static str,
    /// How many things it has cost. It is never 0.
    pub count: u64,
    /// What those are, and what became of them.
    pub effect: &'static str,
    pub remedy: &'static str,
    /// `None` if it has cost too little to falsify a finding, or nothing that one rests on.
    pub doubt: Option<Doubt>,
}

/// The limits that a profile of so many `samples` has reached. Losses are those of its whole source.
pub fn reached(profile: &Profile, samples: u64, truncated: &[Truncation]) -> Vec<Reached> {
    let accounts = &profile.accounts;
    let all_samples = accounts.reached.max(samples);
    let ended_by = |cause| truncated.iter().find(|t| t.cause == cause).map_or(0, |t| t.samples);
    let check = |limit: &Limit| {
        // The count, and what it is a part of. What a thread or a file would have had is unknown.
        let (count, whole) = match limit.count {
            Count::Lost(cause) => (*accounts.lost.get(cause)?, all_samples),
            Count::Missed(cause @ (missed::THREADS | missed::FILES)) => {
                (*accounts.missed.get(cause)?, 0)
            }
            Count::Missed(cause @ missed::READINGS) => {
                (*accounts.missed.get(cause)?, profile.data.row_count() as u64)
            }
            Count::Missed(cause @ missed::UNCOVERED) => {
                (*accounts.missed.get(cause)?, cpu_milliseconds(profile))
            }
            Count::Missed(cause) => (*accounts.missed.get(cause)?, all_samples),
            Count::Truncated(cause) | Count::OftenTruncated(cause) => (ended_by(cause), samples),
            Count::Folded => (folded_samples(profile), samples),
        };
        let has_share = |share: f64| count as f64 >= share * whole as f64;
        let is_everyday =
            matches!(limit.count, Count::OftenTruncated(_) | Count::Missed(missed::UNCOVERED));
        let is_notable = !is_everyday || has_share(NOTABLE_SHARE);
        let Limit { name, effect, remedy, doubt, .. } = *limit;
        let doubt = doubt.filter(|_| has_share(MISLEADING_SHARE));
        (count != 0 && is_notable).then_some(Reached { name, count, effect, remedy, doubt })
    };
    LIMITS.iter().filter_map(check).collect()
}

fn cpu_milliseconds(profile: &Profile) -> u64 {
    let rows = 0..profile.data.row_count();
    let column = find_event(&profile.meta.counters, "task-clock");
    let total = column.and_then(|column| profile.data.columns[column].total(rows).value());
    (total.unwrap_or(0.0) / 1e6) as u64
}

fn folded_samples(profile: &Profile) -> u64 {
    let code = &profile.code;
    if !code.names.iter().any(|name| name == RARE_STACKS) {
        return 0;
    }
    let folded = profile.data.samples.iter().filter(|sample| is_folded(code, sample.stack));
    folded.fold(0, |sum, sample| sum.saturating_add(sample.count))
}

fn is_folded(code: &Code, stack: StackId) -> bool {
    let leaf = code.nodes[stack];
    let last_two = [Some(leaf), leaf.parent().map(|parent| code.nodes[parent])];
    last_two.into_iter().flatten().filter_map(Node::frame).any(|frame| code.is_rare_stacks(frame))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::sampled;

    #[test]
    fn a_limit_casts_doubt_once_it_has_cost_enough() {
        let mut profile = sampled(&[("main;f", 97), ("main;[rare stacks];f", 3)]);
        profile.accounts.missed.insert(missed::THREADS.into(), 1);
        profile.accounts.lost.insert(lost::COUNTS.into(), 2);
        profile.accounts.lost.insert(lost::CHAINS.into(), 20);
        let found = reached(&profile, 100, &[]);
        let found: Vec<_> =
            found.iter().map(|limit| (limit.name, limit.count, limit.doubt)).collect();
        let shares = Some(Doubt::Shares);
        assert_eq!(
            found,
            [
                ("threads", 1, shares),
                ("counts", 2, None),
                ("chains", 20, shares),
                ("rare_stacks", 3, None)
            ]
        );
    }

    #[test]
    fn the_manual_lists_every_limit() {
        let manual = include_str!("../../../../docs/limits.md");
        for limit in &LIMITS {
            assert!(manual.contains(&format!("`{}`", limit.name)), "{}", limit.name);
        }
    }
}
