use std::fs::File;
use std::time::Duration;

use super::*;
use crate::replay::{fixture, symbol_address};

fn tables(words: u32) -> Tables {
    Tables::new(Arenas::new(words, None), &Arc::default()).unwrap()
}

fn open(name: &str) -> Rc<MappedFile> {
    Rc::new(MappedFile::new(name.into(), File::open(fixture(name)).ok()))
}

fn build(tables: &mut Tables, file: &Rc<MappedFile>) -> Built {
    assert_eq!(tables.rule(file, FileOffset(0)), Err(Ending::Loading));
    loop {
        match tables.next_built() {
            Some(built) => return built,
            None => thread::sleep(Duration::from_millis(1)),
        }
    }
}

#[test]
fn a_table_is_built_on_first_use_and_again_after_its_eviction() {
    let mut tables = tables(1 << 12);
    let library = open("first.so");
    // The library's addresses are its file offsets.
    let entry = FileOffset(symbol_address("first.so", "first_work"));
    for evictions in 0..2 {
        let built = build(&mut tables, &library);
        tables.install(built);
        assert_eq!(tables.rule(&library, entry), Ok(Rule::ENTRY));
        assert!(tables.evictions == evictions && !tables.has_room(1 << 12));
        tables.evict(&library);
        assert!(tables.has_room(1 << 12));
    }
}

#[test]
fn a_table_that_does_not_fit_says_so_and_leaves_the_others_alone() {
    let [first, second] = ["first.so", "second.so"].map(open);
    let size = build(&mut tables(0), &open("first.so")).size();
    let mut tables = tables(size + 1);
    for file in [&first, &second] {
        let built = build(&mut tables, file);
        tables.install(built);
    }
    assert!(tables.rule(&first, FileOffset(0)).is_ok());
    assert_eq!(tables.rule(&second, FileOffset(0)), Err(Ending::NoRoom));
    assert_eq!(*second.table.borrow(), TableState::NoRoom(size));
}

#[test]
fn a_file_that_is_missing_or_not_elf_is_unwound_by_frame_pointers() {
    for name in ["missing", "workload.c"] {
        assert_eq!(tables(16).rule(&open(name), FileOffset(0)), Ok(Rule::FRAME_POINTER));
    }
}
