//! Agents that feed ClickHouse, Pyroscope and OTLP.

use std::collections::BTreeMap;

use nix::sys::signal::Signal;
use palpatine_tests::{Agent, Cluster, Json, Workdir, assert_near, needs, real_or_emulated};

use crate::page::served_url;

pub const AGENT_FLAGS: &str = "--window 1s --insert-every 1s -F 199 --cpu-budget 100% --listen :0";

/// Samples, counters and each function's costs, summed over some sources.
fn totals(dir: &Workdir, sources: &[&str]) -> BTreeMap<String, u64> {
    let mut totals = BTreeMap::new();
    let mut add = |name: String, value: f64| *totals.entry(name).or_default() += value as u64;
    for source in sources {
        let report = dir.report(source);
        for figure in ["samples", "reached", "counters>task-clock", "counters>page-faults"] {
            add(figure.to_owned(), report.figure(figure));
        }
        for row in report.rows() {
            for column in ["self", "total"] {
                add(format!("{column} {}", row["name"]), row[column]["cpu-clock"].number());
            }
        }
    }
    totals
}

#[track_caller]
pub fn assert_same_totals(dir: &Workdir, these: &[&str], those: &[&str]) {
    let these = totals(dir, these);
    let those = totals(dir, those);
    for name in these.keys().chain(those.keys()) {
        assert_eq!(these.get(name), those.get(name), "{name}");
    }
    assert!(these["samples"] > 20, "{these:?}");
}

/// Waits until a line of the agent's metrics matches a regular expression, after `palpatine_`.
pub fn wait_for_metric(dir: &Workdir, agent: &Agent, pattern: &str) {
    dir.wait_for(&format!("{} | grep -E '^palpatine_{pattern}'", agent.curl("metrics")));
}

#[test]
fn each_window_counts_once_through_outages() {
    needs!(Bpf, Namespaces, Program("clickhouse-server"));
    let dir = Workdir::new();
    dir.compile("split");
    let mut cluster = Cluster::new(&dir, 2);
    let url = cluster.url(0);
    dir.assert_fails(&format!("palpatine migrate --cluster fleet {url}"), 1, "address of each");
    assert!(cluster.migrate(&dir).contains("created"));
    // Even and odd store ids go to different shards.
    dir.run("for n in 1 2 3; do mkdir host$n; echo $n > host$n/palpatine-store; done");
    let failing_sink = format!("--otlp http://127.0.0.1:{}/absent", cluster.port(1));
    let start = |host: &str| {
        let flags = format!("{AGENT_FLAGS} --label host={host} --clickhouse {url} {failing_sink}");
        dir.start_agent(host, &flags, "while ./split 40; do sleep 0.2; done")
    };
    let first = start("host1");
    let second = start("host2");
    let third = start("host3");
    dir.wait_for(&format!("palpatine report {} | grep '3 agents'", cluster.url(1)));

    cluster.kill(1);
    wait_for_metric(&dir, &first, "sink_backlog_windows.sink=.clickhouse.. [3-9]");
    third.stop(Signal::SIGKILL);
    cluster.start(&dir, 1);
    // Without this file, it is as if the agent had been killed between each insert and its note of
    // it.
    dir.run("rm host3/clickhouse-*.sent");
    let third = start("host3");
    for agent in [third, first, second] {
        assert!(agent.stop(Signal::SIGTERM).success());
    }

    assert_same_totals(&dir, &[&url], &["host1", "host2", "host3"]);
    let one_process = format!("'{}?host=host3&process=split'", cluster.url(1));
    assert_same_totals(&dir, &[&one_process], &["'host3?process=split'"]);
    for port in cluster.ports() {
        assert_ne!(dir.sql(port, "SELECT count() FROM profiles.samples_local"), "0");
    }
}

/// Fills a database from three hosts. `odd` has another version, whose name needs escaping in SQL,
/// and a stripped binary with more to do.
fn record_three_hosts(dir: &Workdir, url: &str) {
    dir.compile_with("split", "-g");
    dir.compile_with("schedule", "-g");
    dir.run(
        "mkdir -p debug/any; objcopy --only-keep-debug schedule debug/any/name; strip schedule",
    );
    for (host, version, workload) in [
        ("one", "1", "./split 1500"),
        ("two", "1", "./split 1500"),
        ("odd", r"2'\", "./split 400; ./schedule a1500"),
    ] {
        let labels = format!("--label host={host} --label version={version:?}");
        dir.run_agent(host, &format!("-F 499 {labels} --clickhouse {url}"), workload);
    }
}

/// Runs each reading command on what [`record_three_hosts`] wrote.
fn assert_questions_are_answered(dir: &Workdir, url: &str) {
    assert_same_totals(dir, &[url], &["one", "two", "odd"]);
    let hosts = dir.report(&format!("{url} --by host --from -1h --debug-dir debug"));
    assert_eq!(hosts.self_cost("two", "cpu-clock"), dir.report("two").figure("events>cpu-clock"));
    let [outlier] = hosts.json["outliers"].list() else { panic!("{}", hosts.json["outliers"]) };
    assert_eq!(outlier["name"], "odd");
    assert_eq!(outlier["function"], "leaf");

    for source in [url, "odd"] {
        let stripped = format!("{source} --where process=schedule");
        assert!(dir.report(&stripped).names()[0].starts_with("schedule+0x"));
        let lines = dir.report(&format!("{stripped} --debug-dir debug --by line"));
        assert!(lines.names().iter().any(|name| name.contains("schedule.c:")));
    }

    let diff = dir.diff(&format!(r#"'{url}?version=1' "{url}?version=2'\\""#));
    assert_near(diff["rows"].named("sixty")["improvement"].number(), 1.0 - 400.0 / 3000.0, 0.06);
    let languages = dir.diff(&format!("'{url}?host=one' '{url}?host=two' --by language"));
    assert!(!languages["rows"].list().is_empty(), "{languages}");
    let phases = dir.run(&format!("palpatine phases '{url}?host=one&service=split'"));
    assert!(phases.stdout.contains("sixty"));
    assert!(dir.report(&format!("{url} --by phase")).names().contains(&"sixty"));
    dir.folded(&format!("'{url}?process=split'")).assert_holds(&["split;", "main;thirty"], 0.2);
    for format in ["html", "pprof", "otlp", "csv", "firefox", "plp"] {
        dir.run(&format!("palpatine export {url} --format {format} -o out.{format}"));
    }
    assert_same_totals(dir, &["out.plp"], &[url]);
    dir.assert_fails(&format!("palpatine report '{url}?zone=a'"), 1, "no label `zone`");
    dir.assert_fails(&format!("palpatine report {url} --to -1h"), 1, "nothing was recorded");

    // A page offers every host, unless the server was started with one.
    for (selection, file, expected) in [
        ("", "address", r#""host":["odd","one","two"]"#),
        ("--where host=one", "narrow", "was chosen when"),
    ] {
        let _server = dir.spawn(&format!("palpatine serve {url} {selection} --listen :0 > {file}"));
        let page = format!("{}?host=odd", served_url(dir, file));
        dir.wait_for(&format!("curl -s --noproxy '*' '{page}' | grep -F '{expected}' > /dev/null"));
    }
}

#[test]
fn a_cluster_answers_the_fleets_questions() {
    needs!(Bpf, Namespaces, Program("clickhouse-server"));
    let dir = Workdir::new();
    let cluster = Cluster::new(&dir, 2);
    let url = cluster.url(0);
    cluster.migrate(&dir);
    record_three_hosts(&dir, &url);
    assert_questions_are_answered(&dir, &url);

    // A window from a host whose clock is months ahead must not hide or stretch the rest.
    let samples = dir.report(&url).figure("samples");
    dir.sql(
        cluster.port(0),
        "INSERT INTO profiles.windows_local (time, seconds) VALUES (now() + 9000000, 10)",
    );
    for flags in ["", "--from -1d"] {
        let report = dir.report(&format!("{url} {flags}"));
        assert_eq!(report.figure("samples"), samples);
        assert!(report.figure("duration_s") < 3600.0);
    }
}

#[test]
fn the_current_engine_answers_them_with_codecs_and_ttl() {
    needs!(Bpf, Namespaces, PythonPackages);
    let dir = Workdir::new();
    let engine = dir.start_server("engine", "data");
    let url = format!("clickhouse://127.0.0.1:{}/profiles", engine.port);
    record_three_hosts(&dir, &url);
    assert_questions_are_answered(&dir, &url);
    dir.run(&format!("palpatine migrate {url} --max-age 7d; palpatine migrate {url} {url}2"));
    for database in ["profiles", "profiles2"] {
        let table = dir.sql(engine.port, &format!("SHOW CREATE TABLE {database}.samples"));
        assert!(table.contains("CODEC(ZSTD(1))"), "{table}");
        assert!(table.contains("toIntervalDay(7)"), "{table}");
    }
    // Without --max-age, no existing table gets another's age.
    dir.run(&format!("palpatine migrate {url}2 --max-age 90d; palpatine migrate {url} {url}2"));
    for (database, days) in [("profiles", 7), ("profiles2", 90)] {
        let table = dir.sql(engine.port, &format!("SHOW CREATE TABLE {database}.samples"));
        assert!(table.contains(&format!("toIntervalDay({days})")), "{table}");
    }
}

#[test]
fn an_insert_only_agent_outlasts_lost_replies_and_a_newer_schema() {
    needs!(Bpf, Namespaces, Program("clickhouse-server"), Program("openssl"), PythonPackages);
    let dir = Workdir::new();
    dir.compile("split");
    let cluster = Cluster::new(&dir, 1);
    let direct = cluster.url(0);
    dir.run(
        "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test \
            -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE \
            -keyout key -out certificate
        cat key certificate > both",
    );
    let relay = dir.start_server("relay", &format!("{} both", cluster.port(0)));
    let relayed = format!("clickhouses://agent:s3cr%3At@127.0.0.1:{}/profiles", relay.port);
    dir.assert_fails(&format!("palpatine report {relayed}"), 1, "SSL_CERT_FILE");
    dir.assert_fails(
        &format!("CLICKHOUSE_USER=agent CLICKHOUSE_PASSWORD=wrong palpatine report {direct}"),
        1,
        "check the user and the password",
    );
    dir.write("environment", "SSL_CERT_FILE=certificate\n");
    let flags = format!("{AGENT_FLAGS} -v --clickhouse {relayed}");
    let agent = dir.start_agent("store", &flags, "./split 500");
    dir.wait_for("grep -q 'run `palpatine migrate`' store.log");

    // The tables appear, and then a later version of palpatine seems to upgrade them.
    dir.run(&format!("palpatine migrate {direct}"));
    for statement in [
        "ALTER TABLE profiles.samples ADD COLUMN later UInt8 DEFAULT 1 AFTER time",
        "INSERT INTO profiles.migrations VALUES (3)",
    ] {
        dir.sql(cluster.port(0), statement);
    }
    dir.wait_for("test -e store.done && test $(grep -c lost relay.log) -ge 1");
    wait_for_metric(&dir, &agent, "sink_backlog_windows.* 0");
    agent.stop(Signal::SIGKILL);
    assert_eq!(dir.try_run("grep -rl s3cr store store.log").stdout, "");
    dir.run_agent("store", &format!("--clickhouse {direct}"), "true");
    let as_reader = direct.replace("//", "//reader@");
    assert_same_totals(&dir, &[&as_reader], &["store"]);
    let migration = dir.run(&format!("palpatine migrate {direct}"));
    assert!(migration.stdout.contains("already at version 3"));
}

#[test]
fn pyroscope_and_otlp_get_large_windows_in_parts() {
    needs!(Bpf, Namespaces, PythonPackages);
    let dir = Workdir::new();
    dir.compile("many_stacks");
    dir.compile("split");
    let receiver = dir.start_server("receiver", "");
    let url = format!("http://127.0.0.1:{}", receiver.port);
    // This ClickHouse never answers, which must hold up no other sink.
    let silent = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let flags = format!(
        "{} --cpu-budget 100% --listen :0 --include process=many_stacks \
            --pyroscope {url} --pyroscope-header X-Scope-OrgID=tenant --otlp {url} \
            --clickhouse clickhouse://{}/x",
        real_or_emulated("--window 4s -F 19999", "--window 16s -F 4999"),
        silent.local_addr().unwrap()
    );
    let agent = dir.start_agent("store", &flags, "for n in 1 2 3; do ./many_stacks; done");
    dir.wait_until_stored("store");
    let stored = dir.report("store").figure("events>cpu-clock");
    for sink in ["pyroscope", "otlp"] {
        let sum = format!("/^{sink} many_stacks / {{ sum += $3 }}");
        // OTLP has counts and a mean period, which is rounded to a nanosecond.
        let is_off = format!("(sum - {stored}) ^ 2 > ({stored} / 20000) ^ 2");
        dir.wait_for(&format!("awk '{sum} END {{ exit {is_off} }}' receiver.log"));
        wait_for_metric(&dir, &agent, &format!("sink_failures_total.sink=.{sink}.. 1$"));
    }
    agent.stop(Signal::SIGKILL);

    for refusal in ["other", "partly"] {
        let flags = format!("-F 199 --otlp {url} --otlp-header X-Refuse={refusal}");
        dir.run_agent(refusal, &flags, "./split 1500");
    }
    assert!(dir.read("partly.log").contains("rejects 1 profile: over the quota"));
    assert!(dir.read("other.log").contains("dropped"));
    let received = dir.read("receiver.log");
    assert!(!received.contains("broken"), "{received}");
    assert!(received.contains("refused") && received.contains(" process_cpu:"), "{received}");
    let sent_again = dir.run("grep refused receiver.log | sort | uniq -d").stdout;
    assert_eq!(sent_again, "");
}

#[test]
fn each_event_has_a_type_that_pyroscope_keeps_by_both_roads() {
    needs!(Bpf, Namespaces, PythonPackages);
    let dir = Workdir::new();
    dir.compile("transfers");
    dir.compile("hoard");
    let receiver = dir.start_server("receiver", "");
    let url = format!("http://127.0.0.1:{}", receiver.port);
    let labels: String = (0..30).map(|number| format!(" --label many{number}=x")).collect();
    let flags = format!(
        "{AGENT_FLAGS} --off-cpu --memory --io {labels} --exclude process=palpatine \
            --pyroscope {url} --pyroscope-header X-Scope-OrgID=tenant --otlp {url}"
    );
    // The server refuses one service for good, and another writes to a thousand files.
    dir.run("cp transfers unwelcome; cp $(which tee) scribe");
    let workload = "./unwelcome; ./transfers; ./hoard malloc > /dev/null; sleep 1
        echo | ./scribe file{1..1000} > /dev/null";
    let agent = dir.start_agent("store", &flags, workload);
    dir.wait_until_stored("store");
    for (event, service, kind) in [
        ("cpu-clock", "hoard", "process_cpu:cpu:nanoseconds:cpu:nanoseconds"),
        ("memory-growth", "hoard", "memory:alloc_space:bytes:"),
        ("io-write", "transfers", "io:io_write:bytes:"),
        ("io-write", "scribe", "io:io_write:bytes:"),
        ("off-cpu", "sleep", "off_cpu:off_cpu:nanoseconds:"),
    ] {
        let report = dir.report(&format!("store -e {event} --where service={service}"));
        let stored = report.figure(&format!("events>{event}"));
        for sink in ["pyroscope", "otlp"] {
            let sum = format!("/^{sink} {service} [0-9]* {kind}/ {{ sum += $3 }}");
            dir.wait_for(&format!(
                "awk '{sum} END {{ exit (sum / {stored} - 1) ^ 2 > 1e-10 }}' receiver.log"
            ));
        }
    }
    agent.stop(Signal::SIGKILL);
    let received = dir.read("receiver.log");
    assert!(!received.contains("broken"), "{received}");
    assert!(received.matches(" scribe ").count() < 400, "{received}");
}
