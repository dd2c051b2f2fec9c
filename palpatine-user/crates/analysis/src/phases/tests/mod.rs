//! Detection on made-up profiles.

mod synthetic;

use palpatine_profile::{Data, IdVec, Interval, ProcessId, Profile, Sample};

use self::synthetic::{MS, Random, Schedule, batches, by_millisecond, sampled, scheduled, trace};
use super::*;

fn detect(profile: &Profile) -> Phases {
    Phases::automatic(profile).unwrap()
}

/// The milliseconds at which a published rule starts a segment, apart from the first.
fn cuts(profile: &Profile, rule: Rule, signals: &[&str]) -> Vec<u64> {
    let signals = signals.iter().map(|name| name.to_string()).collect();
    let settings = Settings { rule: Some(rule), signals, ..Settings::default() };
    let phases = Phases::new(profile, Segmentation::new(profile, &settings).unwrap());
    starts(&phases).into_iter().skip(1).map(|(_, ms)| ms).collect()
}

/// The index of each segment's phase, and its first millisecond.
fn starts(phases: &Phases) -> Vec<(usize, u64)> {
    let segments = phases.segmentation.segments.iter();
    segments.map(|segment| (segment.phase.index(), segment.span.start / MS)).collect()
}

/// Phases are numbered as they first appear, so a schedule has to bring in its callers in order.
#[track_caller]
fn assert_finds(phases: &Phases, schedule: &Schedule, tolerance_ms: u64) {
    let found = starts(phases);
    assert_eq!(found.len(), schedule.len(), "{found:?}");
    let mut planned_start = 0;
    for ((phase, start), (caller, ms)) in found.iter().zip(schedule) {
        assert!(phase == caller && start.abs_diff(planned_start) <= tolerance_ms, "{found:?}");
        planned_start += ms;
    }
}

#[test]
fn a_schedule_comes_back_at_any_rate() {
    let schedule =
        [(0, 153), (1, 150), (0, 2004), (2, 155), (1, 120_000), (2, 150), (1, 3000), (0, 151)];
    let phases = detect(&scheduled(&schedule, 999, 0.1));
    assert_finds(&phases, &schedule, 10);
    let visits: Vec<_> = phases.phases.iter().map(|phase| (&*phase.name, phase.visits)).collect();
    assert_eq!(visits, [("caller0", 3), ("caller1", 3), ("caller2", 2)]);

    let slow = schedule.map(|(caller, ms)| (caller, ms.clamp(1500, 60_000)));
    assert_finds(&detect(&scheduled(&slow, 19, 0.05)), &slow, 120);
}

#[test]
fn a_shift_in_a_mixture_is_a_phase() {
    let mut random = Random(1);
    let profile = sampled(9000, 999, |ms| {
        let share_of_second = if (3000..6000).contains(&ms) { 0.65 } else { 0.35 };
        Some(usize::from(random.uniform() < share_of_second))
    });
    assert_finds(&detect(&profile), &[(0, 3000), (1, 3000), (0, 3000)], 50);
}

/// Two minutes in which three callers take turns at random, each turn `turn_ms` long, and which
/// are on a CPU for the share `duty` of the time.
#[track_caller]
fn assert_mixture_is_one_phase(hz: u64, turn_ms: u64, duty: f64) {
    let mut random = Random(hz + turn_ms);
    let mut turn = None;
    let mut caller = 0;
    let profile = sampled(120_000, hz, |ms| {
        if turn != Some(ms / turn_ms) {
            turn = Some(ms / turn_ms);
            caller = (random.uniform().powi(2) * 3.0) as usize;
        }
        (random.uniform() < duty).then_some(caller)
    });
    assert_eq!(starts(&detect(&profile)), [(0, 0)]);
}

#[test]
fn a_steady_mixture_is_one_phase_at_a_low_rate() {
    assert_mixture_is_one_phase(19, 1, 1.0);
    assert_mixture_is_one_phase(19, 30, 0.3);
    assert_mixture_is_one_phase(99, 5, 1.0);
}

#[test]
fn a_steady_mixture_is_one_phase_at_the_full_rate() {
    assert_mixture_is_one_phase(999, 1, 0.3);
    assert_mixture_is_one_phase(999, 10, 1.0);
    assert_mixture_is_one_phase(999, 15, 0.5);
}

#[test]
fn a_fast_loop_is_one_phase() {
    let rounds = [(0, 60), (1, 30), (2, 10)].repeat(100);
    assert_eq!(starts(&detect(&scheduled(&rounds, 999, 0.0))), [(0, 0)]);
}

#[test]
fn sleep_is_a_phase() {
    let phases = detect(&sampled(3000, 999, |ms| (ms / 1000 != 1).then_some(0)));
    assert_finds(&phases, &[(0, 1000), (1, 1000), (0, 1000)], 10);
    assert_eq!(phases.phases[1].name, "idle");
}

#[test]
fn a_time_step_loop_is_a_cycle_with_its_drift() {
    for burst_ms in [40, 90, 200] {
        let mut schedule = vec![(0, 500)];
        schedule.extend((0..50).flat_map(|step| [(1, 300 + 2 * step), (2, burst_ms)]));
        let phases = detect(&scheduled(&schedule, 999, 0.02));
        assert_finds(&phases, &schedule, 10);

        let [cycle] = &phases.cycles[..] else { panic!("{:?}", phases.cycles) };
        assert_eq!(cycle.phases, [1, 2].map(PhaseId::new));
        assert_eq!(cycle.repeats, 50);
        let drift = cycle.drift.unwrap();
        let step_ms = |period: f64| period / 1e6 - burst_ms as f64;
        assert!((step_ms(drift.first) - 302.0).abs() < 5.0, "{cycle:?}");
        assert!((step_ms(drift.last) - 398.0).abs() < 5.0, "{cycle:?}");
    }
}

#[test]
fn phases_match_across_recordings() {
    let before = detect(&scheduled(&[(0, 500), (1, 500), (2, 500)], 999, 0.0));
    let after = detect(&scheduled(&[(1, 900), (3, 300), (0, 200)], 999, 0.0));
    let counterpart = |phase| Some(before.counterpart(phase, &after)?.phase.id.number());
    let counterparts: Vec<_> = before.phases.iter().map(counterpart).collect();
    assert_eq!(counterparts, [Some(3), Some(1), None]);
}

#[test]
fn a_choice_of_phases_keeps_their_ids_and_their_samples() {
    let mut profile = scheduled(&[(0, 500), (1, 300), (2, 500), (1, 200)], 1000, 0.0);
    let mut segmentation = Segmentation::new(&profile, &Settings::default()).unwrap();
    assert!(segmentation.keep(&mut profile, &[4]).is_err());
    segmentation.keep(&mut profile, &[2]).unwrap();
    assert_eq!(profile.duration(), 500 * MS);

    let phases = Phases::new(&profile, segmentation);
    let [phase] = &phases.phases[..] else { panic!("{:?}", starts(&phases)) };
    assert_eq!(phase.title(), "2 caller1");
    assert_eq!(phase.weight(), 500 * MS);
    assert!(phases.get(PhaseId::FIRST).is_none());
}

#[test]
fn noisy_counters_give_their_levels() {
    let schedule = [(0, 400), (1, 60), (0, 3000), (2, 900), (1, 500)];
    let mut random = Random(7);
    let rows = by_millisecond(&schedule).into_iter().map(|level| {
        let ipc = [0.3, 0.7, 0.4][level];
        [1e6, 1e6 * ipc * (1.0 + 0.15 * random.normal())]
    });
    assert_finds(&detect(&trace(["cycles", "instructions"], rows)), &schedule, 8);

    let rows = (0..50_000).map(|row| [f64::from(row), 100.0 + 30.0 * random.normal()]);
    assert_eq!(starts(&detect(&trace(["row", "bytes"], rows))), [(0, 0)]);
}

#[test]
fn the_published_rules_cut_where_their_formulas_do() {
    let ipc = [1.0, 1.1, 1.7, 1.7, 0.5, 0.5, 0.9, 1.3];
    let misses = [100.0, 100.0, 140.0, 210.0, 0.0, 0.0, 5.0, 5.0];
    let rows = ipc.into_iter().zip(misses).map(|(ipc, misses)| [1000.0, 1000.0 * ipc, misses]);
    let profile = trace(["cycles", "instructions", "branch-misses"], rows);
    assert_eq!(cuts(&profile, Rule::Naive, &["ipc"]), [2, 4]);
    assert_eq!(cuts(&profile, Rule::Naive, &["bm"]), [3, 4, 6]);
    assert_eq!(cuts(&profile, Rule::Naive, &["ipcbm"]), [4]);
    // The medians before rows 2 to 7 are 1.05, 1.1, 1.7, 1.1, 0.5 and 0.5.
    assert_eq!(cuts(&profile, Rule::Median, &["ipc"]), [2, 3, 4, 5, 7]);
}

#[test]
fn adaptive_limits_follow_the_spread() {
    let mut random = Random(3);
    let rows = (0..600).map(|row| {
        let instructions = if row < 300 { 300.0 } else { 700.0 };
        [1000.0, instructions + 5.0 * random.normal()]
    });
    let quiet = trace(["cycles", "instructions"], rows);
    assert_eq!(cuts(&quiet, Rule::Median, &[]).first(), None);
    assert_eq!(cuts(&quiet, Rule::Adaptive, &[]).first(), Some(&300));
}

#[test]
fn merging_keeps_totals_and_boundaries() {
    // Some boundaries fall just after and just before the edge of a window.
    let schedule = [(0, 5030), (1, 150), (0, 4980), (2, 30_000), (1, 200), (2, 200), (0, 20_000)];
    let mut profile = scheduled(&schedule, 999, 0.1);
    let group_of: IdVec<palpatine_profile::ThreadId, _> = IdVec::from(vec![GroupId::FIRST]);
    let mut features = Features::of(&profile);
    let mut merger = Merger::new(&profile.meta);
    let mut merged = Data::new(0);
    for (data, end) in batches(&profile) {
        let recorded = Interval { start: 0, end };
        let is_last = end == profile.span.end;
        if let Some(ready) = merger.add(&data, recorded, is_last, &group_of, &mut features) {
            merged.append(&ready);
        }
    }
    merged.normalize();

    let term = |sample: &Sample| sample.stack.index() as u64 * (sample.weight + sample.count);
    let checksum = |data: &Data| data.samples.iter().map(term).sum::<u64>();
    assert_eq!(checksum(&merged), checksum(&profile.data));
    assert!(merged.intervals.len() < 20, "{}", merged.intervals.len());
    profile.data = merged;
    assert_finds(&detect(&profile), &schedule, 10);
}

#[test]
fn the_rate_falls_when_steady_and_rises_for_anything_new() {
    let profile = scheduled(&[(0, 30_000), (1, 10_000), (0, 300_000)], 999, 0.1);
    let mut features = Features::of(&profile);
    let mut pacer = Pacer::default();
    let mut slowdown_by_second = vec![(0, 1)];
    for (data, end) in batches(&profile) {
        pacer.add(&data, end, |_| Some(ProcessId::FIRST), &mut features);
        slowdown_by_second.push((end / 1000 / MS, pacer.slowdown(MS, None)));
    }
    slowdown_by_second.dedup_by_key(|(_, slowdown)| *slowdown);
    assert_eq!(slowdown_by_second, [(0, 1), (15, 10), (30, 1), (35, 10), (310, 20)]);
    assert_eq!(pacer.slowdown(MS, Some(150 * MS)), 3);
}

#[test]
fn a_phase_keeps_its_label_from_window_to_window() {
    let mut recogniser = Recogniser::default();
    let mut labels_of = |schedule: &Schedule| {
        let mut window = scheduled(schedule, 999, 0.0);
        recogniser.label(&mut window);
        let label = |sample: &Sample| window.label(sample.owner(), "phase").map(String::from);
        let mut labels: Vec<_> = window.data.samples.iter().map(label).collect();
        labels.dedup();
        labels
    };
    // A new phase is named after its innermost function, which is the same for all callers.
    assert_eq!(labels_of(&[(0, 1000)]), [Some("leaf".to_owned())]);
    // Five samples found no phase, but they are enough to recognise one.
    assert_eq!(labels_of(&[(0, 5)]), [Some("leaf".to_owned())]);
    assert_eq!(labels_of(&[(1, 5)]), [None]);
}
