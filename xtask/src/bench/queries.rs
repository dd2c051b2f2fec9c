//! How fast a large fleet answers.

use std::thread::sleep;
use std::time::{Duration, UNIX_EPOCH};

use anyhow::Result;
use palpatine_tests::{MadeUpFleet, Workdir};

use super::{cost, median, print_header, seconds_of};

const MINUTE: u64 = 60;
const HOUR: u64 = 3600;
const DAY: u64 = 24 * HOUR;
/// The rollups of a running fleet lag behind by about this long.
const LAG: u64 = 3 * MINUTE;

/// An hour of 1,000 hosts and a week of 10, on the current engine. Both have a million distinct stacks.
pub fn run(dir: &Workdir) -> Result<()> {
    let engine = dir.start_server("engine", "data");
    // Its data ends at an odd minute, as the present does.
    let end = (UNIX_EPOCH.elapsed()?.as_secs() / HOUR - 1) * HOUR + 37 * MINUTE;
    let is_upgraded = format!("n % 20 = 3 AND t >= {} + n", end - 40 * MINUTE);
    let hour = MadeUpFleet {
        dir,
        port: engine.port,
        database: "hour",
        hosts: 1000,
        services: 20,
        stacks_per_service: 50_000,
        functions: 50_000,
        draws: 190,
        window_s: 10,
        origin_s: 0,
        is_upgraded: &is_upgraded,
    };
    let week = MadeUpFleet { database: "week", hosts: 10, ..hour };
    print_header(
        "Fleet | Samples | Distinct stacks | Agents' rows, MB | Rollups, MB | Rolling up, s",
    );
    fill(&hour, end - HOUR, end - LAG, 10 * MINUTE);
    fill(&week, end - 7 * DAY - HOUR, end, DAY);

    print_header("Command | Seconds | The reader's MB");
    hour.record(end - LAG, end, "1");
    time(
        dir,
        "An hour's `report`, with its last 3 minutes not rolled up",
        &format!("report {}", hour.url()),
    );
    dir.run(&format!("palpatine migrate {}", hour.url()));
    for command in [
        "report",
        "report --where service=service7",
        "report --where host=node7",
        "report --by host",
        "export --format html -o page",
        "changes",
    ] {
        time(dir, &format!("An hour's `{command}`"), &format!("{command} {}", hour.url()));
    }
    time(dir, "An hour's `report` of the 10 hosts", &format!("report {}", week.url()));
    time(dir, "Their week's `report`", &format!("report {} --from -7d", week.url()));

    let _server = dir.spawn(&format!("palpatine serve {} --listen :0 > address", hour.url()));
    dir.wait_for("grep -q http address");
    for route in ["overview", "members", ""] {
        let fetch = || {
            dir.run(&format!(
                "curl -sf --noproxy '*' -o page $(grep -o 'http[^ ]*' address){route}"
            ))
        };
        println!("| An hour's `/{route}` | {:.2} | |", median((0..3).map(|_| seconds_of(fetch))));
    }
    Ok(())
}

/// Records `step` seconds at a time, rolls that up, and prints the sizes.
fn fill(fleet: &MadeUpFleet, start: u64, end: u64, step: u64) {
    let migrate = || fleet.dir.run(&format!("palpatine migrate {}", fleet.url()));
    migrate();
    fleet.define();
    for from in (start..end).step_by(step as usize) {
        fleet.record(from, end.min(from + step), "1");
    }
    let seconds = seconds_of(migrate);
    // Merges that are still running would slow the queries down.
    while fleet.sql("SELECT count() FROM system.merges") != "0" {
        sleep(Duration::from_secs(1));
    }
    let megabytes = |condition: &str| {
        fleet.sql(&format!(
            "SELECT round(sum(bytes_on_disk) / 1e6) FROM system.parts WHERE active AND database = '{}' AND table {condition} '%rolled'",
            fleet.database
        ))
    };
    let counts = fleet
        .sql("SELECT sum(arraySum(counts)), uniqExactArray(stack_ids) FROM @samples")
        .replace('\t', " | ");
    println!(
        "| {} | {counts} | {} | {} | {seconds:.0} |",
        fleet.database,
        megabytes("NOT LIKE"),
        megabytes("LIKE")
    );
}

fn time(dir: &Workdir, title: &str, command: &str) {
    let runs: Vec<_> = (0..3).map(|_| cost::time(dir, &format!("palpatine {command}"))).collect();
    let seconds = median(runs.iter().map(|run| run.seconds));
    println!("| {title} | {seconds:.2} | {:.0} |", median(runs.iter().map(|run| run.peak_mb)));
}
