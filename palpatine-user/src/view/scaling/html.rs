//! A comparison of runs as a page with two plots. It has no script, and needs no network.

use std::io::{self, Write};

use palpatine_analysis::scaling::Run;
use palpatine_profile::units::{percent, significant};

use super::View;
use crate::view::grid::RowLimit;
use crate::view::text::escape_html;

const STYLE: &str = include_str!("scaling.css");
/// The size of a plot, and the room around its axes.
const WIDTH: f64 = 520.0;
const HEIGHT: f64 = 320.0;
const LEFT: f64 = 52.0;
const RIGHT: f64 = 28.0;
const TOP: f64 = 24.0;
const BOTTOM: f64 = 44.0;
/// Up to this many runs have their figures written beside their points.
const MOST_LABELLED: usize = 8;

/// One figure over the runs, beside what perfect scaling would give.
struct Plot<'a> {
    title: &'a str,
    measured: &'a dyn Fn(&Run) -> f64,
    ideal: &'a dyn Fn(&Run) -> f64,
    /// The values that get a line across, from the bottom to the top of the plot.
    ticks: Vec<f64>,
    /// Makes equal steps on the axis of the ticks.
    scale: fn(f64) -> f64,
    words: fn(f64) -> String,
}

impl View<'_> {
    pub fn html(&self, out: &mut dyn Write, limit: RowLimit) -> io::Result<()> {
        let scaling = self.scaling;
        let title = escape_html(&self.title());
        writeln!(out, "<!doctype html>\n<html lang=\"en\">\n<meta charset=\"utf-8\">")?;
        writeln!(out, "<meta name=\"viewport\" content=\"width=device-width, initial-scale=1\">")?;
        writeln!(out, "<title>{title}</title>\n<style>{STYLE}</style>\n<h1>{title}</h1>\n<main>")?;

        let speedups = || {
            scaling.runs.iter().flat_map(|run| [scaling.speedup(run), scaling.ideal_speedup(run)])
        };
        let lowest = speedups().fold(1.0, f64::min).log2().floor() as i32;
        let highest = speedups().fold(2.0, f64::max).log2().ceil() as i32;
        let speedup = Plot {
            title: "Speed-up",
            measured: &|run| scaling.speedup(run),
            ideal: &|run| scaling.ideal_speedup(run),
            ticks: (lowest..=highest).map(|power| 2f64.powi(power)).collect(),
            scale: f64::log2,
            words: significant,
        };
        let top = scaling.runs.iter().map(|run| scaling.efficiency(run)).fold(1.0, f64::max);
        let tick = (top - 0.25).ceil() / 4.0;
        let efficiency = Plot {
            title: "Efficiency",
            measured: &|run| scaling.efficiency(run),
            ideal: &|_| 1.0,
            ticks: (0..=(top / tick).ceil() as u32).map(|index| f64::from(index) * tick).collect(),
            scale: |value| value,
            words: percent,
        };
        self.plot(out, &speedup)?;
        self.plot(out, &efficiency)?;

        writeln!(out, "<section class=\"wide\"><h2>Runs</h2>")?;
        self.runs_grid().write_html(out)?;
        for note in self.notes() {
            writeln!(out, "<p>{}</p>", escape_html(&note))?;
        }
        writeln!(out, "</section>\n<section class=\"wide\"><h2>What stops scaling</h2>")?;
        match self.functions_grid(limit) {
            Some(grid) => grid.write_html(out)?,
            None => writeln!(out, "<p>No function stops scaling.</p>")?,
        }
        writeln!(out, "</section>\n</main>\n</html>")
    }

    /// The workers are on a logarithmic axis, since their counts mostly double.
    fn plot(&self, out: &mut dyn Write, plot: &Plot) -> io::Result<()> {
        let Plot { title, ticks, scale, words, .. } = plot;
        let runs = &self.scaling.runs;
        let between = |value: f64, low: f64, high: f64| (value - low) / (high - low);
        let workers = |run: &Run| (run.workers as f64).log2();
        let x = |run: &Run| {
            LEFT + (WIDTH - LEFT - RIGHT)
                * between(workers(run), workers(&runs[0]), workers(&runs[runs.len() - 1]))
        };
        let y = |value: f64| {
            HEIGHT
                - BOTTOM
                - (HEIGHT - TOP - BOTTOM)
                    * between(scale(value), scale(ticks[0]), scale(ticks[ticks.len() - 1]))
        };

        writeln!(
            out,
            "<section><h2>{title} <small>The dashed line is perfect scaling.</small></h2>"
        )?;
        writeln!(
            out,
            "<svg viewBox=\"0 0 {WIDTH} {HEIGHT}\" role=\"img\" aria-label=\"{title} by {}s\">",
            self.worker()
        )?;
        for tick in ticks {
            let y = y(*tick);
            writeln!(out, "<path class=\"grid\" d=\"M{LEFT} {y:.1}H{}\"/>", WIDTH - RIGHT)?;
            writeln!(
                out,
                "<text class=\"left\" x=\"{}\" y=\"{y:.1}\">{}</text>",
                LEFT - 8.0,
                words(*tick)
            )?;
        }
        for (class, figure) in [("ideal", plot.ideal), ("measured", plot.measured)] {
            let points: Vec<String> =
                runs.iter().map(|run| format!("{:.1},{:.1}", x(run), y(figure(run)))).collect();
            writeln!(out, "<polyline class=\"{class}\" points=\"{}\"/>", points.join(" "))?;
        }
        for (index, run) in runs.iter().enumerate() {
            let value = (plot.measured)(run);
            let [x, y] = [x(run), y(value)];
            let name = escape_html(&run.name);
            writeln!(
                out,
                "<circle cx=\"{x:.1}\" cy=\"{y:.1}\" r=\"4\"><title>{name}: {}</title></circle>",
                words(value)
            )?;
            writeln!(
                out,
                "<text x=\"{x:.1}\" y=\"{}\">{}</text>",
                HEIGHT - BOTTOM + 16.0,
                run.workers
            )?;
            if index != 0 && runs.len() <= MOST_LABELLED {
                writeln!(
                    out,
                    "<text class=\"value\" x=\"{x:.1}\" y=\"{:.1}\">{}</text>",
                    y - 12.0,
                    words(value)
                )?;
            }
        }
        let middle = (LEFT + WIDTH - RIGHT) / 2.0;
        writeln!(
            out,
            "<text x=\"{middle}\" y=\"{}\">{}s</text>\n</svg></section>",
            HEIGHT - 10.0,
            self.worker()
        )
    }
}
