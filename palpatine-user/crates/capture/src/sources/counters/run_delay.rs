//! The time that threads are ready to run but have no CPU, from `/proc/PID/task/TID/schedstat`.
//!
//! The kernel keeps that sum anyway, so this needs no hook on context switches. It is read at each
//! look. A starved thread that ends is taken to have gone on waiting as it did before its last look.

use std::path::PathBuf;

use anyhow::Result;
use palpatine_profile::units::SECOND;
use palpatine_profile::{CounterId, Event, Interval, RUN_DELAY, Reading, Scheduling};
use rustc_hash::FxHashMap;

use crate::events::perf;
use crate::events::records::TaskAt;
use crate::host::limits::Quota;
use crate::host::{cpus, procfs};
use crate::pipeline::{Collector, Delivery, wait_pieces};
use crate::sources::looks::early_look_after;
use crate::sources::plan::Plan;
use crate::sources::source::{Source, WindDown};

/// A thread that waits for this share of the time is starved.
const STARVED_SHARE: f64 = 0.1;
/// A thread that is blocked at a look counts as busy if it has waited this long since the last look.
const LEAST_DELAY_OF_BUSY: u64 = SECOND / 20;
/// A thread that wants a CPU for less than this share of the time is read only after [`QUIET_PAUSE`].
const QUIET_SHARE: f64 = 0.01;
const QUIET_PAUSE: u64 = 5 * SECOND;
/// The most threads that one look reads. Those that were read longest ago come first.
const MOST_READS: usize = 1024;
/// What limits starved threads is looked up again after this long, or once there are more of them.
const DIAGNOSIS_PAUSE: u64 = 10 * SECOND;

pub fn plan_by_thread(plan: &mut Plan) -> Result<()> {
    add(plan, true);
    Ok(())
}

/// Without BPF the other counters are the whole target's, and rows hold all counters.
pub fn plan_of_target(plan: &mut Plan) -> Result<()> {
    add(plan, false);
    Ok(())
}

fn add(plan: &mut Plan, is_by_thread: bool) {
    let settings = plan.settings;
    if !settings.counts_run_delay || procfs::scheduled(procfs::OWN_FOLDER.as_ref()).is_none() {
        return;
    }
    let source = RunDelay {
        counter: plan.registry.add_counted(Event::new(RUN_DELAY)),
        is_by_thread,
        sees_threads_start: plan.sees_target_start(),
        threads: FxHashMap::default(),
        start: None,
        last_look: 0,
        diagnosed: None,
    };
    plan.add(|_| Ok(source));
}

struct RunDelay {
    counter: CounterId,
    is_by_thread: bool,
    /// Whether all that a thread has waited so far belongs to the recording.
    sees_threads_start: bool,
    /// By pid and tid.
    threads: FxHashMap<(u32, u32), Thread>,
    /// `None` before the recording and after it.
    start: Option<u64>,
    last_look: u64,
    /// When the limits were last looked up, and for how many starved threads.
    diagnosed: Option<(u64, usize)>,
}

struct Thread {
    folder: PathBuf,
    /// The last reading, unless there is none to compare with.
    last: Option<procfs::Scheduled>,
    read_at: u64,
    /// The time up to which its waits have been booked. The kernel adds a wait only when it ends.
    booked_until: u64,
    /// The share of the time that it has lately waited for, if it is starved and still wants a CPU.
    waiting_share: f64,
    is_quiet: bool,
}

impl Thread {
    fn new(folder: PathBuf, last: Option<procfs::Scheduled>, read_at: u64) -> Self {
        Self { folder, last, read_at, booked_until: read_at, waiting_share: 0.0, is_quiet: false }
    }

    /// What it has waited since it was last booked, if anything.
    fn read(&mut self, at: TaskAt) -> Option<Gain> {
        let new = procfs::scheduled(&self.folder)?;
        let elapsed = at.time - std::mem::replace(&mut self.read_at, at.time);
        let since = std::mem::replace(&mut self.booked_until, at.time);
        let old = self.last.replace(new)?;
        let gain = Gain { at, since, delay: new.delay.saturating_sub(old.delay) };
        let running = new.running.saturating_sub(old.running);
        let is_held_up = (running as f64) < (1.0 - STARVED_SHARE) * elapsed as f64
            && procfs::is_runnable(&self.folder);
        self.is_quiet = elapsed >= SECOND / 2
            && ((gain.delay + running) as f64) < QUIET_SHARE * elapsed as f64
            && !is_held_up;
        if !is_held_up {
            self.waiting_share = 0.0;
        } else if gain.is_starved() {
            self.waiting_share = gain.delay as f64 / (gain.delay + running) as f64;
        } else {
            // It may be in a long wait, which began before this reading.
            self.booked_until = at.time - elapsed;
        }
        (gain.delay != 0).then_some(gain)
    }
}

/// What a thread has waited between two readings.
struct Gain {
    at: TaskAt,
    since: u64,
    delay: u64,
}

impl Gain {
    fn is_starved(&self) -> bool {
        self.delay as f64 >= STARVED_SHARE * (self.at.time - self.since) as f64
    }
}

impl RunDelay {
    /// Adds the threads that have appeared in the recording, and drops those that have ended.
    /// Returns what the starved ones among those are estimated to have waited at their end.
    fn follow_threads(&mut self, collector: &mut Collector) -> Vec<Gain> {
        let processes = &mut collector.batch.processes;
        let mut last_gains = Vec::new();
        self.threads.retain(|&(pid, tid), thread| {
            if processes.live(pid).is_some_and(|image| image.has_live_thread(tid)) {
                return true;
            }
            let since = thread.booked_until;
            let end =
                processes.latest(pid).and_then(|image| image.threads.get(&tid)?.end.or(image.end));
            if let Some(time) = end.filter(|end| *end > since && thread.waiting_share != 0.0) {
                let delay = (thread.waiting_share * (time - since) as f64) as u64;
                last_gains.push(Gain { at: TaskAt { pid, tid, time }, since, delay });
            }
            false
        });
        for pid in processes.live_pids().collect::<Vec<_>>() {
            let Some(image) = processes.live(pid) else { continue };
            for (tid, thread) in &image.threads {
                if thread.id.is_some()
                    && thread.end.is_none()
                    && !self.threads.contains_key(&(pid, *tid))
                    && let Some(folder) = procfs::thread_folder(pid, *tid)
                {
                    let last = self.sees_threads_start.then(procfs::Scheduled::default);
                    let read_at = self.last_look.max(image.start);
                    self.threads.insert((pid, *tid), Thread::new(folder, last, read_at));
                }
            }
        }
        last_gains
    }

    fn read_threads(&mut self, now: u64) -> Vec<Gain> {
        let is_due =
            |thread: &Thread| now > thread.read_at + if thread.is_quiet { QUIET_PAUSE } else { 0 };
        let mut due: Vec<_> =
            self.threads.iter_mut().filter(|(_, thread)| is_due(thread)).collect();
        due.sort_by_key(|(_, thread)| thread.read_at);
        let due = due.into_iter().take(MOST_READS);
        due.filter_map(|(&(pid, tid), thread)| thread.read(TaskAt { pid, tid, time: now }))
            .collect()
    }

    /// Spreads a starved thread's delay evenly over the time since its last reading.
    fn book(&self, gain: &Gain, starved_threads: usize, collector: &mut Collector) {
        let origin = collector.batch.origin;
        let now = gain.at.time;
        // One wait may have begun before that reading.
        let since = gain.since.min(now.saturating_sub(gain.delay)).max(self.start.unwrap_or(0));
        let since = if gain.is_starved() { since.max(origin).min(now - 1) } else { now - 1 };
        let span = Interval { start: since.saturating_sub(origin), end: now - origin };
        for piece in wait_pieces(span, collector.batch.interval, starved_threads, gain.at.tid) {
            let share = piece.length() as f64 / span.length() as f64;
            let reading = Reading::exact((gain.delay as f64 * share).round());
            collector.deliver(Delivery::Readings {
                time: origin + piece.start + piece.length() / 2,
                thread: self.is_by_thread.then_some(gain.at),
                readings: &[(self.counter, reading)],
            });
        }
    }

    /// What limits the largest set of starved threads that share their CPUs.
    fn diagnose(&self, starved: &[&Gain]) -> Option<Scheduling> {
        let mut by_cpus: FxHashMap<String, Vec<&Gain>> = FxHashMap::default();
        for gain in starved {
            let thread = &self.threads[&(gain.at.pid, gain.at.tid)];
            if let Some(allowed) = procfs::status(&thread.folder, "Cpus_allowed_list") {
                by_cpus.entry(allowed).or_default().push(gain);
            }
        }
        let delay = |gains: &[&Gain]| gains.iter().map(|gain| gain.delay).sum::<u64>();
        let (allowed_cpus, gains) = by_cpus.into_iter().max_by_key(|(_, gains)| delay(gains))?;
        let online = cpus::online().ok()?;
        let allowed = cpus::parse(&allowed_cpus)?.into_iter().filter(|cpu| online.contains(cpu));
        Some(Scheduling {
            threads: gains.len() as u32,
            allowed_count: allowed.count() as u32,
            allowed_cpus,
            quota_cpus: Quota::that_throttles(gains[0].at.pid).map_or(0.0, |quota| quota.cpus),
        })
    }
}

impl Source for RunDelay {
    fn enable(&mut self, _: &mut Collector) -> Result<()> {
        self.last_look = perf::now();
        self.start = Some(self.last_look);
        Ok(())
    }

    fn next_look(&self) -> Option<u64> {
        early_look_after(self.last_look, self.start?)
    }

    fn look(&mut self, now: u64, collector: &mut Collector) {
        if self.start.is_none() {
            return;
        }
        let last_gains = self.follow_threads(collector);
        let gains = self.read_threads(now);
        self.last_look = now;
        let starved: Vec<&Gain> = gains.iter().filter(|gain| gain.is_starved()).collect();
        for gain in gains.iter().chain(&last_gains) {
            self.book(gain, starved.len() + last_gains.len(), collector);
        }
        // A shell that has waited once to start its children isn't one of the busy threads.
        let mut busy = starved;
        busy.retain(|gain| {
            let thread = &self.threads[&(gain.at.pid, gain.at.tid)];
            thread.waiting_share != 0.0 || gain.delay >= LEAST_DELAY_OF_BUSY
        });
        let is_due = self.diagnosed.is_none_or(|(time, threads)| {
            // The first readings may come before a quota has had its effect.
            let pause = DIAGNOSIS_PAUSE.min(time - self.start.unwrap_or(time));
            busy.len() > threads || busy.len() == threads && now >= time + pause
        });
        if is_due && let Some(scheduling) = self.diagnose(&busy) {
            collector.batch.accounts.scheduling = Some(scheduling);
            self.diagnosed = Some((now, busy.len()));
        }
    }

    fn wind_down(&mut self, now: u64, collector: &mut Collector) -> Result<WindDown> {
        self.look(now, collector);
        self.start = None;
        Ok(WindDown::Done)
    }
}
