//! Makes a recording that stands alone out of each of the session's batches.

use std::collections::BTreeMap;

use palpatine_analysis::phases::Recogniser;
use palpatine_objects::symbols::{Request, Symbolizer};
use palpatine_profile::units::SECOND;
use palpatine_profile::{Accounts, Batch, Interval, LiveProfile, Merge, Meta, Profile};

use super::labelling::Labelling;

pub struct Windows {
    symbolizer: Symbolizer,
    tables: LiveProfile,
    labelling: Labelling,
    recogniser: Recogniser,
    /// The session's totals at the end of the last window.
    before: Accounts,
    /// That end, in whole seconds since time 0.
    end: u64,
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

fn gains(now: &BTreeMap<String, u64>, before: &BTreeMap<String, u64>) -> BTreeMap<String, u64> {
    let gain = |(cause, count): (&String, &u64)| {
        (cause.clone(), count.saturating_sub(before.get(cause).copied().unwrap_or(0)))
    };
    now.iter().map(gain).filter(|(_, gain)| *gain != 0).collect()
}

impl Windows {
    pub fn new(meta: Meta, labelling: Labelling) -> Self {
        let (recogniser, before) = Default::default();
        Self {
            symbolizer: Symbolizer::frugal(),
            tables: LiveProfile::new(meta),
            labelling,
            recogniser,
            before,
            end: 0,
        }
    }

    /// `now` is the wall-clock time of the batch's end.
    pub fn close(
        &mut self,
        Batch { definitions, mut data, accounts }: Batch,
        request: Request,
        now: u64,
    ) -> Profile {
        if request.starts_anew {
            self.symbolizer = Symbolizer::frugal();
            self.tables = LiveProfile::new(std::mem::take(&mut self.tables.profile.meta));
        }
        self.tables.extend(definitions, self.symbolizer.resolve(request));
        let window = &mut self.tables.profile;
        window.meta.start_unix_ns =
            anchor(window.meta.start_unix_ns, now.saturating_sub(accounts.end_ns));

        // A batch is taken just after its window's end, and may hold a few entries from before its start.
        let start = self.end;
        self.end = if accounts.finished {
            accounts.end_ns.div_ceil(SECOND)
        } else {
            accounts.end_ns / SECOND
        }
        .max(start + 1);
        window.span = Interval { start: start * SECOND, end: self.end * SECOND };
        data.move_entries(|interval, _| {
            Interval::around(interval.start.clamp(window.span.start, window.span.end - 1), SECOND)
        });
        window.data = data;

        let left_out = self.labelling.apply(window);
        window.accounts = Accounts {
            reached: (accounts.reached - self.before.reached).saturating_sub(left_out),
            lost: gains(&accounts.lost, &self.before.lost),
            missed: gains(&accounts.missed, &self.before.missed),
            work: gains(&accounts.work, &self.before.work),
            warnings: accounts.warnings.clone(),
            ..Accounts::default()
        };
        self.before = accounts;
        let mut alone = Merge::used_part(window);
        (window.processes, window.threads, window.attributes, window.data) = Default::default();
        self.recogniser.label(&mut alone);
        alone
    }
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
