//! What users have of the last release still works. That release's own binary is the truth.

use std::collections::BTreeSet;

use palpatine_tests::paths::released_binary;
use palpatine_tests::{Cluster, Json, NEW_PID_NAMESPACE, Report, Workdir, needs};
use serde_json::Value;

use crate::fleet::assert_same_totals;
use crate::page::served_url;

/// A folder in which `./released` is the last release.
fn with_release() -> Workdir {
    let dir = Workdir::new();
    dir.run(&format!("ln -s '{}' released", released_binary().display()));
    dir.compile_with("schedule", "-g");
    dir
}

/// The path and the kind of each field that has a value. The elements of a list share their paths.
fn fields(value: &Value, path: &str, found: &mut BTreeSet<String>) {
    let kind = match value {
        Value::Null => return,
        Value::Bool(_) => "truth",
        Value::Number(_) => "number",
        Value::String(_) => "text",
        Value::Array(list) => {
            list.iter().for_each(|element| fields(element, &format!("{path}[]"), found));
            "list"
        }
        Value::Object(object) => {
            object.iter().for_each(|(key, field)| fields(field, &format!("{path}.{key}"), found));
            "object"
        }
    };
    found.insert(format!("{path}: {kind}"));
}

#[track_caller]
fn assert_keeps_fields(what: &str, old: &Value, new: &Value) {
    let [old, new] = [old, new].map(|json| {
        let mut found = BTreeSet::new();
        fields(json, "", &mut found);
        found
    });
    let lost: Vec<_> = old.difference(&new).collect();
    assert!(lost.is_empty(), "`{what}` has lost {lost:?}");
}

#[test]
fn every_flag_is_still_taken() {
    needs!(SlowTests, Program("released/palpatine"));
    let dir = with_release();
    let commands = dir.run(
        "./released --help | sed -n '/^Commands/,/^$/s/^  \\([a-z]*\\) .*/\\1/p' | grep -v help",
    );
    assert!(commands.stdout.lines().count() >= 12, "{}", commands.stdout);
    for command in commands.stdout.lines() {
        let flags = dir.run(&format!("./released {command} --help | grep -oP '^ +(-[a-zA-Z], )?\\K--[a-z-]+|^ +\\K-[a-zA-Z]\\b' | grep -v -e -h$ -e --help"));
        for flag in flags.stdout.lines() {
            // The flag is parsed first, and then one that no release has ends the command.
            let refusal = dir.try_run(&format!("palpatine {command} {flag} --no-such-flag")).stderr;
            assert!(
                !refusal.contains(&format!("unexpected argument '{flag}'")),
                "{command}: {refusal}"
            );
        }
    }
}

#[test]
fn its_recordings_give_the_same_fields_totals_and_routes() {
    needs!(SlowTests, Bpf, Program("released/palpatine"));
    let dir = with_release();
    dir.run(
        "./released record -q --off-cpu -o one.plp -- ./schedule a600 b600 a600
        ./released record -q --off-cpu -o two.plp -- ./schedule a300 b600",
    );
    for command in [
        "report one.plp",
        "report one.plp --by line",
        "report one.plp --by thread -e off-cpu",
        "report one.plp --phase 1",
        "phases one.plp",
        "annotate one.plp",
        "diff one.plp two.plp",
        "doctor",
    ] {
        let [old, new] = ["./released", "palpatine"]
            .map(|program| dir.run(&format!("{program} {command} --format json")).json());
        assert_keeps_fields(command, &old, &new);
    }
    let [old, new] = ["./released", "palpatine"].map(|program| {
        dir.run(&format!("{program} stat --format json -o stat -- true; cat stat")).json()
    });
    assert_keeps_fields("stat", &old, &new);
    let [old, new] = ["./released", "palpatine"]
        .map(|program| dir.run(&format!("{program} export one.plp --format folded | sort")).stdout);
    assert_eq!(old, new);

    let _old = dir.spawn("./released serve one.plp --listen 127.0.0.1:0 > old");
    let _new = dir.spawn("palpatine serve one.plp --listen 127.0.0.1:0 > new");
    for route in ["detail?from=0.2&to=0.9", "instructions?function=leaf"] {
        let [old, new] = ["old", "new"].map(|file| {
            dir.run(&format!(
                "curl -sS --fail-with-body --noproxy '*' '{}{route}'",
                served_url(&dir, file)
            ))
            .json()
        });
        assert_keeps_fields(route, &old, &new);
    }
}

#[test]
fn its_agents_stores_and_tables_work_beside_todays() {
    needs!(SlowTests, Bpf, Namespaces, Program("released/palpatine"), Program("clickhouse-server"));
    let dir = with_release();
    let cluster = Cluster::new(&dir, 2);
    let url = cluster.url(0);
    let run_released_agent = |store: &str| {
        dir.run(&format!(
            "{NEW_PID_NAMESPACE} bash -c './released agent --store {store} --window 1s -F 499 --clickhouse {url} 2> log &
            until grep -qs profiling log; do sleep 0.1; done; ./schedule a1500; kill $!; wait $!'; rm log"
        ))
    };
    dir.run(&format!("./released migrate --cluster fleet {url} {}", cluster.url(1)));
    run_released_agent("first");
    // Today's agent takes over that store, and writes to the old tables.
    dir.run_agent("first", &format!("-F 499 --clickhouse {url}"), "./schedule b1000");
    assert_same_totals(&dir, &[&url], &["first"]);

    assert!(cluster.migrate(&dir).contains("upgraded from version 1"));
    run_released_agent("second");
    assert_same_totals(&dir, &[&url], &["first", "second"]);
    for source in [url.as_str(), "first"] {
        let old =
            Report { json: dir.run(&format!("./released report {source} --format json")).json() };
        let new = dir.report(source);
        assert_eq!(old.summary()["samples"].number(), new.figure("samples"));
        assert_keeps_fields(source, &old.json, &new.json);
    }
}
