use std::fs::File;

use palpatine_common::notes::{NoteHeader, NoteKind};
use palpatine_common::regions::RegionNote;
use palpatine_profile::{BinaryId, REGION};

use super::*;
use crate::pipeline::regions::RegionNames;
use crate::process::files::MappedFile;
use crate::replay::fixture;

fn at(tid: u32) -> TaskAt {
    TaskAt { pid: 1, tid, time: 0 }
}

#[test]
fn a_renamed_thread_is_a_new_entry_of_the_same_process() {
    let mut catalog = OwnerCatalog::default();
    let mut image = Image::new(0, "server".into());
    image.add_thread(2, "server".into());
    let before = catalog.thread(&mut image, at(2));
    assert_eq!(catalog.thread(&mut image, at(2)), before);
    assert_eq!(catalog.take_new().threads.len(), 1);

    image.add_thread(2, "worker".into());
    assert_eq!(catalog.thread(&mut image, at(2)), ThreadId::new(1));
    let new = catalog.take_new();
    assert!(new.processes.is_empty());
    assert_eq!((&*new.threads[0].name, new.threads[0].process), ("worker", Some(ProcessId::FIRST)));
}

#[test]
fn a_region_gets_its_path_once_its_note_has_come() {
    let mut catalog = OwnerCatalog::default();
    let mut regions = RegionNames::default();
    regions.functions = vec!["step".into(), "in/out".into()];
    let inner = Attributes { region: 20, subject: 0 };
    assert_eq!(catalog.add_attributes(inner, regions.labels(inner)), None);

    for (id, outer, function) in [(10, 0, 1), (20, 10, 2)] {
        regions.add(&RegionNote {
            header: NoteHeader::new(NoteKind::Region, id),
            outer,
            function,
            name: [0; 8],
        });
    }
    assert_eq!(catalog.add_attributes(inner, regions.labels(inner)), Some(AttributesId::FIRST));
    assert_eq!(catalog.known_attributes(inner), Some(AttributesId::FIRST));
    assert_eq!(
        catalog.take_new().attributes,
        [Labels::from([(REGION.into(), "step/in∕out".into())])]
    );
}

#[test]
fn copies_of_a_file_are_one_binary_that_closes_with_the_last() {
    let open = |path: &str, name| MappedFile::new(path.into(), File::open(fixture(name)).ok());
    let copies = [open("/a/lib.so", "first.so"), open("/b/lib.so", "first.so")];
    let rebuilt = open("/a/lib.so", "second.so");
    let mut catalog = CodeCatalog::default();
    let ids = [&copies[0], &copies[1], &rebuilt].map(|file| catalog.binaries.of_file(file));
    assert_eq!(ids, [0, 0, 1].map(BinaryId::new));

    catalog.binaries.close(&copies[0]);
    let request = catalog.take_new(&mut Definitions::default());
    assert_eq!((request.opened.len(), request.closed.len()), (2, 0));
    catalog.binaries.close(&copies[1]);
    assert_eq!(catalog.take_new(&mut Definitions::default()).closed, [BinaryId::FIRST]);
}

#[test]
fn a_frame_is_defined_and_sent_to_the_symbolizer_once() {
    let mut catalog = CodeCatalog::default();
    let frame = |offset| Frame { binary: None, offset };
    let mut definitions = Definitions::default();
    assert_eq!([7, 8, 7].map(|offset| catalog.frame(frame(offset))), [0, 1, 0].map(FrameId::new));
    catalog.take_new(&mut definitions);
    assert_eq!([8, 9].map(|offset| catalog.frame(frame(offset))), [1, 2].map(FrameId::new));
    assert_eq!(catalog.take_new(&mut definitions).frames, [frame(9)]);
    assert_eq!(definitions.frames, [frame(9)]);
}
