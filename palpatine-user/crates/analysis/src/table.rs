//! Self and inclusive cost, grouped by code or by thread.

use std::cmp::Reverse;
use std::convert::Infallible;
use std::ops::AddAssign;
use std::str::FromStr;

use anyhow::Result;
use palpatine_profile::{Code, Line, NONE, Profile, Sample, Total};
use rustc_hash::FxHashMap;

use super::names;

const UNKNOWN: &str = "[unknown]";

#[derive(Clone, PartialEq)]
pub enum By {
    Function,
    Class,
    Template,
    Library,
    File,
    Line,
    Thread,
    Process,
    Label(String),
}

impl FromStr for By {
    type Err = Infallible;

    fn from_str(name: &str) -> Result<Self, Infallible> {
        let keys = [
            Self::Function,
            Self::Class,
            Self::Template,
            Self::Library,
            Self::File,
            Self::Line,
            Self::Thread,
            Self::Process,
        ];
        Ok(keys
            .into_iter()
            .find(|key| key.name().eq_ignore_ascii_case(name))
            .unwrap_or(Self::Label(name.to_owned())))
    }
}

impl By {
    pub fn name(&self) -> &str {
        match self {
            Self::Function => "function",
            Self::Class => "class",
            Self::Template => "template",
            Self::Library => "library",
            Self::File => "file",
            Self::Line => "line",
            Self::Thread => "thread",
            Self::Process => "process",
            Self::Label(name) => name,
        }
    }

    /// What tells rows of the same name apart.
    pub fn detail(&self) -> Option<&'static str> {
        match self {
            Self::Function => Some("library"),
            Self::Thread => Some("tid"),
            Self::Process => Some("pid"),
            Self::Line => Some("function"),
            Self::Class | Self::Template | Self::Library | Self::File | Self::Label(_) => None,
        }
    }

    /// Whether rows are parts of stacks. Otherwise they are sets of threads.
    pub fn is_code(&self) -> bool {
        !matches!(self, Self::Thread | Self::Process | Self::Label(_))
    }
}

/// Some samples of one event.
#[derive(Clone, Copy, Default, Debug, PartialEq)]
pub struct Cost {
    pub weight: u64,
    pub samples: u64,
    /// The sum of the samples' squared weights: the variance of `weight`.
    pub squares: f64,
}

impl Cost {
    pub fn of(sample: &Sample) -> Self {
        Self {
            weight: sample.weight,
            samples: sample.count,
            squares: (sample.weight as f64).powi(2) / sample.count.max(1) as f64,
        }
    }

    /// The standard error of [`Cost::share_of`].
    pub fn error_of(self, whole: Self) -> f64 {
        let share = self.share_of(whole);
        ((1.0 - share).powi(2) * self.squares
            + share * share * (whole.squares - self.squares).max(0.0))
        .sqrt()
            / whole.weight.max(1) as f64
    }

    pub fn share_of(self, whole: Self) -> f64 {
        self.weight as f64 / whole.weight.max(1) as f64
    }
}

impl AddAssign for Cost {
    fn add_assign(&mut self, other: Self) {
        self.weight = self.weight.saturating_add(other.weight);
        self.samples = self.samples.saturating_add(other.samples);
        self.squares += other.squares;
    }
}

#[derive(Default)]
pub struct Row {
    pub name: String,
    /// See [`By::detail`].
    pub detail: String,
    /// For each sampled event: with the row as the innermost call, and anywhere in the stack.
    pub own: Vec<Cost>,
    pub total: Vec<Cost>,
    /// For each counter, in a row of threads. Code gets none: an interval holds many functions.
    pub counters: Vec<Option<Total>>,
    /// For a function that had a probe.
    pub calls: Option<u64>,
}

pub struct Table {
    pub by: By,
    /// By falling self cost.
    pub rows: Vec<Row>,
}

/// Rows, and an index of them by name and detail.
struct Rows {
    rows: Vec<Row>,
    index: FxHashMap<(String, String), usize>,
    events: usize,
}

impl Rows {
    fn find(&mut self, key: (String, String)) -> usize {
        *self.index.entry(key).or_insert_with_key(|(name, detail)| {
            let none = vec![Cost::default(); self.events];
            let (name, detail) = (name.clone(), detail.clone());
            self.rows.push(Row { name, detail, own: none.clone(), total: none, ..Row::default() });
            self.rows.len() - 1
        })
    }
}

impl Table {
    pub fn new(profile: &Profile, by: &By) -> Result<Self> {
        if let By::Label(name) = by {
            let hint = |error| {
                anyhow::anyhow!(
                    "can't group by `{name}`: use function, class, template, library, file, line or a label; {error}"
                )
            };
            profile.require_label(name).map_err(hint)?;
        }
        let mut table = Self::of_samples(profile, by, &profile.data.samples);
        if *by == By::Function {
            table.add_calls(profile);
        }
        Ok(table)
    }

    fn add_calls(&mut self, profile: &Profile) {
        let Profile { meta, data, .. } = profile;
        for (event, column) in meta.counters.iter().zip(&data.columns) {
            let Some((name, library)) = event.probed() else { continue };
            // Debug information may give a function another name than its symbol's, without the compiler's suffix.
            let is_it = |row: &Row| {
                row.detail == library && (row.name == name || row.name == names::stable(name))
            };
            let at = self.rows.iter().position(is_it).unwrap_or_else(|| {
                let none = vec![Cost::default(); meta.events.len()];
                self.rows.push(Row {
                    name: name.into(),
                    detail: library.into(),
                    own: none.clone(),
                    total: none,
                    ..Row::default()
                });
                self.rows.len() - 1
            });
            let calls =
                (0..data.row_count()).map(|row| column.get(row).value).sum::<f64>().round() as u64;
            self.rows[at].calls = Some(self.rows[at].calls.unwrap_or(0).saturating_add(calls));
        }
    }

    /// How many rows make up 50%, 95% and 99% of the first event.
    pub fn concentration(&self) -> Vec<(f64, usize)> {
        let mut weights: Vec<f64> =
            self.rows.iter().filter_map(|row| Some(row.own.first()?.weight as f64)).collect();
        weights.sort_by(|a, b| b.total_cmp(a));
        let whole: f64 = weights.iter().sum();
        let needed = |share: f64| {
            weights
                .iter()
                .scan(0.0, |sum, weight| Some(std::mem::replace(sum, *sum + weight)))
                .take_while(|before| *before < share * whole)
                .count()
        };
        [0.5, 0.95, 0.99]
            .into_iter()
            .filter(|_| whole != 0.0)
            .map(|share| (share, needed(share)))
            .collect()
    }

    /// As [`Table::new`], for some of the profile's samples.
    pub fn of_samples<'a>(
        profile: &Profile,
        by: &By,
        samples: impl IntoIterator<Item = &'a Sample>,
    ) -> Self {
        let mut rows = Rows {
            rows: Vec::new(),
            index: FxHashMap::default(),
            events: profile.meta.events.len(),
        };
        if by.is_code() {
            add_code(&mut rows, &profile.code, by, samples);
        } else {
            add_threads(&mut rows, profile, by, samples);
        }
        let mut rows = rows.rows;
        let weights =
            |costs: &[Cost]| Reverse(costs.iter().map(|cost| cost.weight).collect::<Vec<_>>());
        rows.sort_by_cached_key(|row| {
            (weights(&row.own), weights(&row.total), row.name.clone(), row.detail.clone())
        });
        Self { by: by.clone(), rows }
    }

    pub fn sort_by_total(&mut self) {
        self.rows.sort_by_key(|row| Reverse(row.total.first().map(|cost| cost.weight)));
    }
}

fn code_key(code: &Code, by: &By, line: &Line) -> (String, String) {
    let library = Some(code.library_of(line.function)).filter(|name| !name.is_empty());
    let name = &code.names[line.function as usize];
    let file = code.sources.get(line.source as usize);
    let unplaced = || format!("[no lines in {}]", library.unwrap_or(UNKNOWN));
    match by {
        By::Library => (library.unwrap_or(UNKNOWN).to_owned(), String::new()),
        By::Class => (names::class(name).unwrap_or("[no class]").to_owned(), String::new()),
        By::Template => (names::template(name), String::new()),
        By::File => (file.cloned().unwrap_or_else(unplaced), String::new()),
        By::Line => {
            (file.map_or_else(unplaced, |file| format!("{file}:{}", line.number)), name.clone())
        }
        _ => (name.clone(), library.unwrap_or_default().to_owned()),
    }
}

/// Sums samples by stack and event.
pub fn by_stack<'a>(samples: impl IntoIterator<Item = &'a Sample>) -> FxHashMap<(u32, u32), Cost> {
    let mut stacks: FxHashMap<(u32, u32), Cost> = FxHashMap::default();
    samples.into_iter().for_each(|sample| {
        *stacks.entry((sample.stack, sample.event)).or_default() += Cost::of(sample)
    });
    stacks
}

fn add_code<'a>(
    rows: &mut Rows,
    code: &Code,
    by: &By,
    samples: impl IntoIterator<Item = &'a Sample>,
) {
    // The rows of each frame's lines.
    let mut frames: Vec<Vec<usize>> = vec![Vec::new(); code.frames.len()];
    // The last stack that each row was charged for, so that recursion counts once.
    let mut charged: Vec<usize> = Vec::new();
    for (turn, ((stack, event), cost)) in (1..).zip(by_stack(samples)) {
        let mut innermost = true;
        for frame in code.stack(stack) {
            let known = &mut frames[frame as usize];
            if known.is_empty() {
                known.extend(
                    code.lines[frame as usize]
                        .iter()
                        .map(|line| rows.find(code_key(code, by, line))),
                );
                charged.resize(rows.rows.len(), 0);
            }
            for index in known.iter() {
                let row = &mut rows.rows[*index];
                if std::mem::take(&mut innermost) {
                    row.own[event as usize] += cost;
                }
                if std::mem::replace(&mut charged[*index], turn) != turn {
                    row.total[event as usize] += cost;
                }
            }
        }
    }
}

fn add_threads<'a>(
    rows: &mut Rows,
    profile: &Profile,
    by: &By,
    samples: impl IntoIterator<Item = &'a Sample>,
) {
    let label = |thread, name: &str| profile.label(thread, name).map(|value| value.into_owned());
    let mut known: Vec<Option<usize>> = vec![None; profile.threads.len()];
    let mut row_of = |rows: &mut Rows, thread: u32| {
        *known[thread as usize].get_or_insert_with(|| {
            let detail = by.detail().and_then(|name| label(thread, name));
            rows.find((
                label(thread, by.name()).unwrap_or("[none]".into()),
                detail.unwrap_or_default(),
            ))
        })
    };
    for sample in samples {
        let index = row_of(rows, sample.thread);
        rows.rows[index].own[sample.event as usize] += Cost::of(sample);
        rows.rows[index].total[sample.event as usize] += Cost::of(sample);
    }
    // A counter that was read for the whole target can't be split.
    let data = &profile.data;
    let shared = data.totals((0..data.row_count()).filter(|row| data.owner(*row).1 == NONE));
    let start: Vec<_> = shared.iter().map(|total| total.is_empty().then(Total::default)).collect();
    rows.rows.iter_mut().for_each(|row| row.counters.clone_from(&start));
    for at in (0..data.row_count()).filter(|row| data.owner(*row).1 != NONE) {
        let index = row_of(rows, data.owner(at).1);
        let counters = &mut rows.rows[index].counters;
        if counters.is_empty() {
            counters.clone_from(&start);
        }
        for (total, column) in counters.iter_mut().zip(&data.columns) {
            total.iter_mut().for_each(|total| *total += column.get(at));
        }
    }
}
