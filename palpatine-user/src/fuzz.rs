//! What `cargo xtask fuzz` feeds its bytes to: each parser of ours, and what uses its result.

use std::fs::File;
use std::io::{Cursor, sink};
use std::sync::Arc;

use palpatine_analysis::phases::{Phases, Segmentation, Settings};
use palpatine_analysis::table::{By, Table};
use palpatine_formats::{self as formats, Marks};
use palpatine_objects::elf::Elf;
use palpatine_objects::symbols::{OpenBinary, Request, Source, Symbolizer};
use palpatine_profile::{Frame, Merge, Window};

use crate::view::report::Report;
use crate::view::text::Screen;
use crate::{analysis, capture, dates, fleet, pmu, store, symbols, units, unwind_info};

pub fn run(target: &str, bytes: &[u8]) {
    match target {
        "recording" => source(&store::reframe(bytes)),
        "text" | "pprof" | "perf" => source(bytes),
        "elf" => binary(bytes),
        "kernel" => {
            capture::fuzz(bytes);
            symbols::fuzz_lists(bytes, &in_memory(bytes));
            fleet::clickhouse::fuzz(bytes);
        }
        _ => typed(&String::from_utf8_lossy(bytes)),
    }
}

fn in_memory(bytes: &[u8]) -> File {
    capture::in_memory(|file| std::io::Write::write_all(file, bytes)).expect("there is memory")
}

fn source(bytes: &[u8]) {
    let Ok(profile) = formats::read(Cursor::new(bytes), Window::default()) else { return };
    let merged = Merge::used_part(&profile);
    let phases = Segmentation::new(&profile, &Settings::default())
        .ok()
        .map(|found| Phases::new(&profile, found));
    for (profile, by, phases) in [(&profile, By::Function, phases), (&merged, By::Thread, None)] {
        let mut report =
            Report::new(profile, Table::of_samples(profile, &by, &profile.data.samples), phases);
        report.compare(true);
        report.text(&mut sink(), 20, Screen::FILE).ok();
        report.json();
    }
    store::write_whole(sink(), &profile).ok();
    if !profile.meta.events.is_empty() {
        formats::folded::write(&mut sink(), &profile).ok();
        formats::otlp::encode(&profile, &Marks::default(), true);
    }
}

fn binary(bytes: &[u8]) {
    let Some(elf) = Elf::parse(in_memory(bytes)).map(Arc::new) else { return };
    unwind_info::table(&elf);
    capture::fuzz_binary(&elf);
    elf.content_id();
    let offsets = elf.code.iter().take(2).flat_map(|code| {
        (0..code.size.min(600)).step_by(37).map(|into| code.offset.wrapping_add(into))
    });
    let frames: Vec<Frame> = offsets.map(|offset| Frame { binary: 0, offset }).collect();
    let (leaves, mut symbolizer) =
        ((0..frames.len() as u32).map(|frame| (frame, 10)).collect(), Symbolizer::default());
    let opened = vec![(0, Source::File(OpenBinary { elf, path: "fuzzed".into(), root: None }))];
    symbolizer.resolve(Request { opened, frames, leaves, ..Request::default() });
}

fn typed(text: &str) {
    units::parse_duration(text).ok();
    units::parse_size(text).ok();
    dates::Moment::parse(text).ok();
    analysis::metrics::parse_definition(text).ok();
    analysis::names::template(text);
    analysis::names::class(text);
    text.split_once(' ').map(|(pattern, name)| analysis::names::matches_glob(pattern, name));
    capture::EventSpec::parse_list(text).ok();
    pmu::vendor_file::parse(text).ok();
    fleet::clickhouse::Database::new(text, std::time::Duration::ZERO).ok();
}
