//! Checks the built-in events and formulas against the files that Intel, AMD and Arm publish.

use std::collections::BTreeMap;
use std::io::Write;

use palpatine_profile::pmu::{Core, Cpu, Encoding, Preset, vendor_file, x86};
use palpatine_profile::{Event, Meta, find_event};
use serde_json::Value;

use crate::formula;
use crate::metrics::Metrics;

/// Each core with its name in its vendor's files.
const ARM: [(Core, &str); 4] = [
    (Core::NeoverseN1, "n1"),
    (Core::NeoverseN2, "n2"),
    (Core::NeoverseV1, "v1"),
    (Core::NeoverseV2, "v2"),
];
const AMD: [(Core, &str); 2] = [(Core::Zen4, "zen4-genoa"), (Core::Zen5, "zen5-turin")];

/// The text of a vendor's file. These are kept outside the project, so one may be missing.
fn published(name: &str) -> Option<String> {
    let folder = std::env::var("PALPATINE_DATA").unwrap_or("../../../../shared/data".into());
    let text = std::fs::read_to_string(format!("{folder}/pmu-events/{name}")).ok();
    if text.is_none() {
        // The test harness would swallow the output of `eprintln!`.
        writeln!(std::io::stderr(), "SKIPPED a check against {name}: it is not in PALPATINE_DATA")
            .ok();
    }
    text
}

fn published_json(name: &str) -> Option<Value> {
    Some(serde_json::from_str(&published(name)?).unwrap())
}

fn arm_file(core: &str) -> String {
    format!("arm/telemetry-neoverse-{core}.json")
}

/// The entry of a JSON array whose `key` has this value.
fn entry_with<'a>(array: &'a Value, key: &str, value: &str) -> Option<&'a Value> {
    array.as_array()?.iter().find(|entry| entry[key] == value)
}

#[test]
fn encodings_are_intels_and_arms() {
    let arm = ARM.map(|(core, name)| (core, arm_file(name)));
    let intel = [
        (Core::Skylake, "intel/SKX/events/skylakex_core.json".into()),
        (Core::Sapphirerapids, "intel/SPR/events/sapphirerapids_core.json".into()),
    ];
    for (core, file) in arm.into_iter().chain(intel) {
        let Some(text) = published(&file) else { continue };
        let vendors = vendor_file::parse(&text).unwrap();
        // The `topdown-` events are the kernel's names for the fields of one register.
        for (name, config) in core.events().filter(|(name, _)| !name.starts_with("topdown-")) {
            let vendors_name = if name == "slots" { "topdown.slots" } else { name };
            assert_eq!(vendors[vendors_name], Encoding::from(config), "{name} of {core:?}");
        }
    }
}

#[test]
fn encodings_are_amds() {
    /// The number after `key` in a line such as `cpu/event=0xc0,umask=0x01,name='x'/`, or 0.
    fn term(line: &str, key: &str) -> u64 {
        let Some((_, rest)) = line.split_once(key) else { return 0 };
        u64::from_str_radix(rest.split(',').next().unwrap(), 16).unwrap()
    }

    for (core, file) in AMD {
        let Some(text) = published(&format!("amd/{file}-events.txt")) else { continue };
        let mut checked = 0;
        for (name, config) in core.events() {
            // Some names have a 1 at their end in AMD's file.
            let spellings = [format!("'{name}'"), format!("'{name}1'")];
            let names_event = |line: &&str| spellings.iter().any(|quoted| line.contains(quoted));
            let Some(line) = text.lines().find(names_event) else { continue };
            let vendors =
                x86(term(line, "event=0x"), term(line, "umask=0x"), term(line, "cmask=0x"));
            assert_eq!(vendors, config, "{name} of {core:?}");
            checked += 1;
        }
        assert!(checked >= 15);
    }
}

/// The events of some presets on one core.
fn preset_events(core: Core, smt: bool, presets: &[Preset]) -> Vec<Event> {
    let cpu = Cpu { core: Some(core), smt: Some(smt), width: None };
    let mut names =
        presets.iter().flat_map(|preset| preset.groups(cpu)).collect::<Vec<_>>().concat();
    names.sort_unstable();
    names.dedup();
    names.into_iter().map(Event::new).collect()
}

/// A count for an event. Together they keep every Top-down node between 0 and 1, so that no clamping
/// hides a wrong formula.
fn made_up_count(event: &str) -> f64 {
    match event {
        "cycles" => 1000.0,
        "instructions" => 1050.0,
        "ex_ret_ops" | "op_retired" | "uops_retired.retire_slots" => 1100.0,
        "de_src_op_disp.all" | "op_spec" | "uops_issued.any" => 1300.0,
        "topdown-retiring" | "topdown-bad-spec" | "topdown-fe-bound" | "topdown-be-bound" => 500.0,
        "slots" => 2000.0,
        "topdown-heavy-ops"
        | "topdown-br-mispredict"
        | "topdown-fetch-lat"
        | "topdown-mem-bound" => 10.0 * event.len() as f64,
        _ if event.contains("slot") || event.ends_with("delivered.core") => {
            1400.0 + 10.0 * event.len() as f64
        }
        "ex_no_retire.not_complete" | "cycle_activity.stalls_total" | "stall_backend" => 400.0,
        "cycle_activity.stalls_mem_any" | "exe_activity.bound_on_loads" => 300.0,
        _ if event.ends_with("l1d_miss") => 200.0,
        _ if event.ends_with("l2_miss") => 100.0,
        _ => event.len() as f64,
    }
}

/// One preset on one core, with made-up counts.
struct Measurement {
    core: Core,
    events: Vec<Event>,
    /// What the built-in formulas make of the counts.
    metrics: BTreeMap<String, f64>,
}

impl Measurement {
    fn new(core: Core, preset: Preset) -> Self {
        Self::with_smt(core, preset, false)
    }

    fn with_smt(core: Core, preset: Preset, smt: bool) -> Self {
        let events = preset_events(core, smt, &[preset]);
        let labels = [("core", core.name()), ("smt", if smt { "on" } else { "off" })];
        let labels = labels.map(|(name, value)| (name.to_owned(), value.to_owned()));
        let meta = Meta { labels: labels.into(), ..Meta::default() };
        let bound = Metrics::new(&meta, &events);
        let values = bound.values(|index| Some(made_up_count(&events[index].name)), 1000);
        let metrics = values.iter().map(|(metric, value)| (metric.name.clone(), value)).collect();
        Self { core, events, metrics }
    }

    /// Checks a metric against a vendor's formula, which gives a percentage.
    fn assert_agrees(&self, metric: &str, vendors_formula: &str) {
        let count = |name: &String| {
            let index = find_event(&self.events, name)
                .or_else(|| find_event(&self.events, name.trim_end_matches(char::is_numeric)))
                .unwrap_or_else(|| panic!("the preset lacks {name}"));
            Some(made_up_count(&self.events[index].name))
        };
        let expected = formula::parse(vendors_formula).unwrap().value(&count).unwrap() / 100.0;
        let found = self.metrics[metric];
        assert!(
            expected > 0.0 && (found - expected).abs() < 1e-9,
            "{metric} of {:?}: {found}, not {expected}",
            self.core
        );
    }
}

#[test]
fn formulas_are_arms() {
    // N1 has no events for slots.
    for (core, name) in ARM.into_iter().filter(|(core, _)| *core != Core::NeoverseN1) {
        let Some(file) = published_json(&arm_file(name)) else { continue };
        let measurement = Measurement::new(core, Preset::Topdown);
        for metric in ["retiring", "bad_speculation", "frontend_bound", "backend_bound"] {
            measurement.assert_agrees(metric, file["metrics"][metric]["formula"].as_str().unwrap());
        }
    }
}

#[test]
fn formulas_are_amds() {
    for (core, name) in AMD {
        let Some(file) = published_json(&format!("amd/{name}-metrics.json")) else { continue };
        let mut titles = vec![
            ("retiring", "Retiring"),
            ("heavy_operations", "Retiring - Microcode"),
            ("bad_speculation", "Bad Speculation"),
            ("frontend_bound", "Frontend Bound"),
            ("fetch_latency", "Frontend Bound - Latency"),
            ("backend_bound", "Backend Bound"),
            ("memory_bound", "Backend Bound - Memory"),
            ("core_bound", "Backend Bound - CPU"),
        ];
        if core == Core::Zen4 {
            titles.push(("branch_mispredicts", "Bad Speculation - Mispredicts"));
        }
        let measurement = Measurement::new(core, Preset::Topdown);
        for (metric, title) in titles {
            let entry = entry_with(&file, "name", &format!("Pipeline Utilization - {title} (%)"));
            let expression = entry.unwrap()["expression"].as_str().unwrap();
            measurement.assert_agrees(metric, &expression.replace('[', "{").replace(']', "}"));
        }
    }
}

/// The name here of one of Intel's events.
fn intel_event(name: &str) -> &str {
    match name {
        "PERF_METRICS.RETIRING" => "topdown-retiring",
        "PERF_METRICS.BAD_SPECULATION" => "topdown-bad-spec",
        "PERF_METRICS.FRONTEND_BOUND" => "topdown-fe-bound",
        "PERF_METRICS.BACKEND_BOUND" => "topdown-be-bound",
        "PERF_METRICS.HEAVY_OPERATIONS" => "topdown-heavy-ops",
        "PERF_METRICS.BRANCH_MISPREDICTS" => "topdown-br-mispredict",
        "PERF_METRICS.MEMORY_BOUND" => "topdown-mem-bound",
        "PERF_METRICS.FETCH_LATENCY" => "topdown-fetch-lat",
        "TOPDOWN.SLOTS:perf_metrics" => "slots",
        other => other,
    }
}

/// The formula of one of Intel's metrics for one thread on a core, with events for its aliases.
fn intel_formula(metric: &Value) -> String {
    let mut words = Vec::new();
    for word in metric["Formula"].as_str().unwrap().split(' ') {
        words.push(match entry_with(&metric["Events"], "Alias", word) {
            Some(event) => intel_event(event["Name"].as_str().unwrap()),
            None => word,
        });
    }
    // `( x / 2 ) if smt_on else y` becomes `y`.
    while let Some(at) = words.iter().position(|word| *word == "smt_on") {
        words.drain(at - 6..at + 2);
    }
    words.join(" ")
}

#[test]
fn formulas_are_intels() {
    let on_both = [
        "Retiring",
        "Backend_Bound",
        "Heavy_Operations",
        "Branch_Mispredicts",
        "Memory_Bound",
        "L1_Bound",
        "L3_Bound",
        "Store_Bound",
        "Bad_Speculation",
        "Frontend_Bound",
        "Fetch_Latency",
    ];
    for (core, name, further) in [
        (Core::Skylake, "SKX/metrics/skylakex", &[][..]),
        (Core::Sapphirerapids, "SPR/metrics/sapphirerapids", &["L2_Bound"]),
    ] {
        let Some(file) = published_json(&format!("intel/{name}_metrics.json")) else { continue };
        let measurement = Measurement::new(core, Preset::Topdown);
        for metric in on_both.iter().chain(further) {
            let entry = entry_with(&file["Metrics"], "MetricName", metric).unwrap();
            measurement.assert_agrees(&metric.to_lowercase(), &intel_formula(entry));
        }
    }
}

#[test]
fn presets_have_only_known_events() {
    let generic = [
        "cycles",
        "instructions",
        "branch-misses",
        "cache-references",
        "cache-misses",
        "branches",
        "stalled-cycles-frontend",
    ];
    for core in Core::ALL {
        for Event { name, .. } in preset_events(core, true, &Preset::ALL) {
            let is_known = generic.contains(&name.as_str()) || core.event_config(&name).is_some();
            assert!(is_known, "{name} of {core:?}");
        }
    }
}

#[test]
fn each_preset_gives_its_metrics() {
    for core in Core::ALL {
        let check = |preset, expected: &[&str]| {
            let measurement = Measurement::new(core, preset);
            for metric in expected {
                assert!(measurement.metrics.contains_key(*metric), "{metric} of {core:?}");
            }
        };
        check(Preset::Cache, &["l1_miss_ratio", "l3_miss_ratio"]);
        check(Preset::Tlb, &["itlb_mpki", "dtlb_mpki"]);
        if core == Core::NeoverseN1 {
            continue;
        }
        check(Preset::Flops, &["flops_per_cycle"]);
        check(Preset::Roofline, &["arithmetic_intensity"]);
        if matches!(core, Core::Zen2 | Core::Zen3) {
            check(Preset::Topdown, &["frontend_stall_ratio"]);
            continue;
        }
        let mut nodes = vec!["core_bound"];
        if !core.name().starts_with("neoverse") {
            nodes.extend(["light_operations", "machine_clears", "fetch_bandwidth"]);
        }
        check(Preset::Topdown, &nodes);
    }
}
