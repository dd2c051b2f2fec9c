//! Queries of a fleet with rollups. The truth is what plain SQL finds in the agents' own rows.

use nix::sys::signal::Signal;
use palpatine_tests::{Cluster, Json, MadeUpFleet, Workdir, needs, this_hour};

use crate::page::served_url;

const HOUR: u64 = 3600;
const DAY: u64 = 24 * HOUR;

/// Six hosts with two services.
pub fn small_fleet<'a>(dir: &'a Workdir, port: u16, is_upgraded: &'a str) -> MadeUpFleet<'a> {
    MadeUpFleet {
        dir,
        port,
        database: "profiles",
        hosts: 6,
        services: 2,
        stacks_per_service: 100,
        functions: 400,
        draws: 60,
        window_s: 20,
        origin_s: this_hour(),
        is_upgraded,
    }
}

/// Asserts that a selection's totals and its ten heaviest leaves are those of the rows that meet a condition.
#[track_caller]
pub fn assert_matches_rows(
    fleet: &MadeUpFleet,
    [from, to]: [u64; 2],
    flags: &str,
    condition: &str,
) {
    let dir = fleet.dir;
    let selection =
        format!("{} --from {} --to {} {flags}", fleet.url(), dir.date(from), dir.date(to));
    let rows = |arrays: &str| {
        format!(
            "FINAL ARRAY JOIN processes AS process, {arrays} WHERE time >= toDateTime({from}) AND time < toDateTime({to}) AND {condition}"
        )
    };
    let samples = rows("stack_ids AS stack, counts AS n, weights AS weight");
    let counters = rows("amounts AS amount");
    let number = |query: String| fleet.sql(&query).parse::<f64>().unwrap();
    let report = dir.report(&selection);
    assert_eq!(
        report.figure("samples"),
        number(format!("SELECT sum(n) FROM @samples {samples}")),
        "{selection}"
    );
    assert_eq!(
        report.figure("counters>page-faults"),
        number(format!("SELECT sum(amount) FROM @counters {counters} AND event = 'page-faults'"))
    );
    let leaves = fleet.sql(&format!(
        "SELECT symbol, whole FROM (SELECT leaf AS id, sum(weight) AS whole FROM (SELECT stack, weight FROM @samples {samples}) AS a
        ANY LEFT JOIN (SELECT id AS stack, leaf FROM @stacks) AS b USING (stack) GROUP BY id ORDER BY whole DESC LIMIT 10) AS c
        ANY LEFT JOIN (SELECT id, symbol FROM @functions) AS d USING (id)"
    ));
    assert_eq!(leaves.lines().count(), 10);
    for (name, weight) in leaves.lines().filter_map(|line| line.split_once('\t')) {
        assert_eq!(
            report.self_cost(name, "cpu-clock").to_string(),
            weight,
            "{name} in {selection}"
        );
    }
    let by_host = dir.report(&format!("{selection} --by host"));
    let by_time = dir.report(&format!("{selection} --by time"));
    for other in [by_host, by_time] {
        assert_eq!(
            other.figure("events>cpu-clock"),
            report.figure("events>cpu-clock"),
            "{selection}"
        );
    }
}

/// The database has version 1 of the schema, and `migrate` returns what that command printed.
fn check_rollups(fleet: &MadeUpFleet, migrate: impl Fn() -> String) {
    let dir = fleet.dir;
    let day = this_hour() / DAY * DAY - 2 * DAY;
    let whole = [day - 2 * HOUR, day + DAY + HOUR];
    let odd = [day - HOUR - 754, day + DAY + 1333];
    fleet.define();
    // Most of the day is a gap, and the last host is late.
    let has_run = format!("(t < {} OR t >= {})", day + HOUR, day + 23 * HOUR);
    fleet.record(whole[0], whole[1], &format!("{has_run} AND n < 5"));
    assert_matches_rows(fleet, odd, "", "1");

    let printed = migrate();
    assert!(
        printed.contains("from version 1 to 2") && printed.contains("rolled up 300 minutes"),
        "{printed}"
    );
    assert_matches_rows(fleet, odd, "--max-stacks 30", "1");
    assert_matches_rows(
        fleet,
        odd,
        "--where service=service1 --where version=2",
        "process = 4294967297 AND host > 1000",
    );
    assert_matches_rows(fleet, odd, "--where host=node1", "host = 2");

    fleet.record(day - HOUR, day + 1800, "n = 0");
    fleet.record(day + 600, day + 1200, "n = 5");
    assert_matches_rows(fleet, whole, "", "1");
    assert!(migrate().contains("rolled up 90 minutes"));
    assert!(!migrate().contains("rolled up"));
    assert_matches_rows(fleet, whole, "", "1");

    let all = format!("{} --from {}", fleet.url(), dir.date(whole[0]));
    let report = dir.report(&all);
    assert_eq!(report.figure("duration_s"), 5.0 * HOUR as f64);
    assert_eq!(report.summary()["gaps"][0]["start_s"].number(), 3.0 * HOUR as f64);
    assert_eq!(
        report.figure("lost"),
        fleet.sql("SELECT count() FROM @windows FINAL").parse::<f64>().unwrap()
    );
    assert!(!dir.phases(&all).names().contains(&"idle"));
    let log = dir.run(&format!("palpatine -v report {all} --where service=service0")).stderr;
    assert!(log.contains("stacks_rolled") && !log.contains(".samples FINAL"), "{log}");
    let folded = dir.run(&format!("palpatine export {all} --max-stacks 30 --format folded"));
    assert!(
        folded.stdout.contains("[rare stacks];shop::Part::f")
            && folded.stderr.contains("--max-stacks")
    );
}

/// Takes one server's tables back to those of version 1, which version 2 only adds to.
fn make_version_1(dir: &Workdir, port: u16, suffix: &str) {
    dir.sql(port, &format!("DROP TABLE profiles.count_arrivals{suffix}"));
    for table in dir.sql(port, "SHOW TABLES FROM profiles").lines() {
        if ["_rolled", "arrivals", "runs"].iter().any(|part| table.contains(part)) {
            dir.sql(port, &format!("DROP TABLE profiles.{table}"));
        }
    }
    dir.sql(port, &format!("TRUNCATE TABLE profiles.migrations{suffix}"));
    dir.sql(port, &format!("INSERT INTO profiles.migrations{suffix} VALUES (1)"));
}

#[test]
fn an_old_cluster_is_upgraded_and_counts_each_window_once() {
    needs!(Program("clickhouse-server"));
    let dir = Workdir::new();
    let cluster = Cluster::new(&dir, 2);
    cluster.migrate(&dir);
    for port in cluster.ports() {
        make_version_1(&dir, port, "_local");
    }
    check_rollups(&small_fleet(&dir, cluster.port(0), "n = 3"), || cluster.migrate(&dir));
}

#[test]
fn the_current_engine_is_upgraded_and_counts_each_window_once() {
    needs!(PythonPackages);
    let dir = Workdir::new();
    let engine = dir.start_server("engine", "data");
    let fleet = small_fleet(&dir, engine.port, "n = 3");
    let migrate = || dir.run(&format!("palpatine migrate {}", fleet.url())).stdout;
    migrate();
    make_version_1(&dir, engine.port, "");
    check_rollups(&fleet, migrate);
}

/// Waits until a query of the fleet's server gives this number.
#[track_caller]
fn wait_for_count(fleet: &MadeUpFleet, query: &str, count: u32) {
    fleet.dir.wait_for(&format!(
        "curl -s --noproxy '*' 127.0.0.1:{} -d \"{query}\" | grep -x {count}",
        fleet.port
    ));
}

#[test]
fn one_agent_makes_the_rollups() {
    needs!(Bpf, Namespaces, Program("clickhouse-server"));
    let dir = Workdir::new();
    let cluster = Cluster::new(&dir, 1);
    let fleet = small_fleet(&dir, cluster.port(0), "0");
    dir.run(&format!("palpatine migrate {}", fleet.url()));
    fleet.define();
    fleet.record(this_hour() - 2 * HOUR, this_hour() - HOUR, "1");
    let flags = format!("--window 1s --insert-every 1s --clickhouse {}", fleet.url());
    let _agent = dir.start_agent("store", &flags, "true");
    wait_for_count(&fleet, "SELECT count() FROM profiles.runs WHERE level = 3600", 1);
}

#[test]
fn a_query_ends_on_the_server_when_its_reader_has_left() {
    needs!(Program("clickhouse-server"));
    let dir = Workdir::new();
    let cluster = Cluster::new(&dir, 1);
    let fleet = small_fleet(&dir, cluster.port(0), "0");
    dir.run(&format!("palpatine migrate {}", fleet.url()));
    // Each reader begins with a query of this table, which now never ends.
    fleet.sql("DROP TABLE @migrations");
    fleet.sql(
        "CREATE VIEW @migrations AS SELECT toUInt32(number % 2) AS version FROM system.numbers",
    );
    let wait_for_queries = |count: u32| {
        let running =
            "SELECT count() FROM system.processes WHERE startsWith(query_id, 'palpatine')";
        wait_for_count(&fleet, running, count);
    };
    for url in [fleet.url(), fleet.url().replace("//", "//reader@")] {
        dir.assert_fails(&format!("palpatine report {url} --timeout 500ms"), 1, "time limit");
        wait_for_queries(0);
        let report = dir.spawn(&format!("palpatine report {url}"));
        wait_for_queries(1);
        assert!(!report.stop(Signal::SIGTERM).success());
        wait_for_queries(0);
    }
    let _server =
        dir.spawn(&format!("palpatine serve {} --timeout 1h --listen :0 > address", fleet.url()));
    for route in ["", "members"] {
        let visitor = dir.spawn(&format!(
            "curl -so /dev/null --noproxy '*' {}{route}",
            served_url(&dir, "address")
        ));
        wait_for_queries(1);
        drop(visitor);
        wait_for_queries(0);
    }
}
