//! How large a fleet's database gets, and how fast it answers.

use std::thread::sleep;
use std::time::Duration;

use anyhow::Result;
use nix::sys::signal::Signal;
use palpatine_tests::{Cluster, Workdir};

use super::agent::start_busy_host;
use super::{median, print_header, seconds_of};

const HOSTS: u32 = 1000;
/// How many windows the one real host records. At the usual 10 s each, they stand for half an hour.
const WINDOWS: u64 = 180;
const HALF_HOURS_A_DAY: f64 = 48.0;

/// Records one host at ten times the usual pace, and queries copies of its rows.
pub fn replay(dir: &Workdir) -> Result<()> {
    let cluster = Cluster::new(dir, 2);
    cluster.migrate(dir);
    let agent = start_busy_host(dir, &cluster, 2, "--window 1s -F 190 --cpu-budget 100%");
    sleep(Duration::from_secs(WINDOWS));
    agent.stop(Signal::SIGTERM);
    print_sizes(dir, &cluster)?;
    copy_to_fleet(dir, &cluster);

    let url = cluster.url(0);
    let entries = dir.sql(cluster.port(0), "SELECT sum(length(stack_ids)) FROM profiles.samples");
    println!("\n{} samples in {entries} entries.", dir.report(&url).figure("samples"));
    print_header("Command | Seconds");
    for command in [
        "report",
        "report --where service=lmp",
        "report --where host=node7",
        "report --by host",
        "phases --where host=node7",
        "export --format html -o page",
    ] {
        let times = (0..3).map(|_| seconds_of(|| dir.run(&format!("palpatine {command} {url}"))));
        println!("| `{command}` | {:.2} |", median(times));
    }
    Ok(())
}

/// Prints the size of the real host's rows, on Debian's old server and on the current engine.
fn print_sizes(dir: &Workdir, cluster: &Cluster) -> Result<()> {
    let engine = dir.start_server("engine", "data");
    dir.run(&format!("palpatine migrate clickhouse://127.0.0.1:{}/profiles", engine.port));
    for table in dir.sql(engine.port, "SHOW TABLES FROM profiles").lines() {
        let select = format!("SELECT * FROM profiles.{table} FINAL FORMAT RowBinary");
        dir.run(&format!(
            "curl -sf --noproxy '*' 127.0.0.1:{} -d '{select}' > copied",
            cluster.port(0)
        ));
        let insert = format!("INSERT INTO profiles.{table} FROM INFILE 'copied' FORMAT RowBinary");
        dir.sql(engine.port, &insert);
    }
    print_header(
        "Server | Samples, counters, phases and windows, MB a host-day | \
        Stacks, symbols and labels, MB",
    );
    print_size(dir, &cluster.ports(), "_local")?;
    print_size(dir, &[engine.port], "")
}

/// Prints a row for the servers on these ports, whose data is in the tables with this suffix.
fn print_size(dir: &Workdir, ports: &[u16], suffix: &str) -> Result<()> {
    let mut by_time_mb = 0.0;
    let mut timeless_mb = 0.0;
    for &port in ports {
        for table in dir.sql(port, "SHOW TABLES FROM profiles").lines() {
            if table.ends_with(suffix) {
                dir.sql(port, &format!("OPTIMIZE TABLE profiles.{table} FINAL"));
            }
        }
        let megabytes = |condition: &str| {
            let query = format!(
                "SELECT sum(bytes_on_disk) FROM system.parts \
                WHERE active AND database = 'profiles' AND {condition}"
            );
            dir.sql(port, &query).parse::<f64>().map(|bytes| bytes / 1e6)
        };
        // Only the tables that grow with time are partitioned.
        by_time_mb += megabytes("partition != 'tuple()'")?;
        timeless_mb += megabytes("partition = 'tuple()'")?;
    }
    let version = dir.sql(ports[0], "SELECT version()");
    println!("| {version} | {:.1} | {timeless_mb:.2} |", by_time_mb * HALF_HOURS_A_DAY);
    Ok(())
}

/// Copies the real host's rows on the server: for each simulated host, and for each half of an
/// hour.
fn copy_to_fleet(dir: &Workdir, cluster: &Cluster) {
    const HOSTS_AN_INSERT: usize = 50;
    let sql = |statement: &str| dir.sql(cluster.port(0), statement);
    let real_host = sql("SELECT any(host) FROM profiles.windows");
    let end = sql("SELECT toUInt32(max(time)) FROM profiles.windows");
    sql(&format!(
        "INSERT INTO profiles.labels
        SELECT n + 1, seen, of_host, names,
            arrayMap((name, text) -> name = 'host' ? concat('node', toString(n)) : text, names, texts)
        FROM profiles.labels FINAL ARRAY JOIN range({HOSTS}) AS n
        WHERE id = {real_host}"
    ));
    for (table, other_columns) in [
        ("samples", "event, processes, stack_ids, counts, weights"),
        ("counters", "event, processes, amounts, enabled, running"),
        ("windows", "10 * seconds, reached, causes, lost"),
    ] {
        for first_host in (0..HOSTS).step_by(HOSTS_AN_INSERT) {
            for windows_back in [0, WINDOWS] {
                let host = format!("{first_host} + n + 1");
                let time = format!("{end} - 10 * ({end} - toUInt32(time) + {windows_back})");
                sql(&format!(
                    "INSERT INTO profiles.{table}
                    SELECT toDateTime({time}), {host}, {host}, window_id - {windows_back},
                        {other_columns}
                    FROM (SELECT * FROM profiles.{table} FINAL WHERE host = {real_host})
                    ARRAY JOIN range({HOSTS_AN_INSERT}) AS n
                    SETTINGS insert_distributed_sync = 1"
                ));
            }
        }
    }
    // Merges that are still running would slow the queries down.
    for port in cluster.ports() {
        while dir.sql(port, "SELECT count() FROM system.merges") != "0" {
            sleep(Duration::from_secs(1));
        }
    }
}
