//! What the selected windows cover, and what their agents lost.

use std::collections::BTreeMap;

use anyhow::Result;
use palpatine_profile::Interval;

use super::database::Database;
use super::facts::figure;
use super::plan::Branch;
use super::rollups::Cover;
use super::rollups::tables::WINDOWS_ROLLED;
use super::row_binary::decodable;

/// Times are in seconds since 1970.
#[derive(Default)]
pub struct Coverage {
    /// The stretches in which at least one agent recorded, in the order of time.
    pub recorded: Vec<Interval>,
    /// The longest length that more than a few windows have.
    pub window: u64,
    /// How many stores the windows come from.
    pub agents: u64,
    /// The samples that reached the agents' samplers.
    pub reached: u64,
    /// The samples that the agents lost, by cause.
    pub lost: BTreeMap<String, u64>,
}

decodable! {
    struct FigureRow {
        figure: String,
        moment: u64,
        amount: i64,
    }
}

impl Database {
    /// `on_hosts` is empty, or a further condition that starts with ` AND `.
    pub(super) fn coverage(&self, cover: &Cover, on_hosts: &str) -> Result<Coverage> {
        let rolled = self.table(&WINDOWS_ROLLED.table);
        let sources = [(self.flat_windows(), cover.on_facts()), (rolled, cover.on_rollups())];
        let parts = sources.into_iter().filter_map(|(from, condition)| {
            let branch = Branch { from, condition: condition? + on_hosts };
            Some(branch.grouped("figure, moment", "sum(amount) AS part"))
        });
        let parts: Vec<String> = parts.collect();
        let mut coverage = Coverage::default();
        if parts.is_empty() {
            return Ok(coverage);
        }
        let rows: Vec<FigureRow> = self.select(&format!(
            "SELECT figure, moment, sum(part) FROM ({}) GROUP BY figure, moment HAVING sum(part) != 0 ORDER BY moment",
            parts.join(" UNION ALL ")
        ))?;
        let mut recording: i64 = 0;
        let mut shorter_windows: i64 = 0;
        for FigureRow { figure, moment, amount } in rows {
            match figure.as_str() {
                figure::EDGE => {
                    let time = moment.min(u32::MAX.into());
                    match coverage.recorded.last_mut() {
                        Some(last) if recording > 0 => last.end = time,
                        _ => coverage.recorded.push(Interval { start: time, end: time }),
                    }
                    recording = recording.saturating_add(amount);
                }
                figure::LENGTH => {
                    shorter_windows = shorter_windows.saturating_add(amount);
                    if amount >= shorter_windows / 20 {
                        coverage.window = moment;
                    }
                }
                figure::STORE => coverage.agents += 1,
                figure::REACHED => coverage.reached = amount as u64,
                other => {
                    let cause = other.strip_prefix(figure::LOST).unwrap_or(other);
                    coverage.lost.insert(cause.into(), amount as u64);
                }
            }
        }
        Ok(coverage)
    }
}
