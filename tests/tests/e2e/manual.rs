//! The manual's commands and links.

use std::fs;
use std::path::PathBuf;

use palpatine_tests::paths::root;
use palpatine_tests::{NEW_PID_NAMESPACE, Workdir, needs};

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

/// The reference's commands name files and servers that aren't here, so they are only parsed.
#[test]
fn every_command_has_flags_that_exist() {
    let dir = Workdir::new();
    dir.run("touch 1.plp 2.plp");
    let mut count = 0;
    for (path, text) in all_pages() {
        for line in text
            .split("```sh\n")
            .skip(1)
            .flat_map(|rest| rest.lines().take_while(|line| *line != "```"))
        {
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
