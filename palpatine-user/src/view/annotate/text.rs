//! An annotation for people: for each function a heading, and a listing of its hot parts.

use std::io::{self, Write};

use palpatine_analysis::instructions::{
    AccessNote, Annotated, Instruction, Loop, Pattern, vectorization,
};
use palpatine_analysis::summary::Summary;
use palpatine_analysis::table::Cost;
use palpatine_analysis::written::WrittenNames;
use palpatine_profile::units::{grouped, percent};
use palpatine_profile::{EventId, IdVec};

use super::sources::SourceFiles;
use super::view::{View, hot_loops};
use crate::view::text::{Screen, clip, file_name, wrap};

/// A function or a hot loop of up to this many instructions is always listed whole.
const SHORT_FUNCTION: usize = 60;
const SHORT_LOOP: usize = 120;
/// Elsewhere an instruction is listed if it has this share of the function's samples of any event,
/// or is within [`CONTEXT`] instructions of one that has.
const WARM_SHARE: f64 = 0.005;
const CONTEXT: usize = 3;
/// An instruction with this share of the first event is in bold.
const HOT_SHARE: f64 = 0.05;
/// The heading leaves out a class of instructions that has less than this share.
const MIN_CLASS_SHARE: f64 = 0.01;

/// An event's column is as wide as its name, within these limits, and has a gap before it.
const MIN_COLUMN: usize = 6;
const MAX_COLUMN: usize = 16;
const GAP: usize = 2;
const ADDRESS_WIDTH: usize = 10;
/// The note on an access starts this far after its instruction does, if there is room.
const TEXT_WIDTH: usize = 32;

const FOOTNOTE: &str = "Shares are of each function's own samples. A sample usually lands on the \
    instruction after the slow one (skid). The mix allows for that; it and the vectorization are \
    estimates from samples, not counts.";

/// Which instructions text lists.
#[derive(Clone, Copy, PartialEq)]
pub enum Extent {
    /// Those that have samples, with their surroundings.
    HotParts,
    /// The cold ones too, as `--full` asks.
    Full,
}

impl<'a> View<'a> {
    /// Writes each function in turn, and a footnote on how to read the shares.
    pub fn text(&self, out: &mut dyn Write, extent: Extent, screen: Screen) -> io::Result<()> {
        let whole = Summary::new(self.profile).events;
        let mut files = SourceFiles::default();
        for function in self.functions {
            self.heading(out, function, whole[EventId::FIRST], screen)?;
            Listing::new(self, function, screen).write(out, extent, &mut files)?;
            writeln!(out)?;
        }
        writeln!(out, "{}", screen.dim(&wrap(FOOTNOTE, 0, screen.width)))
    }

    /// Writes a function's share of `whole`, its mix of instructions and its hot loops.
    fn heading(
        &self,
        out: &mut dyn Write,
        function: &Annotated,
        whole: Cost,
        screen: Screen,
    ) -> io::Result<()> {
        let code = &self.profile.code;
        let cost = function.self_cost[EventId::FIRST];
        let title = format!(
            "{} in {}: {} of {}, {} samples",
            WrittenNames::new(code).of(&code.names[function.function]),
            code.library_of(function.function),
            percent(cost.share_of(whole)),
            self.profile.meta.events[0].name,
            grouped(cost.samples)
        );
        writeln!(out, "{}", screen.heading(&title))?;

        let classes = function.mix().into_iter().filter(|part| part.share >= MIN_CLASS_SHARE);
        let mix: Vec<String> = classes
            .map(|part| format!("{} {:.0}%", part.class.name(), 100.0 * part.share))
            .collect();
        let mut lines = vec![format!("Mix: {}", mix.join(", "))];
        if let Some(share) = vectorization([function]) {
            lines.push(format!("Vectorization: about {:.0}% (estimate)", 100.0 * share));
        }
        lines.extend(hot_loops(function).map(|hot_loop| self.loop_summary(function, hot_loop)));
        for line in lines {
            writeln!(out, "{}", wrap(&line, 0, screen.width))?;
        }
        Ok(())
    }

    /// A loop's extent and share, with the source line of its hottest instruction.
    fn loop_summary(&self, function: &Annotated, hot_loop: &Loop) -> String {
        let body = &function.instructions[hot_loop.body.clone()];
        let hottest = body.iter().max_by(|a, b| a.weight().total_cmp(&b.weight()));
        let place = match hottest.and_then(|instruction| self.place(instruction)) {
            Some(place) => format!(" ({place})"),
            None => String::new(),
        };
        format!(
            "Hot loop: {:#x} to {:#x}{place}, {} instructions, {}",
            body[0].address,
            body[body.len() - 1].address,
            body.len(),
            percent(function.share(hot_loop.weight))
        )
    }

    /// Where an instruction is in the source, as in `dgemm.c:31`.
    fn place(&self, instruction: &Instruction) -> Option<String> {
        Some(format!("{}:{}", file_name(self.file(instruction)?), instruction.line))
    }
}

/// One function's instructions between their source lines, with a bracket beside each hot loop.
struct Listing<'v, 'a> {
    view: &'v View<'a>,
    function: &'v Annotated,
    loops: Vec<&'v Loop>,
    /// Each event's column, with its gap.
    widths: IdVec<EventId, usize>,
    screen: Screen,
}

impl<'v, 'a> Listing<'v, 'a> {
    fn new(view: &'v View<'a>, function: &'v Annotated, screen: Screen) -> Self {
        let names = view.profile.meta.events.iter().map(|event| event.name.chars().count());
        let widths = names.map(|length| GAP + length.clamp(MIN_COLUMN, MAX_COLUMN)).collect();
        Self { view, function, loops: hot_loops(function).collect(), widths, screen }
    }

    /// Writes the listing. A source line is repeated whenever the code returns to it or resumes after
    /// a gap, since an optimizer interleaves the instructions of several lines.
    fn write(
        &self,
        out: &mut dyn Write,
        extent: Extent,
        files: &mut SourceFiles<'a>,
    ) -> io::Result<()> {
        writeln!(out, "\n{}", self.screen.dim(&self.header()))?;
        let mut last_place = None;
        let mut is_skipping = false;
        for (at, instruction) in self.function.instructions.iter().enumerate() {
            if extent == Extent::HotParts && !self.is_in_hot_part(at) {
                if !is_skipping {
                    writeln!(out, "{}", self.screen.dim(&format!("{}   …", self.margin())))?;
                }
                is_skipping = true;
                continue;
            }
            let place = self.view.place(instruction);
            if (is_skipping || place != last_place)
                && let Some(place) = &place
                && let Some(file) = self.view.file(instruction)
            {
                let text = files.line(file, instruction.line).unwrap_or_default();
                writeln!(out, "{}", self.source_line(at, place, text))?;
            }
            writeln!(out, "{}", self.instruction_line(at))?;
            last_place = place;
            is_skipping = false;
        }
        Ok(())
    }

    fn header(&self) -> String {
        let mut header = String::new();
        for (event, &width) in self.view.profile.meta.events.iter().zip(&self.widths) {
            header += &format!("{:>width$}", clip(&event.name, width - GAP));
        }
        header + "   address"
    }

    /// Blanks as wide as the columns of all events.
    fn margin(&self) -> String {
        " ".repeat(self.widths.iter().sum())
    }

    /// The line that goes above the instruction at `at`. A loop's bracket runs through it.
    fn source_line(&self, at: usize, place: &str, text: &str) -> String {
        let is_inside_loop = self.loop_around(at).is_some_and(|around| at != around.body.start);
        let bracket = if is_inside_loop { '│' } else { ' ' };
        let no_address = " ".repeat(ADDRESS_WIDTH);
        let line = format!("{}{no_address}  {bracket} {place}  {text}", self.margin());
        self.screen.dim(clip(&line, self.screen.width).trim_end())
    }

    /// The instruction at `at`: its share of each event, its address, the bracket and its text.
    fn instruction_line(&self, at: usize) -> String {
        let instruction = &self.function.instructions[at];
        let bracket = match self.loop_around(at) {
            Some(around) if at == around.body.start => '┌',
            Some(around) if at + 1 == around.body.end => '└',
            Some(_) => '│',
            None => ' ',
        };
        let mut line = String::new();
        for (event, &width) in self.widths.enumerate() {
            let is_sampled = instruction.self_cost[event].samples != 0;
            let share = if is_sampled { percent(self.share(at, event)) } else { String::new() };
            line += &format!("{share:>width$}");
        }
        line +=
            &format!("{:>#ADDRESS_WIDTH$x}  {bracket}   {}", instruction.address, instruction.text);
        if let Some(note) = instruction.access.as_ref().and_then(access_text) {
            let padding = TEXT_WIDTH.saturating_sub(instruction.text.len());
            line += &format!("{:padding$}  # {note}", "");
        }
        let line = clip(&line, self.screen.width);
        if self.share(at, EventId::FIRST) >= HOT_SHARE { self.screen.bold(&line) } else { line }
    }

    /// Whether [`Extent::HotParts`] lists the instruction at `at`.
    fn is_in_hot_part(&self, at: usize) -> bool {
        let count = self.function.instructions.len();
        let mut nearby = at.saturating_sub(CONTEXT)..count.min(at + CONTEXT + 1);
        let is_warm = |at| self.widths.ids().any(|event| self.share(at, event) >= WARM_SHARE);
        count <= SHORT_FUNCTION
            || self.loop_around(at).is_some_and(|around| around.body.len() <= SHORT_LOOP)
            || nearby.any(is_warm)
    }

    fn loop_around(&self, at: usize) -> Option<&Loop> {
        self.loops.iter().copied().find(|hot_loop| hot_loop.body.contains(&at))
    }

    /// The share of the function's samples of `event` that point at the instruction at `at`.
    fn share(&self, at: usize, event: EventId) -> f64 {
        self.function.instructions[at].self_cost[event].share_of(self.function.self_cost[event])
    }
}

/// How an access moves and where it goes, as in `stride 8, in x`, as far as that is known.
fn access_text(note: &AccessNote) -> Option<String> {
    let movement = match (note.pattern, note.stride) {
        (Pattern::Constant, Some(stride)) => Some(format!("stride {stride}")),
        (Pattern::Constant, None) => None,
        (other, _) => Some(other.name().to_owned()),
    };
    let parts: Vec<String> =
        movement.into_iter().chain(note.object.iter().map(|name| format!("in {name}"))).collect();
    (!parts.is_empty()).then(|| parts.join(", "))
}
