//! The HTML page in Chromium, and `top` in tmux.

use std::fs;
use std::process::Stdio;

use nix::sys::signal::Signal;
use palpatine_tests::{Bench, needs, root, stop};

pub const DRIVER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../node_modules/puppeteer-core");

pub fn check(bench: &Bench, case: &str, url: &str) {
    bench.run(&format!("node '{}' {case} {url}", root().join("tests/browser/page.mjs").display()));
}

#[test]
fn the_views_are_linked_and_work_from_the_keyboard() {
    needs!("perf events", "chromium", DRIVER);
    let bench = Bench::new();
    bench
        .build("split", "-g")
        .run("palpatine record -- ./split 2000; palpatine export --format html -o page.html");
    check(&bench, "linked", "file://$PWD/page.html");

    let server = bench
        .command("exec palpatine serve --listen 127.0.0.1:0 > address")
        .stdin(Stdio::null())
        .spawn()
        .unwrap();
    bench.wait_for("grep -q http address");
    let url = bench.run("grep -o 'http[^ ]*' address").out;
    let outcome = std::panic::catch_unwind(|| {
        check(&bench, "served", url.trim());
        let status = |flags: &str, path: &str| {
            bench
                .run(&format!(
                    "curl -s --noproxy '*' -o /dev/null -w '%{{http_code}}' {flags} '{}{path}'",
                    url.trim()
                ))
                .out
        };
        assert_eq!(
            [
                status("-H 'Host: example.org'", ""),
                status("", "detail?from=x"),
                status("", "absent")
            ],
            ["403", "400", "404"]
        );
    });
    stop(server, Signal::SIGTERM);
    assert!(outcome.is_ok());
    bench.refuses("palpatine serve --listen 192.0.2.1:0", 1, "ssh -L");
}

#[test]
fn names_counters_and_differences_are_drawn() {
    needs!("chromium", DRIVER);
    let bench = Bench::new();
    let row = |second: u32| {
        format!(
            "{second},1e9,{},1e9,1e7\n",
            if second <= 20 { "2e9,7,1,1,1" } else { "4e8,1,0,1,8" }
        )
    };
    let header = "time,cycles,instructions,topdown-retiring,topdown-bad-spec,topdown-fe-bound,topdown-be-bound,fp_arith_inst_retired.scalar_double,cache-misses\n";
    for (file, text) in [
        ("names", "<!--<b>;</script><img src=x onerror=alert(1)>漢字é 9\n/*@*/ 1\n".to_owned()),
        ("hardware", header.to_owned() + &(1..=60).map(row).collect::<String>()),
        ("before", "main;slower 1001\nmain;faster 900\nmain;same 5000\n".into()),
        ("after", "main;slower 3001\nmain;faster 100\nmain;same 5020\n".into()),
    ] {
        fs::write(bench.path(file), text).unwrap();
    }
    bench.run("palpatine export names --format html -o names.html; palpatine diff before after --format html -o diff.html");
    bench.run("palpatine export hardware --format html --peak-gflops 50 --peak-bandwidth 20 -o hardware.html");
    ["names", "hardware", "diff"]
        .iter()
        .for_each(|case| check(&bench, case, &format!("file://$PWD/{case}.html")));
}

#[test]
fn top_drills_down_from_a_process_to_its_callers() {
    needs!("BPF", "root", "tmux");
    let bench = Bench::new();
    let tmux = "LANG=C.UTF-8 tmux -S socket";
    let inside = "./schedule a60000 & palpatine top; echo ended $? > status";
    bench.build("schedule", "").run(&format!(
        "{tmux} new -d -x 90 -y 20 \"unshare --pid --fork --mount-proc sh -c '{}'\"",
        inside.replace('$', "\\$")
    ));
    let outcome = std::panic::catch_unwind(|| {
        for (pattern, key) in [
            ("schedule +[a-z_]+ +leaf", "Enter"),
            ("% +leaf +schedule", "Enter"),
            ("% +phase_a", "Escape"),
            ("Functions of schedule", "q"),
        ] {
            // The cursor starts on the first row.
            let rows = if key == "Enter" { "sed -n 4p" } else { "cat" };
            bench.wait_for(&format!("{tmux} capture-pane -p > screen; {rows} screen | grep -E '{pattern}' && {tmux} send-keys {key}"));
        }
        bench.wait_for("grep -q 'ended 0' status");
    });
    bench.attempt(&format!("{tmux} kill-server"));
    assert!(outcome.is_ok(), "{}", bench.run("cat screen").out);
    bench.refuses("palpatine top -- true", 1, "needs a terminal");
}

#[test]
fn completions_and_the_manual_name_every_command() {
    needs!("man");
    let bench = Bench::new();
    let completed = bench.run("source <(palpatine completions bash); COMP_WORDS=(palpatine diff --fail); COMP_CWORD=2; _palpatine palpatine --fail diff; echo $COMPREPLY");
    assert_eq!(completed.out, "--fail-above\n");
    let manual = bench.run("palpatine man > page.1; groff -man -Tascii -P-cbou page.1").out;
    assert!(
        ["PALPATINE RECORD", "PALPATINE TOP", "--unwind"].iter().all(|word| manual.contains(word)),
        "{manual}"
    );
}
