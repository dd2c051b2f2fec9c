//! What the agent costs, and how fast a fleet's database answers.

use std::fs;
use std::time::{Duration, Instant};

use anyhow::Result;
use aya::sys::{Stats, enable_stats};
use nix::sys::signal::Signal;
use nix::time::clock_getcpuclockid;
use nix::unistd::Pid;
use palpatine_tests::Bench;
use palpatine_tests::fleet::{Agent, Cluster};
use palpatine_tests::simulations::{hpcc, lammps};

use super::watch::{bpf_objects, figure};
use super::{header, median};

const HOSTS: u32 = 1000;
const MINUTES: u64 = 30;

/// An agent, beside 200 live processes, 20 new ones a second and two simulations.
/// One of the new processes in `changing` runs a new binary.
fn busy_host(bench: &Bench, cluster: &Cluster, changing: u32, flags: &str) -> Agent {
    let [first, second] = [lammps(bench, 2000), hpcc(bench, 2000)]
        .map(|run| format!("while {run} > /dev/null; do :; done"));
    let workload = format!("./crowd 200 20 {changing} & {first} & {second}");
    bench.build("crowd", "").agent(
        "store",
        &format!("{flags} --clickhouse {}", cluster.url(0)),
        &workload,
    )
}

/// The collector's CPU seconds, its megabytes now and at most (with the BPF maps), and its descriptors.
fn usage(agent: &Agent) -> Result<[f64; 4]> {
    let pid = agent.pid();
    let (status, maps) = (fs::read_to_string(format!("/proc/{pid}/status"))?, bpf_objects(pid)[0]);
    let cpu = Duration::from(clock_getcpuclockid(Pid::from_raw(pid as i32))?.now()?).as_secs_f64();
    let [now, most] = ["VmRSS", "VmHWM"].map(|name| (figure(&status, name) * 1024.0 + maps) / 1e6);
    Ok([cpu, now, most, fs::read_dir(format!("/proc/{pid}/fd"))?.count() as f64])
}

pub fn cost(bench: &Bench) -> Result<()> {
    const SECONDS: f64 = 120.0;
    let cluster = Cluster::new(bench, 1);
    // The bare interrupt's share of a sample doesn't show in the kernel's statistics.
    bench
        .build("stall", "")
        .run("perf record -F 9999 -e cpu-clock -o output -- taskset -c 0 ./stall > said");
    let interrupt: f64 = bench.text("said").trim().parse()?;
    let agent = busy_host(bench, &cluster, u32::MAX / 2, "");
    std::thread::sleep(Duration::from_secs(31));
    let _statistics = enable_stats(Stats::RunTime)?;
    let before = usage(&agent)?;
    std::thread::sleep(Duration::from_secs_f64(SECONDS));
    let (after, [_, samplers, hooks]) = (usage(&agent)?, bpf_objects(agent.pid()));
    agent.stop(Signal::SIGTERM);
    let (cpus, report) =
        (std::thread::available_parallelism()?.get() as f64, bench.report("store"));
    let share = |nanoseconds: f64| 100.0 * nanoseconds / 1e9 / SECONDS / cpus;
    header(
        "Collector, of one core | Sampling, of each busy CPU | Hooks on fork and exit, of each CPU | Peak MB | Complete stacks | Lost",
    );
    println!(
        "| {:.2}% | {:.3}% | {:.3}% | {:.0} | {:.2}% | {} |",
        100.0 * (after[0] - before[0]) / SECONDS,
        share(samplers + 19.0 * SECONDS * cpus * interrupt),
        share(hooks),
        after[2],
        100.0 * report.figure("complete_stacks"),
        report.figure("lost")
    );
    Ok(())
}

pub fn long_run(bench: &Bench) -> Result<()> {
    let cluster = Cluster::new(bench, 2);
    cluster.migrate(bench);
    let agent = busy_host(bench, &cluster, 20, "--thin-after 15m");
    header("Minutes | Median MB | Most MB | Most descriptors | Collector, of one core");
    for minutes in (0..MINUTES).step_by(5) {
        let look = |_| {
            std::thread::sleep(Duration::from_secs(5));
            usage(&agent)
        };
        let seen = (0..60).map(look).collect::<Result<Vec<_>>>()?;
        let most = |column: usize| seen.iter().map(|usage| usage[column]).fold(0.0, f64::max);
        let (middle, cpu) =
            (median(seen.iter().map(|usage| usage[1])), (seen[59][0] - seen[0][0]) / 2.95);
        println!(
            "| {minutes} to {} | {middle:.1} | {:.1} | {} | {cpu:.2}% |",
            minutes + 5,
            most(1),
            most(3)
        );
    }
    agent.stop(Signal::SIGTERM);
    let store = bench.attempt("set +e; cat store/*-0.plp | wc -c; ls store/*-0.plp | wc -l; cat store/*-1.plp | wc -c; ls store/*-1.plp | wc -l").out;
    let [fresh, windows, thinned, files] =
        store.lines().map(|line| line.trim().parse().unwrap_or(0.0)).collect::<Vec<f64>>()[..]
    else {
        return Ok(());
    };
    println!(
        "\nThe local store: {:.0} KB a window, and {:.0} KB for each 15 windows once thinned.",
        fresh / windows / 1e3,
        thinned / files / 1e3
    );
    Ok(())
}

fn merge_parts(bench: &Bench, port: u16, suffix: &str) {
    for table in
        bench.sql(port, "SHOW TABLES FROM profiles").lines().filter(|table| table.ends_with(suffix))
    {
        bench.sql(port, &format!("OPTIMIZE TABLE profiles.{table} FINAL"));
    }
}

/// The one real host's 180 windows, on the old server and on the current engine.
fn sizes(bench: &Bench, cluster: &Cluster) -> Result<()> {
    let (_engine, current) = bench.server("engine", "data");
    bench.run(&format!("palpatine migrate clickhouse://127.0.0.1:{current}/profiles"));
    for table in bench.sql(current, "SHOW TABLES FROM profiles").lines() {
        bench.run(&format!("curl -sf --noproxy '*' 127.0.0.1:{} -d 'SELECT * FROM profiles.{table} FINAL FORMAT RowBinary' > copied", cluster.http[0]));
        bench.sql(
            current,
            &format!("INSERT INTO profiles.{table} FROM INFILE 'copied' FORMAT RowBinary"),
        );
    }
    header(
        "Server | Samples, counters, phases and windows, MB a host-day | Stacks, symbols and labels, MB",
    );
    for (ports, suffix) in [(&cluster.http[..], "_local"), (&[current], "")] {
        let mut sums = [0.0; 2];
        for port in ports {
            merge_parts(bench, *port, suffix);
            for (sum, test) in sums.iter_mut().zip(["!=", "="]) {
                let query = format!(
                    "SELECT sum(bytes_on_disk) FROM system.parts WHERE active AND database = 'profiles' AND partition {test} 'tuple()'"
                );
                *sum += bench.sql(*port, &query).parse::<f64>()? / 1e6;
            }
        }
        println!(
            "| {} | {:.1} | {:.2} |",
            bench.sql(ports[0], "SELECT version()"),
            sums[0] * 1440.0 / MINUTES as f64,
            sums[1]
        );
    }
    Ok(())
}

/// Records 180 windows at ten times the pace, and copies their rows on the server: for each
/// simulated host, and for each half of an hour.
pub fn replay(bench: &Bench) -> Result<()> {
    const SECONDS: u64 = 180;
    let cluster = Cluster::new(bench, 2);
    cluster.migrate(bench);
    let agent = busy_host(bench, &cluster, 2, "--window 1s -F 190 --cpu-budget 100%");
    std::thread::sleep(Duration::from_secs(SECONDS));
    agent.stop(Signal::SIGTERM);
    sizes(bench, &cluster)?;
    let sql = |statement: &str| bench.sql(cluster.http[0], statement);
    let (real, end) = (
        sql("SELECT any(host) FROM profiles.windows"),
        sql("SELECT toUInt32(max(time)) FROM profiles.windows"),
    );
    sql(&format!(
        "INSERT INTO profiles.labels SELECT n + 1, seen, of_host, names, arrayMap((name, text) -> name = 'host' ? concat('node', toString(n)) : text, names, texts) \
         FROM profiles.labels FINAL ARRAY JOIN range({HOSTS}) AS n WHERE id = {real}"
    ));
    for (table, own) in [
        ("samples", "event, processes, stack_ids, counts, weights"),
        ("counters", "event, processes, amounts, enabled, running"),
        ("windows", "10 * seconds, reached, causes, lost"),
    ] {
        for (first, part) in
            (0..HOSTS).step_by(50).flat_map(|first| (0..2).map(move |part| (first, part)))
        {
            sql(&format!(
                "INSERT INTO profiles.{table} SELECT toDateTime({end} - 10 * ({end} - toUInt32(time) + {part} * {SECONDS})), {first} + n + 1, {first} + n + 1, window_id - {part} * {SECONDS}, {own} \
                 FROM (SELECT * FROM profiles.{table} FINAL WHERE host = {real}) ARRAY JOIN range(50) AS n SETTINGS insert_distributed_sync = 1"
            ));
        }
    }
    for port in cluster.http {
        while bench.sql(port, "SELECT count() FROM system.merges") != "0" {
            std::thread::sleep(Duration::from_secs(1));
        }
    }
    let url = cluster.url(0);
    let entries = sql("SELECT sum(length(stack_ids)) FROM profiles.samples");
    println!("\n{} samples in {entries} entries.", bench.report(&url).figure("samples"));
    header("Command | Seconds");
    for command in [
        "report",
        "report --where service=lmp",
        "report --where host=node7",
        "report --by host",
        "phases --where host=node7",
        "export --format html -o page",
    ] {
        let time = |_| {
            let start = Instant::now();
            bench.run(&format!("palpatine {command} {url}"));
            start.elapsed().as_secs_f64()
        };
        println!("| `{command}` | {:.2} |", median((0..3).map(time)));
    }
    Ok(())
}
