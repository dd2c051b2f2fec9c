//! What to try next. Each finding rests on evidence; without any, there is none.

mod code;
mod counters;
mod imbalance;
mod overheads;

pub use self::overheads::is_runtime;
use palpatine_profile::{Code, Profile, canonical_event};

use super::instructions::Annotated;
use super::summary::Summary;

const MOST: usize = 5;
/// A finding must be able to save this share of the time, and rest on this many samples.
const LEAST_SAVING: f64 = 0.05;
const FEWEST_SAMPLES: f64 = 20.0;

#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub struct Place {
    pub function: String,
    pub file: Option<String>,
    pub line: Option<u32>,
    pub address: Option<u64>,
}

impl Place {
    fn new(
        code: &Code,
        function: palpatine_profile::FunctionId,
        source: Option<palpatine_profile::SourceId>,
        line: u32,
    ) -> Self {
        let file = code.source_path(source).map(str::to_owned);
        Self {
            function: code.names[function].clone(),
            line: (file.is_some() && line != 0).then_some(line),
            file,
            address: None,
        }
    }
}

pub struct Finding {
    /// A fixed word for scripts.
    pub kind: &'static str,
    pub title: &'static str,
    pub evidence: String,
    /// `None` if the source has no stacks.
    pub place: Option<Place>,
    pub remedy: &'static str,
    /// The share of the time that it is about, and by how many times that could be made faster.
    pub share: f64,
    factor: f64,
}

impl Finding {
    /// The most that can be saved, as a share of the time.
    pub fn max_saving(&self) -> f64 {
        (self.share * (1.0 - 1.0 / self.factor)).min(0.99)
    }

    /// Amdahl's bound.
    pub fn max_speedup(&self) -> f64 {
        1.0 / (1.0 - self.max_saving())
    }
}

/// Whether the first sampled event stands for time.
pub fn samples_time(profile: &Profile) -> bool {
    profile.meta.events.first().is_some_and(|event| {
        event.is_time() || ["cycles", "ref-cycles"].contains(&canonical_event(&event.name).as_str())
    })
}

/// The best first. `hot` are the hottest functions.
pub fn findings(profile: &Profile, summary: &Summary, hot: &[Annotated]) -> Vec<Finding> {
    let mut findings = Vec::new();
    if samples_time(profile) {
        let whole = summary.events[palpatine_profile::EventId::FIRST];
        findings.extend(
            hot.iter().flat_map(|function| code::findings(profile, function, whole.weight as f64)),
        );
        findings.extend(overheads::findings(profile, summary));
        if let Some(imbalance) =
            imbalance::finding(profile).filter(|finding| finding.max_saving() >= LEAST_SAVING)
        {
            // It is the cause of the spinning.
            findings.retain(|finding| finding.kind != "spinning");
            findings.push(imbalance);
        }
        findings.retain(|finding| finding.share * whole.samples as f64 >= FEWEST_SAMPLES);
    }
    findings.extend(counters::findings(profile, summary));
    findings.retain(|finding| finding.max_saving() >= LEAST_SAVING);
    findings.sort_by(|a, b| b.max_saving().total_cmp(&a.max_saving()));
    findings.truncate(MOST);
    findings
}
