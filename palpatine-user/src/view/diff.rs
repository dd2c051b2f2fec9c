//! The output of `diff`.

use std::io::{self, Write};

use palpatine_analysis::diff::{Change, Diff};
use palpatine_profile::units::{percent, plural, significant};
use serde_json::{Value, json};

use super::grid::{Grid, Kind};
use super::quantities::amount;
use super::text::{Screen, wrap};

pub struct View<'a> {
    pub diff: &'a Diff,
    /// What the rows are.
    pub key: &'a str,
}

fn change(row: &Change) -> String {
    match row.improvement() {
        None if row.costs[1].weight == 0 => String::new(),
        None => "new".into(),
        Some(1.0) => "gone".into(),
        Some(improvement) => format!("{:+.1}%", 0.0 - 100.0 * improvement),
    }
}

impl View<'_> {
    pub fn text(
        &self,
        out: &mut dyn Write,
        all: bool,
        limit: usize,
        screen: Screen,
    ) -> io::Result<()> {
        let Diff { event, rows, total, counters, is_sampled } = self.diff;
        let [before, after] = total.values();
        let verdict = match total.is_significant() {
            false => "within sampling noise".into(),
            true if before > 1.5 * after && after != 0.0 => {
                format!("{}, {} times less", change(total), significant(before / after))
            }
            true => change(total),
        };
        let title = format!(
            "{}: {} before, {} after ({verdict})",
            event.name,
            amount(event, before),
            amount(event, after)
        );
        writeln!(out, "{}", screen.bold(&wrap(&title, 0, screen.width)))?;
        if !is_sampled && self.key != "phase" {
            let mut grid = Grid::default();
            grid.column(Kind::Figure, "before")
                .column(Kind::Figure, "after")
                .column(Kind::Figure, "change")
                .column(Kind::Name, "counter");
            counters.iter().for_each(|(counter, row)| {
                grid.row(
                    row.values()
                        .map(|value| amount(counter, value))
                        .into_iter()
                        .chain([change(row), row.name.clone()]),
                )
            });
            writeln!(out)?;
            return grid.write(out, screen);
        }
        let changed: Vec<&Change> = rows.iter().filter(|row| all || row.is_significant()).collect();
        let shown = if limit == 0 { changed.len() } else { changed.len().min(limit) };
        if shown != 0 {
            let mut grid = Grid::default();
            grid.column(Kind::Figure, "before")
                .column(Kind::Figure, "after")
                .column(Kind::Figure, "change");
            grid.column(Kind::Extra, "share before")
                .column(Kind::Extra, "after")
                .column(Kind::Name, self.key);
            for row in &changed[..shown] {
                let amounts = row.values().map(|value| amount(event, value));
                grid.row(
                    amounts
                        .into_iter()
                        .chain([change(row)])
                        .chain(self.diff.shares(row).map(percent))
                        .chain([row.name.clone()]),
                );
            }
            writeln!(out)?;
            grid.write(out, screen)?;
        }
        for (count, why) in [
            (changed.len() - shown, "more changed; -n 0 shows all"),
            (rows.len() - changed.len(), "within sampling noise; --all shows them"),
        ] {
            if count != 0 {
                writeln!(out, "{}", screen.dim(&format!("  {} {why}", plural(count, "row"))))?;
            }
        }
        Ok(())
    }

    fn row(&self, row: &Change) -> Value {
        let [share_before, share_after] = self.diff.shares(row);
        json!({
            "name": row.name,
            "before": row.costs[0].weight,
            "after": row.costs[1].weight,
            "improvement": row.improvement(),
            "significant": row.is_significant(),
            "share_before": share_before,
            "share_after": share_after,
        })
    }

    pub fn json(&self) -> Value {
        let counter = |(_, row): &(_, Change)| json!({"name": row.name, "before": row.costs[0].weight, "after": row.costs[1].weight, "improvement": row.improvement()});
        json!({"event": self.diff.event.name, "total": self.row(&self.diff.total), "counters": self.diff.counters.iter().map(counter).collect::<Value>(), "rows": self.diff.rows.iter().map(|row| self.row(row)).collect::<Value>()})
    }

    pub fn csv(&self, out: &mut dyn Write) -> io::Result<()> {
        super::csv_of_objects(
            out,
            &self.row(&self.diff.total),
            self.diff.rows.iter().map(|row| self.row(row)),
        )
    }
}
