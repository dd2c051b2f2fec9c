//! The report for people.

use std::io::{self, Write};

use palpatine_profile::EventId;
use palpatine_profile::units::{percent, plural};

use super::model::Report;
use super::{findings, loops};
use crate::view::grid::{Grid, Kind, RowLimit};
use crate::view::quantities::amount;
use crate::view::text::{Screen, wrap};
use crate::view::{efficiency, totals};

/// How many phases a report lists. `palpatine phases` has all.
const LISTED_PHASES: usize = 8;
/// A table of fewer rows shows at a glance where its cost is concentrated.
const MIN_ROWS_TO_SUM_UP: usize = 4;

impl Report<'_> {
    /// Writes the whole run first, then its parts, and last what to try. `limit` is for each table.
    pub fn text(&self, out: &mut dyn Write, limit: RowLimit, screen: Screen) -> io::Result<()> {
        self.headline(out, screen)?;
        totals::notes(out, self.profile, screen)?;
        writeln!(out)?;
        if let Some(view) = self.phases()
            && !view.phases.phases.is_empty()
        {
            view.brief(out, LISTED_PHASES, screen)?;
            writeln!(out)?;
        }
        self.regions_text(out, limit, screen)?;
        totals::text(out, self.profile, &self.found.summary, &[], screen)?;
        if let Some(share) = self.found.vectorization {
            let estimate = format!(
                "About {:.0}% of the hot floating-point operations are packed (an estimate).",
                100.0 * share
            );
            writeln!(out, "  {}", wrap(&estimate, 2, screen.width))?;
        }
        if let Some(view) = self.phases() {
            efficiency::text(out, view.insights, view.phases, screen)?;
        }
        let names = self.names();
        let whole = self.found.summary.events.first().copied().unwrap_or_default();
        if let Some(tree) = &self.tree {
            writeln!(out)?;
            tree.text(out, whole, names, limit, screen)?;
        } else if !self.table.rows.is_empty() {
            writeln!(out)?;
            self.row_grid(limit).write(out, screen)?;
            self.table_footer(out, limit, screen)?;
        }
        self.parts.lines_text(out, whole, names, screen)?;
        self.neighbours_text(out, limit, screen)?;
        if let Some(balance) = &self.found.balance {
            balance.text(out, &self.profile.meta.events[0], names, limit, screen)?;
        }
        self.outliers_text(out, screen)?;
        self.found.resources.text(out, self.table.by.name(), names, limit, screen)?;
        loops::text(out, &self.found.loops, names, limit, screen)?;
        findings::text(out, &self.found.findings, names, limit, screen)
    }

    /// Says how flat the table is, and whether rows were left out.
    fn table_footer(&self, out: &mut dyn Write, limit: RowLimit, screen: Screen) -> io::Result<()> {
        let rows = self.table.rows.len();
        let mut sentences = Vec::new();
        if rows >= MIN_ROWS_TO_SUM_UP
            && let Some([half, most, nearly_all]) = self.table.concentration()
        {
            sentences.push(format!(
                "The top {}, {} and {} of {} make up 50%, 95% and 99%.",
                half.rows,
                most.rows,
                nearly_all.rows,
                plural(rows, "row")
            ));
        }
        if limit.rows() < rows {
            sentences.push("-n 0 shows all.".into());
        }
        if !sentences.is_empty() {
            writeln!(out, "  {}", screen.dim(&wrap(&sentences.join(" "), 2, screen.width)))?;
        }
        Ok(())
    }

    /// Writes a table of callers and one of callees, if a function was named and has any.
    fn neighbours_text(
        &self,
        out: &mut dyn Write,
        limit: RowLimit,
        screen: Screen,
    ) -> io::Result<()> {
        let Some(neighbours) = &self.neighbours else { return Ok(()) };
        for (title, list) in [("callers", &neighbours.callers), ("callees", &neighbours.callees)] {
            if list.is_empty() {
                continue;
            }
            let event = &self.profile.meta.events[0];
            let mut grid = Grid::default();
            grid.column(Kind::Figure, "total")
                .column(Kind::Extra, &event.name)
                .column(Kind::Name, format!("{title} of {}", self.names().of(&neighbours.name)));
            for neighbour in list.iter().take(limit.rows()) {
                grid.row([
                    percent(neighbour.cost.share_of(self.found.summary.events[EventId::FIRST])),
                    amount(event, neighbour.cost.weight as f64),
                    self.names().of(&neighbour.name).into(),
                ]);
            }
            writeln!(out)?;
            grid.write(out, screen)?;
        }
        Ok(())
    }
}
