//! Reads folded stacks, and passes over the remarks that people and scripts put around them.

use std::io::BufRead;
use std::ops::RangeInclusive;

use anyhow::Result;
use palpatine_profile::{Profile, Sample, StackId};

use super::KERNEL_SUFFIX;
use crate::builder::{Builder, Call, Completeness, KERNEL, RawSample, Task};
use crate::passed_over::PassedOver;

/// A common divisor of all weights is taken for the sampling period from this size on. A smaller
/// one may be chance.
const SMALLEST_PERIOD: u64 = 1000;
/// The share of the total that rounding weights to whole numbers may move.
const MOST_ROUNDING: f64 = 1e-3;
/// What fractional weights are multiplied by, with the unit that they then have. The first that is
/// fine enough is taken.
const SCALES: [(f64, &str); 3] = [(1.0, "count"), (1e3, "thousandths"), (1e9, "billionths")];

/// A line with a stack.
struct Entry<'a> {
    /// Names between semicolons, outermost first.
    stack: &'a str,
    /// Some tools write fractions.
    weight: f64,
}

impl<'a> Entry<'a> {
    /// `None` unless the line is a stack and a weight. Names may hold spaces, so the weight is the
    /// last word.
    fn parse(line: &'a str) -> Option<Self> {
        let before_remark =
            line.split_once(" # ").and_then(|(before, _)| Self::parse_whole(before));
        before_remark.or_else(|| Self::parse_whole(line))
    }

    fn parse_whole(line: &'a str) -> Option<Self> {
        let (stack, weight) = line.trim_end().rsplit_once([' ', '\t'])?;
        let stack = stack.trim();
        let weight: f64 = weight.parse().ok()?;
        let is_total = ["Total", "TOTAL", "Sum"].contains(&stack);
        let is_caption = is_total || (!stack.contains(';') && stack.ends_with([':', '=']));
        let is_stack = !stack.is_empty() && !is_caption && !is_comment(line);
        (is_stack && weight.is_finite() && weight >= 0.0).then_some(Self { stack, weight })
    }

    /// Whether it is more likely a row of a table, which also ends in a number.
    fn is_row_of_numbers(&self) -> bool {
        self.stack.starts_with(|c: char| c.is_ascii_digit())
            && !self.stack.contains(char::is_alphabetic)
    }

    /// Whether it has a caller and a leaf with a name, as neither prose nor a table's row has.
    fn has_calls(&self) -> bool {
        self.stack.rsplit_once(';').is_some_and(|(_, leaf)| leaf.contains(char::is_alphabetic))
    }

    /// Whether it may be a sentence that happens to end in a number, or a stack that was commented out.
    fn is_like_prose(&self) -> bool {
        let is_of_code = |c: char| ";()<>[]_`".contains(c);
        self.stack.starts_with('#')
            || (self.stack.contains(' ') && !self.stack.contains(is_of_code))
    }

    /// Whether another number comes before the weight.
    fn has_two_weights(&self) -> bool {
        self.stack.rsplit_once(' ').is_some_and(|(_, last)| last.parse::<f64>().is_ok())
    }
}

/// A name may start with a comment's mark too, as `//anon` does, but then no space follows it.
fn is_comment(line: &str) -> bool {
    let line = line.trim_start();
    let text = line.trim_start_matches(['#', '/']);
    let has_mark = line.starts_with('#') || line.starts_with("//");
    has_mark && (text.starts_with([' ', '\t']) || !text.contains(';'))
}

/// Whether the file starts with stacks and has little else, or has enough that can only be stacks.
pub fn recognises(lines: &[&str]) -> bool {
    // The last line may be cut off, so it counts only if it is the only one.
    let whole_lines = &lines[..lines.len().saturating_sub(1).max(1)];
    let entries: Vec<Option<Entry>> = (whole_lines.iter())
        .filter(|line| !line.trim().is_empty() && !is_comment(line))
        .map(|line| Entry::parse(line))
        .collect();
    let is_stack = |entry: &Option<Entry>| entry.as_ref().is_some_and(|e| !e.is_row_of_numbers());
    let is_plain = entries.iter().take(3).all(is_stack)
        && 2 * entries.iter().flatten().count() > entries.len();
    let with_calls = lines.iter().filter_map(|line| Entry::parse(line)).filter(Entry::has_calls);
    is_plain || 10 * with_calls.count() > entries.len()
}

/// Loads folded stacks. The format doesn't say whether a stack starts with its process, so that is
/// a frame like any other.
pub fn read(input: &mut dyn BufRead) -> Result<Profile> {
    let mut reader = Reader::default();
    for (number, bytes) in (1..).zip(input.split(b'\n')) {
        let bytes = bytes?;
        let line = String::from_utf8_lossy(&bytes);
        match Entry::parse(&line) {
            Some(entry) => reader.add(number, &entry),
            None if line.trim().is_empty() => {}
            None => reader.remarks.add(number, &line),
        }
    }
    Ok(reader.finish())
}

/// The entries so far, and what is doubtful about them.
#[derive(Default)]
struct Reader {
    builder: Builder,
    weights: Vec<(StackId, f64)>,
    remarks: PassedOver,
    /// The number of the first line that [is like prose](Entry::is_like_prose).
    first_like_prose: Option<u64>,
    with_calls: usize,
    with_two_weights: usize,
}

impl Reader {
    fn add(&mut self, line: u64, entry: &Entry) {
        let builder = &mut self.builder;
        let mut frames = Vec::new();
        for name in entry.stack.split(';') {
            let in_kernel = name.strip_suffix(KERNEL_SUFFIX);
            let binary = in_kernel.and_then(|_| builder.binary(KERNEL));
            frames.push(builder.frame(binary, 0, &[Call::named(in_kernel.unwrap_or(name))]));
        }
        self.weights.push((builder.stack(Completeness::Complete, frames), entry.weight));
        if entry.is_like_prose() {
            self.first_like_prose.get_or_insert(line);
        }
        self.with_calls += usize::from(entry.has_calls());
        self.with_two_weights += usize::from(entry.has_two_weights());
    }

    fn finish(mut self) -> Profile {
        let warnings = self.warnings();
        let event = self.builder.event("samples");
        let thread = self.builder.thread(Task::default());
        let (scale, unit) = scale_for(&self.weights);
        for (stack, stated) in self.weights {
            let weight = (stated * scale).round() as u64;
            let count = (stated.round() as u64).max(1);
            if weight != 0 {
                let attributes = None;
                let sample =
                    RawSample { time: None, thread, attributes, stack, event, count, weight };
                self.builder.sample(sample);
            }
        }
        let profile = self.builder.profile();
        profile.meta.events[event.index()].unit = unit.into();
        if scale == 1.0 {
            infer_counts(&mut profile.data.samples);
        } else {
            profile.meta.notes.push(format!("the weights have fractions, and are shown in {unit}"));
        }
        profile.warnings = warnings;
        self.builder.finish("folded stacks")
    }

    fn warnings(&self) -> Vec<String> {
        let mut warnings = Vec::from_iter(self.remarks.warning("line", "without a folded stack"));
        if self.with_two_weights == self.weights.len() && self.with_calls > 1 {
            warnings.push(
                "each line ends in two numbers, as in a difference, and only the last is taken for \
                 a weight; give the two original files to `palpatine diff`"
                    .into(),
            );
        } else if let Some(line) = self.first_like_prose.filter(|_| self.with_calls != 0) {
            warnings.push(format!(
                "line {line} is read as a stack; if it is a remark, start it with `# `"
            ));
        }
        warnings
    }
}

/// The least factor with which the weights survive being rounded.
fn scale_for(weights: &[(StackId, f64)]) -> (f64, &'static str) {
    let total: f64 = weights.iter().map(|(_, weight)| weight).sum();
    let is_fine_enough = |(scale, _): &(f64, &str)| {
        let scaled = weights.iter().map(|(_, weight)| weight * scale);
        let moved: f64 = scaled.map(|weight| (weight - weight.round()).abs()).sum();
        moved <= MOST_ROUNDING * total * scale
    };
    SCALES.into_iter().find(is_fine_enough).unwrap_or(SCALES[SCALES.len() - 1])
}

/// Corrects the sample counts, on which error bars rest, if the weights are in another unit. Such
/// weights, nanoseconds for instance, are all multiples of the sampling period.
fn infer_counts(samples: &mut [Sample]) {
    let divisor = samples.iter().map(|sample| sample.weight).fold(0, greatest_common_divisor);
    let exact = Some(divisor).filter(|divisor| *divisor >= SMALLEST_PERIOD && samples.len() > 1);
    let Some(period) = exact.or_else(|| varying_period(samples)) else { return };
    for sample in samples {
        sample.count = sample.weight.saturating_add(period / 2) / period;
    }
}

/// The weight of the lightest stack, if that looks like one sample of a clock whose period varies a
/// little, as palpatine's does: the weights are nanoseconds, and the light ones nearly multiples of it.
fn varying_period(samples: &[Sample]) -> Option<u64> {
    const PERIODS_NS: RangeInclusive<u64> = 50_000..=200_000_000;
    const LEAST_TOTAL_NS: f64 = 5e7;
    const MOST_VARIATION: f64 = 0.15;
    let lightest = samples.iter().map(|sample| sample.weight).min()?;
    let ratios = samples.iter().map(|sample| sample.weight as f64 / lightest as f64);
    let is_multiple = |ratio: f64| (ratio / ratio.round() - 1.0).abs() <= MOST_VARIATION;
    let total = ratios.clone().sum::<f64>() * lightest as f64;
    let has_many = total >= LEAST_TOTAL_NS.max(20.0 * lightest as f64);
    (PERIODS_NS.contains(&lightest) && has_many && ratios.into_iter().all(is_multiple))
        .then_some(lightest)
}

fn greatest_common_divisor(a: u64, b: u64) -> u64 {
    if b == 0 { a } else { greatest_common_divisor(b, a % b) }
}
