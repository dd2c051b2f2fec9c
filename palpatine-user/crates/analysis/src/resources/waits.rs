//! Names the locks and the wakers of waits, of which the collector knows only addresses and stacks.

use palpatine_profile::{
    AttributesId, Code, IdVec, Interner, Labels, Line, OFF_CPU, ProcessId, Profile, Sample,
    StackId, ThreadId, wait,
};
use rustc_hash::FxHashMap;

use super::{Blame, Weights, is_in_libc, samples_of};
use crate::place::Place;

/// The name of the lock that lets one of CPython's threads run at a time.
pub const GIL: &str = "Python's GIL";
/// The variable that holds it. No other futex of that variable is ever waited at for long.
const GIL_VARIABLE: &str = "_PyRuntime";
/// The waker of a wait that was still open at the end.
const NOT_WOKEN: &str = "[not woken]";
const UNKNOWN_WAKER: &str = "[unknown]";

/// Parts of the names of functions that take a lock, in glibc, C++, Rust, OpenMP and CPython.
const LOCKING: &[&str] = &[
    "mutex_lock",
    "mutex_timedlock",
    "mutex_clocklock",
    "rwlock",
    "lll_lock_wait",
    "Mutex",
    "RwLock",
    "GOMP_critical",
    "GOMP_atomic",
    "kmpc_critical",
    "omp_set_lock",
    "omp_set_nest_lock",
    "PyThread_acquire_lock",
];
/// Parts of the names of functions that wait for work, for an event or for other threads.
const IDLING: &[&str] = &[
    "pthread_cond",
    "condition_variable",
    "Condvar",
    "barrier",
    "Barrier",
    "::park",
    "mpmc",
    "mpsc",
    "future",
    "__kmp_suspend",
    "runtime.notesleep",
];
/// The functions of Python's library that wait for an event or a thread, though with a lock.
const IDLING_IN_PYTHON: &[&str] = &["wait", "get", "_worker"];
const JOINING_IN_PYTHON: &[&str] = &["join", "_wait_for_tstate_lock", "_shutdown"];
/// A wait's own function is among this many calls of its stack.
const MOST_CALLS: usize = 16;

/// Gives each wait the labels `lock` and `waker`, and settles its kind. Waits that have them stay as
/// they are.
pub fn name_waits(profile: &mut Profile) {
    let Some(off_cpu) = profile.meta.event(OFF_CPU) else { return };
    if !profile.attributes.iter().any(is_raw) {
        return;
    }
    let namer = Namer::new(profile);
    let mut sets: Interner<Labels, AttributesId> = Interner::default();
    let mut all: IdVec<AttributesId, Labels> = IdVec::default();
    let mut intern = |labels: Labels| sets.intern(labels, |labels| _ = all.push(labels.clone()));

    // The first parts of a long wait were booked before its end was known, so this goes backwards.
    let mut named: FxHashMap<(Option<ProcessId>, AttributesId, StackId), Labels> =
        FxHashMap::default();
    let mut later_wakers: FxHashMap<(ThreadId, Option<StackId>), String> = FxHashMap::default();
    let mut samples = profile.data.samples.clone();
    // The part that knows its waker is the last of a wait, also when an earlier one shares its interval.
    samples.sort_by_key(|sample| {
        let labels = profile.attributes_of(sample.owner());
        (sample.interval, labels.is_some_and(has_waker))
    });
    for sample in samples.iter_mut().rev() {
        let Some(id) = sample.attributes else { continue };
        let old = &profile.attributes[id];
        if sample.event != off_cpu || !old.contains_key(wait::KIND) {
            sample.attributes = Some(intern(old.clone()));
            continue;
        }
        let key = (profile.threads[sample.thread].process, id, sample.stack);
        let mut labels = named.entry(key).or_insert_with(|| namer.labels(sample, old)).clone();
        // A thread asks for the GIL only once its wait has timed out, and then waits again.
        let is_gil = labels.get(wait::LOCK).is_some_and(|lock| lock == GIL);
        let place = (sample.thread, (!is_gil).then_some(sample.stack));
        match labels.get(wait::WAKER).filter(|waker| !is_gil || *waker != wait::BY_TIMER) {
            Some(waker) => _ = later_wakers.insert(place, waker.clone()),
            None => {
                let waker = later_wakers.get(&place).map_or(NOT_WOKEN, String::as_str);
                labels.insert(wait::WAKER.into(), waker.into());
            }
        }
        sample.attributes = Some(intern(labels));
    }

    let old = std::mem::take(&mut profile.attributes);
    profile.data.samples.clear();
    profile.data.move_owners(|_, mut owner| {
        owner.attributes = owner.attributes.map(|id| intern(old[id].clone()));
        owner
    });
    profile.data.samples = samples;
    profile.attributes = all;
    profile.data.normalize();
}

fn has_waker(labels: &Labels) -> bool {
    labels.contains_key(wait::WAKER) || labels.contains_key(wait::WAKER_STACK)
}

fn is_raw(labels: &Labels) -> bool {
    labels.contains_key(wait::FUTEX)
        || labels.contains_key(wait::KIND) && !labels.contains_key(wait::WAKER)
}

struct Namer<'a> {
    profile: &'a Profile,
    blame: Blame<'a>,
    /// For each futex that is in no variable, the line that waited longest there.
    takers: FxHashMap<(Option<ProcessId>, &'a str), Line>,
}

impl<'a> Namer<'a> {
    fn new(profile: &'a Profile) -> Self {
        let blame = Blame::new(&profile.code);
        let mut waiters: FxHashMap<_, Weights<Line>> = FxHashMap::default();
        for sample in samples_of(profile, OFF_CPU) {
            if let Some(futex) =
                profile.attributes_of(sample.owner()).and_then(|all| all.get(wait::FUTEX))
                && futex.starts_with("0x")
                && let Some(line) = blame.line(sample.stack)
            {
                let key = (profile.threads[sample.thread].process, futex.as_str());
                waiters.entry(key).or_default().add(line, sample.weight);
            }
        }
        let takers =
            waiters.into_iter().filter_map(|(key, lines)| Some((key, lines.heaviest()?.0)));
        Self { profile, takers: takers.collect(), blame }
    }

    /// The labels that the `raw` ones of a wait stand for. They lack a waker if it wasn't seen.
    fn labels(&self, sample: &Sample, raw: &Labels) -> Labels {
        let code = &self.profile.code;
        let mut labels = raw.clone();
        if labels.remove(wait::WAKER_STACK).is_some() {
            let line = wait::waker_stack(raw).and_then(|stack| self.blame.line(stack));
            let line = line.filter(|line| !is_in_libc(code, line));
            let waker = line.map_or(UNKNOWN_WAKER, |line| &code.names[line.function]);
            labels.insert(wait::WAKER.into(), waker.into());
        }
        let Some(futex) = labels.remove(wait::FUTEX) else { return labels };
        let is_gil = futex.split('+').next() == Some(GIL_VARIABLE);
        let kind = if is_gil { Some(wait::LOCK) } else { self.kind_by_stack(sample.stack) };
        if let Some(kind) = kind {
            labels.insert(wait::KIND.into(), kind.into());
        }
        if labels[wait::KIND] == wait::LOCK {
            let process = self.profile.threads[sample.thread].process;
            let lock = match self.takers.get(&(process, futex.as_str())) {
                _ if is_gil => GIL.into(),
                Some(line) => format!("{futex} in {}", site(code, *line)),
                None => futex,
            };
            labels.insert(wait::LOCK.into(), lock);
        }
        labels
    }

    /// The kind of a wait at a futex, if its functions tell. The outermost decides, since a condition
    /// takes a lock too, and some locks are made of conditions.
    fn kind_by_stack(&self, stack: StackId) -> Option<&'static str> {
        let code = &self.profile.code;
        let mut kind = None;
        let foreign = code.calls(stack).take_while(|line| !self.blame.ownership.is_own(line));
        for line in foreign.take(MOST_CALLS) {
            let name = &code.names[line.function];
            let has_any = |parts: &[&str]| parts.iter().any(|part| name.contains(part));
            if code.is_script(line.function) {
                let method = name.rsplit('.').next().unwrap_or_default();
                let idling = IDLING_IN_PYTHON.contains(&method).then_some(wait::CONDITION);
                return JOINING_IN_PYTHON
                    .contains(&method)
                    .then_some(wait::CHILD)
                    .or(idling)
                    .or(kind);
            } else if has_any(IDLING) {
                kind = Some(wait::CONDITION);
            } else if has_any(LOCKING) {
                kind = Some(wait::LOCK);
            }
        }
        kind
    }
}

/// A line's place, as in `push (queue.c:31)`.
fn site(code: &Code, line: Line) -> String {
    match Place::at_line(code, line) {
        Place { function, file: Some(file), line: Some(number), .. } => {
            format!("{function} ({}:{number})", file.rsplit('/').next().unwrap_or_default())
        }
        place => place.function,
    }
}
