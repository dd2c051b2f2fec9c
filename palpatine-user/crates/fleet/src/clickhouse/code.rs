//! Fetches the stacks, functions and labels that a query's ids stand for.

use anyhow::Result;
use palpatine_profile::{
    Binary, COMPLETE, Frame, FrameId, Function, FunctionId, Labels, Line, ProfileBuilder, Segment,
    StackId,
};
use rustc_hash::FxHashMap;

use super::Database;
use super::binary::Cells;
use super::schema::{self, Table};

/// Ids in one query, which keeps it below the server's default `max_query_size`.
const IDS_AT_ONCE: usize = 10_000;

type Found<T> = FxHashMap<u64, T>;
/// Its offset, and for each of its lines the function, the file and the number.
type FrameRow = (u64, Vec<u64>, Vec<String>, Vec<u32>);

impl Database {
    /// `row` reads a row's columns after `id` and `seen`.
    fn look_up<T>(
        &self,
        table: Table,
        ids: impl IntoIterator<Item = u64>,
        mut row: impl FnMut(&mut Cells) -> Option<T>,
    ) -> Result<Found<T>> {
        let mut ids: Vec<u64> = ids.into_iter().collect();
        ids.sort_unstable();
        ids.dedup();
        let columns: Vec<&str> =
            table.columns().map(|(name, _)| name).filter(|name| *name != "seen").collect();
        let mut found = Found::default();
        for part in ids.chunks(IDS_AT_ONCE) {
            let list: Vec<String> = part.iter().map(u64::to_string).collect();
            // Many agents send the same row, and the server merges those only in time.
            let query = format!(
                "SELECT {} FROM {} WHERE id IN ({}) LIMIT 1 BY id",
                columns.join(", "),
                self.table(table.name),
                list.join(",")
            );
            found.extend(self.select(&query, |cells| Some((cells.get::<u64>()?, row(cells)?)))?);
        }
        Ok(found)
    }

    pub(super) fn label_sets(&self, ids: impl IntoIterator<Item = u64>) -> Result<Found<Labels>> {
        self.look_up(schema::LABELS, ids, |cells| {
            let (_, names, texts): (u8, Vec<String>, Vec<String>) =
                (cells.get()?, cells.get()?, cells.get()?);
            Some(names.into_iter().zip(texts).collect())
        })
    }

    fn functions(
        &self,
        ids: impl IntoIterator<Item = u64>,
        tables: &mut ProfileBuilder,
    ) -> Result<Found<FunctionId>> {
        let functions: Found<(String, u64, u64)> =
            self.look_up(schema::FUNCTIONS, ids, |cells| {
                Some((cells.get()?, cells.get()?, cells.get()?))
            })?;
        let binaries = self.look_up(
            schema::BINARIES,
            functions.values().map(|function| function.1),
            |cells| {
                let (path, kind, build_id, segments): (_, u8, _, Vec<u64>) =
                    (cells.get()?, cells.get()?, cells.get()?, cells.get()?);
                let segments = segments
                    .as_chunks()
                    .0
                    .iter()
                    .map(|&[offset, address, size]| Segment { offset, address, size })
                    .collect();
                Some(tables.binary(Binary { path, kind: kind.into(), build_id, id: 0, segments }))
            },
        )?;
        let function = |(id, (symbol, binary, offset))| {
            (
                id,
                tables.function(Function {
                    symbol,
                    binary: binaries.get(&binary).copied(),
                    offset,
                    size: 0,
                }),
            )
        };
        Ok(functions.into_iter().map(function).collect())
    }

    /// For each function, a stack that has it alone.
    pub(super) fn leaves(
        &self,
        ids: impl IntoIterator<Item = u64>,
        tables: &mut ProfileBuilder,
    ) -> Result<Found<StackId>> {
        let (functions, root) = (self.functions(ids, tables)?, tables.root(COMPLETE));
        let stack = |(id, function): (u64, FunctionId)| {
            let Function { binary, offset, .. } = tables.profile.code.functions[function];
            let frame = tables
                .frame(Frame { binary, offset }, vec![Line { function, source: None, number: 0 }]);
            (id, tables.node(root, frame))
        };
        Ok(functions.into_iter().map(stack).collect())
    }

    pub(super) fn stacks(
        &self,
        ids: impl IntoIterator<Item = u64>,
        tables: &mut ProfileBuilder,
    ) -> Result<Found<StackId>> {
        let stacks: Found<(String, u64, Vec<u64>)> =
            self.look_up(schema::STACKS, ids, |cells| {
                Some((cells.get()?, cells.get()?, cells.get()?))
            })?;
        let frames: Found<FrameRow> = self.look_up(
            schema::FRAMES,
            stacks.values().flat_map(|stack| &stack.2).copied(),
            |cells| Some((cells.get()?, cells.get()?, cells.get()?, cells.get()?)),
        )?;
        let functions =
            self.functions(frames.values().flat_map(|frame| &frame.1).copied(), tables)?;
        let mut known = Found::default();
        for (id, (offset, ids, files, numbers)) in frames {
            let line = |((id, file), number): ((&u64, &String), u32)| {
                Some(Line { function: *functions.get(id)?, source: tables.source(file), number })
            };
            let lines: Vec<Line> = ids.iter().zip(&files).zip(numbers).filter_map(line).collect();
            let binary =
                lines.last().and_then(|line| tables.profile.code.functions[line.function].binary);
            known.insert(id, tables.frame(Frame { binary, offset }, lines));
        }
        let stack = |(id, (ending, _, frames)): (u64, (String, u64, Vec<u64>))| {
            let frames: Vec<FrameId> = frames
                .iter()
                .rev()
                .map(|id| known.get(id).copied().unwrap_or_else(|| unknown_frame(tables)))
                .collect();
            let root = tables.root(&ending);
            (id, frames.into_iter().fold(root, |parent, frame| tables.node(parent, frame)))
        };
        Ok(stacks.into_iter().map(stack).collect())
    }
}

fn unknown_frame(tables: &mut ProfileBuilder) -> FrameId {
    tables.frame(Frame { binary: None, offset: 0 }, Vec::new())
}

/// Stands for a stack whose row the server doesn't have.
pub fn unknown_stack(tables: &mut ProfileBuilder) -> StackId {
    let (root, frame) = (tables.root("missing from the database"), unknown_frame(tables));
    tables.node(root, frame)
}
