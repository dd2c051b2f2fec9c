//! Findings in made-up profiles. The end-to-end tests have real programs for those in instructions.

use palpatine_profile::{
    COMPLETE, Data, Event, Frame, Function, Interval, Line, Owner, Process, ProfileBuilder,
    Reading, Sample, Thread,
};

use super::*;

const SECOND: Interval = Interval { start: 0, end: 1_000_000_000 };

fn kinds(profile: &Profile) -> Vec<Kind> {
    findings(profile, &Summary::new(profile), &[]).iter().map(|finding| finding.kind).collect()
}

/// A profile that has only the totals of these counters.
fn counted(counts: &[(&str, f64)]) -> Profile {
    let mut profile = Profile { data: Data::new(counts.len()), span: SECOND, ..Profile::default() };
    let interval = profile.data.intervals.push(SECOND);
    let row = profile.data.push_row(interval, Owner::WHOLE_TARGET);
    for (&(name, count), column) in counts.iter().zip(&mut profile.data.columns) {
        profile.meta.counters.push(Event::new(name));
        column.set(row, Reading::exact(count));
    }
    profile
}

/// A profile of CPU time. Each entry has a rank, a stack from the root on, and its count of samples.
fn sampled(entries: &[(u32, &str, u64)]) -> Profile {
    let mut builder = ProfileBuilder::default();
    builder.profile.meta.events.push(Event::new("cpu-clock"));
    let interval = builder.profile.data.intervals.push(SECOND);
    for &(rank, path, count) in entries {
        let mut stack = builder.root(COMPLETE);
        for symbol in path.split(';') {
            let function =
                builder.function(Function { symbol: symbol.into(), ..Function::default() });
            let line = Line { function, source: None, number: 0 };
            let frame = builder.frame(Frame { binary: None, offset: 0 }, vec![line]);
            stack = builder.node(stack, frame);
        }
        let labels = [("rank".into(), rank.to_string())].into();
        let thread = builder.thread(Process { labels, ..Process::default() }, Thread::default());
        builder.profile.data.samples.push(Sample {
            interval,
            thread,
            attributes: None,
            stack,
            event: EventId::FIRST,
            count,
            weight: count * 1_000_000,
        });
    }
    builder.profile.code.complete();
    builder.profile
}

#[test]
fn an_overhead_is_placed_in_the_users_code_above_it() {
    let profile = sampled(&[(0, "main;fill;std::vector::grow;__libc_malloc", 60), (0, "main", 40)]);
    let [found] = &findings(&profile, &Summary::new(&profile), &[])[..] else { panic!() };
    assert_eq!(found.kind, Kind::Allocation);
    assert_eq!(found.place.as_ref().unwrap().function, "fill");
    assert!((found.max_speedup() - 2.5).abs() < 1e-9);
}

#[test]
fn few_samples_are_no_evidence() {
    assert_eq!(kinds(&sampled(&[(0, "main;malloc", 19)])), []);
    assert_eq!(kinds(&sampled(&[(0, "main;malloc", 20)])), [Kind::Allocation]);
}

#[test]
fn an_imbalance_explains_the_spinning() {
    let waiting = "main;MPI_Barrier;opal_progress";
    let work = "main;solve";
    let even = [(0, work, 500), (0, waiting, 500), (1, work, 500), (1, waiting, 500)];
    assert_eq!(kinds(&sampled(&even)), [Kind::Spinning]);
    let uneven = [(0, work, 1000), (1, work, 200), (1, waiting, 800)];
    assert_eq!(kinds(&sampled(&uneven)), [Kind::Imbalance]);
}

#[test]
fn top_down_overrules_an_estimate_from_misses() {
    let mut counts = vec![("cycles", 1000.0), ("instructions", 1000.0), ("branch-misses", 20.0)];
    assert_eq!(kinds(&counted(&counts)), [Kind::BadSpeculation]);
    counts.extend([
        ("topdown-retiring", 25.0),
        ("topdown-bad-spec", 5.0),
        ("topdown-fe-bound", 5.0),
        ("topdown-be-bound", 65.0),
    ]);
    assert_eq!(kinds(&counted(&counts)), [Kind::BackendBound]);
    counts.push(("topdown-mem-bound", 55.0));
    assert_eq!(kinds(&counted(&counts)), [Kind::MemoryBound]);
}
