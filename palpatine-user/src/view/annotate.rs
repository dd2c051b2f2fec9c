//! The output of `annotate`.

use std::collections::BTreeMap;
use std::io::{self, Read, Write};
use std::path::Path;

use palpatine_analysis::instructions::{Annotated, Instruction, Loop, vectorization};
use palpatine_analysis::summary::Summary;
use palpatine_analysis::table::Cost;
use palpatine_profile::Profile;
use palpatine_profile::units::{grouped, percent};
use serde_json::{Map, Value, json};

use super::text::{Screen, clean, clip, wrap};

/// A function longer than this shows only its hot parts: what has this share, with its neighbours.
const SHORT: usize = 60;
const HOT: f64 = 0.005;
const CONTEXT: usize = 3;
const LARGEST_SOURCE: u64 = 16 << 20;

pub struct View<'a> {
    profile: &'a Profile,
    functions: &'a [Annotated],
    whole: Vec<Cost>,
}

/// The lines of a source file, if this machine has one at that path.
fn source_lines(path: &str) -> Vec<String> {
    let mut bytes = Vec::new();
    palpatine_objects::paths::open_regular(Path::new(path))
        .ok()
        .filter(palpatine_objects::privileges::may_show)
        .map(|file| file.take(LARGEST_SOURCE).read_to_end(&mut bytes));
    String::from_utf8_lossy(&bytes).lines().map(|line| line.trim().replace('\t', " ")).collect()
}

impl<'a> View<'a> {
    pub fn new(profile: &'a Profile, functions: &'a [Annotated]) -> Self {
        Self { profile, functions, whole: Summary::new(profile).events }
    }

    fn file(&self, instruction: &Instruction) -> Option<&'a str> {
        self.profile.code.sources.get(instruction.source as usize).map(String::as_str)
    }

    fn place(&self, instruction: &Instruction) -> Option<String> {
        Some(format!("{}:{}", self.file(instruction)?.rsplit('/').next()?, instruction.line))
    }

    fn hot_loops(function: &Annotated) -> impl Iterator<Item = (&Loop, f64)> {
        function
            .loops
            .iter()
            .map(|hot| (hot, hot.weight / function.own[0].weight.max(1) as f64))
            .filter(|hot| hot.1 >= 0.05)
    }

    pub fn text(&self, out: &mut dyn Write, full: bool, screen: Screen) -> io::Result<()> {
        let mut sources = BTreeMap::new();
        for function in self.functions {
            self.heading(out, function, screen)?;
            self.listing(out, function, full, &mut sources, screen)?;
            writeln!(out)?;
        }
        let note = "Shares are of each function's own samples. A sample usually lands on the instruction after the slow one (skid). \
            The mix allows for that; it and the vectorization are estimates from samples, not counts.";
        writeln!(out, "{}", screen.dim(&wrap(note, 0, screen.width)))
    }

    fn heading(&self, out: &mut dyn Write, function: &Annotated, screen: Screen) -> io::Result<()> {
        let (code, own) = (&self.profile.code, function.own[0]);
        let (name, library) =
            (&code.names[function.function as usize], code.library_of(function.function));
        let title = format!(
            "{name} in {library}: {} of {}, {} samples",
            percent(own.share_of(self.whole[0])),
            self.profile.meta.events[0].name,
            grouped(own.samples)
        );
        writeln!(out, "{}", screen.bold(&wrap(&title, 0, screen.width)))?;
        let mix = function
            .mix()
            .into_iter()
            .map(|(class, weight)| (class, weight / own.weight.max(1) as f64))
            .filter(|class| class.1 >= 0.01);
        let mut lines = vec![format!(
            "Mix: {}",
            mix.map(|(class, share)| format!("{} {:.0}%", class.name(), 100.0 * share))
                .collect::<Vec<_>>()
                .join(", ")
        )];
        lines.extend(
            vectorization([function])
                .map(|share| format!("Vectorization: about {:.0}% (estimate)", 100.0 * share)),
        );
        for (hot, share) in Self::hot_loops(function) {
            let body = &function.instructions[hot.body.clone()];
            let hottest = body
                .iter()
                .max_by(|a, b| a.weight().total_cmp(&b.weight()))
                .and_then(|hottest| self.place(hottest));
            let place = hottest.map_or(String::new(), |place| format!(" ({place})"));
            lines.push(format!(
                "Hot loop: {:#x} to {:#x}{place}, {} instructions, {}",
                body[0].address,
                body[body.len() - 1].address,
                body.len(),
                percent(share)
            ));
        }
        lines.iter().try_for_each(|line| writeln!(out, "{}", wrap(line, 0, screen.width)))
    }

    fn listing(
        &self,
        out: &mut dyn Write,
        function: &Annotated,
        full: bool,
        sources: &mut BTreeMap<&'a str, Vec<String>>,
        screen: Screen,
    ) -> io::Result<()> {
        let (events, instructions) = (&self.profile.meta.events, &function.instructions);
        let loops: Vec<&Loop> = Self::hot_loops(function).map(|hot| hot.0).collect();
        let share = |instruction: &Instruction, event: usize| {
            instruction.own[event].share_of(function.own[event])
        };
        let is_hot = |instruction: &Instruction| {
            (0..events.len()).any(|event| share(instruction, event) >= HOT)
        };
        let widths: Vec<usize> =
            events.iter().map(|event| event.name.chars().count().clamp(6, 16) + 2).collect();
        let titles: String = events
            .iter()
            .zip(&widths)
            .map(|(event, width)| format!("{:>width$}", clip(&event.name, width - 2)))
            .collect();
        writeln!(out, "\n{}", screen.dim(&format!("{titles}   address")))?;
        let (margin, mut last_place, mut skipped) = (" ".repeat(widths.iter().sum()), None, false);
        for (at, instruction) in instructions.iter().enumerate() {
            let around = loops.iter().find(|hot| hot.body.contains(&at));
            let near =
                &instructions[at.saturating_sub(CONTEXT)..instructions.len().min(at + CONTEXT + 1)];
            if !(full
                || instructions.len() <= SHORT
                || around.is_some_and(|hot| hot.body.len() <= 2 * SHORT)
                || near.iter().any(is_hot))
            {
                if !std::mem::replace(&mut skipped, true) {
                    writeln!(out, "{}", screen.dim(&format!("{margin}   …")))?;
                }
                continue;
            }
            let [rail, mark] = match around {
                Some(hot) if at == hot.body.start => [' ', '┌'],
                Some(hot) => ['│', if at + 1 == hot.body.end { '└' } else { '│' }],
                None => [' '; 2],
            };
            let place = self.place(instruction);
            if let Some((place, file)) = place
                .as_ref()
                .zip(self.file(instruction))
                .filter(|_| skipped || place != last_place)
            {
                let text = sources
                    .entry(file)
                    .or_insert_with(|| source_lines(file))
                    .get((instruction.line as usize).wrapping_sub(1));
                let line =
                    format!("{margin}{:12}{rail} {place}  {}", "", text.map_or("", String::as_str));
                writeln!(out, "{}", screen.dim(clip(&line, screen.width).trim_end()))?;
            }
            (last_place, skipped) = (place, false);
            let cell = |(event, width): (usize, &usize)| {
                format!(
                    "{:>width$}",
                    if instruction.own[event].samples == 0 {
                        String::new()
                    } else {
                        percent(share(instruction, event))
                    }
                )
            };
            let cells: String = widths.iter().enumerate().map(cell).collect();
            let line = clip(
                &format!(
                    "{cells}{:>#10x}  {mark}   {}",
                    instruction.address,
                    clean(&instruction.text)
                ),
                screen.width,
            );
            writeln!(
                out,
                "{}",
                if share(instruction, 0) >= 0.05 { screen.bold(&line) } else { line }
            )?;
        }
        Ok(())
    }

    fn by_event(&self, costs: &[Cost]) -> Value {
        self.profile
            .meta
            .events
            .iter()
            .zip(costs)
            .map(|(event, cost)| (event.name.clone(), cost.weight.into()))
            .collect::<Map<_, _>>()
            .into()
    }

    pub fn json(&self) -> Value {
        let code = &self.profile.code;
        let instruction = |instruction: &Instruction| {
            json!({
                "address": format!("{:#x}", instruction.address),
                "text": instruction.text,
                "file": self.file(instruction),
                "line": (instruction.line != 0).then_some(instruction.line),
                "self": self.by_event(&instruction.own),
                "class": instruction.class.name(),
            })
        };
        let function = |function: &Annotated| {
            let address = |at: usize| format!("{:#x}", function.instructions[at].address);
            let loops = Self::hot_loops(function).map(|(hot, share)| json!({"first": address(hot.body.start), "last": address(hot.body.end - 1), "share": share}));
            let mix = function.mix().into_iter().map(|(class, weight)| {
                (class.name().to_owned(), (weight / function.own[0].weight.max(1) as f64).into())
            });
            json!({
                "name": code.names[function.function as usize],
                "library": code.library_of(function.function),
                "self": self.by_event(&function.own),
                "estimated_mix": mix.collect::<Map<_, _>>(),
                "estimated_vectorization": vectorization([function]),
                "loops": loops.collect::<Value>(),
                "instructions": function.instructions.iter().map(instruction).collect::<Value>(),
            })
        };
        json!({"functions": self.functions.iter().map(function).collect::<Value>()})
    }

    /// The same, with the text of each line whose file is on this machine.
    pub fn json_with_sources(&self) -> Value {
        let (mut json, mut sources) = (self.json(), BTreeMap::new());
        for (at, function) in self.functions.iter().enumerate() {
            for (index, instruction) in function.instructions.iter().enumerate() {
                let Some(file) = self.file(instruction) else { continue };
                let text = sources
                    .entry(file)
                    .or_insert_with(|| source_lines(file))
                    .get((instruction.line as usize).wrapping_sub(1));
                json["functions"][at]["instructions"][index]["source"] = text.cloned().into();
            }
        }
        json
    }

    pub fn csv(&self, out: &mut dyn Write) -> io::Result<()> {
        let header =
            ["function", "address", "text", "class", "file", "line"].map(String::from).into_iter();
        let rows = self
            .functions
            .iter()
            .flat_map(|function| {
                function.instructions.iter().map(move |instruction| (function, instruction))
            })
            .map(|(function, instruction)| {
                let names = [
                    &self.profile.code.names[function.function as usize],
                    &format!("{:#x}", instruction.address),
                    &instruction.text,
                    instruction.class.name(),
                ]
                .map(Value::from);
                let place = [
                    self.file(instruction).into(),
                    (instruction.line != 0).then_some(instruction.line).into(),
                ];
                names
                    .into_iter()
                    .chain(place)
                    .chain(instruction.own.iter().map(|cost| cost.weight.into()))
                    .collect()
            });
        super::csv(
            out,
            header
                .chain(self.profile.meta.events.iter().map(|event| format!("self {}", event.name))),
            rows,
        )
    }
}
