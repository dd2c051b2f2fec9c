//! Makes a recording that stands alone out of each of the session's batches.

use std::collections::BTreeMap;
use std::mem;

use palpatine_analysis::phases::Recogniser;
use palpatine_analysis::resources::name_waits;
use palpatine_capture::Named;
use palpatine_profile::units::SECOND;
use palpatine_profile::{Accounts, Batch, Interval, LiveProfile, Meta, Profile};

use crate::labelling::Labelling;

pub struct Windows {
    /// The session's code, which windows share, and the threads and data of the one being closed.
    tables: LiveProfile,
    labelling: Labelling,
    recogniser: Recogniser,
    /// The session's totals at the end of the last window.
    last_totals: Accounts,
    /// The end of the last window, in whole seconds since time 0.
    last_end: u64,
}

impl Windows {
    pub fn new(meta: Meta, labelling: Labelling) -> Self {
        Self {
            tables: LiveProfile::new(meta),
            labelling,
            recogniser: Recogniser::default(),
            last_totals: Accounts::default(),
            last_end: 0,
        }
    }

    /// The window that ends with this batch.
    pub fn close(&mut self, named: Named) -> Profile {
        let Named { batch, mut symbols, starts_anew, sent_at } = named;
        let Batch { definitions, mut data, accounts } = batch;
        if starts_anew {
            self.tables.start_anew();
        }
        let symbol_warnings = mem::take(&mut symbols.warnings);
        symbol_warnings.iter().for_each(|warning| log::warn!("{warning}"));
        self.tables.extend(definitions, symbols);
        let span = self.next_span(&accounts);
        // A batch is taken just after its window's end, and may hold a few entries from before its start.
        data.move_entries(|interval, _| {
            Interval::around(interval.start.clamp(span.start, span.end - 1), SECOND)
        });

        let window = &mut self.tables.profile;
        window.meta.start_unix_ns =
            anchor(window.meta.start_unix_ns, sent_at.saturating_sub(accounts.end_ns));
        window.span = span;
        window.data = data;
        window.accounts = gains(&accounts, &self.last_totals);
        let left_out = self.labelling.apply(window);
        window.accounts.warnings.extend(symbol_warnings);
        window.accounts.reached = window.accounts.reached.saturating_sub(left_out);
        self.last_totals = accounts;

        name_waits(&mut self.tables.profile);
        let mut alone = self.tables.take_window();
        self.recogniser.label(&mut alone);
        alone.spread_amounts();
        alone
    }

    /// The whole seconds from the end of the last window up to a batch's end, and at least one.
    fn next_span(&mut self, accounts: &Accounts) -> Interval {
        let start = self.last_end;
        let end = if accounts.finished {
            accounts.end_ns.div_ceil(SECOND)
        } else {
            accounts.end_ns / SECOND
        };
        self.last_end = end.max(start + 1);
        Interval { start: start * SECOND, end: self.last_end * SECOND }
    }
}

/// The wall-clock time of time 0 in whole seconds, so that all hosts' intervals line up. It
/// follows the clock only when that has really moved.
fn anchor(old: u64, measured: u64) -> u64 {
    if old.is_multiple_of(SECOND) && old.abs_diff(measured) <= SECOND {
        old
    } else {
        (measured + SECOND / 2) / SECOND * SECOND
    }
}

/// What a session's totals gained in one window.
fn gains(now: &Accounts, before: &Accounts) -> Accounts {
    Accounts {
        reached: now.reached - before.reached,
        lost: gains_by_cause(&now.lost, &before.lost),
        missed: gains_by_cause(&now.missed, &before.missed),
        work: gains_by_cause(&now.work, &before.work),
        warnings: now.warnings.clone(),
        kills: now.kills.iter().filter(|kill| !before.kills.contains(kill)).cloned().collect(),
        ..Accounts::default()
    }
}

fn gains_by_cause(
    now: &BTreeMap<String, u64>,
    before: &BTreeMap<String, u64>,
) -> BTreeMap<String, u64> {
    let gain = |(cause, count): (&String, &u64)| {
        (cause.clone(), count.saturating_sub(before.get(cause).copied().unwrap_or(0)))
    };
    now.iter().map(gain).filter(|(_, gain)| *gain != 0).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_anchor_ignores_drift_and_follows_a_jump() {
        let old = anchor(1, 1000 * SECOND + 499_000_000);
        assert_eq!(
            [old, anchor(old, old + 600_000_000), anchor(old, old - 300 * SECOND)],
            [1000, 1000, 700].map(|time| time * SECOND)
        );
    }
}
