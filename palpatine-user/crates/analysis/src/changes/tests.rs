//! Simulated services whose changes are known.

use std::f64::consts::TAU;

use palpatine_profile::{Event, EventId, Process, ProfileBuilder, Sample, Thread, Unrecorded};

use super::*;
use crate::testing::intern_stack;

const MINUTES_A_DAY: u64 = 1440;

struct Random(u64);

impl Random {
    /// From 0 to 1, by SplitMix64.
    fn uniform(&mut self) -> f64 {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.0 ^ self.0 >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ mixed >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
        ((mixed ^ mixed >> 31) >> 11) as f64 / (1u64 << 53) as f64
    }

    fn between(&mut self, low: f64, high: f64) -> f64 {
        low + (high - low) * self.uniform()
    }

    fn normal(&mut self) -> f64 {
        (-2.0 * (1.0 - self.uniform()).ln()).sqrt() * (TAU * self.uniform()).cos()
    }

    fn poisson(&mut self, mean: f64) -> u64 {
        if mean > 30.0 {
            return (mean + mean.sqrt() * self.normal()).round() as u64;
        }
        let mut product = 1.0;
        (0..)
            .take_while(|_| {
                product *= self.uniform();
                product > (-mean).exp()
            })
            .count() as u64
    }

    /// Moves noise of deviation 1 on, of which each step keeps the part `memory`.
    fn wander(&mut self, noise: &mut f64, memory: f64) -> f64 {
        *noise = memory * *noise + (1.0 - memory * memory).sqrt() * self.normal();
        *noise
    }
}

/// One service, sampled at `hertz` in intervals of `seconds`.
struct Simulation {
    builder: ProfileBuilder,
    random: Random,
    seconds: u64,
    hertz: f64,
}

impl Simulation {
    fn new(seed: u64, seconds: u64, hertz: f64) -> Self {
        let mut builder = ProfileBuilder::default();
        let meta = &mut builder.profile.meta;
        meta.events.push(Event::new("cpu-clock"));
        meta.scope = "machine".into();
        meta.interval_ns = seconds * SECOND;
        Self { builder, random: Random(seed), seconds, hertz }
    }

    /// Samples stacks that take so many CPUs in the interval `step`.
    fn run(&mut self, step: u64, labels: &[(&str, &str)], stacks: &[(&str, f64)]) {
        let labels =
            labels.iter().map(|(name, value)| (name.to_string(), value.to_string())).collect();
        let thread =
            self.builder.thread(Process { pid: 0, name: "shop".into(), labels }, Thread::default());
        let time = Interval::around(step * self.seconds * SECOND, self.seconds * SECOND);
        self.builder.profile.span.end = time.end;
        for (stack, cpus) in stacks {
            let count = self.random.poisson(cpus * self.hertz * self.seconds as f64);
            let stack = intern_stack(&mut self.builder, stack);
            let data = &mut self.builder.profile.data;
            let interval = data.intervals.push(time);
            let weight = (count as f64 * 1e9 / self.hertz) as u64;
            if count != 0 {
                data.samples.push(Sample {
                    interval,
                    thread,
                    attributes: None,
                    stack,
                    event: EventId::FIRST,
                    count,
                    weight,
                });
            }
        }
    }

    /// The changes that don't pass.
    fn changes(mut self) -> Vec<Change> {
        self.builder.profile.code.complete();
        let profile = &self.builder.profile;
        let attributed = find(profile).unwrap().into_iter().filter_map(|change| {
            let before = Members::new(profile, change.windows.before, &change);
            let after = Members::new(profile, change.windows.after, &change);
            change.attribute(Sides { before: &before, after: &after })
        });
        rank(attributed.filter(|change| change.passing.is_none()).collect())
    }
}

/// Each function but the last follows the load. Two of them share a leaf.
fn shop(load: f64) -> Vec<(&'static str, f64)> {
    vec![
        ("main;serve;parse;copy", 0.15 * load),
        ("main;serve;parse", 0.1 * load),
        ("main;serve;render;copy", 0.1 * load),
        ("main;serve;render", 0.15 * load),
        ("main;serve;query", 0.25 * load),
        ("main;serve;encrypt", 0.15 * load),
        ("main;tidy", 0.1),
    ]
}

/// The changes in two minutes, in which `alter` changes the second.
fn after_a_minute(seed: u64, alter: impl Fn(&mut Vec<(&'static str, f64)>)) -> Vec<Change> {
    let mut simulation = Simulation::new(seed, 1, 99.0);
    for second in 0..120 {
        let mut stacks = shop(1.0);
        if second >= 60 {
            alter(&mut stacks);
        }
        simulation.run(second, &[], &stacks);
    }
    simulation.changes()
}

#[track_caller]
fn assert_only(changes: &[Change], kind: Kind, function: Option<&str>, second: u64, slack: u64) {
    let [change] = changes else { panic!("{changes:#?}") };
    assert_eq!((change.kind, change.function.as_deref()), (kind, function), "{change:#?}");
    assert!((change.time.start / SECOND).abs_diff(second) <= slack, "{change:#?}");
}

#[test]
fn the_function_is_neither_main_nor_a_shared_leaf() {
    for seed in 0..5 {
        let new =
            after_a_minute(seed, |stacks| stacks.push(("main;serve;validate;scan;copy", 0.1)));
        assert_only(&new, Kind::Work, Some("validate"), 60, 2);
        assert!(new[0].cost.before == 0.0 && (new[0].cost.after - 0.1).abs() < 0.02);
        assert_only(
            &after_a_minute(seed, |stacks| stacks[2].1 += 0.3),
            Kind::Work,
            Some("render"),
            60,
            3,
        );
        assert_only(
            &after_a_minute(seed, |stacks| stacks[4].1 = 0.05),
            Kind::Work,
            Some("query"),
            60,
            3,
        );
        let slower_leaf = after_a_minute(seed, |stacks| {
            stacks[0].1 *= 2.5;
            stacks[2].1 *= 2.5;
        });
        assert_only(&slower_leaf, Kind::Work, Some("copy"), 60, 3);
    }
}

/// The service has a third of a CPU, and other work takes a varying part of that away.
#[test]
fn a_new_tenth_is_found_in_a_minute_of_few_samples() {
    let mut on_time = 0;
    for seed in 0..50 {
        let mut simulation = Simulation::new(seed, 1, 99.0);
        for second in 0..64 {
            let size = simulation.random.between(0.2, 0.5);
            let new = if second >= 32 { 0.1 * size } else { 0.0 };
            simulation.run(
                second,
                &[],
                &[
                    ("main;parse;scan", 0.4 * size),
                    ("main;render;scan", 0.6 * size),
                    ("main;validate;scan", new),
                ],
            );
        }
        let changes = simulation.changes();
        assert_only(&changes, Kind::Work, Some("validate"), 32, 10);
        on_time += usize::from((changes[0].time.start / SECOND).abs_diff(32) <= 5);
    }
    assert!(on_time >= 48, "{on_time}");
}

#[test]
fn more_load_is_not_dearer_work() {
    for seed in 0..5 {
        assert_only(&after_a_minute(seed, |stacks| *stacks = shop(2.0)), Kind::Load, None, 60, 1);
        assert_only(&after_a_minute(seed, |stacks| stacks.clear()), Kind::Stopped, None, 60, 0);
        assert!(after_a_minute(seed, |_| {}).is_empty());
        let most = after_a_minute(seed, |stacks| {
            stacks[..4].iter_mut().for_each(|(_, cpus)| *cpus *= 3.0)
        });
        assert!(
            most.iter().all(|change| change.kind != Kind::Load) && rises(&most)["shop"] > 0.7,
            "{most:#?}"
        );
    }
}

#[test]
fn a_rollout_after_two_canaries_and_small_steps_count_against_a_gate() {
    let rise_with = |extra: fn(u64) -> f64| {
        let mut simulation = Simulation::new(1, 1, 199.0);
        for second in 0..300 {
            simulation.run(
                second,
                &[],
                &[shop(1.0), vec![("main;serve;validate", extra(second))]].concat(),
            );
        }
        rises(&simulation.changes())["shop"]
    };
    let canaries =
        rise_with(|second| if matches!(second, 40..55 | 90..105 | 160..) { 0.5 } else { 0.0 });
    assert!((canaries - 0.5).abs() < 0.1, "{canaries}");
    let stairs = rise_with(|second| (second / 75) as f64 * 0.25);
    assert!((stairs - 0.75).abs() < 0.15, "{stairs}");
}

/// Two hours of hosts, each of which has another version from the minute that `upgrade` gives.
fn fleet(seed: u64, hosts: u64, upgrade: impl Fn(u64) -> u64) -> Vec<Change> {
    let mut simulation = Simulation::new(seed, 60, 19.0);
    for minute in 0..120 {
        for host in 0..hosts {
            let mut stacks = shop(1.0);
            let is_upgraded = minute >= upgrade(host);
            if is_upgraded {
                stacks.push(("main;serve;validate", 0.4));
            }
            let version = if is_upgraded { "1.4" } else { "1.3" };
            simulation.run(
                minute,
                &[("host", &format!("n{host}")), ("version", version), ("zone", "a")],
                &stacks,
            );
        }
    }
    simulation.changes()
}

#[test]
fn a_rolling_deployment_is_told_from_one_odd_host() {
    for seed in 0..5 {
        for (hosts, pause) in [(20, 1), (4, 15), (6, 2), (5, 3), (6, 8), (3, 6)] {
            let rolling = fleet(seed, hosts, |host| 40 + host * pause);
            assert_only(&rolling, Kind::Work, Some("validate"), 40 * 60, 180);
            assert_eq!(rolling[0].pattern, Pattern::Rolling);
            assert_eq!(rolling[0].labels, Labels::from([("version".into(), "1.4".into())]));
            assert!(rolling[0].rise() > 0.37 * hosts as f64, "{rolling:#?}");
        }
        let odd = fleet(seed, 10, |host| if host == 7 { 70 } else { 120 });
        assert_only(&odd, Kind::Work, Some("validate"), 70 * 60, 0);
        assert_eq!((odd[0].pattern, odd[0].labels["host"].as_str()), (Pattern::OneHost, "n7"));
        let some = fleet(seed, 10, |host| if host < 3 { 70 } else { 120 });
        assert_eq!(
            (some[0].pattern, &some[0].hosts[..]),
            (Pattern::SomeHosts, &["n0", "n1", "n2"].map(String::from)[..])
        );
    }
}

#[test]
fn a_stopped_agent_and_a_nightly_job_are_no_changes() {
    let mut hosts = Simulation::new(1, 60, 19.0);
    let mut gap = Simulation::new(2, 60, 19.0);
    gap.builder.profile.accounts.gaps =
        vec![Unrecorded { start_ns: 2400 * SECOND, end_ns: 4800 * SECOND }];
    for minute in 0..120 {
        hosts.run(minute, &[("host", "stays")], &shop(1.0));
        if minute < 50 {
            hosts.run(minute, &[("host", "stops")], &shop(1.0)[2..]);
        }
        if !(40..80).contains(&minute) {
            gap.run(minute, &[], &shop(1.0));
        }
    }
    let mut nightly = Simulation::new(3, 600, 19.0);
    for step in 0..3 * 144 {
        let backup = if (30..54).contains(&(step % 144)) { 0.5 } else { 0.0 };
        nightly.run(step, &[], &[shop(1.0), vec![("main;back_up", backup)]].concat());
    }
    for simulation in [hosts, gap, nightly] {
        let changes = simulation.changes();
        assert!(changes.is_empty(), "{changes:#?}");
    }
}

/// A day of a service whose size, rhythms and noise are drawn at random. `planted` is a minute from
/// which on the stack with that index costs 5% of the service more.
fn day(seed: u64, planted: Option<(u64, usize)>) -> Vec<Change> {
    let mut simulation = Simulation::new(seed, 60, 19.0);
    let mut random = Random(!seed);
    let size = 2f64.powf(random.between(0.0, 5.0));
    let swing = random.between(0.2, 0.6);
    let noon = random.uniform();
    let load_noise = random.between(0.02, 0.1);
    let own_noise = random.between(0.01, 0.04);
    let memory = random.between(0.0, 0.9);
    let hourly_job = if seed.is_multiple_of(2) { 0.2 } else { 0.0 };
    let mut noises = [0.0; 9];
    let mut burst = 0;
    for minute in 0..MINUTES_A_DAY {
        let angle = TAU * (minute as f64 / MINUTES_A_DAY as f64 - noon);
        burst = if random.uniform() < 0.002 { 4 } else { burst.max(1) - 1 };
        let rhythm = 1.0 + swing * angle.cos() + 0.2 * swing * (2.0 * angle + 1.0).cos();
        let load = rhythm
            * (load_noise * random.wander(&mut noises[8], memory)).exp()
            * if burst > 0 { 1.4 } else { 1.0 };
        let mut stacks = shop(load);
        // The mix of requests has a rhythm too.
        stacks[5].1 *= 1.0 + 0.2 * angle.sin();
        stacks.push(("main;serve;validate", 0.0));
        if let Some((_, index)) = planted.filter(|(start, _)| minute >= *start) {
            stacks[index].1 += 0.05 * (0.9 * load + 0.1);
        }
        for ((_, cpus), noise) in stacks.iter_mut().zip(&mut noises) {
            *cpus *= size * (own_noise * random.wander(noise, memory)).exp();
        }
        stacks.push(("main;report", if minute % 60 < 5 { hourly_job * size } else { 0.0 }));
        simulation.run(minute, &[], &stacks);
    }
    simulation.changes()
}

/// Half the changes are a new function, and half make an old one dearer.
#[test]
fn nine_in_ten_small_changes_are_found_with_few_false_alarms() {
    let days = if std::env::var_os("PALPATINE_SLOW_TESTS").is_some() { 100 } else { 10 };
    let mut found = 0;
    let mut false_alarms = 0;
    for seed in 3000..3000 + days {
        let start = 120 + seed * 577 % 1200;
        let (index, name) =
            [(7, "validate"), (4, "query"), (7, "validate"), (1, "parse")][seed as usize / 2 % 4];
        let changes = day(seed, Some((start, index)));
        let is_planted = |change: &&Change| {
            change.function.as_deref() == Some(name)
                && (change.time.start / SECOND / 60).abs_diff(start) <= 30
        };
        let hits = changes.iter().filter(is_planted).count().min(1);
        found += hits;
        false_alarms += changes.len() - hits;
    }
    eprintln!("{found} of {days} changes were found, with {false_alarms} false alarms");
    assert!(10 * found as u64 >= 9 * days && 10 * false_alarms as u64 <= days);
}

#[test]
fn a_recording_whose_intervals_were_merged_is_too_coarse() {
    for (seconds, is_enough) in [(1, true), (10, false)] {
        let mut simulation = Simulation::new(1, seconds, 99.0);
        for step in 0..80 / seconds {
            simulation.run(step, &[], &[("main", 1.0)]);
        }
        let mut profile = simulation.builder.profile;
        profile.meta.interval_ns = SECOND / 100;
        profile.span = Interval { start: 0, end: 80 * SECOND };
        assert_eq!(is_long_enough(&profile), is_enough);
    }
}
