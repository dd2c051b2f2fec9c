//! Tables of text that fit the screen.

use std::io::{self, Write};

use palpatine_profile::text::clean;
use serde::Serialize;
use unicode_width::UnicodeWidthStr;

use super::text::{Screen, escape_html, fit};

/// The cell for a figure that wasn't measured.
pub const MISSING: &str = "-";

/// What stands before each column.
const GAP: &str = "  ";
/// Names are shortened to this width before any [`Kind::Extra`] column is dropped.
const COMFORTABLE_NAME: usize = 32;
/// Once all those are gone, names are shortened to this. If that isn't enough, lines overflow.
const NARROWEST_NAME: usize = 16;

/// How a column is aligned, and how it gives way on a narrow screen.
#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    /// Right-aligned, and never shortened.
    Figure,
    /// A figure that is dropped, the rightmost first, when the screen is too narrow.
    Extra,
    /// Left-aligned, and shortened if need be.
    Name,
}

/// How many rows of a table text shows.
#[derive(Clone, Copy, PartialEq)]
pub enum RowLimit {
    /// However many there are.
    All,
    /// At most this many, from the top.
    First(usize),
}

impl RowLimit {
    /// The limit that `-n` gives, where 0 means all rows.
    pub fn of_flag(rows: usize) -> Self {
        if rows == 0 { Self::All } else { Self::First(rows) }
    }

    /// The most rows that may be shown.
    pub fn rows(self) -> usize {
        match self {
            Self::All => usize::MAX,
            Self::First(rows) => rows,
        }
    }
}

/// A table that is laid out when it is written. Its cells may hold any text: controls are escaped.
#[derive(Default)]
pub struct Grid {
    kinds: Vec<Kind>,
    titles: Vec<String>,
    rows: Vec<Vec<String>>,
}

/// A grid for the page's scripts to draw.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct GridJson {
    titles: Vec<String>,
    /// For each column, whether it has names rather than figures.
    are_names: Vec<bool>,
    rows: Vec<Vec<String>>,
}

impl From<Grid> for GridJson {
    fn from(Grid { kinds, titles, rows }: Grid) -> Self {
        Self { titles, are_names: kinds.iter().map(|kind| *kind == Kind::Name).collect(), rows }
    }
}

impl Grid {
    /// Adds a column on the right. If all titles are empty, no header is written.
    pub fn column(&mut self, kind: Kind, title: impl Into<String>) -> &mut Self {
        self.kinds.push(kind);
        self.titles.push(title.into());
        self
    }

    /// Adds a row. It may have fewer cells than there are columns.
    pub fn row(&mut self, cells: impl IntoIterator<Item = String>) {
        self.rows.push(cells.into_iter().collect());
    }

    /// Adds a column together with its cells, one for each of `items`. This builds a grid whose
    /// columns vary, in place of [`Grid::column`] and [`Grid::row`].
    pub fn filled_column<T>(
        &mut self,
        kind: Kind,
        title: &str,
        items: &[T],
        cell: impl Fn(&T) -> String,
    ) {
        self.column(kind, title);
        self.rows.resize(items.len(), Vec::new());
        for (row, item) in self.rows.iter_mut().zip(items) {
            row.push(cell(item));
        }
    }

    /// Writes the header and the rows, as narrow as the screen if the columns allow it.
    pub fn write(&self, out: &mut dyn Write, screen: Screen) -> io::Result<()> {
        let widths = self.widths(screen.width);
        let header = self.line(&self.titles, &widths);
        if !header.is_empty() {
            writeln!(out, "{}", screen.dim(&header))?;
        }
        for row in &self.rows {
            writeln!(out, "{}", self.line(row, &widths))?;
        }
        Ok(())
    }

    /// Writes it as an HTML table, with every column in full. Names have the class `name`.
    pub fn write_html(&self, out: &mut dyn Write) -> io::Result<()> {
        writeln!(out, "<table>")?;
        for (tag, cells) in
            [("th", &self.titles)].into_iter().chain(self.rows.iter().map(|row| ("td", row)))
        {
            write!(out, "<tr>")?;
            for (cell, kind) in cells.iter().zip(&self.kinds) {
                let class = if *kind == Kind::Name { " class=\"name\"" } else { "" };
                write!(out, "<{tag}{class}>{}</{tag}>", escape_html(cell))?;
            }
            writeln!(out, "</tr>")?;
        }
        writeln!(out, "</table>")
    }

    /// One row as text, without blanks at its end.
    fn line(&self, cells: &[String], widths: &[usize]) -> String {
        let mut line = String::new();
        for ((cell, kind), &width) in cells.iter().zip(&self.kinds).zip(widths) {
            if width == 0 {
                continue;
            }
            let cell = fit(cell, width);
            // `format!` pads by characters, but a character may take no column or two.
            let padding = " ".repeat(width.saturating_sub(cell.width()));
            match kind {
                Kind::Name => line.extend([GAP, &cell, &padding]),
                Kind::Figure | Kind::Extra => line.extend([GAP, &padding, &cell]),
            }
        }
        line.truncate(line.trim_end().len());
        line
    }

    /// Each column's width on a screen that is `available` wide. It is 0 for a dropped column.
    fn widths(&self, available: usize) -> Vec<usize> {
        let mut widths: Vec<usize> = (0..self.kinds.len()).map(|c| self.widest_cell(c)).collect();
        for floor in [COMFORTABLE_NAME, NARROWEST_NAME] {
            while line_width(&widths) > available {
                if let Some(column) = self.name_to_shorten(&widths, floor) {
                    widths[column] -= 1;
                } else if let Some(column) = self.columns(Kind::Extra).rfind(|c| widths[*c] != 0) {
                    widths[column] = 0;
                } else {
                    break;
                }
            }
        }
        widths
    }

    fn widest_cell(&self, column: usize) -> usize {
        let cells = self.rows.iter().chain([&self.titles]).filter_map(|row| row.get(column));
        cells.map(|cell| clean(cell).width()).max().unwrap_or(0)
    }

    /// The widest column of names, unless all are down to `floor`. The first names the row itself,
    /// so it keeps more room: the others count as half as wide again as they are.
    fn name_to_shorten(&self, widths: &[usize], floor: usize) -> Option<usize> {
        let first = self.columns(Kind::Name).next()?;
        let weighted = |column: &usize| {
            if *column == first { widths[*column] } else { widths[*column] * 3 / 2 }
        };
        self.columns(Kind::Name).filter(|column| weighted(column) > floor).max_by_key(weighted)
    }

    /// The indexes of the columns of one kind, from left to right.
    fn columns(&self, kind: Kind) -> impl DoubleEndedIterator<Item = usize> {
        (0..self.kinds.len()).filter(move |column| self.kinds[*column] == kind)
    }
}

/// The screen columns that a line takes, with the gaps.
fn line_width(widths: &[usize]) -> usize {
    widths.iter().filter(|width| **width != 0).map(|width| GAP.len() + width).sum()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_give_way_first_and_then_extra_columns() {
        let mut grid = Grid::default();
        grid.column(Kind::Figure, "self").column(Kind::Extra, "samples").column(Kind::Name, "name");
        grid.row(["1%".into(), "7".into(), "f".repeat(50)]);
        assert_eq!(grid.widths(80), [4, 7, 50]);
        assert_eq!(grid.widths(49), [4, 7, 32]);
        assert_eq!(grid.widths(48), [4, 0, 32]);
        assert_eq!(grid.widths(10), [4, 0, 16]);
    }
}
