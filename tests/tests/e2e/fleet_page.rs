//! The page of a fleet in Chromium.

use palpatine_tests::paths::root;
use palpatine_tests::{Cluster, Workdir, needs, this_hour};

use crate::page::{PUPPETEER, served_url};
use crate::rollups::small_fleet;

/// The command for one case of `tests/browser/fleet.mjs`.
fn case(name: &str, arguments: &str) -> String {
    format!("node '{}' {name} {arguments}", root().join("tests/browser/fleet.mjs").display())
}

#[test]
fn the_address_alone_decides_what_a_visitor_sees() {
    needs!(Program("clickhouse-server"), Program("chromium"), File(PUPPETEER));
    let dir = Workdir::new();
    let mut cluster = Cluster::new(&dir, 0);
    let start = this_hour() - 2 * 3600;
    let is_upgraded = format!("n = 3 AND t >= {start} + 1500");
    let fleet = palpatine_tests::MadeUpFleet {
        hosts: 8,
        draws: 200,
        ..small_fleet(&dir, cluster.port(0), &is_upgraded)
    };
    let serve = format!("palpatine serve {} --listen :0", fleet.url());
    let _server = dir.spawn(&format!("{serve} > address"));
    let url = served_url(&dir, "address");
    dir.run(&case("stopped", &url));

    cluster.start(&dir, 0);
    dir.run(&format!("palpatine migrate {}", fleet.url()));
    let follower = dir.spawn(&case("follows", &format!("{url} seen")));
    dir.wait_for("test -e seen");
    fleet.define();
    fleet.record(start, start + 3600, "1");
    dir.run(&format!("palpatine migrate {}", fleet.url()));
    dir.run(&case("overview", &url));
    dir.run(&case("twoVisitors", &url));
    assert!(follower.wait().success());

    let _guarded = dir.spawn(&format!("{serve} --token abc+def/12== > first"));
    let _other = dir.spawn(&format!("{serve} --token other+token > second"));
    let other = served_url(&dir, "second");
    dir.run(&case(
        "tokens",
        &format!("{} abc+def/12== {other} other+token", served_url(&dir, "first")),
    ));

    let _impatient = dir.spawn(&format!("{serve} --timeout 3s > third"));
    dir.run(&format!("kill -STOP {}", cluster.pid(0)));
    dir.run(&case("paused", &served_url(&dir, "third")));
}
