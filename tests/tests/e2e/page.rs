//! The HTML page in Chromium, `top` in tmux, the completions and the manual page.

use palpatine_tests::paths::root;
use palpatine_tests::simulations::MPIRUN;
use palpatine_tests::{NEW_PID_NAMESPACE, Workdir, needs};

pub const PUPPETEER: &str = "node_modules/puppeteer-core";

/// Runs one case of `tests/browser/page.mjs`, and returns what it has printed.
pub fn check_in_browser(dir: &Workdir, case: &str, url: &str) -> String {
    dir.run(&format!("node '{}' {case} {url}", root().join("tests/browser/page.mjs").display()))
        .stdout
}

/// Waits for `palpatine serve` to print its address into a file, and returns the address.
pub fn served_url(dir: &Workdir, file: &str) -> String {
    dir.wait_for(&format!("grep -q http {file}"));
    dir.run(&format!("grep -o 'http[^ ]*' {file}")).stdout.trim().to_owned()
}

pub fn http_status(dir: &Workdir, curl_flags: &str, url: &str) -> String {
    let curl = "curl -s --noproxy '*' -o /dev/null -w '%{http_code}'";
    dir.run(&format!("{curl} {curl_flags} '{url}'")).stdout
}

#[test]
fn the_views_are_linked_and_work_from_the_keyboard() {
    needs!(PerfEvents, Program("chromium"), File(PUPPETEER));
    let dir = Workdir::new();
    dir.compile_with("split", "-g");
    dir.run("palpatine record -- ./split 2000; palpatine export --format html -o page.html");
    for case in ["linked", "steps", "following"] {
        check_in_browser(&dir, case, "file://$PWD/page.html");
    }

    let _server = dir.spawn("palpatine serve --listen 127.0.0.1:0 > address");
    let url = served_url(&dir, "address");
    for case in ["served", "following"] {
        check_in_browser(&dir, case, &url);
    }
    // These are the routes of the first release, with the id that its page had for a view.
    let routes = dir.run(&format!(
        r#"view=$(curl -s --noproxy '*' '{url}?from=1.3s' | grep -o '"view":"[^"]*' | cut -d'"' -f4)
        curl -sf --noproxy '*' "{url}detail?from=0&to=1.5&view=$view"
        curl -sf --noproxy '*' '{url}instructions?function=sixty'"#
    ));
    assert!(
        routes.stdout.starts_with(r#"{"span":[1.3,1.5],"#)
            && routes.stdout.contains(r#"{"functions":[{"name":"sixty""#)
    );
    assert_eq!(http_status(&dir, "-H 'Host: example.org'", &url), "403");
    assert_eq!(http_status(&dir, "", &format!("{url}detail?from=x")), "400");
    assert_eq!(http_status(&dir, "", &format!("{url}absent")), "404");
    dir.assert_fails("palpatine serve --listen 192.0.2.1:0", 1, "ssh -L");
}

#[test]
fn names_counters_and_differences_are_drawn() {
    needs!(Program("chromium"), File(PUPPETEER));
    let dir = Workdir::new();
    dir.write("names", "<!--<b>;</script><img src=x onerror=alert(1)>漢字é 9\n/*@*/ 1\n");
    dir.run("palpatine export names --format html -o names.html");

    let mut trace = String::from(
        "time,cycles,instructions,\
        topdown-retiring,topdown-bad-spec,topdown-fe-bound,topdown-be-bound,\
        fp_arith_inst_retired.scalar_double,cache-misses\n",
    );
    for second in 1..=60 {
        let instructions_and_slots = if second <= 20 { "2e9,7,1,1,1" } else { "4e8,1,0,1,8" };
        trace += &format!("{second},1e9,{instructions_and_slots},1e9,1e7\n");
    }
    dir.write("hardware", trace);
    let ceilings = "--peak-gflops 50 --peak-bandwidth 20";
    dir.run(&format!("palpatine export hardware --format html {ceilings} -o hardware.html"));

    dir.write("before", "main;slower 1001\nmain;faster 900\nmain;same 5000\n");
    dir.write("after", "main;slower 3001\nmain;faster 100\nmain;same 5020\n");
    dir.run("palpatine diff before after --format html -o diff.html");

    dir.write("recursion", "main;ping;pong;ping 10\nmain;ping;pong 5\n");
    dir.run("palpatine export recursion --format html -o recursion.html");

    for case in ["names", "hardware", "diff", "recursion"] {
        check_in_browser(&dir, case, &format!("file://$PWD/{case}.html"));
    }
    let _server = dir.spawn(&format!("palpatine serve hardware {ceilings} --listen :0 > address"));
    check_in_browser(&dir, "hardware", &served_url(&dir, "address"));

    for (function, count) in [("first", 200), ("second", 100)] {
        let sample = |index| {
            format!("solver 0 {}.0: 1000 cpu-clock:\n\t1 {function} (a)\n\n", index * 200 / count)
        };
        dir.write(function, (0..count).map(sample).collect::<String>());
    }
    dir.run("palpatine export first second --format html -o namesakes.html");
    check_in_browser(&dir, "namesakes", "file://$PWD/namesakes.html");
}

#[test]
fn programs_have_their_own_towers_and_waiters_their_lanes() {
    needs!(Bpf, Program("chromium"), File(PUPPETEER));
    let dir = Workdir::new();
    dir.compile("split");
    dir.compile("schedule");
    dir.compile_with("waiters", "-g");
    dir.run("palpatine record -- sh -c './schedule a200; ./split 800'; palpatine export --format html -o towers.html");
    check_in_browser(&dir, "towers", "file://$PWD/towers.html");
    dir.run(
        "palpatine record --off-cpu -- ./waiters; palpatine export --format html -o lanes.html",
    );
    let _server = dir.spawn("palpatine serve --listen :0 > address");
    check_in_browser(&dir, "lanes", &served_url(&dir, "address"));
    assert!(!dir.run("palpatine report -e off-cpu --by thread").stdout.contains("computing"));
}

#[test]
fn a_real_jobs_page_has_its_steps_calls_memory_and_files() {
    needs!(Bpf, Program("chromium"), File(PUPPETEER), Program("lmp"), Program("mpirun"));
    let dir = Workdir::new();
    dir.run(&format!(
        "sed 's/^run.*/dump 1 all atom 20 melt.dump\\nrun 800/' /usr/share/lammps/examples/melt/in.melt > in
        palpatine record --memory --io -- {MPIRUN} lmp -in in
        palpatine export --format html -o page.html"
    ));
    let text = check_in_browser(&dir, "sections", "file://$PWD/page.html '#steps' '#tables'");
    for words in
        ["Time steps", "MPI calls", "MPI_Send", "Memory", "at the peak", "Files", "melt.dump"]
    {
        assert!(text.contains(words), "no `{words}` in {text}");
    }
}

#[test]
fn top_drills_down_from_a_process_to_its_callers() {
    needs!(Bpf, Namespaces, Program("tmux"));
    let dir = Workdir::new();
    dir.compile("schedule");
    dir.write("session", "./schedule a60000 & palpatine top; echo ended $? > status");
    let tmux = "LANG=C.UTF-8 tmux -S socket";
    dir.run(&format!("{tmux} new -d -x 90 -y 20 '{NEW_PID_NAMESPACE} sh session'"));
    // tmux's server must go even if a step fails.
    let outcome = std::panic::catch_unwind(|| {
        for (pattern, key) in [
            ("schedule +[a-z_]+ +leaf", "Enter"),
            ("% +leaf +schedule", "Enter"),
            ("% +phase_a", "Escape"),
            ("Functions of schedule", "q"),
        ] {
            // Enter opens the row under the cursor, which starts on the screen's fourth line.
            let lines = if key == "Enter" { "sed -n 4p" } else { "cat" };
            dir.wait_for(&format!(
                "{tmux} capture-pane -p > screen
                {lines} screen | grep -E '{pattern}' && {tmux} send-keys {key}"
            ));
        }
        dir.wait_for("grep -q 'ended 0' status");
    });
    dir.try_run(&format!("{tmux} kill-server"));
    assert!(outcome.is_ok(), "{}", dir.read("screen"));
    dir.assert_fails("palpatine top -- true", 1, "needs a terminal");
}

#[test]
fn completions_and_the_manual_name_every_command() {
    needs!(Program("man"));
    let dir = Workdir::new();
    let completed = dir.run(
        "source <(palpatine completions bash)
        COMP_WORDS=(palpatine diff --fail)
        COMP_CWORD=2
        _palpatine palpatine --fail diff
        echo $COMPREPLY",
    );
    assert_eq!(completed.stdout, "--fail-above\n");
    let manual = dir.run("palpatine man > page.1; groff -man -Tascii -P-cbou page.1").stdout;
    for words in ["PALPATINE RECORD", "PALPATINE TOP", "--unwind"] {
        assert!(manual.contains(words), "no `{words}` in {manual}");
    }
}
