//! How large a fleet's database gets.

use std::thread::sleep;
use std::time::Duration;

use anyhow::Result;
use nix::sys::signal::Signal;
use palpatine_tests::{Cluster, Workdir};

use super::agent::start_busy_host;
use super::print_header;

/// How many windows the one real host records. At the usual 10 s each, they stand for half an hour.
const WINDOWS: u64 = 180;
const HALF_HOURS_A_DAY: f64 = 48.0;

/// Records one host at ten times the usual pace.
pub fn replay(dir: &Workdir) -> Result<()> {
    let cluster = Cluster::new(dir, 2);
    cluster.migrate(dir);
    let agent = start_busy_host(dir, &cluster, 2, "--window 1s -F 190 --cpu-budget 100%");
    sleep(Duration::from_secs(WINDOWS));
    agent.stop(Signal::SIGTERM);
    print_sizes(dir, &cluster)
}

/// Prints the size of the real host's rows, on Debian's old server and on the current engine.
fn print_sizes(dir: &Workdir, cluster: &Cluster) -> Result<()> {
    let engine = dir.start_server("engine", "data");
    dir.run(&format!("palpatine migrate clickhouse://127.0.0.1:{}/profiles", engine.port));
    for table in dir
        .sql(engine.port, "SHOW TABLES FROM profiles")
        .lines()
        .filter(|table| is_from_agents(table))
    {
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
            if table.ends_with(suffix) && is_from_agents(table) {
                dir.sql(port, &format!("OPTIMIZE TABLE profiles.{table} FINAL"));
            }
        }
        let megabytes = |condition: &str| {
            let query = format!(
                "SELECT sum(bytes_on_disk) FROM system.parts \
                WHERE active AND database = 'profiles' AND table NOT LIKE '%rolled%' AND {condition}"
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

fn is_from_agents(table: &str) -> bool {
    !["rolled", "arrivals", "runs"].iter().any(|part| table.contains(part))
}
