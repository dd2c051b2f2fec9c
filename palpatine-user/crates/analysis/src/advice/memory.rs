//! Memory that runs out, that grows with every step, or that is faulted in again and again.

use palpatine_profile::units::{SECOND, count, duration, percent, size};
use palpatine_profile::{Interval, Kill, ResidentCurve};

use super::finding::{Finding, Gain, Kind, UNBOUNDED};
use super::run::Run;
use crate::phases::has_services;
use crate::resources::{Holding, holdings};
use crate::services::Service;
use crate::table::first_event_samples;

/// A run is divided into this many parts, and memory must rise from each to the next.
const PARTS: u64 = 6;
/// No rise from one part to the next may be less than this share of the mean rise, as it is when
/// growth levels off.
const LEAST_RISE: f64 = 0.4;
/// The rises must add up to so many bytes, and to this part of the memory at the end.
const LEAST_GROWTH: f64 = 16e6;
const LEAST_GROWTH_SHARE: f64 = 0.05;
/// A run without a main loop has to last this long, since filling an array looks the same.
const SHORTEST_WITHOUT_STEPS: u64 = 5 * SECOND;
/// A line churns if it gives back this many times all that was resident at the peak.
const CHURN_FACTOR: u64 = 2;
const LEAST_CHURN: u64 = 32 << 20;
/// How many holders the evidence names.
const NAMED_HOLDERS: usize = 3;

pub(super) fn findings(run: &Run) -> Vec<Finding> {
    let holdings = holdings(run.profile, Interval::ALL);
    let kill = run.profile.kills().next().map(|kill| killed(run, kill, &holdings));
    kill.into_iter().chain(growth(run, &holdings)).chain(churn(run, &holdings)).collect()
}

fn killed(run: &Run, kill: &Kill, holdings: &[Holding]) -> Finding {
    let held = |holding: &Holding| {
        format!("`{}` {}", run.names.of(&holding.place.function), size(holding.peak))
    };
    let notable = holdings.iter().take_while(|holding| 100 * holding.peak > holdings[0].peak);
    let holders: Vec<String> = notable.take(NAMED_HOLDERS).map(held).collect();
    let mut evidence = kill.describe();
    if !holders.is_empty() {
        evidence += &format!("; at the peak, these held the most: {}", holders.join(", "));
    }
    let remedy = if holdings.is_empty() {
        "record it with --memory to see which lines hold the memory, or give it more"
    } else {
        "free or shrink what those lines allocate, spread it over more nodes, or give it more memory"
    };
    Finding {
        kind: Kind::OutOfMemory,
        title: "The kernel killed a process for want of memory",
        evidence,
        place: holdings.first().map(|holding| holding.place.clone()),
        remedy: remedy.into(),
        share: 0.0,
        gain: Gain::None,
    }
}

fn growth(run: &Run, holdings: &[Holding]) -> Option<Finding> {
    let profile = run.profile;
    if has_services(&profile.meta.scope) || profile.left_out != 0 {
        return None;
    }
    let span = match run.main_loop {
        Some(steps) => steps.span,
        None => Some(profile.span).filter(|span| span.length() >= SHORTEST_WITHOUT_STEPS)?,
    };
    let curve = ResidentCurve::new(&profile.residences);
    let rate = steady_rise(&curve, span)?;
    let last =
        curve.floor(part_of(span, PARTS - 1))? as f64 + rate * span.length() as f64 / PARTS as f64;
    let mut evidence = match run.main_loop {
        Some(steps) => format!(
            "it grows by {} with each step, or {} a second, to {}",
            size((rate * steps.mean) as u64),
            size((rate * SECOND as f64) as u64),
            size(last as u64)
        ),
        None => format!(
            "it grows by {} a second, to {}",
            size((rate * SECOND as f64) as u64),
            size(last as u64)
        ),
    };
    let limit = profile.accounts.memory_limit;
    if limit as f64 > last && profile.kills().next().is_none() {
        let time_left = (limit as f64 - last) / rate;
        evidence += &format!(
            "; at that rate it reaches the limit of {} in {}",
            size(limit),
            duration(time_left)
        );
        if let Some(steps) = run.main_loop {
            evidence += &format!(", after {} more steps", count((time_left / steps.mean).round()));
        }
    }
    let keeper = keeper_in(run, span, holdings);
    if let Some(keeper) = &keeper {
        evidence +=
            &format!("; `{}` kept {}", run.names.of(&keeper.place.function), size(keeper.kept));
    }
    let managed = run.managed_language();
    if let Some(language) = managed {
        evidence += &format!(
            "; that is a leak, or else garbage for which {} enlarges its heap",
            language.runtime()
        );
    }
    let remedy = match keeper {
        _ if managed.is_some() => {
            "limit the heap (-Xmx, --max-old-space-size): garbage then levels off, and a leak doesn't"
        }
        Some(_) => "free what that line allocates, use it again, or write it out as the run goes",
        None => "record it with --memory to see which line keeps the memory",
    };
    Some(Finding {
        kind: Kind::MemoryGrowth,
        title: if run.main_loop.is_some() {
            "Memory grows with every step"
        } else {
            "Memory keeps growing"
        },
        evidence,
        place: keeper.map(|keeper| keeper.place.clone()),
        remedy: remedy.into(),
        share: 0.0,
        gain: Gain::None,
    })
}

fn part_of(span: Interval, part: u64) -> Interval {
    let length = span.length() / PARTS;
    Interval { start: span.start + part * length, end: span.start + (part + 1) * length }
}

/// The bytes a nanosecond by which memory rises all through `span`, if it does. The lowest level of each
/// part counts, so that what a step holds only for a moment doesn't. The first part may be the start-up.
fn steady_rise(curve: &ResidentCurve, span: Interval) -> Option<f64> {
    let floors = (1..PARTS).map(|part| Some(curve.floor(part_of(span, part))? as f64));
    let floors: Vec<f64> = floors.collect::<Option<_>>()?;
    let growth = floors.last()? - floors.first()?;
    let mean = growth / (floors.len() - 1) as f64;
    let is_steady = floors.windows(2).all(|pair| pair[1] - pair[0] >= LEAST_RISE * mean);
    let is_notable = growth >= LEAST_GROWTH.max(LEAST_GROWTH_SHARE * floors.last()?);
    (is_steady && is_notable).then(|| mean / part_of(span, 0).length() as f64)
}

/// The line that kept the most of what became resident after the first part of `span`.
fn keeper_in<'a>(run: &Run, span: Interval, all: &'a [Holding]) -> Option<&'a Holding> {
    let later = Interval { start: part_of(span, 1).start, ..span };
    let keeper = holdings(run.profile, later).into_iter().max_by_key(|holding| holding.kept)?;
    let is_same = |whole: &&Holding| {
        (&whole.place.function, whole.place.line) == (&keeper.place.function, keeper.place.line)
    };
    all.iter().find(is_same).filter(|_| keeper.kept != 0)
}

fn churn(run: &Run, holdings: &[Holding]) -> Option<Finding> {
    let peak = holdings.iter().fold(0, |sum, holding| holding.peak.saturating_add(sum));
    let given_back = |holding: &Holding| holding.growth.saturating_sub(holding.kept);
    let worst = holdings.iter().max_by_key(|holding| given_back(holding))?;
    // In an agent's store, what is kept is a mean over the time, which tells nothing of this.
    if peak == 0
        || has_services(&run.profile.meta.scope)
        || given_back(worst) < LEAST_CHURN.max(peak.saturating_mul(CHURN_FACTOR))
    {
        return None;
    }
    let all_growth = holdings.iter().map(|holding| holding.growth as f64).sum::<f64>();
    let share = share_in_faults(run)? * given_back(worst) as f64 / all_growth;
    Some(Finding {
        kind: Kind::MemoryChurn,
        title: "Memory is given back and faulted in again and again",
        evidence: format!(
            "this line made {} resident and gave it back, though the peak was only {}; its page faults take about {} \
             of the time",
            size(given_back(worst)),
            size(peak),
            percent(share)
        ),
        place: Some(worst.place.clone()),
        remedy: "allocate once and use the memory again, or let the allocator keep it \
                 (MALLOC_MMAP_THRESHOLD_ and MALLOC_TRIM_THRESHOLD_ for glibc)"
            .into(),
        share,
        gain: Gain::AtMost(UNBOUNDED),
    })
}

/// The share of the time in the kernel's fault handler, if the first event tells.
fn share_in_faults(run: &Run) -> Option<f64> {
    let code = &run.profile.code;
    run.profile.meta.events.first().filter(|event| event.stands_for_time())?;
    let services = Service::of_all(code);
    let is_fault = code.stacks_with(|line| services[line.function] == Some(Service::Faults));
    let in_faults = first_event_samples(run.profile).filter(|sample| is_fault[sample.stack]);
    Some(run.share(in_faults.map(|sample| sample.weight as f64).sum()))
}
