use std::collections::BTreeMap;
use std::io::Write;

use palpatine_profile::pmu::*;
use palpatine_profile::{Event, Meta, split_events};
use serde_json::Value;

use crate::formula;
use crate::metrics::Metrics;

/// A vendor's file, which is kept outside the project.
fn published(name: &str) -> Option<String> {
    let folder = std::env::var("PALPATINE_DATA").unwrap_or("../../../../shared/data".into());
    let text = std::fs::read_to_string(format!("{folder}/pmu-events/{name}")).ok();
    if text.is_none() {
        writeln!(std::io::stderr(), "SKIPPED a check against {name}: it is not in PALPATINE_DATA")
            .ok();
    }
    text
}

const ARM: [(Core, &str); 4] = [
    (Core::NeoverseN1, "n1"),
    (Core::NeoverseN2, "n2"),
    (Core::NeoverseV1, "v1"),
    (Core::NeoverseV2, "v2"),
];
const AMD: [(Core, &str); 2] = [(Core::Zen4, "zen4-genoa"), (Core::Zen5, "zen5-turin")];

#[test]
fn encodings_are_intels_and_arms() {
    let intel = [
        (Core::Skylake, "intel/SKX/events/skylakex_core.json".into()),
        (Core::Sapphirerapids, "intel/SPR/events/sapphirerapids_core.json".into()),
    ];
    for (core, file) in ARM
        .map(|(core, name)| (core, format!("arm/telemetry-neoverse-{name}.json")))
        .into_iter()
        .chain(intel)
    {
        let Some(text) = published(&file) else { continue };
        let theirs: BTreeMap<_, _> = vendor_file::parse(&text).unwrap().into_iter().collect();
        for (name, config) in core.events().filter(|(name, _)| !name.starts_with("topdown-")) {
            assert_eq!(
                theirs[if name == "slots" { "topdown.slots" } else { name }],
                [config, 0],
                "{name} of {core:?}"
            );
        }
    }
}

#[test]
fn encodings_are_amds() {
    for (core, file) in AMD {
        let Some(text) = published(&format!("amd/{file}-events.txt")) else { continue };
        let check = |(name, config): (&str, u64)| {
            let line = text.lines().find(|line| {
                [format!("'{name}'"), format!("'{name}1'")]
                    .iter()
                    .any(|quoted| line.contains(quoted))
            })?;
            let term = |key| {
                line.split_once(key).map_or(0, |(_, rest): (_, &str)| {
                    u64::from_str_radix(rest.split(',').next().unwrap(), 16).unwrap()
                })
            };
            assert_eq!(
                x86(term("event=0x"), term("umask=0x"), term("cmask=0x")),
                config,
                "{name} of {core:?}"
            );
            Some(())
        };
        assert!(core.events().filter_map(check).count() >= 15);
    }
}

/// Each event of the core's presets, with a made-up count.
fn counted(core: Core, presets: &[Preset]) -> (Meta, Vec<f64>) {
    let lists: Vec<String> =
        presets.iter().filter_map(|preset| preset.events(Some(core))).collect();
    let mut names: Vec<&str> = lists
        .iter()
        .flat_map(|list| split_events(list))
        .flat_map(|group| split_events(group.trim_matches(['{', '}'])))
        .collect();
    names.sort_unstable();
    names.dedup();
    let count = |name: &&str| match *name {
        "cycles" => 1000.0,
        "instructions" => 1050.0,
        "ex_ret_ops" | "op_retired" | "uops_retired.retire_slots" => 1100.0,
        "de_src_op_disp.all" | "op_spec" | "uops_issued.any" => 1300.0,
        name if name.contains("slot") || name.ends_with("delivered.core") => {
            1400.0 + 10.0 * name.len() as f64
        }
        "ex_no_retire.not_complete" | "cycle_activity.stalls_total" | "stall_backend" => 400.0,
        "cycle_activity.stalls_mem_any" | "exe_activity.bound_on_loads" => 300.0,
        name if name.ends_with("l1d_miss") => 200.0,
        name if name.ends_with("l2_miss") => 100.0,
        name => name.len() as f64,
    };
    let meta = Meta {
        counters: names.iter().map(|name| Event::new(name)).collect(),
        labels: [("core".into(), core.name().into())].into(),
        ..Meta::default()
    };
    (meta, names.iter().map(count).collect())
}

fn ours(core: Core, presets: &[Preset]) -> BTreeMap<String, f64> {
    let (meta, counts) = counted(core, presets);
    let metrics = Metrics::new(&meta, &meta.counters);
    metrics
        .values(|index| Some(counts[index]), 1000)
        .iter()
        .map(|(metric, value)| (metric.name.clone(), value))
        .collect()
}

/// A vendor's formula for a percentage, on the same counts.
fn assert_same(core: Core, metric: &str, formula: &str) {
    let (meta, counts) = counted(core, &[Preset::Topdown]);
    let count = |name: &String| {
        let index = |name: &str| palpatine_profile::find_event(&meta.counters, name);
        Some(
            counts[index(name)
                .or_else(|| index(name.trim_end_matches(char::is_numeric)))
                .unwrap_or_else(|| panic!("{name}"))],
        )
    };
    let theirs = formula::parse(formula).unwrap().value(&count).unwrap() / 100.0;
    let ours = ours(core, &[Preset::Topdown])[metric];
    assert!(
        theirs > 0.0 && (ours - theirs).abs() < 1e-9,
        "{metric} of {core:?}: {ours}, not {theirs}"
    );
}

#[test]
fn formulas_are_arms() {
    for (core, name) in &ARM[1..] {
        let Some(text) = published(&format!("arm/telemetry-neoverse-{name}.json")) else {
            continue;
        };
        let file: Value = serde_json::from_str(&text).unwrap();
        for metric in ["retiring", "bad_speculation", "frontend_bound", "backend_bound"] {
            assert_same(*core, metric, file["metrics"][metric]["formula"].as_str().unwrap());
        }
    }
}

#[test]
fn formulas_are_amds() {
    for (core, name) in AMD {
        let Some(text) = published(&format!("amd/{name}-metrics.json")) else { continue };
        let file: Vec<Value> = serde_json::from_str(&text).unwrap();
        let shared = [
            ("retiring", "Retiring"),
            ("heavy_operations", "Retiring - Microcode"),
            ("bad_speculation", "Bad Speculation"),
            ("frontend_bound", "Frontend Bound"),
            ("fetch_latency", "Frontend Bound - Latency"),
            ("backend_bound", "Backend Bound"),
            ("memory_bound", "Backend Bound - Memory"),
            ("core_bound", "Backend Bound - CPU"),
        ];
        for (metric, title) in shared.into_iter().chain(
            (core == Core::Zen4).then_some(("branch_mispredicts", "Bad Speculation - Mispredicts")),
        ) {
            let entry = file
                .iter()
                .find(|entry| entry["name"] == format!("Pipeline Utilization - {title} (%)"))
                .unwrap();
            assert_same(
                core,
                metric,
                &entry["expression"].as_str().unwrap().replace('[', "{").replace(']', "}"),
            );
        }
    }
}

#[test]
fn formulas_are_intels() {
    let skylake = [
        "Retiring",
        "Bad_Speculation",
        "Frontend_Bound",
        "Backend_Bound",
        "Heavy_Operations",
        "Branch_Mispredicts",
        "Fetch_Latency",
        "Memory_Bound",
        "L1_Bound",
        "L3_Bound",
        "Store_Bound",
    ];
    let sapphire = [
        "Retiring",
        "Backend_Bound",
        "Heavy_Operations",
        "Branch_Mispredicts",
        "Memory_Bound",
        "L1_Bound",
        "L2_Bound",
        "L3_Bound",
        "Store_Bound",
    ];
    for (core, file, metrics) in [
        (Core::Skylake, "SKX/metrics/skylakex", &skylake[..]),
        (Core::Sapphirerapids, "SPR/metrics/sapphirerapids", &sapphire),
    ] {
        let Some(text) = published(&format!("intel/{file}_metrics.json")) else { continue };
        let file: Value = serde_json::from_str(&text).unwrap();
        for metric in metrics {
            let entry = file["Metrics"]
                .as_array()
                .unwrap()
                .iter()
                .find(|entry| entry["MetricName"] == *metric)
                .unwrap();
            let fields = [
                ("RETIRING", "retiring"),
                ("BAD_SPECULATION", "bad-spec"),
                ("FRONTEND_BOUND", "fe-bound"),
                ("BACKEND_BOUND", "be-bound"),
                ("HEAVY_OPERATIONS", "heavy-ops"),
                ("BRANCH_MISPREDICTS", "br-mispredict"),
                ("MEMORY_BOUND", "mem-bound"),
            ];
            let event = |word: &str| {
                let name = entry["Events"]
                    .as_array()?
                    .iter()
                    .find(|event| event["Alias"] == word)?["Name"]
                    .as_str()?;
                Some(
                    fields
                        .iter()
                        .find(|field| name == format!("PERF_METRICS.{}", field.0))
                        .map_or(name.to_owned(), |field| format!("topdown-{}", field.1)),
                )
            };
            // Take the branch for one thread on a core: `( x / 2 ) if smt_on else y` becomes `y`.
            let mut words: Vec<String> = entry["Formula"]
                .as_str()
                .unwrap()
                .split(' ')
                .map(|word| event(word).unwrap_or(word.into()))
                .collect();
            while let Some(at) = words.iter().position(|word| word == "smt_on") {
                words.drain(at - 6..at + 2);
            }
            assert_same(core, &metric.to_lowercase(), &words.join(" "));
        }
    }
}

#[test]
fn each_preset_gives_its_metrics_from_known_events() {
    for core in Core::ALL {
        let generic =
            ["cycles", "instructions", "branch-misses", "cache-references", "cache-misses"];
        for event in counted(core, &Preset::ALL).0.counters {
            assert!(
                generic.contains(&&*event.name) || core.events().any(|known| known.0 == event.name),
                "{} of {core:?}",
                event.name
            );
        }
        let mut expected = vec![
            (Preset::Cache, "l1_miss_ratio"),
            (Preset::Cache, "l3_miss_ratio"),
            (Preset::Tlb, "itlb_mpki"),
            (Preset::Tlb, "dtlb_mpki"),
        ];
        if core != Core::NeoverseN1 {
            expected.extend([
                (Preset::Topdown, "core_bound"),
                (Preset::Flops, "flops_per_cycle"),
                (Preset::Roofline, "arithmetic_intensity"),
            ]);
        }
        if matches!(
            core,
            Core::Skylake | Core::Icelake | Core::Sapphirerapids | Core::Zen4 | Core::Zen5
        ) {
            expected.extend(
                ["light_operations", "machine_clears", "fetch_bandwidth"]
                    .map(|metric| (Preset::Topdown, metric)),
            );
        }
        for (preset, metric) in expected {
            assert!(ours(core, &[preset]).contains_key(metric), "{metric} of {core:?}");
        }
    }
}
