//! What `cargo xtask fuzz` feeds its bytes to: each parser of ours, and what uses its result.
//!
//! Errors are the expected outcome and are dropped. Only a panic or a hang is a finding.

use std::fs::File;
use std::io::{Cursor, Write, sink};
use std::sync::Arc;
use std::time::Duration;

use palpatine_analysis::phases::{Phases, Segmentation, Settings};
use palpatine_analysis::table::{By, CostKind, Table};
use palpatine_analysis::{metrics, names};
use palpatine_capture::{self as capture, EventList};
use palpatine_fleet::clickhouse;
use palpatine_formats::{self as formats, Marks, otlp};
use palpatine_objects::elf::Elf;
use palpatine_objects::symbols::{self, Leaf, OpenBinary, Request, SymbolSource, Symbolizer};
use palpatine_objects::unwind_info;
use palpatine_profile::{
    BinaryId, Frame, FrameId, Merge, Profile, Query, Window, dates, pmu, store, units,
};

use crate::view::grid::RowLimit;
use crate::view::report::{Analyses, Report};
use crate::view::text::Screen;

/// Runs one input of the fuzz target with this name.
pub fn run(target: &str, bytes: &[u8]) {
    match target {
        "recording" => source(&store::reframe(bytes)),
        "text" | "pprof" | "perf" => source(bytes),
        "elf" => binary(bytes),
        "runtime" => capture::fuzz::runtime_memory(bytes),
        "kernel" => {
            capture::fuzz::kernel_data(bytes);
            symbols::fuzz_lists(bytes, &in_memory(bytes));
            clickhouse::fuzz(bytes);
        }
        _ => typed(&String::from_utf8_lossy(bytes)),
    }
}

fn in_memory(bytes: &[u8]) -> File {
    capture::fuzz::in_memory(|file| file.write_all(bytes)).expect("there is memory")
}

/// Reads a file of any format, and then reports on it and exports it.
fn source(bytes: &[u8]) {
    let Ok(profile) = formats::read(Cursor::new(bytes), Window::default()) else { return };
    let segmentation = Segmentation::new(&profile, &Settings::default()).ok();
    report(&profile, &By::Function, segmentation.map(|found| Phases::new(&profile, found)));
    report(&Merge::used_part(&profile), &By::Thread, None);
    store::write_whole(sink(), &profile).ok();
    if !profile.meta.events.is_empty() {
        formats::folded::write(&mut sink(), &profile).ok();
        otlp::write(&mut sink(), &profile, &Marks::default()).ok();
    }
}

fn report(profile: &Profile, by: &By, phases: Option<Phases>) {
    let table = Table::of_samples(profile, by, &profile.data.samples);
    let mut found = Analyses::new(profile, phases.as_ref());
    found.compare(profile, phases.as_ref(), by, CostKind::TotalCost);
    let report = Report::with(profile, table, phases.as_ref(), found);
    report.text(&mut sink(), RowLimit::First(20), Screen::FILE).ok();
    serde_json::to_writer(sink(), &report.json()).ok();
}

/// Builds a file's unwind table, and names some frames at the start of its code.
fn binary(bytes: &[u8]) {
    let Some(elf) = Elf::parse(in_memory(bytes)).map(Arc::new) else { return };
    unwind_info::table(&elf);
    capture::fuzz::binary(&elf);
    elf.content_id();

    let binary = BinaryId::FIRST;
    let mut request = Request::default();
    for code in elf.code.iter().take(2) {
        for into in (0..code.size.min(600)).step_by(37) {
            // With this many samples, the function's machine code is read too.
            request.leaves.push(Leaf { frame: FrameId::new(request.frames.len()), samples: 10 });
            request
                .frames
                .push(Frame { binary: Some(binary), offset: code.offset.wrapping_add(into) });
        }
    }
    let file = OpenBinary { elf, path: "fuzzed".into(), root: None };
    request.opened.push((binary, SymbolSource::File(file)));
    Symbolizer::default().resolve(request);
}

/// Parses the text as each of the things that users type.
fn typed(text: &str) {
    units::parse_duration(text).ok();
    units::parse_size(text).ok();
    dates::Moment::parse(text).ok();
    text.parse::<Query>().ok();
    metrics::parse_definition(text).ok();
    names::template(text);
    names::class(text);
    EventList::parse(text).ok();
    pmu::vendor_file::parse(text).ok();
    clickhouse::Database::new(text, Duration::ZERO).ok();
}
