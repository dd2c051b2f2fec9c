//! A program's time steps, as `phases` lists them and `report` sums them up.

use std::io::{self, Write};

use palpatine_analysis::steps::{Cause, Growth, Iterations, Method, SlowStep};
use palpatine_analysis::written::WrittenNames;
use palpatine_profile::Profile;
use palpatine_profile::units::{duration, grouped, percent, significant};
use serde::Serialize;

use super::grid::{Grid, Kind};
use super::insights::Insights;
use super::quantities::seconds;
use super::text::{Screen, file_name, wrap};

/// The iterations of one loop. Lengths are in wall time.
#[derive(Serialize)]
pub struct IterationsJson<'a> {
    /// The one function that the loop calls, or else the one that holds it, or a region's path.
    function: &'a str,
    /// The same as its author wrote it.
    display_name: &'a str,
    /// How many iterations there were, with the estimated ones.
    count: u64,
    /// How many of them weren't counted, such as those before the breakpoint was set.
    estimated: u64,
    /// `breakpoint`, `region` or `periodicity`.
    method: &'static str,
    median_s: f64,
    p95_s: f64,
    mean_s: f64,
    /// The typical step at the start.
    first_s: f64,
    /// The typical step at the end.
    last_s: f64,
    /// When the first iteration began.
    start_s: f64,
    /// When the last one ended.
    end_s: f64,
    /// Its share of its thread's time.
    share: f64,
    /// Whether it is inside the main loop.
    nested: bool,
    /// How many processes run it side by side. The figures are those of one.
    processes: usize,
    /// Where the loop is, or null unless a breakpoint counted it.
    #[serde(rename = "loop")]
    place: Option<LoopJson<'a>>,
    /// Only of the main loop: the slowest of the steps that take 1.3 times as long as those around them.
    slowest: Vec<SlowStepJson<'a>>,
    /// The function that makes the steps slower and slower, or null.
    growing: Option<&'a str>,
}

#[derive(Serialize)]
struct LoopJson<'a> {
    function: &'a str,
    file: Option<&'a str>,
    line: Option<u32>,
}

#[derive(Serialize)]
struct SlowStepJson<'a> {
    /// It counts from 1.
    step: u64,
    start_s: f64,
    duration_s: f64,
    /// The function that it ran, or ran for longer, or null.
    function: Option<&'a str>,
    /// What it did differently, in words, or an empty string.
    cause: String,
}

/// The main loop first.
pub fn json(insights: &Insights) -> Vec<IterationsJson<'_>> {
    let names = &insights.names;
    let entries = insights.iterations.iter().map(|steps| IterationsJson {
        function: &steps.function,
        display_name: names.of(&steps.function),
        count: steps.count,
        estimated: steps.estimated,
        method: match steps.method {
            Method::Breakpoint => "breakpoint",
            Method::Region => "region",
            Method::Periodicity => "periodicity",
        },
        median_s: steps.median / 1e9,
        p95_s: steps.p95 / 1e9,
        mean_s: steps.mean / 1e9,
        first_s: steps.first / 1e9,
        last_s: steps.last / 1e9,
        start_s: seconds(steps.span.start),
        end_s: seconds(steps.span.end),
        share: steps.share,
        nested: steps.is_nested,
        processes: steps.processes,
        place: steps.place.as_ref().map(|place| LoopJson {
            function: &place.function,
            file: place.file.as_deref(),
            line: place.line,
        }),
        slowest: steps.slowest.iter().map(|step| SlowStepJson::new(step, names)).collect(),
        growing: steps.growth.as_ref().map(|growth| growth.function.as_str()),
    });
    entries.collect()
}

impl<'a> SlowStepJson<'a> {
    fn new(step: &'a SlowStep, names: &WrittenNames) -> Self {
        Self {
            step: step.number,
            start_s: seconds(step.start),
            duration_s: step.length / 1e9,
            function: if let Cause::Function(growth) = &step.cause {
                Some(&growth.function)
            } else {
                None
            },
            cause: cause_text(&step.cause, names),
        }
    }
}

fn cause_text(cause: &Cause, names: &WrittenNames) -> String {
    match cause {
        Cause::Function(Growth { function, before, after }) => {
            format!("{} more in {}", duration(after - before), names.of(function))
        }
        Cause::OffCpu => "blocked, or without a CPU".into(),
        Cause::Unknown => String::new(),
    }
}

/// The step's function, with the place of its loop.
fn title(steps: &Iterations, names: &WrittenNames) -> String {
    let name = names.of(&steps.function);
    match &steps.place {
        Some(place) => match place.file.as_deref().zip(place.line) {
            Some((file, line)) => format!("{name} (loop at {}:{line})", file_name(file)),
            None if place.function != steps.function => {
                format!("{name} (loop in {})", names.of(&place.function))
            }
            None => name.into(),
        },
        None if steps.method == Method::Region => format!("region {name}"),
        None => name.into(),
    }
}

/// Writes one line about the main loop, or nothing if there is none.
pub fn line(out: &mut dyn Write, insights: &Insights, screen: Screen) -> io::Result<()> {
    let Some(main) = insights.iterations.first() else { return Ok(()) };
    let estimated = match main.estimated {
        _ if main.method == Method::Periodicity => " (from periodicity)".into(),
        0 => String::new(),
        some => format!(" ({} estimated)", grouped(some)),
    };
    let mut line = format!(
        "Steps: {}{estimated} of {}, median {}, 95% within {}",
        grouped(main.count),
        title(main, &insights.names),
        duration(main.median),
        duration(main.p95)
    );
    if main.growth.is_some() {
        line += &format!(", slowing from {} to {}", duration(main.first), duration(main.last));
    }
    writeln!(out, "  {}", wrap(&line, 2, screen.width))
}

/// Writes an empty line, the table of loops and the slowest steps. Without a main loop it only says
/// why none was counted, if there is a reason.
pub fn text(
    out: &mut dyn Write,
    profile: &Profile,
    insights: &Insights,
    screen: Screen,
) -> io::Result<()> {
    let Insights { names, iterations, .. } = insights;
    let refusal = &profile.accounts.uncounted_steps;
    let Some(main) = iterations.first() else {
        if !refusal.is_empty() {
            let note = format!(
                "No time steps were counted: {refusal}. The samples show no periodicity either."
            );
            writeln!(out, "\n{}", screen.dim(&wrap(&note, 0, screen.width)))?;
        }
        return Ok(());
    };
    writeln!(out, "\n{}", screen.bold("Time steps"))?;
    let mut grid = Grid::default();
    grid.filled_column(Kind::Figure, "count", iterations, |steps| grouped(steps.count));
    grid.filled_column(Kind::Figure, "median", iterations, |steps| duration(steps.median));
    grid.filled_column(Kind::Figure, "p95", iterations, |steps| duration(steps.p95));
    grid.filled_column(Kind::Extra, "first", iterations, |steps| duration(steps.first));
    grid.filled_column(Kind::Extra, "last", iterations, |steps| duration(steps.last));
    grid.filled_column(Kind::Extra, "share", iterations, |steps| percent(steps.share));
    if iterations.len() > 1 {
        grid.filled_column(Kind::Extra, "a step", iterations, |steps| {
            if steps.is_nested {
                significant(steps.count as f64 / main.count as f64)
            } else {
                String::new()
            }
        });
    }
    grid.filled_column(Kind::Name, "iteration", iterations, |steps| title(steps, names));
    grid.write(out, screen)?;
    writeln!(
        out,
        "  {}",
        screen.dim(&wrap(&remarks(main, iterations, refusal, names), 2, screen.width))
    )?;

    if !main.slowest.is_empty() {
        let mut grid = Grid::default();
        grid.filled_column(Kind::Figure, "slowest", &main.slowest, |step| {
            format!("step {}", grouped(step.number))
        });
        grid.filled_column(Kind::Figure, "from s", &main.slowest, |step| {
            format!("{:.3}", seconds(step.start))
        });
        grid.filled_column(Kind::Figure, "took", &main.slowest, |step| duration(step.length));
        grid.filled_column(Kind::Name, "unlike the others", &main.slowest, |step| {
            cause_text(&step.cause, names)
        });
        writeln!(out)?;
        grid.write(out, screen)?;
    }
    Ok(())
}

/// How the steps were found, and how far the figures can be trusted.
fn remarks(main: &Iterations, all: &[Iterations], refusal: &str, names: &WrittenNames) -> String {
    let mut sentences = vec![match (main.method, main.estimated) {
        (Method::Breakpoint, 0) => "A breakpoint counted every step.".into(),
        (Method::Breakpoint, estimated) => format!(
            "A breakpoint counted {} steps, and {} that it didn't watch {} estimated.",
            grouped(main.count.saturating_sub(estimated)),
            grouped(estimated),
            if estimated == 1 { "is" } else { "are" }
        ),
        (Method::Region, _) => {
            "The steps are the region's visits, and are timed in runs of some intervals.".into()
        }
        (Method::Periodicity, _) => format!(
            "No breakpoint could count them ({refusal}), so they are estimated from the periodicity of the samples."
        ),
    }];
    for inner in all.iter().filter(|inner| inner.is_nested && inner.estimated > inner.count / 100) {
        let share = percent(inner.estimated as f64 / inner.count as f64);
        sentences
            .push(format!("Of the count of {}, {share} is estimated.", names.of(&inner.function)));
    }
    if main.processes > 1 {
        sentences.push(format!("The figures are those of one of {} processes.", main.processes));
    }
    if let Some(growth) = &main.growth {
        sentences
            .push(format!("The steps get slower because {} grows.", names.of(&growth.function)));
    }
    sentences.join(" ")
}
