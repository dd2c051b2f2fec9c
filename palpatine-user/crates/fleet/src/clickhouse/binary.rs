//! ClickHouse's RowBinary format. Numbers are little-endian, and lengths are varints.

use prost::encoding::{decode_varint, encode_varint};

pub trait Put {
    fn put(&self, out: &mut Vec<u8>);
}

pub trait Get: Sized {
    fn get(cells: &mut Cells) -> Option<Self>;
}

/// What is left of an answer.
pub struct Cells<'a>(pub &'a [u8]);

impl Cells<'_> {
    pub fn get<T: Get>(&mut self) -> Option<T> {
        T::get(self)
    }

    fn length(&mut self) -> Option<usize> {
        decode_varint(&mut self.0)
            .ok()
            .map(|length| length as usize)
            .filter(|length| *length <= self.0.len())
    }
}

macro_rules! numbers {
    ($($number:ty)*) => {$(
        impl Put for $number {
            fn put(&self, out: &mut Vec<u8>) {
                out.extend(self.to_le_bytes());
            }
        }

        impl Get for $number {
            fn get(cells: &mut Cells) -> Option<Self> {
                let bytes;
                (bytes, cells.0) = cells.0.split_first_chunk()?;
                Some(Self::from_le_bytes(*bytes))
            }
        }
    )*};
}
numbers!(u8 u16 u32 u64 f64);

/// An array. One of bytes is a `String` too.
impl<T: Put> Put for Vec<T> {
    fn put(&self, out: &mut Vec<u8>) {
        encode_varint(self.len() as u64, out);
        self.iter().for_each(|element| element.put(out));
    }
}

impl<T: Get> Get for Vec<T> {
    fn get(cells: &mut Cells) -> Option<Self> {
        (0..cells.length()?).map(|_| cells.get()).collect()
    }
}

impl Put for &str {
    fn put(&self, out: &mut Vec<u8>) {
        encode_varint(self.len() as u64, out);
        out.extend(self.as_bytes());
    }
}

impl Get for String {
    fn get(cells: &mut Cells) -> Option<Self> {
        let (length, bytes);
        length = cells.length()?;
        (bytes, cells.0) = cells.0.split_at(length);
        Some(String::from_utf8_lossy(bytes).into_owned())
    }
}
