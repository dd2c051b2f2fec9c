//! `palpatine changes`, and the gaps in a store.

use nix::sys::signal::Signal;
use palpatine_tests::{Cluster, Json, Workdir, assert_near, needs, numbers, this_hour};

use crate::rollups::small_fleet;

#[test]
fn a_new_tenth_is_found_in_a_minute_of_a_real_store() {
    needs!(Bpf, Namespaces);
    let dir = Workdir::new();
    dir.compile("service");
    let agent = dir.start_agent("store", "-F 99 --cpu-budget 100%", "./service 60 > planted");
    dir.run("sleep 58");
    dir.wait_for("test -e store.done");
    agent.stop(Signal::SIGTERM);

    let found = dir.run("palpatine changes store --where process=service --format json").json();
    let [change] = found["changes"].list() else { panic!("{found:#}") };
    assert!(
        change["function"] == "validate"
            && change["service"] == "service"
            && change["kind"] == "work",
        "{change}"
    );
    let time = numbers(&dir.run(&format!("date -d {} +%s", change["time"])).stdout)[0];
    assert_near(time, numbers(&dir.read("planted"))[0], 5.0);
    assert_near(change["after"].number() - change["before"].number(), 0.05, 0.02);
    dir.assert_fails("palpatine changes store --fail-above 5%", 3, "most of all in validate");
    assert!(
        dir.run("palpatine changes store --fail-above 30%")
            .stdout
            .contains("Dearer work: `validate`")
    );
    assert!(dir.run("palpatine changes store --format csv").stdout.contains(",service,validate,"));
}

#[test]
fn time_without_an_agent_is_a_gap() {
    needs!(Bpf, Namespaces);
    let dir = Workdir::new();
    dir.compile("schedule");
    dir.run_agent("store", "-F 199", "./schedule a2000");
    dir.run("sleep 6");
    dir.run_agent("store", "-F 199", "./schedule a2000");
    dir.run("palpatine export store --format plp -o copy.plp");
    for source in ["store", "copy.plp"] {
        let report = dir.report(source);
        let [gap] = report.summary()["gaps"].list() else { panic!("{}", report.summary()) };
        let [start, end] = ["start_s", "end_s"].map(|key| gap[key].number());
        assert!(
            end - start >= 4.0 && report.figure("duration_s") < end + 5.0 - (end - start),
            "{}",
            report.summary()
        );
        let segments = dir.phases(source).json["segments"].clone();
        let is_outside = |segment: &serde_json::Value| {
            segment["end_s"].number() <= start || segment["start_s"].number() >= end
        };
        assert!(segments.list().iter().all(is_outside), "{segments}");
        dir.assert_fails(
            &format!("palpatine report {source} --from {}s --to {}s", start + 1.0, end - 1.0),
            1,
            "nothing was recorded",
        );
    }
    assert!(dir.run("palpatine report store").stdout.contains("1 gap of"));
    dir.write("stacks", "main;work 5\n");
    dir.assert_fails("palpatine changes stacks", 1, "no times");
}

#[test]
fn a_fleet_tells_a_deployment_from_an_odd_host_and_a_stopped_agent() {
    needs!(Program("clickhouse-server"));
    let dir = Workdir::new();
    let cluster = Cluster::new(&dir, 1);
    let start = this_hour() - 3 * 3600;
    // The even hosts run service0, and are upgraded one by one. Of the others, only node3 is.
    let is_upgraded =
        format!("n % 2 = 0 AND t >= {start} + 1800 + 60 * n OR n = 3 AND t >= {start} + 3000");
    let fleet = palpatine_tests::MadeUpFleet {
        hosts: 12,
        draws: 200,
        ..small_fleet(&dir, cluster.port(0), &is_upgraded)
    };
    dir.run(&format!("palpatine migrate {}", fleet.url()));
    fleet.define();
    fleet.record(start, start + 7200, &format!("n != 5 OR t < {start} + 5400"));
    dir.run(&format!("palpatine migrate {}", fleet.url()));

    let found =
        dir.run(&format!("palpatine changes {} --from -4h --format json", fleet.url())).json();
    let [rolling, odd] = found["changes"].list() else { panic!("{found:#}") };
    assert!(
        rolling["service"] == "service0"
            && rolling["pattern"] == "rolling"
            && rolling["function"] == "validate",
        "{rolling}"
    );
    assert_eq!(rolling["labels"], serde_json::json!({"version": "2"}));
    assert_near(rolling["time_s"].number(), 1800.0, 120.0);
    assert_near(rolling["after"].number(), 6.0 * 100.0 / 19.0 / 20.0, 0.05);
    assert!(
        odd["pattern"] == "one_host" && odd["labels"]["host"] == "node3" && odd["time_s"] == 3000.0,
        "{odd}"
    );
}
