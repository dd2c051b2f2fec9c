//! The events of `--memory`, `--io` and `--off-cpu` in the other commands, the exports and the agent.

use nix::sys::signal::Signal;
use palpatine_tests::paths::GO;
use palpatine_tests::{Cluster, Json, Workdir, assert_near, needs};

const MIB: f64 = 1_048_576.0;
/// What `store` in `transfers.c` writes.
const STORED: f64 = 1200.0 * 65_536.0;

fn with_workloads() -> Workdir {
    let dir = Workdir::new();
    dir.compile("hoard");
    dir.compile("transfers");
    dir
}

#[test]
fn exports_and_diffs_keep_their_bytes() {
    needs!(Bpf, File(GO));
    let dir = with_workloads();
    let report = dir.record("--memory --io -- sh -c './hoard; ./transfers'");
    dir.run("palpatine export --format pprof -o pprof; palpatine export --format plp -o copy");
    for (sample_type, event) in
        [("alloc_space", "memory-growth"), ("inuse_space", "memory-kept"), ("io-write", "io-write")]
    {
        let total = report.figure(&format!("events>{event}"));
        let flags = format!("-symbolize=none -top -unit=B -sample_index={sample_type}");
        let top = dir.run(&format!("{GO} tool pprof {flags} pprof")).stdout;
        assert!(top.contains(&format!(" of {total}B total")), "{top}");
        assert_eq!(dir.folded(&format!("-e {event}")).total(), total);
    }
    assert_eq!(dir.report("copy --by path").rows(), dir.report("--by path").rows());
    assert_eq!(dir.report("copy").figure("peak_rss_bytes"), report.figure("peak_rss_bytes"));
    let page = dir.run("palpatine export --format html -o page; cat page").stdout;
    assert!(!page.contains("<b>copy"));

    dir.run("palpatine record --memory --io -o twice -- sh -c './transfers; ./transfers'");
    let diff = dir.diff("palpatine.plp twice -e io-write --by path");
    let row = diff["rows"].named(&dir.path("data").display().to_string());
    assert_eq!(row["after"].number(), 2.0 * row["before"].number());
    assert_eq!(dir.diff("palpatine.plp twice --by path")["event"], "io-time");
}

#[test]
fn the_agent_has_paths_only_when_asked() {
    needs!(Bpf, Namespaces);
    let dir = with_workloads();
    dir.run_agent("plain", "--off-cpu", "./hoard steps; ./transfers");
    let report = dir.report("plain --where process=hoard");
    assert_near(report.figure("peak_rss_bytes"), 100.0 * MIB, 10.0 * MIB);
    assert!(dir.report("plain").figure("counters>bytes-written") > STORED);
    dir.assert_fails("palpatine report plain --by path", 1, "--io");
}

#[test]
fn the_agent_sends_them_to_its_sinks() {
    needs!(Bpf, Namespaces, PythonPackages, Program("clickhouse-server"));
    let dir = with_workloads();
    let cluster = Cluster::new(&dir, 2);
    cluster.migrate(&dir);
    let receiver = dir.start_server("receiver", "");
    let (url, database) = (format!("http://127.0.0.1:{}", receiver.port), cluster.url(0));
    let flags = format!(
        "--window 1s --insert-every 1s --cpu-budget 100% --memory --io --off-cpu --otlp {url} \
        --pyroscope {url} --pyroscope-header X-Scope-OrgID=tenant --clickhouse {database}"
    );
    let agent = dir.start_agent("store", &flags, "./hoard; ./transfers");
    dir.wait_until_stored("store");
    dir.wait_for("grep -q '^pyroscope hoard .* memory:' receiver.log");
    assert!(agent.stop(Signal::SIGTERM).success());
    assert!(!dir.read("receiver.log").contains("broken"), "{}", dir.read("receiver.log"));

    let data = dir.path("data").display().to_string();
    for source in ["store", &database] {
        let report = dir.report(source);
        assert_eq!(report.total_cost("store", "io-write"), STORED, "{source}");
        assert_near(report.total_cost("surge", "memory-growth"), 120.0 * MIB, 12.0 * MIB);
        let paths = dir.report(&format!("{source} --by path"));
        assert_eq!(paths.self_cost(&data, "io-write"), STORED / 3.0, "{source}");
    }
}
