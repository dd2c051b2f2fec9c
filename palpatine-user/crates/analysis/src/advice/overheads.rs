//! Time that goes to the kernel, the allocator, the maths library, formatting or waiting, and who asks for it.

use std::collections::BTreeMap;

use palpatine_profile::units::{count, percent};
use palpatine_profile::{Code, FunctionId, IdVec, Line, find_event};
use rustc_hash::FxHashMap;

use super::finding::{Finding, Gain, Kind, UNBOUNDED};
use super::run::Run;
use super::spinning::is_known_to_spin;
use crate::balance::Activity;
use crate::fortran::{Statements, may_transfer};
use crate::names::starts_with_any;
use crate::own::{Ownership, is_runtime};
use crate::place::Place;
use crate::services::Service;
use crate::source_language::Language;
use crate::table::{StackCost, by_stack, first_event_samples};

/// Every program has some overhead, so one is reported only from this share of the time on.
const MIN_SHARE: f64 = 0.1;
/// A way into an overhead is named if it has this share of it.
const LEAST_ENTRY_SHARE: f64 = 0.15;

/// The standard libraries of C++ and Rust are compiled into the user's binary, but aren't the user's.
const STANDARD_NAMESPACES: &[&str] = &["std::", "__gnu_cxx::", "alloc::"];

/// Work that a program asks for, but that isn't its purpose.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Overhead {
    Faults,
    SystemCalls,
    Allocation,
    Maths,
    Spinning,
    Formatting,
}

impl Overhead {
    /// The overhead that a call of `function` is, together with all that it calls.
    fn of(code: &Code, function: FunctionId, service: Option<Service>) -> Option<Self> {
        if is_known_to_spin(code, function) {
            return Some(Self::Spinning);
        }
        Some(match service? {
            Service::Faults => Self::Faults,
            Service::SystemCalls => Self::SystemCalls,
            Service::Allocation => Self::Allocation,
            Service::Maths => Self::Maths,
            Service::Text(_) => Self::Formatting,
            Service::FortranTransfer(_) => return None,
        })
    }
}

fn is_users_code(code: &Code, function: FunctionId) -> bool {
    !is_runtime(code, function) && !starts_with_any(&code.names[function], STANDARD_NAMESPACES)
}

/// One finding for each overhead that takes much of the time.
pub(super) fn findings(run: &Run) -> Vec<Finding> {
    let code = &run.profile.code;
    let services = Service::of_all(code);
    let overhead_of: IdVec<FunctionId, Option<Overhead>> =
        services.enumerate().map(|(id, service)| Overhead::of(code, id, *service)).collect();
    let is_served = code.stacks_with(|call| {
        overhead_of[call.function].is_some()
            || may_transfer(code, call.function, services[call.function])
    });
    let served = first_event_samples(run.profile).filter(|sample| is_served[sample.stack]);
    let stacks: Vec<StackCost> = by_stack(served).collect();
    let statements = Statements::new(code, &services, stacks.iter().map(|costly| costly.stack));
    let ownership = Ownership::new(code);
    let activities = Activity::of_stacks(code);
    let mut tallies: BTreeMap<Overhead, Tally> = BTreeMap::new();
    for StackCost { stack, cost, .. } in stacks {
        let leaf_first: Vec<&Line> = code.calls(stack).collect();
        let holds =
            |wanted| leaf_first.iter().any(|call| overhead_of[call.function] == Some(wanted));
        // The outermost overhead is the cause: a system call that `malloc` makes is allocation.
        let mut root_first = leaf_first.iter().enumerate().rev();
        let outermost = root_first.find_map(|(at, call)| Some((at, overhead_of[call.function]?)));
        let statement = statements.of(stack);
        let of_statement = statement.map(|(entry, _)| (entry, Overhead::Formatting));
        let Some((at, mut overhead)) = of_statement.or(outermost) else { continue };
        // How MPI gets its work done isn't the user's to change.
        if activities[stack] == Activity::Mpi && overhead != Overhead::Spinning {
            continue;
        }
        // Writing the text out is no part of making it.
        if overhead == Overhead::Formatting && holds(Overhead::SystemCalls) {
            overhead = Overhead::SystemCalls;
        }
        let tally = tallies.entry(overhead).or_default();
        let weight = cost.weight as f64;
        tally.add(code, &ownership, &leaf_first[at..], weight);
        if statement.is_none_or(|(_, statement)| statement.is_formatted) {
            tally.converting += weight;
        }
    }
    let findings = tallies.iter().map(|(overhead, tally)| finding(run, *overhead, tally));
    findings.filter(|finding| finding.share >= MIN_SHARE).collect()
}

/// The weight of one overhead, and how the program gets into it.
#[derive(Default)]
struct Tally<'a> {
    weight: f64,
    /// By the innermost line of the user's code above the overhead.
    callers: FxHashMap<Line, f64>,
    /// By the name of the function through which that line enters the runtime.
    entries: FxHashMap<&'a str, f64>,
    /// The part of `weight` that isn't in Fortran statements which may be unformatted.
    converting: f64,
}

impl<'a> Tally<'a> {
    /// Adds one stack. `calls` starts with the overhead's function, and goes on with its callers.
    fn add(&mut self, code: &'a Code, ownership: &Ownership, calls: &[&Line], weight: f64) {
        self.weight += weight;
        // A program from a package has no own code, and its caller is the best that can be named.
        let own = (1..calls.len()).find(|at| ownership.is_own(calls[*at]));
        let caller =
            own.or_else(|| (1..calls.len()).find(|at| is_users_code(code, calls[*at].function)));
        let Some(caller) = caller else { return };
        *self.callers.entry(*calls[caller]).or_default() += weight;
        let entry = calls[..caller].iter().rfind(|call| is_runtime(code, call.function));
        let entry = entry.unwrap_or(&calls[0]);
        if !code.functions[entry.function].symbol.is_empty() {
            *self.entries.entry(&code.names[entry.function]).or_default() += weight;
        }
    }

    fn heaviest_caller(&self) -> Option<Line> {
        heaviest(&self.callers, |line| {
            (line.function, line.source.is_none(), line.source, line.number)
        })
    }

    fn heaviest_entry(&self) -> Option<&'a str> {
        // Most of the weight may go through functions without names.
        heaviest(&self.entries, |name| name)
            .filter(|name| self.entries[name] >= LEAST_ENTRY_SHARE * self.weight)
    }
}

/// The key with the most weight. Ties go by `rank`, so that the map's order doesn't decide them.
pub(super) fn heaviest<K: Copy, R: Ord>(
    weights: &FxHashMap<K, f64>,
    rank: impl Fn(K) -> R,
) -> Option<K> {
    let (key, _) = weights.iter().max_by(|(a, a_weight), (b, b_weight)| {
        a_weight.total_cmp(b_weight).then_with(|| rank(**a).cmp(&rank(**b)))
    })?;
    Some(*key)
}

/// Words the finding for one overhead, and places it at the line that asks for the most of it.
fn finding(run: &Run, overhead: Overhead, tally: &Tally) -> Finding {
    let share = run.share(tally.weight);
    let code = &run.profile.code;
    let caller = tally.heaviest_caller();
    let place = caller.map(|line| Place::at_line(code, line));
    let language = caller.zip(place.as_ref()).map_or(Language::Other, |(line, place)| {
        Language::of(place.file.as_deref(), &code.functions[line.function].symbol, "")
    });
    let spent_in = |what: &str| format!("{} of all samples are in {what}", percent(share));
    let spent_through = |what: &str| match tally.heaviest_entry() {
        Some(entry) => format!("{}, most through `{}`", spent_in(what), run.names.of(entry)),
        None => spent_in(what),
    };
    let converts_text = 2.0 * tally.converting > tally.weight;
    match overhead {
        Overhead::Spinning => {
            Finding::spinning(spent_through("spin locks, barriers or progress loops"), place, share)
        }
        Overhead::Faults => Finding {
            kind: Kind::PageFaults,
            title: "Page faults take much of the time",
            evidence: spent_in("the kernel's fault handler")
                + &fault_count(run).unwrap_or_default(),
            place,
            remedy: "reuse buffers instead of mapping fresh memory, or use huge pages \
                     (GLIBC_TUNABLES=glibc.malloc.hugetlb=1)"
                .into(),
            share,
            gain: Gain::AtMost(UNBOUNDED),
        },
        Overhead::SystemCalls => Finding {
            kind: Kind::SystemCalls,
            title: "System calls take much of the time",
            evidence: spent_through("system calls"),
            place,
            remedy:
                "make fewer and larger calls: buffer the input and output, or batch the requests"
                    .into(),
            share,
            gain: Gain::AtMost(UNBOUNDED),
        },
        Overhead::Allocation => Finding {
            kind: Kind::Allocation,
            title: "Memory allocation takes much of the time",
            evidence: spent_through("the allocator"),
            place,
            remedy:
                "allocate outside the loop and reuse the memory, reserve containers, or use an \
                     arena"
                    .into(),
            share,
            gain: Gain::AtMost(UNBOUNDED),
        },
        Overhead::Formatting => Finding {
            kind: Kind::Formatting,
            title: if converts_text {
                "Converting between numbers and text takes much of the time"
            } else {
                "Fortran's reads or writes take much of the time, outside the kernel"
            },
            evidence: if converts_text {
                spent_through("formatted input or output")
            } else {
                spent_through("Fortran's I/O runtime")
                    + ", which converts text or moves one item at a time"
            },
            place,
            remedy: formatting_remedy(language).into(),
            share,
            gain: Gain::AtMost(UNBOUNDED),
        },
        Overhead::Maths => Finding {
            kind: Kind::Libm,
            title: "Calls to the maths library take much of the time",
            evidence: spent_through("libm"),
            place,
            remedy: "hoist invariant calls out of the loop, replace `pow` by products, or let the \
                     compiler call vector versions (-O3 -ffast-math)"
                .into(),
            share,
            gain: Gain::AtMost(UNBOUNDED),
        },
    }
}

fn formatting_remedy(language: Language) -> &'static str {
    match language {
        Language::Fortran => {
            "move whole arrays in one unformatted statement, as in `write(unit) a`, or use HDF5, or \
             write less often; if it has to be text, put many values in one statement"
        }
        Language::Cpp => {
            "move whole arrays in binary (`ostream::write`, HDF5), or write less often; if it has \
             to be text, use `std::to_chars` and `std::from_chars`"
        }
        Language::C => {
            "move whole arrays in binary (`fwrite`, HDF5), or write less often; if it has to be \
             text, print fewer digits"
        }
        Language::Rust | Language::Other => {
            "move whole arrays in a binary format, or write less often; if it has to be text, \
             print fewer digits"
        }
    }
}

/// The end of a sentence that says how many page faults there were, if they were counted.
fn fault_count(run: &Run) -> Option<String> {
    let counter = find_event(&run.profile.meta.counters, "page-faults")?;
    Some(format!(", for {} faults", count(run.summary.counters[counter].value()?)))
}
