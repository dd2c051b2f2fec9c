//! The manual's commands and links.

use std::fs;
use std::path::PathBuf;

use palpatine_tests::fake::{Machine, Model};
use palpatine_tests::paths::{NEW_GO, new_go, root};
use palpatine_tests::simulations::lammps;
use palpatine_tests::{Cluster, NEW_PID_NAMESPACE, Workdir, needs};

/// The path and the text of each page in these folders.
fn pages(folders: &[&str]) -> Vec<(PathBuf, String)> {
    let entries = folders.iter().flat_map(|folder| fs::read_dir(root().join(folder)).unwrap());
    let paths = entries.map(|entry| entry.unwrap().path());
    let pages = paths.filter(|path| path.extension().is_some_and(|ending| ending == "md"));
    pages.map(|path| (path.clone(), fs::read_to_string(path).unwrap())).collect()
}

fn all_pages() -> Vec<(PathBuf, String)> {
    pages(&["", "docs", "docs/guides"])
}

/// What a link to a heading has after its `#`.
fn anchor(heading: &str) -> String {
    let title = heading.trim_start_matches('#').trim().to_lowercase().replace(' ', "-");
    title.chars().filter(|letter| letter.is_alphanumeric() || "-_".contains(*letter)).collect()
}

#[test]
fn every_link_leads_somewhere() {
    for (path, text) in all_pages() {
        for link in text.split("](").skip(1).filter_map(|rest| Some(rest.split_once(')')?.0)) {
            let (file, heading) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() { path.clone() } else { path.with_file_name(file) };
            let has_heading = || {
                let text = fs::read_to_string(&target).unwrap();
                text.lines().any(|line| line.starts_with('#') && anchor(line) == heading)
            };
            let is_there = target.exists() && (heading.is_empty() || has_heading());
            assert!(is_there || link.starts_with("https:"), "{link} in {}", path.display());
        }
    }
}

/// The text of each of a page's blocks of shell commands.
fn shell_blocks(page: &str) -> impl Iterator<Item = &str> {
    page.split("```sh\n").skip(1).filter_map(|rest| Some(rest.split_once("```")?.0))
}

/// This takes no time, and so finds a stale flag without the slow tests.
#[test]
fn every_command_has_flags_that_exist() {
    let dir = Workdir::new();
    dir.run("touch 1.plp 2.plp");
    let mut count = 0;
    for (path, text) in all_pages() {
        for line in shell_blocks(&text).flat_map(str::lines) {
            let command = line.trim_start_matches("sudo ").trim_start_matches("srun ");
            let Some(arguments) = command.strip_prefix("palpatine ") else { continue };
            let own = [" -- ", " #", " && ", " | ", " > ", ";"]
                .iter()
                .fold(arguments, |rest, end| rest.split(end).next().unwrap());
            let output = dir.try_run(&format!("palpatine {own} --help"));
            assert!(output.status.success(), "`{line}` in {}: {}", path.display(), output.stderr);
            count += 1;
        }
    }
    assert!(count > 50, "{count}");
}

/// The commands that build, install and deploy, and so would change this machine. The tests of systemd and of
/// containers do the same in a machine of their own.
const NOT_RUN: [&str; 8] = [
    "cargo ",
    "sudo apt ",
    "sudo install ",
    "sudo systemctl ",
    "journalctl ",
    "docker ",
    "kubectl ",
    "sed ",
];

/// `workloads/manual/stage.sh` has what the commands take for granted.
#[test]
fn every_command_of_the_reference_runs() {
    crate::needs_fakes!();
    needs!(SlowTests, Bpf, Program("lmp"), Program("mpirun"), Program(NEW_GO));
    needs!(Program("clickhouse-server"), Program("zookeeper"));
    let dir = Workdir::for_fakes();
    dir.fake(Machine::usual(Model::Zen4, 2));
    let cluster = Cluster::replicated(&dir);
    let server = format!("127.0.0.1:{}", cluster.port(0));
    lammps(&dir, 20);
    let mut script = format!("ROOT='{}' SERVER={server}\n", root().display());
    script += &format!("go() {{ {} \"$@\"; }}\n. $W/manual/stage.sh\n", new_go());
    for (_, text) in all_pages() {
        for block in shell_blocks(&text) {
            let is_ours = |line: &&str| !NOT_RUN.iter().any(|start| line.starts_with(start));
            let block = (block.lines().filter(is_ours).collect::<Vec<_>>().join("\n"))
                .replace("db:8123", &server)
                .replace(
                    "db1:8123/profiles --cluster main",
                    &format!("{server}/spread --cluster fleet"),
                )
                .replace("4242", "$(start_solver)");
            script += &format!("run_block <<'END'\n{block}\nEND\n");
        }
    }
    dir.write("reference", script);
    let output = dir.run(&format!("{NEW_PID_NAMESPACE} bash -e reference"));
    assert!(output.stdout.matches("ran: palpatine ").count() > 50, "{}", output.stdout);
}

#[test]
fn every_command_of_the_guides_runs() {
    needs!(
        SlowTests,
        Bpf,
        Namespaces,
        TwoCpus,
        Program("lmp"),
        Program("mpirun"),
        File("/usr/bin/python3")
    );
    for (path, text) in pages(&["docs/guides"]) {
        let dir = Workdir::new();
        let commands: Vec<&str> = text.lines().filter_map(|line| line.strip_prefix("$ ")).collect();
        dir.write(
            "guide",
            format!("sudo() {{ test $1 = -v || \"$@\"; }}\n{}", commands.join("\n")),
        );
        let output = dir.run(&format!(
            "cp '{}'/docs/examples/* .; mkdir bin; ln -s /usr/bin/python3 bin
            export OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1 OMPI_MCA_btl=self,vader
            PATH=$PWD/bin:$PATH {NEW_PID_NAMESPACE} bash -e guide",
            root().display()
        ));
        // Figures differ from run to run, but the titles of findings and the exit statuses must not.
        for line in text.lines() {
            let title = line.strip_prefix("  1. ").or(line.strip_prefix("  2. "));
            let shown = title.or(line.starts_with("status ").then_some(line)).unwrap_or_default();
            assert!(
                output.stdout.contains(shown),
                "no `{shown}` for {}: {}",
                path.display(),
                output.stdout
            );
        }
    }
}
