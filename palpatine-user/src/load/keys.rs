//! The keys of `--by`, and the labels that they need but that no source stores with its samples.

use std::str::FromStr;

use anyhow::{Context, Result, bail, ensure};
use palpatine_analysis::balance::{RANK, label_mpi_calls};
use palpatine_analysis::phases::Phases;
use palpatine_analysis::table::{By, MPI_CALL, MPI_SITE, PHASE, TIME};
use palpatine_analysis::written::WrittenNames;
use palpatine_profile::query::{Grouping, Owners};
use palpatine_profile::units::{duration, parse_duration};
use palpatine_profile::{Code, DATA, Event, Line, Profile, Sample, wait};

/// Without a step of the user's, `time` has at most this many values.
const USUAL_TIMES: u64 = 50;
/// A step of the user's may give this many.
const MOST_TIMES: u64 = 100_000;

/// One key or several, as in `rank,time=1s,function`.
#[derive(Clone)]
pub struct Keys {
    /// There is at least one, and none comes twice.
    pub all: Vec<By>,
    /// The nanoseconds that one value of `time` covers, if the user has said so.
    time_step: Option<u64>,
}

impl From<By> for Keys {
    fn from(by: By) -> Self {
        Self { all: vec![by], time_step: None }
    }
}

impl FromStr for Keys {
    type Err = String;

    fn from_str(list: &str) -> Result<Self, String> {
        let mut keys = Self { all: Vec::new(), time_step: None };
        for word in list.split(',').map(str::trim) {
            let (name, step) =
                word.split_once('=').map_or((word, None), |(name, step)| (name, Some(step)));
            let Ok(key) = name.parse::<By>();
            if name.is_empty() || keys.all.contains(&key) {
                return Err("name each key once, with commas between, as in rank,function".into());
            }
            match step {
                Some(step) if key.is_label(TIME) => keys.time_step = Some(parse_duration(step)?),
                Some(_) => {
                    return Err(format!("only time takes a value; to select, use --where {word}"));
                }
                None => {}
            }
            keys.all.push(key);
        }
        Ok(keys)
    }
}

impl Keys {
    fn has(&self, label: &str) -> bool {
        self.all.iter().any(|key| key.is_label(label))
    }

    /// Has `load` get a profile with the detail that these keys need.
    ///
    /// `language` [may be a label](Self::yielding_to_labels). A fleet keeps a label apart only if it is
    /// asked to, and refuses one that it lacks, or any label with `--phase`. So after a failure, `load` is called
    /// again for plain stacks.
    pub fn load<T>(&self, load: impl Fn(Grouping) -> Result<T>) -> Result<T> {
        let grouping = self.grouping();
        if !self.all.contains(&By::Language) || !self.all.iter().all(By::is_code) {
            return load(grouping);
        }
        let owners = Owners::ByLabel(By::Language.name().into());
        load(Grouping { owners, ..grouping.clone() }).or_else(|_| load(grouping))
    }

    /// The least detail from which a table with these rows can be made.
    fn grouping(&self) -> Grouping {
        let labels: Vec<&By> = self.all.iter().filter(|key| !key.is_code()).collect();
        match labels[..] {
            [] => Grouping::BY_STACK,
            [label] if !self.has(TIME) && !self.has(MPI_CALL) => Grouping {
                by_time: false,
                owners: Owners::ByLabel(label.name().into()),
                // Whether a rank waits shows further up its stacks.
                leaves_only: self.all.len() == 1 && !label.is_label(RANK),
            },
            [_] if self.has(MPI_CALL) => Grouping::BY_STACK,
            _ => Grouping::BY_SERVICE,
        }
    }

    /// These keys with `language` standing for the user's own label of that name, if each profile has
    /// one, and not for the language of frames.
    pub fn yielding_to_labels(&self, profiles: &[&Profile]) -> Self {
        let mut keys = self.clone();
        for key in &mut keys.all {
            let has_label = |profile: &&Profile| profile.require_label(key.name()).is_ok();
            if *key == By::Language && profiles.iter().all(has_label) {
                *key = By::Label(key.name().into());
            }
        }
        keys
    }

    /// Whether a fleet can answer them. It keeps one label apart at a time, or else times.
    pub fn suit_a_fleet(&self) -> bool {
        let stored = self
            .all
            .iter()
            .filter(|key| !key.is_code() && !key.is_label(TIME) && !key.is_label(MPI_CALL));
        matches!(self.grouping().owners, Owners::ByLabel(_)) || stored.count() == 0
    }

    /// The profile's events that a key such as `path` or `lock` is confined to. It is empty if the keys
    /// apply to every event.
    pub fn own_events(&self, profile: &Profile) -> Vec<String> {
        let names =
            self.all.iter().map(By::events).find(|names| !names.is_empty()).unwrap_or_default();
        names
            .iter()
            .filter(|name| profile.meta.event(name).is_some())
            .map(|name| (*name).into())
            .collect()
    }

    /// By `lock`, gives the waits for anything else a value such as `[no lock: KIND]`. Fails if a key of
    /// files or of waits wasn't recorded, and says which flag records it.
    fn prepare_files_and_waits(&self, profile: &mut Profile) -> Result<()> {
        let has = |profile: &Profile, label| profile.require_label(label).is_ok();
        if self.has(wait::LOCK) && has(profile, wait::KIND) {
            let remark = |sample: &Sample| {
                let label = |name| profile.label(sample.owner(), name);
                label(wait::KIND)
                    .filter(|_| label(wait::LOCK).is_none())
                    .map(|kind| format!("[no lock: {kind}]"))
            };
            let mut remarks =
                profile.data.samples.iter().map(remark).collect::<Vec<_>>().into_iter();
            profile.label_samples(wait::LOCK, |_| remarks.next().flatten());
        }
        for key in self.all.iter().filter(|key| !has(profile, key.name())) {
            let Some(flag) = key.events().first().and_then(|name| Event::flag(name)) else {
                continue;
            };
            bail!(
                "nothing in this source has a `{}`; record with {flag}, and with BPF, which `palpatine doctor` \
                 checks",
                key.name()
            );
        }
        Ok(())
    }

    /// Gives the samples the labels that these keys need. Returns whether those divide the time.
    pub fn prepare(
        &self,
        profile: &mut Profile,
        phases: Option<&Phases>,
        names: &WrittenNames,
    ) -> Result<bool> {
        self.prepare_files_and_waits(profile)?;
        if self.has(DATA) {
            profile.label_data();
            ensure!(
                profile.require_label(DATA).is_ok(),
                "this source doesn't say which data was waited for; `palpatine record` measures that in \
                 hot native code, unless it has --no-loops"
            );
        }
        if self.has(MPI_CALL) {
            ensure!(
                label_mpi_calls(profile, |code, line| site(code, line, names)),
                "no sample is in MPI, so there is nothing to give by `{MPI_CALL}` and `{MPI_SITE}`; record \
                 the ranks, as in `palpatine record -- mpirun -n 2 PROGRAM`"
            );
        }
        // A store has the names of its phases already, and any source may have labels of these names.
        let is_missing =
            |profile: &Profile, label| self.has(label) && profile.require_label(label).is_err();
        let lacks_phases = is_missing(profile, PHASE);
        let lacks_times = is_missing(profile, TIME);
        if lacks_phases {
            let phases = phases.context("this source has no times, so it has no phases")?;
            let mut locator = phases.segmentation.locator();
            profile.label_times(PHASE, |time, owner| {
                Some(&phases.get(locator.phase_at(time, owner.thread)?)?.name)
            });
        }
        if lacks_times {
            let step = self.checked_time_step(profile)?;
            profile.cut_intervals(step);
            profile.label_times(TIME, |time, _| {
                Some(((time.start / step * step) as f64 / 1e9).to_string())
            });
        }
        Ok(lacks_phases || lacks_times)
    }

    fn checked_time_step(&self, profile: &Profile) -> Result<u64> {
        let interval = profile.meta.interval_ns;
        ensure!(interval != 0, "this source has no times; leave `time` out of --by");
        let length = profile.span.length();
        let Some(step) = self.time_step else {
            let mut round =
                (6..19).flat_map(|power| [1, 2, 5].map(|digit| digit * 10u64.pow(power)));
            return Ok(round
                .find(|step| *step >= interval.max(length / USUAL_TIMES))
                .unwrap_or(length));
        };
        let shortest = interval.max(length / MOST_TIMES);
        ensure!(
            step >= shortest,
            "the shortest step of time for this source is {}",
            duration(shortest as f64)
        );
        Ok(step)
    }
}

/// A call's place, as in `exchange (halo.c:31)`.
fn site(code: &Code, line: Line, names: &WrittenNames) -> String {
    let function = names.of(&code.names[line.function]);
    match code.source_path(line.source).and_then(|path| path.rsplit('/').next()) {
        Some(file) if line.number != 0 => format!("{function} ({file}:{})", line.number),
        _ => function.into(),
    }
}
