//! ClickHouse's RowBinary format: cell after cell, without names, types or separators. Numbers are
//! little-endian, and a string or an array starts with its length as a varint.

use prost::encoding::{decode_varint, encode_varint};

/// A value that can be written as a cell. Its Rust type has to match the column's.
pub trait Encode {
    fn encode(&self, out: &mut Vec<u8>);
}

/// A value that can be read from one cell, or from several in a row.
pub trait Decode: Sized {
    /// `None` if the answer ends too early.
    fn decode(cells: &mut Cells) -> Option<Self>;
}

/// The part of an answer that hasn't been read yet.
pub struct Cells<'a> {
    rest: &'a [u8],
}

impl<'a> Cells<'a> {
    pub fn new(answer: &'a [u8]) -> Self {
        Self { rest: answer }
    }

    pub fn is_empty(&self) -> bool {
        self.rest.is_empty()
    }

    /// Reads the next value. `None` if the answer ends too early.
    pub fn read<T: Decode>(&mut self) -> Option<T> {
        T::decode(self)
    }

    /// Every element takes a byte at least, so a length beyond the answer's end is wrong.
    fn length(&mut self) -> Option<usize> {
        let length = usize::try_from(decode_varint(&mut self.rest).ok()?).ok()?;
        (length <= self.rest.len()).then_some(length)
    }

    fn bytes(&mut self, count: usize) -> Option<&'a [u8]> {
        self.rest.split_off(..count)
    }
}

macro_rules! numbers {
    ($($number:ty)*) => {$(
        impl Encode for $number {
            fn encode(&self, out: &mut Vec<u8>) {
                out.extend(self.to_le_bytes());
            }
        }

        impl Decode for $number {
            fn decode(cells: &mut Cells) -> Option<Self> {
                cells.bytes(size_of::<Self>())?.try_into().ok().map(Self::from_le_bytes)
            }
        }
    )*};
}
numbers!(u8 u16 u32 u64 i64 f64);

/// An `Array`. A `Vec<u8>` also serves for a `String` that isn't text.
impl<T: Encode> Encode for Vec<T> {
    fn encode(&self, out: &mut Vec<u8>) {
        encode_varint(self.len() as u64, out);
        for element in self {
            element.encode(out);
        }
    }
}

impl<T: Decode> Decode for Vec<T> {
    fn decode(cells: &mut Cells) -> Option<Self> {
        (0..cells.length()?).map(|_| cells.read()).collect()
    }
}

impl Encode for &str {
    fn encode(&self, out: &mut Vec<u8>) {
        encode_varint(self.len() as u64, out);
        out.extend(self.as_bytes());
    }
}

impl Decode for String {
    fn decode(cells: &mut Cells) -> Option<Self> {
        let length = cells.length()?;
        Some(String::from_utf8_lossy(cells.bytes(length)?).into_owned())
    }
}

/// A row of two columns.
impl<A: Decode, B: Decode> Decode for (A, B) {
    fn decode(cells: &mut Cells) -> Option<Self> {
        Some((cells.read()?, cells.read()?))
    }
}

/// Declares structs that are read from an answer, with one field for each column in their order.
macro_rules! decodable {
    ($(
        $(#[$attribute:meta])*
        $visibility:vis struct $name:ident {
            $($(#[$doc:meta])* $field_visibility:vis $field:ident: $type:ty,)*
        }
    )*) => {$(
        $(#[$attribute])*
        $visibility struct $name {
            $($(#[$doc])* $field_visibility $field: $type,)*
        }

        impl $crate::clickhouse::row_binary::Decode for $name {
            fn decode(cells: &mut $crate::clickhouse::row_binary::Cells) -> Option<Self> {
                Some(Self { $($field: cells.read()?,)* })
            }
        }
    )*};
}
pub(super) use decodable;

/// Reads any bytes as rows of arrays.
#[cfg(feature = "fuzz")]
pub fn fuzz(answer: &[u8]) {
    let mut cells = Cells::new(answer);
    while cells.read::<(Vec<String>, Vec<u64>)>().is_some() {}
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_row_reads_back_unless_it_is_cut() {
        let mut row = Vec::new();
        258u16.encode(&mut row);
        vec!["ab", ""].encode(&mut row);
        assert_eq!(row, b"\x02\x01\x02\x02ab\x00");
        let read = |bytes| Cells::new(bytes).read::<(u16, Vec<String>)>();
        assert_eq!(read(&row), Some((258, vec!["ab".into(), String::new()])));
        assert!((0..row.len()).all(|length| read(&row[..length]).is_none()));
    }
}
