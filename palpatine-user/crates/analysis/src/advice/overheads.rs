//! Time that goes to the kernel, the allocator, the maths library or waiting, and who asks for it.

use palpatine_profile::units::{count, percent};
use palpatine_profile::{Code, Line, Profile, find_event};
use rustc_hash::FxHashMap;

use super::{Finding, Place};
use crate::summary::Summary;
use crate::table::by_stack;

const LEAST_SHARE: f64 = 0.1;
const FAULTS: [&str; 5] =
    ["asm_exc_page_fault", "exc_page_fault", "do_page_fault", "handle_mm_fault", "page_fault"];
const SYSTEM_CALLS: [&str; 4] =
    ["entry_SYSCALL_64", "do_syscall_64", "el0_svc", "system_call_fastpath"];
const ALLOCATORS: [&str; 10] = [
    "malloc",
    "calloc",
    "realloc",
    "free",
    "cfree",
    "memalign",
    "operator new",
    "operator delete",
    "rust_alloc",
    "runtime.mallocgc",
];
const SPINS: [&str; 11] = [
    "pthread_spin_lock",
    "gomp_barrier_wait",
    "gomp_team_barrier_wait",
    "do_spin",
    "do_wait",
    "__kmp_wait",
    "kmp_flag",
    "opal_progress",
    "MPIDI_CH3I_Progress",
    "sched_yield",
    "queued_spin_lock_slowpath",
];
const RUNTIMES: [&str; 10] = [
    "libc.so",
    "libc-2",
    "libm.so",
    "libm-2",
    "libmvec",
    "libstdc++",
    "libgomp",
    "libomp",
    "ld-",
    "[vdso]",
];

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Overhead {
    Faults,
    SystemCalls,
    Allocation,
    Maths,
    Spinning,
}

pub fn spins(name: &str) -> bool {
    SPINS.iter().any(|spin| name.contains(spin))
}

/// Whether users can't change it, so that a finding belongs to its caller.
pub fn is_runtime(code: &Code, function: palpatine_profile::FunctionId) -> bool {
    code.in_kernel(function)
        || RUNTIMES.iter().any(|start| code.library_of(function).starts_with(start))
}

fn overhead(code: &Code, function: palpatine_profile::FunctionId) -> Option<Overhead> {
    let (name, library) = (code.names[function].as_str(), code.library_of(function));
    let bare = ["__GI_", "_", "libc_", "int_", "je_", "tc_", "mi_"]
        .iter()
        .fold(name, |name, prefix| name.trim_start_matches(prefix))
        .trim_end_matches("[]");
    Some(match code.in_kernel(function) {
        _ if spins(name) => Overhead::Spinning,
        true if FAULTS.contains(&name) => Overhead::Faults,
        true if SYSTEM_CALLS.iter().any(|entry| name.starts_with(entry)) => Overhead::SystemCalls,
        false if ALLOCATORS.contains(&bare) => Overhead::Allocation,
        false if library.starts_with("libm.so") || library.starts_with("libm-2") => Overhead::Maths,
        _ => return None,
    })
}

pub fn spinning(evidence: String, place: Option<Place>, share: f64) -> Finding {
    let remedy = "shorten the locked section, balance the work between threads or ranks, or block instead (OMP_WAIT_POLICY=passive)";
    Finding {
        kind: "spinning",
        title: "Threads spin while they wait",
        evidence,
        place,
        remedy,
        share,
        factor: f64::INFINITY,
    }
}

/// An overhead's weight: in all, by the program's own line above it, and by what that line calls.
#[derive(Default)]
struct Tally<'a> {
    weight: f64,
    callers:
        FxHashMap<(palpatine_profile::FunctionId, Option<palpatine_profile::SourceId>, u32), f64>,
    entries: FxHashMap<&'a str, f64>,
}

fn heaviest<K: Copy + Ord>(weights: &FxHashMap<K, f64>) -> Option<K> {
    weights.iter().max_by(|a, b| a.1.total_cmp(b.1).then(a.0.cmp(b.0))).map(|(key, _)| *key)
}

pub fn findings(profile: &Profile, summary: &Summary) -> Vec<Finding> {
    let code = &profile.code;
    let kinds: palpatine_profile::IdVec<palpatine_profile::FunctionId, Option<Overhead>> =
        code.functions.ids().map(|function| overhead(code, function)).collect();
    let mut tallies: FxHashMap<Overhead, Tally> = FxHashMap::default();
    for crate::table::StackCost { stack, cost, .. } in by_stack(
        profile
            .data
            .samples
            .iter()
            .filter(|sample| sample.event == palpatine_profile::EventId::FIRST),
    ) {
        let calls: Vec<&Line> = code.calls(stack).collect();
        // The outermost one is the cause: a system call by `malloc` is allocation.
        let Some((at, kind)) =
            calls.iter().enumerate().rev().find_map(|(at, line)| Some((at, kinds[line.function]?)))
        else {
            continue;
        };
        let (tally, weight) = (tallies.entry(kind).or_default(), cost.weight as f64);
        tally.weight += weight;
        let is_library_code = |line: &Line| {
            is_runtime(code, line.function)
                || ["std::", "__gnu_cxx::", "alloc::"]
                    .iter()
                    .any(|start| code.names[line.function].starts_with(start))
        };
        if let Some(own) = (at + 1..calls.len()).find(|at| !is_library_code(calls[*at])) {
            *tally
                .callers
                .entry((calls[own].function, calls[own].source, calls[own].number))
                .or_default() += weight;
            let entry = calls[..own]
                .iter()
                .rev()
                .find(|line| is_runtime(code, line.function))
                .unwrap_or(&calls[at]);
            *tally.entries.entry(&code.names[entry.function]).or_default() += weight;
        }
    }
    let whole = summary.events[palpatine_profile::EventId::FIRST].weight as f64;
    let faults = find_event(&profile.meta.counters, "page-faults")
        .and_then(|index| summary.counters[index].value());
    let finding = |(kind, tally): (&Overhead, &Tally)| {
        let (share, place) = (
            tally.weight / whole,
            heaviest(&tally.callers)
                .map(|(function, source, line)| Place::new(code, function, source, line)),
        );
        let evidence = |what: &str| format!("{} of all samples are in {what}", percent(share));
        let through = |what: &str| {
            evidence(what)
                + &heaviest(&tally.entries)
                    .map_or(String::new(), |entry| format!(", most through `{entry}`"))
        };
        let (kind, title, evidence, remedy) = match kind {
            Overhead::Spinning => {
                return spinning(through("spin locks, barriers or progress loops"), place, share);
            }
            Overhead::Faults => (
                "page_faults",
                "Page faults take much of the time",
                evidence("the kernel's fault handler")
                    + &faults
                        .map_or(String::new(), |faults| format!(", for {} faults", count(faults))),
                "reuse buffers instead of mapping fresh memory, or use huge pages (GLIBC_TUNABLES=glibc.malloc.hugetlb=1)",
            ),
            Overhead::SystemCalls => (
                "system_calls",
                "System calls take much of the time",
                through("system calls"),
                "make fewer and larger calls: buffer the input and output, or batch the requests",
            ),
            Overhead::Allocation => (
                "allocation",
                "Memory allocation takes much of the time",
                through("the allocator"),
                "allocate outside the loop and reuse the memory, reserve containers, or use an arena",
            ),
            Overhead::Maths => (
                "libm",
                "Calls to the maths library take much of the time",
                through("libm"),
                "hoist invariant calls out of the loop, replace `pow` by products, or let the compiler call vector versions (-O3 -ffast-math)",
            ),
        };
        Finding { kind, title, evidence, place, remedy, share, factor: f64::INFINITY }
    };
    tallies.iter().map(finding).filter(|finding| finding.share >= LEAST_SHARE).collect()
}
