//! Uprobes: those that count calls, and those at the edges of regions.

use std::ffi::OsString;
use std::time::Duration;

use anyhow::Result;
use palpatine_common::config::MAX_PROBES;
use palpatine_profile::Reading;
use palpatine_profile::units::percent;

use super::load::{Attachment, CALL_PROBE, EDGE_PROBE, Programs};
use crate::Supervisor;
use crate::Target;
use crate::host::sys::Shared;
use crate::pipeline::tracker::Tracker;
use crate::sources::calls::Probe;
use crate::sources::regions::Edges;

/// The least that a hit costs the program: a trap into the kernel, and back.
const COST: Duration = Duration::from_nanos(1000);
/// From this share of the run's time on, the probes distort it.
const DISTORTING: f64 = 0.03;

#[derive(Default)]
pub struct Wanted {
    pub calls: Vec<Probe>,
    pub edges: Edges,
}

pub struct Probes {
    /// Those that wait for the command's pid.
    shared: Vec<Attachment>,
    /// The recording's counter for the first one.
    first: usize,
    /// For each CPU, each probe's hits.
    hits: Option<(Shared<u64>, usize)>,
    booked: Vec<u64>,
}

/// The optional ones come last.
fn attach(programs: &mut Programs, all: &[Attachment], pid: Option<u32>) -> Result<()> {
    for attachment in all {
        match programs.attach_probe(attachment, pid) {
            Err(error) if attachment.is_optional => {
                log::warn!("the program's regions are left out: {error}");
                break;
            }
            other => other?,
        }
    }
    Ok(())
}

impl Probes {
    pub fn new(
        calls: Vec<Probe>,
        edges: &Edges,
        first: usize,
        programs: &mut Programs,
        target: &Target,
    ) -> Result<Self> {
        let cpus = aya::util::nr_cpus().map_err(|(_, error)| error)?;
        let hits = (!calls.is_empty())
            .then(|| programs.share("CALLS", (cpus * MAX_PROBES) as u32))
            .transpose()?;
        let booked = vec![0; calls.len()];
        let calls = (0..).zip(calls).map(|(cookie, probe)| Attachment {
            probe,
            program: CALL_PROBE,
            cookie,
            is_optional: false,
        });
        let edges = edges.probes.iter().map(|(probe, edge)| Attachment {
            probe: probe.clone(),
            is_optional: edges.are_optional,
            program: EDGE_PROBE,
            cookie: edge.0,
        });
        let (shared, own): (Vec<_>, Vec<_>) =
            calls.chain(edges).partition(|attachment| attachment.probe.is_shared);
        attach(programs, &own, None)?;
        target.running().into_iter().try_for_each(|pid| attach(programs, &shared, Some(pid)))?;
        Ok(Self { booked, shared, first, hits: hits.map(|hits| (hits, cpus)) })
    }

    /// Starts the command, with the probes that have to wait for its pid.
    pub fn launch(
        &self,
        programs: &mut Programs,
        supervisor: &mut Supervisor,
        words: &[OsString],
    ) -> Result<()> {
        let shared = &self.shared;
        let mut attach = |pid| attach(programs, shared, Some(pid));
        supervisor.start(words, if shared.is_empty() { None } else { Some(&mut attach) })
    }

    /// Books the hits since the last call.
    pub fn book(&mut self, now: u64, is_last: bool, tracker: &mut Tracker) {
        let Some((hits, cpus)) = &self.hits else { return };
        // The last batch comes after the end of the recording's time.
        let time = if is_last { tracker.origin + tracker.accounts.end_ns } else { now };
        let gains = self.booked.iter_mut().enumerate().map(|(index, booked)| {
            let total =
                (0..*cpus).map(|cpu| hits.read::<u64>(cpu * MAX_PROBES + index, 0)).sum::<u64>();
            (self.first + index, Reading::exact((total - std::mem::replace(booked, total)) as f64))
        });
        tracker.readings(time, None, gains);
        let share = COST.as_nanos() as f64 * self.booked.iter().sum::<u64>() as f64
            / tracker.cpu_time.max(1.0);
        if is_last && share > DISTORTING {
            let about = percent(share.min(1.0));
            tracker.accounts.warnings.push(format!("the probes of --calls distort this run, taking about {about} of its time or more; the counts are exact, but take times from a run without them"));
        }
    }
}
