//! The worked examples that the talks and the kernel's mailing list published.

use super::*;

/// The expected value of a metric that must have none.
const ABSENT: f64 = f64::NAN;

/// Checks the metrics that follow from some events' counts, and from one metric of the user's.
#[track_caller]
fn check(counts: &[(&str, f64)], expected: &[(&str, f64)], tolerance: f64) {
    let (counters, counts): (Vec<Event>, Vec<f64>) =
        counts.iter().map(|&(name, count)| (Event::new(name), count)).unzip();
    let meta = Meta { counters, formulas: vec!["cpi = 1 / ipc".into()], ..Meta::default() };
    let metrics = Metrics::new(&meta, &meta.counters);
    let values = metrics.values(|index| Some(counts[index]), 0);
    for (name, value) in expected {
        match values.get(name) {
            Some(found) => {
                assert!((found - value).abs() <= tolerance, "{name} is {found}, not {value}")
            }
            None => assert!(value.is_nan(), "{name} is absent, not {value}"),
        }
    }
}

#[test]
fn the_matrix_product() {
    let counts = [
        ("cycles", 2560055536.0),
        ("INST_RETIRED.ANY", 4139788660.0),
        ("mem_load_retired.l1_hit", 984026446.0),
        ("mem_load_retired.l1_miss", 518365089.0),
        ("mem_load_retired.l2_hit", 467396259.0),
        ("mem_load_retired.l2_miss", 50298243.0),
        ("mem_load_retired.l3_hit", 48010870.0),
        ("mem_load_retired.l3_miss", 2877750.0),
    ];
    let absent =
        [("vectorization_ratio", ABSENT), ("flops_per_cycle", ABSENT), ("backend_bound", ABSENT)];
    check(
        &counts,
        &[
            ("ipc", 1.62),
            ("cpi", 0.62),
            ("l1_miss_ratio", 0.35),
            ("l2_miss_ratio", 0.10),
            ("l3_miss_ratio", 0.06),
        ],
        0.005,
    );
    check(&counts, &absent, 0.0);
}

#[test]
fn the_conjugate_gradient() {
    let counts = [
        ("cycles", 6.97e10),
        ("instructions", 1.17e11),
        ("cache-misses", 2.15e9),
        ("cache-references", 4.66e9),
        ("fp_arith_inst_retired.scalar_double", 9.43e7),
        ("fp_arith_inst_retired.256b_packed_double", 9.38e10),
    ];
    check(
        &counts,
        &[
            ("ipc", 1.68),
            ("vectorization_ratio", 1.0),
            ("fp_instruction_ratio", 0.8),
            ("fp_instructions_per_cycle", 1.35),
            ("flops_per_cycle", 5.39),
            ("cache_miss_ratio", 0.46),
        ],
        0.01,
    );
}

#[test]
fn top_down_on_skylake() {
    let counts = [
        ("cycles", 540449552.0),
        ("idq_uops_not_delivered.core", 676523326.0),
        ("uops_issued.any", 803157447.0),
        ("int_misc.recovery_cycles", 19393734.0),
        ("uops_retired.retire_slots", 667220596.0),
    ];
    check(
        &counts,
        &[
            ("frontend_bound", 0.32),
            ("bad_speculation", 0.10),
            ("retiring", 0.31),
            ("backend_bound", 0.28),
        ],
        0.01,
    );
}

#[test]
fn top_down_on_sapphire_rapids() {
    let counts = [
        ("topdown-retiring", 1554116.0),
        ("topdown-bad-spec", 1289585.0),
        ("topdown-fe-bound", 2810636.0),
        ("cpu_core/topdown-be-bound/", 2810636.0),
        ("topdown-mem-bound", 1454917.0),
    ];
    check(
        &counts,
        &[
            ("retiring", 0.184),
            ("bad_speculation", 0.152),
            ("frontend_bound", 0.332),
            ("backend_bound", 0.332),
            ("memory_bound", 0.172),
            ("core_bound", 0.160),
        ],
        0.0005,
    );
}

#[test]
fn fp_inefficiency_is_the_product_of_three_shares() {
    let events =
        ["cycles", "instructions", "fp_arith_inst_retired.scalar_double", "stalled-cycles-backend"]
            .map(Event::new);
    let costs = |weights: [u64; 4]| {
        weights.map(|weight| Cost { weight, samples: 100, variance: 0.0 }).to_vec()
    };
    let row = Row { self_cost: costs([50, 80, 20, 30]).into(), ..Row::default() };
    let metrics = Metrics::new(&Meta::default(), &events);
    assert_eq!(
        metrics.of_code(&row, &costs([100, 400, 20, 40]), &events).get("fp_inefficiency"),
        Some(0.5 * 0.25 * 0.75)
    );
}

#[test]
fn modes_add_up_and_are_never_mixed() {
    check(
        &[("cycles:u", 1.0), ("cycles:k", 3.0), ("instructions:u", 2.0), ("instructions:k", 1.0)],
        &[("ipc", 0.75)],
        0.0,
    );
    check(&[("cycles", 4.0), ("instructions:u", 2.0)], &[("ipc", ABSENT)], 0.0);
}

#[test]
fn an_absent_metric_says_what_it_lacks() {
    let lack = |names: &[&str], metric: &str| {
        let events: Vec<Event> = names.iter().map(|name| Event::new(name)).collect();
        Metrics::new(&Meta::default(), &events).lack(metric).cloned()
    };
    assert_eq!(lack(&["cycles", "instructions"], "ipc"), None);
    assert_eq!(lack(&["instructions"], "ipc"), Some(Lack::Event("cycles".into())));
    assert_eq!(lack(&["cycles", "instructions:u"], "ipc"), Some(Lack::SameModes));
    assert_eq!(lack(&["cycles", "stall_slot"], "retiring"), Some(Lack::Core));
}
