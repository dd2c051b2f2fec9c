//! Detection on made-up profiles, whose schedules are known.

use palpatine_profile::{
    Code, EndingId, Event, EventId, Frame, Function, Line, Meta, Node, Owner, ProcessId, Reading,
    StackId, Thread,
};
use palpatine_profile::{Data, IdVec, Interval, Profile, Sample, ThreadId};

use super::*;

const MS: u64 = 1_000_000;

struct Random(u64);

impl Random {
    fn uniform(&mut self) -> f64 {
        self.0 += 1;
        (palpatine_common::mix(palpatine_common::mix(self.0, 1), 2) >> 11) as f64
            / (1u64 << 53) as f64
    }

    fn normal(&mut self) -> f64 {
        (0..12).map(|_| self.uniform()).sum::<f64>() - 6.0
    }
}

/// Stack `2 + 2 * n` is `caller{n} > leaf`. `caller(ms)` gives the caller at a moment, if any runs.
fn sampled(length_ms: u64, hz: u64, mut caller: impl FnMut(u64) -> Option<u32>) -> Profile {
    let mut code = Code::default();
    let root = code.nodes.push(Node::Root(EndingId::COMPLETE));
    let [leaf, callers @ ..] = ["leaf", "caller0", "caller1", "caller2", "caller3"].map(|symbol| {
        let function =
            code.functions.push(Function { symbol: symbol.into(), ..Function::default() });
        code.lines.push(vec![Line { function, source: None, number: 0 }]);
        code.frames.push(Frame { binary: None, offset: 0 })
    });
    for frame in callers {
        let parent = code.nodes.push(Node::Call { parent: root, frame });
        code.nodes.push(Node::Call { parent, frame: leaf });
    }
    code.complete();
    let (mut data, period) = (Data::new(0), 1000 * MS / hz);
    for time in (period / 2..length_ms * MS).step_by(period as usize) {
        let Some(caller) = caller(time / MS) else { continue };
        let interval = data.intervals.push(Interval::around(time, 10 * MS));
        data.samples.push(Sample {
            interval,
            thread: ThreadId::FIRST,
            attributes: None,
            stack: StackId::new(2 + 2 * caller as usize),
            event: EventId::FIRST,
            count: 1,
            weight: period,
        });
    }
    data.normalize();
    let meta = Meta {
        interval_ns: 10 * MS,
        events: vec![Event { period, ..Event::new("cpu-clock") }],
        ..Meta::default()
    };
    Profile {
        meta,
        code,
        data,
        threads: vec![Thread::default()].into(),
        span: Interval { start: 0, end: length_ms * MS },
        ..Profile::default()
    }
}

/// Each segment is a caller and its milliseconds. One sample in `strays` goes to another caller.
fn scheduled(schedule: &[(u32, u64)], hz: u64, strays: f64) -> Profile {
    let mut random = Random(hz);
    let by_ms: Vec<u32> =
        schedule.iter().flat_map(|(caller, ms)| vec![*caller; *ms as usize]).collect();
    sampled(by_ms.len() as u64, hz, |ms| {
        Some(if random.uniform() < strays { 3 } else { by_ms[ms as usize] })
    })
}

fn trace(columns: &[&str], rows: impl Iterator<Item = Vec<f64>>) -> Profile {
    let mut data = Data::new(columns.len());
    for (at, values) in (0..).zip(rows) {
        let interval = data.intervals.push(Interval::around(at * MS, MS));
        let row = data.push_row(interval, Owner::WHOLE_TARGET);
        data.columns
            .iter_mut()
            .zip(values)
            .for_each(|(column, value)| column.set(row, Reading::exact(value)));
    }
    let meta = Meta {
        interval_ns: MS,
        counters: columns.iter().map(|name| Event::new(name)).collect(),
        ..Meta::default()
    };
    Profile {
        meta,
        span: Interval { start: 0, end: data.row_count() as u64 * MS },
        data,
        ..Profile::default()
    }
}

fn detect(profile: &Profile, settings: &Settings) -> Phases {
    Phases::new(profile, Segmentation::new(profile, settings).unwrap())
}

/// Each segment's phase and first millisecond.
fn starts(phases: &Phases) -> Vec<(u32, u64)> {
    phases
        .segmentation
        .segments
        .iter()
        .map(|segment| (segment.phase.index() as u32, segment.span.start / MS))
        .collect()
}

#[track_caller]
fn assert_finds(phases: &Phases, schedule: &[(u32, u64)], tolerance: u64) {
    let (found, mut start) = (starts(phases), 0);
    assert_eq!(found.len(), schedule.len(), "{found:?}");
    for ((phase, at), (caller, ms)) in found.iter().zip(schedule) {
        assert!(phase == caller && at.abs_diff(start) <= tolerance, "{found:?}");
        start += ms;
    }
}

#[test]
fn a_schedule_comes_back_at_any_rate() {
    let schedule =
        [(0, 153), (1, 150), (0, 2004), (2, 155), (1, 120_000), (2, 150), (1, 3000), (0, 151)];
    let phases = detect(&scheduled(&schedule, 999, 0.1), &Settings::default());
    assert_finds(&phases, &schedule, 10);
    assert_eq!(
        phases.phases.iter().map(|phase| (&*phase.name, phase.visits)).collect::<Vec<_>>(),
        [("caller0", 3), ("caller1", 3), ("caller2", 2)]
    );
    let slow = schedule.map(|(caller, ms)| (caller, ms.clamp(1500, 60_000)));
    assert_finds(&detect(&scheduled(&slow, 19, 0.05), &Settings::default()), &slow, 120);
}

#[test]
fn a_shift_in_a_mixture_is_a_phase() {
    let mut random = Random(1);
    let profile = sampled(9000, 999, |ms| {
        Some(u32::from(random.uniform() < if ms / 3000 == 1 { 0.65 } else { 0.35 }))
    });
    assert_finds(&detect(&profile, &Settings::default()), &[(0, 3000), (1, 3000), (0, 3000)], 50);
}

#[test]
fn a_steady_mixture_is_one_phase() {
    for (hz, burst, duty) in
        [(19, 1, 1.0), (19, 30, 0.3), (99, 5, 1.0), (999, 1, 0.3), (999, 10, 1.0), (999, 15, 0.5)]
    {
        let (mut random, mut current) = (Random(hz + burst), (u64::MAX, None));
        let profile = sampled(120_000, hz, |ms| {
            if current.0 != ms / burst {
                current = (ms / burst, Some((random.uniform().powi(2) * 3.0) as u32));
            }
            current.1.filter(|_| random.uniform() < duty)
        });
        assert_eq!(
            starts(&detect(&profile, &Settings::default())),
            [(0, 0)],
            "{hz} Hz, bursts of {burst} ms"
        );
    }
    let rounds = [(0, 60), (1, 30), (2, 10)].repeat(100);
    assert_eq!(starts(&detect(&scheduled(&rounds, 999, 0.0), &Settings::default())), [(0, 0)]);
}

#[test]
fn sleep_is_a_phase() {
    let phases =
        detect(&sampled(3000, 999, |ms| (ms / 1000 != 1).then_some(0)), &Settings::default());
    assert_finds(&phases, &[(0, 1000), (1, 1000), (0, 1000)], 10);
    assert_eq!(phases.phases[1].name, "idle");
}

#[test]
fn a_time_step_loop_is_a_cycle_with_its_drift() {
    for burst in [40, 90, 200] {
        let steps = (0..50).flat_map(|step| [(1, 300 + 2 * step), (2, burst)]);
        let schedule: Vec<_> = [(0, 500)].into_iter().chain(steps).collect();
        let phases = detect(&scheduled(&schedule, 999, 0.02), &Settings::default());
        assert_finds(&phases, &schedule, 10);
        let [cycle] = &phases.cycles[..] else { panic!("{:?}", phases.cycles) };
        let drift = cycle.drift.unwrap();
        let [first, last] = [drift.first, drift.last].map(|period| period / 1e6 - burst as f64);
        assert!(
            cycle.phases == [1, 2].map(PhaseId::new)
                && cycle.repeats == 50
                && (first - 302.0).abs() < 5.0
                && (last - 398.0).abs() < 5.0,
            "{cycle:?}"
        );
    }
}

#[test]
fn phases_match_across_recordings() {
    let [a, b] = [[(0, 500), (1, 500), (2, 500)], [(1, 900), (3, 300), (0, 200)]]
        .map(|schedule| detect(&scheduled(&schedule, 999, 0.0), &Settings::default()));
    let twins: Vec<_> = a
        .phases
        .iter()
        .map(|phase| a.counterpart(phase, &b).map(|twin| twin.phase.id.number()))
        .collect();
    assert_eq!(twins, [Some(3), Some(1), None]);
}

#[test]
fn noisy_counters_give_their_levels() {
    let (schedule, mut random) = ([(0, 400), (1, 60), (0, 3000), (2, 900), (1, 500)], Random(7));
    let levels = schedule
        .iter()
        .flat_map(|(level, rows)| vec![[0.3, 0.7, 0.4][*level as usize]; *rows as usize]);
    let noisy = trace(
        &["cycles", "instructions"],
        levels.map(|ipc| vec![1e6, 1e6 * ipc * (1.0 + 0.15 * random.normal())]),
    );
    assert_finds(&detect(&noisy, &Settings::default()), &schedule, 8);
    let flat = trace(
        &["row", "bytes"],
        (0..50_000).map(|row| vec![row.into(), 100.0 + 30.0 * random.normal()]),
    );
    assert_eq!(starts(&detect(&flat, &Settings::default())), [(0, 0)]);
}

#[test]
fn the_published_rules_cut_where_their_formulas_do() {
    let rows = [
        (1.0, 100.0),
        (1.1, 100.0),
        (1.7, 140.0),
        (1.7, 210.0),
        (0.5, 0.0),
        (0.5, 0.0),
        (0.9, 5.0),
        (1.3, 5.0),
    ];
    let profile = trace(
        &["cycles", "instructions", "branch-misses"],
        rows.into_iter().map(|(ipc, misses)| vec![1000.0, 1000.0 * ipc, misses]),
    );
    let cuts = |rule, signal: &str| {
        let phases = detect(
            &profile,
            &Settings { rule: Some(rule), signals: vec![signal.into()], ..Settings::default() },
        );
        starts(&phases).into_iter().skip(1).map(|start| start.1).collect::<Vec<_>>()
    };
    assert_eq!(cuts(Rule::Naive, "ipc"), [2, 4]);
    assert_eq!(cuts(Rule::Naive, "bm"), [3, 4, 6]);
    assert_eq!(cuts(Rule::Naive, "ipcbm"), [4]);
    // The medians before rows 2 to 7 are 1.05, 1.1, 1.7, 1.1, 0.5 and 0.5.
    assert_eq!(cuts(Rule::Median, "ipc"), [2, 3, 4, 5, 7]);
}

#[test]
fn adaptive_limits_follow_the_spread() {
    let mut random = Random(3);
    let quiet = trace(
        &["cycles", "instructions"],
        (0..600)
            .map(|row| vec![1e3, if row < 300 { 300.0 } else { 700.0 } + 5.0 * random.normal()]),
    );
    let first_cut = |rule| {
        starts(&detect(&quiet, &Settings { rule: Some(rule), ..Settings::default() }))
            .get(1)
            .map(|start| start.1)
    };
    assert_eq!([first_cut(Rule::Median), first_cut(Rule::Adaptive)], [None, Some(300)]);
}

/// The data of 400 ms at a time, with its end.
fn batches(profile: &Profile) -> impl Iterator<Item = (Data, u64)> {
    let samples =
        profile.data.samples.chunk_by(|a, b| a.interval.index() / 40 == b.interval.index() / 40);
    samples.map(|samples| {
        let mut data = Data::new(0);
        for sample in samples {
            let interval = data.intervals.push(profile.data.intervals.get(sample.interval));
            data.samples.push(Sample { interval, ..*sample });
        }
        let end = data.intervals.iter().next_back().unwrap().end;
        (data, end)
    })
}

#[test]
fn merging_keeps_totals_and_boundaries() {
    // Some boundaries fall just after and just before the edge of a window.
    let schedule = [(0, 5030), (1, 150), (0, 4980), (2, 30_000), (1, 200), (2, 200), (0, 20_000)];
    let mut profile = scheduled(&schedule, 999, 0.1);
    let (mut features, mut merger, mut merged) =
        (Features::of(&profile.code), Merger::new(&profile.meta), Data::new(0));
    for (data, end) in batches(&profile) {
        merger
            .add(
                &data,
                Interval { start: 0, end },
                end == profile.span.end,
                &IdVec::from(vec![GroupId::FIRST]),
                &mut features,
            )
            .iter()
            .for_each(|ready| merged.append(ready));
    }
    merged.normalize();
    let total = |data: &Data| {
        data.samples
            .iter()
            .map(|sample| sample.stack.index() as u64 * (sample.weight + sample.count))
            .sum::<u64>()
    };
    assert!(
        total(&merged) == total(&profile.data) && merged.intervals.len() < 20,
        "{}",
        merged.intervals.len()
    );
    profile.data = merged;
    assert_finds(&detect(&profile, &Settings::default()), &schedule, 10);
}

#[test]
fn the_rate_falls_when_steady_and_rises_for_anything_new() {
    let profile = scheduled(&[(0, 30_000), (1, 10_000), (0, 300_000)], 999, 0.1);
    let (mut features, mut pacer, mut changes) =
        (Features::of(&profile.code), Pacer::default(), vec![(0, 1)]);
    for (data, end) in batches(&profile) {
        pacer.add(&data, end, &IdVec::from(vec![Some(ProcessId::FIRST)]), &mut features);
        changes.push((end / 1000 / MS, pacer.slowdown(MS, None)));
    }
    changes.dedup_by_key(|change| change.1);
    assert_eq!(changes, [(0, 1), (15, 10), (30, 1), (35, 10), (310, 20)]);
    assert_eq!(pacer.slowdown(MS, Some(150 * MS)), 3);
}
