//! Tables of text that fit the screen.

use std::io::{self, Write};

use unicode_width::UnicodeWidthStr;

use super::text::{Screen, clean, fit};

const GAP: &str = "  ";
/// A column of names gets no narrower than this before other columns are dropped.
const NARROWEST: usize = 16;

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    /// Right-aligned, and never shortened.
    Figure,
    /// A figure that is dropped, from the right, when the screen is too narrow.
    Extra,
    /// Left-aligned, and shortened if need be.
    Name,
}

#[derive(Default)]
pub struct Grid {
    kinds: Vec<Kind>,
    /// The first row is the header.
    rows: Vec<Vec<String>>,
}

impl Grid {
    pub fn column(&mut self, kind: Kind, title: impl Into<String>) -> &mut Self {
        self.kinds.push(kind);
        self.rows.resize(1, Vec::new());
        self.rows[0].push(title.into());
        self
    }

    pub fn row(&mut self, cells: impl IntoIterator<Item = String>) {
        self.rows.push(cells.into_iter().collect());
    }

    /// Each column's width; 0 if it is dropped.
    fn widths(&self, screen: usize) -> Vec<usize> {
        let widest = |column: usize| {
            self.rows.iter().filter_map(|row| Some(clean(row.get(column)?).width())).max()
        };
        let mut widths: Vec<usize> =
            (0..self.kinds.len()).map(|column| widest(column).unwrap_or(0)).collect();
        let of_kind =
            |kind| (0..self.kinds.len()).filter(move |column| self.kinds[*column] == kind);
        for floor in [2 * NARROWEST, NARROWEST] {
            while widths
                .iter()
                .filter(|width| **width != 0)
                .map(|width| width + GAP.len())
                .sum::<usize>()
                > screen
            {
                // The first name is the row's own, so it keeps more room than the others.
                let excess = |(rank, column): &(usize, usize)| {
                    widths[*column] * if *rank == 0 { 2 } else { 3 } / 2
                };
                match of_kind(Kind::Name)
                    .enumerate()
                    .filter(|name| excess(name) > floor)
                    .max_by_key(excess)
                {
                    Some((_, column)) => widths[column] -= 1,
                    None => match of_kind(Kind::Extra).rfind(|column| widths[*column] != 0) {
                        Some(column) => widths[column] = 0,
                        None => break,
                    },
                }
            }
        }
        widths
    }

    pub fn write(&self, out: &mut dyn Write, screen: Screen) -> io::Result<()> {
        let widths = self.widths(screen.width);
        for (index, row) in self.rows.iter().enumerate() {
            let mut line = String::new();
            for ((cell, kind), width) in
                row.iter().zip(&self.kinds).zip(&widths).filter(|(_, width)| **width != 0)
            {
                let cell = fit(cell, *width);
                let padding = " ".repeat(width.saturating_sub(cell.width()));
                line.extend(if *kind == Kind::Name {
                    [GAP, &cell, &padding]
                } else {
                    [GAP, &padding, &cell]
                });
            }
            match line.trim_end() {
                "" if index == 0 => {}
                line if index == 0 => writeln!(out, "{}", screen.dim(line))?,
                line => writeln!(out, "{line}")?,
            }
        }
        Ok(())
    }
}
