//! The flag `--own`, which `report`, `diff` and `export` share.

use std::convert::Infallible;
use std::str::FromStr;

use anyhow::{Result, bail};
use palpatine_analysis::own::{Ownership, keep_own};
use palpatine_profile::query::Grouping;
use palpatine_profile::{BinaryKind, Profile};
use regex_lite::Regex;
use wildmatch::WildMatch;

// Doc comments in this struct are the help text.
#[derive(clap::Args)]
pub struct OwnArgs {
    /// Charge libraries, runtimes and the kernel to your code that calls them; PATTERN says which
    /// functions, source files or binaries are yours
    #[arg(long, value_name = "PATTERN", num_args = 0..=1, require_equals = true, action = clap::ArgAction::Append)]
    own: Option<Vec<Pattern>>,
}

/// A regular expression, or a pattern with the shell's `*` and `?`. Users write both.
#[derive(Clone)]
struct Pattern {
    regex: Option<Regex>,
    wildcards: WildMatch,
    text: String,
}

impl FromStr for Pattern {
    type Err = Infallible;

    fn from_str(text: &str) -> Result<Self, Infallible> {
        Ok(Self {
            regex: Regex::new(text).ok(),
            wildcards: WildMatch::new(text),
            text: text.into(),
        })
    }
}

impl Pattern {
    fn matches(&self, name: &str) -> bool {
        let last_part = name.rsplit('/').next().unwrap_or(name);
        self.regex.as_ref().is_some_and(|regex| regex.is_match(name))
            || self.wildcards.matches(name)
            || self.wildcards.matches(last_part)
            || name.contains(&self.text)
    }
}

impl OwnArgs {
    pub fn is_set(&self) -> bool {
        self.own.is_some()
    }

    /// Adds the callers to what a fleet is asked for, if they are needed.
    pub fn widen(&self, grouping: Grouping) -> Grouping {
        Grouping { leaves_only: grouping.leaves_only && !self.is_set(), ..grouping }
    }

    /// Leaves only own code in the stacks, if that was asked for. It fails if there is none.
    pub fn apply(&self, profile: &mut Profile) -> Result<()> {
        let Some(patterns) = &self.own else { return Ok(()) };
        let ownership = if patterns.is_empty() {
            if profile.code.binaries.iter().all(|binary| binary.kind() == BinaryKind::Kernel) {
                log::warn!(
                    "this source names no binaries, so libraries count as your code; --own=PATTERN \
                     names yours"
                );
            }
            Ownership::new(&profile.code)
        } else {
            Ownership::matching(&profile.code, |name| {
                patterns.iter().any(|pattern| pattern.matches(name))
            })
        };
        if keep_own(profile, &ownership) || profile.data.samples.is_empty() {
            return Ok(());
        }
        let cause = if patterns.is_empty() {
            "all sampled code belongs to the system, a package or a standard library"
        } else {
            "no sampled function, source file or binary matches --own"
        };
        bail!(
            "{cause}; `palpatine report --by library` lists the binaries, and --own=PATTERN names yours"
        )
    }
}
