//! Fetches the stacks, functions and labels that the ids in an answer stand for.
//!
//! A row may be missing, as when it has expired. Whatever refers to it then gets a stand-in, so
//! that totals stay right.

use anyhow::Result;
use palpatine_profile::units::hex;
use palpatine_profile::{
    Binary, Frame, FrameId, Function, FunctionId, Labels, Line, ProfileBuilder, Segment, StackId,
};
use rustc_hash::FxHashMap;

use super::database::Database;
use super::row_binary::{Decode, Encode, decodable};
use super::schema::{self, ContentId, Table, column_list};

/// Ids in one query, which keeps it below the server's default `max_query_size`.
const IDS_PER_QUERY: usize = 15_000;
/// Up to this many are listed as numbers. Old servers use their index only for such a list.
const MOST_LISTED: usize = 1000;

/// What has been found for some ids.
pub type ById<T> = FxHashMap<ContentId, T>;

/// A stack in the profile, with the row of its innermost function.
pub struct FoundStack {
    pub stack: StackId,
    pub leaf: ContentId,
}

decodable! {
    /// The own columns of [`schema::LABELS`].
    struct LabelsRow {
        _of_host: u8,
        names: Vec<String>,
        texts: Vec<String>,
    }

    /// The own columns of [`schema::BINARIES`].
    struct BinaryRow {
        path: String,
        kind: u8,
        build_id: Vec<u8>,
        segments: Vec<u64>,
    }

    /// The own columns of [`schema::FUNCTIONS`].
    struct FunctionRow {
        symbol: String,
        binary: ContentId,
        start: u64,
    }

    /// The own columns of [`schema::FRAMES`].
    struct FrameRow {
        place: u64,
        functions: Vec<ContentId>,
        files: Vec<String>,
        lines: Vec<u32>,
    }

    /// The own columns of [`schema::STACKS`].
    struct StackRow {
        ending: String,
        leaf: ContentId,
        frames: Vec<ContentId>,
    }
}

impl From<BinaryRow> for Binary {
    fn from(row: BinaryRow) -> Self {
        let (triples, _) = row.segments.as_chunks();
        let segments = triples
            .iter()
            .map(|&[offset, address, size]| Segment { offset, address, size })
            .collect();
        Self { path: row.path, kind: row.kind.into(), build_id: row.build_id, id: 0, segments }
    }
}

impl Database {
    /// Fetches a dictionary's rows, and keeps what `convert` makes of each.
    fn look_up<Row: Decode, T>(
        &self,
        table: &Table,
        ids: impl IntoIterator<Item = ContentId>,
        mut convert: impl FnMut(Row) -> T,
    ) -> Result<ById<T>> {
        let mut ids: Vec<ContentId> = ids.into_iter().collect();
        ids.sort_unstable();
        ids.dedup();
        let columns = column_list(table.own_columns.iter().copied());
        let mut found = ById::default();
        for part in ids.chunks(IDS_PER_QUERY) {
            // Many agents send the same row, and the server merges those only in time.
            let rows: Vec<(ContentId, Row)> = self.select(&format!(
                "SELECT id, {columns} FROM {} WHERE {} LIMIT 1 BY id",
                self.table(table),
                id_condition(part)
            ))?;
            found.extend(rows.into_iter().map(|(id, row)| (id, convert(row))));
        }
        Ok(found)
    }

    pub(super) fn label_sets(
        &self,
        ids: impl IntoIterator<Item = ContentId>,
    ) -> Result<ById<Labels>> {
        self.look_up(&schema::LABELS, ids, |row: LabelsRow| {
            row.names.into_iter().zip(row.texts).collect()
        })
    }

    /// Adds these functions to `builder`, with their binaries.
    pub(super) fn functions(
        &self,
        ids: impl IntoIterator<Item = ContentId>,
        builder: &mut ProfileBuilder,
    ) -> Result<ById<FunctionId>> {
        let rows = self.look_up(&schema::FUNCTIONS, ids, |row: FunctionRow| row)?;
        let binary_ids = rows.values().map(|row| row.binary);
        let binaries = self
            .look_up(&schema::BINARIES, binary_ids, |row: BinaryRow| builder.binary(row.into()))?;
        Ok(convert_all(rows, |row| {
            let binary = binaries.get(&row.binary).copied();
            let mut function = Function { symbol: row.symbol, binary, ..Function::default() };
            if function.symbol.is_empty() {
                function.offset = row.start;
            } else {
                function.start_line = row.start as u32;
            }
            builder.function(function)
        }))
    }

    /// Adds these frames to `builder`, with their functions.
    fn frames(
        &self,
        ids: impl IntoIterator<Item = ContentId>,
        builder: &mut ProfileBuilder,
    ) -> Result<ById<FrameId>> {
        let rows = self.look_up(&schema::FRAMES, ids, |row: FrameRow| row)?;
        let function_ids = rows.values().flat_map(|row| &row.functions).copied();
        let functions = self.functions(function_ids, builder)?;
        Ok(convert_all(rows, |row| {
            let mut lines = Vec::new();
            for ((id, file), number) in row.functions.iter().zip(&row.files).zip(row.lines) {
                if let Some(&function) = functions.get(id) {
                    lines.push(Line { function, source: builder.source(file), number });
                }
            }
            // The outermost line is in the function whose machine code holds the frame.
            let binary =
                lines.last().and_then(|line| builder.profile.code.functions[line.function].binary);
            builder.frame(Frame { binary, offset: row.place }, lines)
        }))
    }

    /// Adds these stacks to `builder`, with their frames.
    pub(super) fn stacks(
        &self,
        ids: impl IntoIterator<Item = ContentId>,
        builder: &mut ProfileBuilder,
    ) -> Result<ById<FoundStack>> {
        let rows = self.look_up(&schema::STACKS, ids, |row: StackRow| row)?;
        let frames = self.frames(rows.values().flat_map(|row| &row.frames).copied(), builder)?;
        Ok(convert_all(rows, |row| {
            let mut stack = builder.root(&row.ending);
            for id in row.frames.iter().rev() {
                let frame = frames.get(id).copied().unwrap_or_else(|| missing_frame(builder));
                stack = builder.node(stack, frame);
            }
            FoundStack { stack, leaf: row.leaf }
        }))
    }
}

/// The condition for some sorted ids. A server takes longer to parse thousands of numbers than to find
/// their rows, so many ids go as one string.
fn id_condition(ids: &[ContentId]) -> String {
    if ids.len() <= MOST_LISTED {
        return format!("id IN ({})", ContentId::list(ids));
    }
    let mut bytes = Vec::new();
    for id in ids {
        id.encode(&mut bytes);
    }
    format!(
        "id >= {} AND id <= {} AND id IN (SELECT reinterpretAsUInt64(substring(unhex('{}'), 8 * number + 1, 8)) \
         FROM system.numbers LIMIT {})",
        ContentId::list(&ids[..1]),
        ContentId::list(&ids[ids.len() - 1..]),
        hex(&bytes),
        ids.len()
    )
}

fn convert_all<T, U>(found: ById<T>, mut convert: impl FnMut(T) -> U) -> ById<U> {
    found.into_iter().map(|(id, value)| (id, convert(value))).collect()
}

/// The stand-in for a frame whose row the server doesn't have.
fn missing_frame(builder: &mut ProfileBuilder) -> FrameId {
    builder.frame(Frame { binary: None, offset: 0 }, Vec::new())
}

/// The stand-in for a stack whose row the server doesn't have.
pub fn missing_stack(builder: &mut ProfileBuilder) -> StackId {
    let root = builder.root("missing from the database");
    let frame = missing_frame(builder);
    builder.node(root, frame)
}
