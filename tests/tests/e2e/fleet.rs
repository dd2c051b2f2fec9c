//! Agents that feed ClickHouse, Pyroscope and OTLP.

use std::collections::BTreeMap;

use nix::sys::signal::Signal;
use palpatine_tests::fleet::{Cluster, python};
use palpatine_tests::{Bench, assert_near, needs};

const FLAGS: &str = "--window 1s --insert-every 1s -F 199 --cpu-budget 100% --listen :0";

/// Samples, counters and each function's costs, summed over some sources.
fn totals(bench: &Bench, sources: &[&str]) -> BTreeMap<String, u64> {
    let mut totals = BTreeMap::new();
    for report in sources.iter().map(|source| bench.report(source)) {
        let figures = ["samples", "reached", "counters>task-clock", "counters>page-faults"]
            .map(|name| (name.to_owned(), report.figure(name)));
        let costs = report.rows().iter().flat_map(|row| {
            ["self", "total"].map(|part| {
                (format!("{part} {}", row["name"]), row[part]["cpu-clock"].as_f64().unwrap())
            })
        });
        figures
            .into_iter()
            .chain(costs)
            .for_each(|(name, value)| *totals.entry(name).or_default() += value as u64);
    }
    totals
}

#[track_caller]
fn assert_same_totals(bench: &Bench, these: &[&str], those: &[&str]) {
    let (these, those) = (totals(bench, these), totals(bench, those));
    let differing: Vec<_> = these
        .keys()
        .chain(those.keys())
        .map(|key| (key, these.get(key), those.get(key)))
        .filter(|(_, a, b)| a != b)
        .collect();
    assert!(differing.is_empty() && these["samples"] > 20, "{differing:?}");
}

fn await_metric(bench: &Bench, agent: &str, line: &str) {
    bench.wait_for(&format!("{} | grep -E '^palpatine_{line}'", bench.monitor(agent, "metrics")));
}

#[test]
fn each_window_counts_once_through_outages() {
    needs!("BPF", "root", "clickhouse-server");
    let bench = Bench::new();
    let mut cluster = Cluster::new(bench.build("split", ""), 2);
    bench.refuses(
        &format!("palpatine migrate --cluster fleet {}", cluster.url(0)),
        1,
        "address of each",
    );
    assert!(cluster.migrate(&bench).contains("created"));
    // Even and odd ids go to different shards.
    bench.run("for n in 1 2 3; do mkdir host$n; echo $n > host$n/palpatine-store; done");
    let start = |name: &str| {
        let flags = format!(
            "{FLAGS} --label host={name} --clickhouse {} --otlp http://127.0.0.1:{}/absent",
            cluster.url(0),
            cluster.http[1]
        );
        (name.to_owned(), flags)
    };
    let hosts = ["host1", "host2", "host3"].map(start);
    let start = |(name, flags): &(String, String)| {
        bench.agent(name, flags, "while ./split 40; do sleep 0.2; done")
    };
    let [first, second, third] = hosts.each_ref().map(start);
    bench.wait_for(&format!("palpatine report {} | grep '3 agents'", cluster.url(1)));

    cluster.shards[1] = None;
    await_metric(&bench, "host1", "sink_backlog_windows.sink=.clickhouse.. [3-9]");
    third.stop(Signal::SIGKILL);
    cluster.start(&bench, 1);
    // As if it had been killed between each insert and its note of that.
    bench.run("rm host3/clickhouse-*.sent");
    [start(&hosts[2]), first, second]
        .into_iter()
        .for_each(|agent| assert!(agent.stop(Signal::SIGTERM).success()));

    assert_same_totals(&bench, &[&cluster.url(0)], &["host1", "host2", "host3"]);
    assert_same_totals(
        &bench,
        &[&format!("'{}?host=host3&process=split'", cluster.url(1))],
        &["'host3?process=split'"],
    );
    for port in cluster.http {
        assert_ne!(bench.sql(port, "SELECT count() FROM profiles.samples_local"), "0");
    }
}

/// Three hosts, of which `odd` has another version, and a stripped binary with more to do.
fn questions_are_answered(bench: &Bench, url: &str) {
    bench.build("split", "-g").build("schedule", "-g").run(
        "mkdir -p debug/any; objcopy --only-keep-debug schedule debug/any/name; strip schedule",
    );
    for (host, version, workload) in [
        ("one", "1", "./split 1500"),
        ("two", "1", "./split 1500"),
        ("odd", "2'\\", "./split 400; ./schedule a1500"),
    ] {
        bench.agent_run(
            host,
            &format!("-F 499 --label host={host} --label version={:?} --clickhouse {url}", version),
            workload,
        );
    }
    assert_same_totals(bench, &[url], &["one", "two", "odd"]);
    let hosts = bench.report(&format!("{url} --by host --from -1h --debug-dir debug"));
    assert_eq!(
        hosts.cost("two", "self", "cpu-clock"),
        bench.report("two").figure("events>cpu-clock")
    );
    assert_eq!(
        hosts.0["outliers"]
            .as_array()
            .unwrap()
            .iter()
            .map(|found| [&found["name"], &found["function"]])
            .collect::<Vec<_>>(),
        [["odd", "leaf"]]
    );
    for source in [url, "odd"] {
        let names = |flags: &str| {
            bench.report(&format!("{source} --where process=schedule {flags}")).names().join(" ")
        };
        assert!(
            names("").starts_with("schedule+0x")
                && names("--debug-dir debug --by line").contains("schedule.c:")
        );
    }
    let diff = bench
        .run(&format!("palpatine diff --format json '{url}?version=1' \"{url}?version=2'\\\\\""))
        .json();
    let sixty = diff["rows"].as_array().unwrap().iter().find(|row| row["name"] == "sixty").unwrap();
    assert_near(sixty["improvement"].as_f64().unwrap(), 1.0 - 400.0 / 3000.0, 0.06);
    assert!(
        bench
            .run(&format!("palpatine phases '{url}?host=one&service=split'"))
            .out
            .contains("sixty")
    );
    assert!(bench.report(&format!("{url} --by phase")).names().contains(&"sixty"));
    bench.folded(&format!("'{url}?process=split'")).assert_holds(&["split;", "main;thirty"], 0.2);
    bench.run(&format!("for format in html pprof otlp csv firefox plp; do palpatine export {url} --format $format -o out; done"));
    assert_same_totals(bench, &["out"], &[url]);
    bench.refuses(&format!("palpatine report '{url}?zone=a'"), 1, "no label `zone`");
    bench.refuses(&format!("palpatine report {url} --to -1h"), 1, "nothing was recorded");
    let _server = bench.daemon(&format!("palpatine serve {url} --listen :0 > address"));
    bench.wait_for("curl -s --noproxy '*' $(grep -o 'http[^ ]*' address)?host=odd | grep '\"host\":\\[\"odd\",\"one\",\"two\"\\]' > /dev/null");
    let _narrow =
        bench.daemon(&format!("palpatine serve {url} --where host=one --listen :0 > narrow"));
    bench.wait_for("curl -s --noproxy '*' $(grep -o 'http[^ ]*' narrow)?host=odd | grep 'was chosen when' > /dev/null");
}

#[test]
fn a_cluster_answers_the_fleets_questions() {
    needs!("BPF", "root", "clickhouse-server");
    let bench = Bench::new();
    let cluster = Cluster::new(&bench, 2);
    cluster.migrate(&bench);
    questions_are_answered(&bench, &cluster.url(0));
    let before = bench.report(&cluster.url(0)).figure("samples");
    bench.sql(
        cluster.http[0],
        "INSERT INTO profiles.windows_local (time, seconds) VALUES (now() + 9000000, 10)",
    );
    for flags in ["", "--from -1d"] {
        let report = bench.report(&format!("{} {flags}", cluster.url(0)));
        assert!(report.figure("samples") == before && report.figure("duration_s") < 3600.0);
    }
}

#[test]
fn the_current_engine_answers_them_with_codecs_and_ttl() {
    needs!("BPF", "root", python().as_str());
    let bench = Bench::new();
    let (_engine, port) = bench.server("engine", "data");
    let url = format!("clickhouse://127.0.0.1:{port}/profiles");
    questions_are_answered(&bench, &url);
    bench.run(&format!("palpatine migrate {url} --max-age 7d; palpatine migrate {url} {url}2"));
    for database in ["profiles", "profiles2"] {
        let table = bench.sql(port, &format!("SHOW CREATE TABLE {database}.samples"));
        assert!(table.contains("CODEC(ZSTD(1))") && table.contains("toIntervalDay(7)"), "{table}");
    }
}

#[test]
fn an_insert_only_agent_outlasts_lost_replies_and_a_newer_schema() {
    needs!("BPF", "root", "clickhouse-server", "openssl", python().as_str());
    let bench = Bench::new();
    let cluster = Cluster::new(bench.build("split", ""), 1);
    bench.run("openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE -keyout key -out certificate; cat key certificate > both");
    let (_relay, port) = bench.server("relay", &format!("{} both", cluster.http[0]));
    let url = format!("clickhouses://agent:s3cr%3At@127.0.0.1:{port}/profiles");
    bench.refuses(&format!("palpatine report {url}"), 1, "SSL_CERT_FILE");
    bench.refuses(
        &format!(
            "CLICKHOUSE_USER=agent CLICKHOUSE_PASSWORD=wrong palpatine report {}",
            cluster.url(0)
        ),
        1,
        "check the user and the password",
    );
    bench.run("echo SSL_CERT_FILE=certificate > environment");
    let agent = bench.agent("store", &format!("{FLAGS} -v --clickhouse {url}"), "./split 500");
    bench.wait_for("grep -q 'run `palpatine migrate`' store.log");

    bench.run(&format!("palpatine migrate {}", cluster.url(0)));
    bench.sql(
        cluster.http[0],
        "ALTER TABLE profiles.samples ADD COLUMN later UInt8 DEFAULT 1 AFTER time",
    );
    bench.sql(cluster.http[0], "INSERT INTO profiles.migrations VALUES (2)");
    bench.wait_for("test -e store.done && test $(grep -c lost relay.log) -ge 1");
    await_metric(&bench, "store", "sink_backlog_windows.* 0");
    agent.stop(Signal::SIGKILL);
    bench.run("! grep -r s3cr store store.log");
    bench.agent_run("store", &format!("--clickhouse {}", cluster.url(0)), "true");
    let reader = cluster.url(0).replace("//", "//reader@");
    assert_same_totals(&bench, &[&reader], &["store"]);
    assert!(
        bench
            .run(&format!("palpatine migrate {}", cluster.url(0)))
            .out
            .contains("already at version 2")
    );
}

#[test]
fn pyroscope_and_otlp_get_large_windows_in_parts() {
    needs!("BPF", "root", python().as_str());
    let bench = Bench::new();
    let (_receiver, port) =
        bench.build("many_stacks", "").build("split", "").server("receiver", "");
    let url = format!("http://127.0.0.1:{port}");
    // ClickHouse never answers, and that holds up nothing else.
    let silent = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let (window, rate) = palpatine_tests::by_cpu((4, 19_999), (16, 4999));
    let flags = format!(
        "--window {window}s -F {rate} --cpu-budget 100% --listen :0 --include process=many_stacks --pyroscope {url} --pyroscope-header X-Scope-OrgID=tenant --otlp {url} --clickhouse clickhouse://{}/x",
        silent.local_addr().unwrap()
    );
    let agent = bench.agent("store", &flags, "for n in 1 2 3; do ./many_stacks; done");
    bench.wait_for("test -e store.done && sleep 1 && palpatine report store --from -1s");
    let stored = bench.report("store").figure("events>cpu-clock");
    for sink in ["pyroscope", "otlp"] {
        bench.wait_for(&format!("awk '/^{sink} many_stacks / {{ sum += $3 }} END {{ exit sum != {stored} }}' receiver.log"));
        await_metric(&bench, "store", &format!("sink_failures_total.sink=.{sink}.. 1$"));
    }
    agent.stop(Signal::SIGKILL);
    for how in ["other", "partly"] {
        let flags = format!("-F 199 --otlp {url} --otlp-header X-Refuse={how}");
        bench.agent_run(how, &flags, "./split 1500");
    }
    bench.run("grep -q 'rejects 1 profile: over the quota' partly.log");
    bench.run("if grep broken receiver.log; then false; fi; grep -q refused receiver.log; test -z \"$(grep refused receiver.log | sort | uniq -d)\"; grep -q 'dropped' other.log");
}
