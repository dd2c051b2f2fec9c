//! The warnings that several runtimes give in the same words. A `title` is such as `Ruby 3.4.1`.

use palpatine_profile::Language;

/// For a version that is not in the list of `known` ones.
pub fn unknown_version(title: &str, language: Language, known: &str) -> String {
    let language = language.name();
    format!("{title} shows its native frames only; {language}'s own are read in {known}")
}

/// The [`shortfall`](super::Build::shortfall) of a runtime that writes no perf map.
pub fn needs_bpf(title: &str) -> String {
    format!("{title} shows its native frames only; its own need BPF with unwind tables")
}
