//! Typed indexes of a profile's tables, and the list that only such an index opens.

use std::fmt;
use std::hash::Hash;
use std::marker::PhantomData;
use std::ops::{Deref, DerefMut, Index, IndexMut};

/// The position of an entry in one kind of table. An id means nothing outside its own profile.
pub trait Id: Copy + Eq + Ord + Hash + fmt::Debug {
    /// The id of the entry at `index`.
    ///
    /// # Panics
    /// If `index` is `u32::MAX` or more. Use [`Id::below`] for numbers that come from a file.
    fn new(index: usize) -> Self;

    /// The entry's position, from 0.
    fn index(self) -> usize;

    /// The id of the entry at `index`, if a table of `length` entries has one there.
    fn below(index: u64, length: usize) -> Option<Self> {
        (index < length as u64).then(|| Self::new(index as usize))
    }
}

/// Declares [`Id`] types, each followed by a comma.
///
/// An id holds its index plus one, so an `Option` of it takes no more room than the id.
#[macro_export]
macro_rules! ids {
    ($($(#[$doc:meta])* $name:ident,)*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub struct $name(::std::num::NonZeroU32);

        impl $name {
            /// The id of the table's first entry.
            pub const FIRST: Self = Self(::std::num::NonZeroU32::MIN);

            /// The id of the entry at `index`, which must be below `u32::MAX`.
            #[inline]
            pub fn new(index: usize) -> Self {
                let number = u32::try_from(index + 1).ok().and_then(::std::num::NonZeroU32::new);
                Self(number.expect("a table has fewer than 2^32 entries"))
            }

            /// The entry's position, from 0.
            #[inline]
            pub fn index(self) -> usize {
                self.0.get() as usize - 1
            }
        }

        impl $crate::Id for $name {
            #[inline]
            fn new(index: usize) -> Self {
                Self::new(index)
            }

            #[inline]
            fn index(self) -> usize {
                self.index()
            }
        }

        impl ::std::fmt::Debug for $name {
            fn fmt(&self, out: &mut ::std::fmt::Formatter) -> ::std::fmt::Result {
                write!(out, "{}({})", stringify!($name), self.index())
            }
        }
    )*};
}

ids! {
    /// An entry of [`Profile::attributes`](crate::Profile::attributes).
    AttributesId,
    /// An entry of [`Code::binaries`](crate::Code::binaries).
    BinaryId,
    /// An entry of [`Meta::counters`](crate::Meta::counters), and so of
    /// [`Data::columns`](crate::Data::columns).
    CounterId,
    /// An entry of [`Meta::endings`](crate::Meta::endings): the reason why a stack has no more callers.
    EndingId,
    /// An entry of [`Meta::events`](crate::Meta::events), which are the sampled events.
    EventId,
    /// An entry of [`Code::frames`](crate::Code::frames).
    FrameId,
    /// An entry of [`Code::functions`](crate::Code::functions).
    FunctionId,
    /// An entry of [`Data::intervals`](crate::Data::intervals).
    IntervalId,
    /// An entry of [`Profile::processes`](crate::Profile::processes). It is not the kernel's pid.
    ProcessId,
    /// An entry of [`Code::sources`](crate::Code::sources), which are paths of source files.
    SourceId,
    /// An entry of [`Code::nodes`](crate::Code::nodes).
    StackId,
    /// An entry of [`Profile::threads`](crate::Profile::threads). It is not the kernel's tid.
    ThreadId,
}

impl EndingId {
    /// The stack reached its outermost frame.
    pub const COMPLETE: Self = Self::FIRST;
}

/// A list whose entries are found by an [`Id`]. It dereferences to a slice for everything else.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct IdVec<I, T> {
    entries: Vec<T>,
    id: PhantomData<fn(I)>,
}

impl<I: Id, T> IdVec<I, T> {
    /// Appends an entry and returns its id.
    pub fn push(&mut self, entry: T) -> I {
        let id = self.next_id();
        self.entries.push(entry);
        id
    }

    /// The id that the next entry will get.
    pub fn next_id(&self) -> I {
        I::new(self.entries.len())
    }

    /// The entry, unless the list is too short to have it.
    pub fn get(&self, id: I) -> Option<&T> {
        self.entries.get(id.index())
    }

    /// The entry, to change, unless the list is too short to have it.
    pub fn get_mut(&mut self, id: I) -> Option<&mut T> {
        self.entries.get_mut(id.index())
    }

    /// The ids of all entries, in order.
    pub fn ids(
        &self,
    ) -> impl DoubleEndedIterator<Item = I> + ExactSizeIterator + Clone + use<I, T> {
        (0..self.entries.len()).map(I::new)
    }

    /// Each entry with its id, in order.
    pub fn enumerate(&self) -> impl DoubleEndedIterator<Item = (I, &T)> + Clone {
        self.ids().zip(&self.entries)
    }

    /// A list with the same ids, and one value for each entry of this one.
    pub fn map<'a, U>(&'a self, value: impl FnMut(&'a T) -> U) -> IdVec<I, U> {
        self.entries.iter().map(value).collect()
    }

    /// Cuts the list to `length` entries, or fills it up with copies of `entry`.
    pub fn resize(&mut self, length: usize, entry: T)
    where
        T: Clone,
    {
        self.entries.resize(length, entry);
    }
}

impl<I, T> Default for IdVec<I, T> {
    fn default() -> Self {
        Vec::new().into()
    }
}

impl<I, T> From<Vec<T>> for IdVec<I, T> {
    fn from(entries: Vec<T>) -> Self {
        Self { entries, id: PhantomData }
    }
}

impl<I, T> Deref for IdVec<I, T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        &self.entries
    }
}

impl<I, T> DerefMut for IdVec<I, T> {
    fn deref_mut(&mut self) -> &mut [T] {
        &mut self.entries
    }
}

impl<I: Id, T> Index<I> for IdVec<I, T> {
    type Output = T;

    fn index(&self, id: I) -> &T {
        &self.entries[id.index()]
    }
}

impl<I: Id, T> IndexMut<I> for IdVec<I, T> {
    fn index_mut(&mut self, id: I) -> &mut T {
        &mut self.entries[id.index()]
    }
}

impl<I, T> Extend<T> for IdVec<I, T> {
    fn extend<E: IntoIterator<Item = T>>(&mut self, entries: E) {
        self.entries.extend(entries);
    }
}

impl<I, T> FromIterator<T> for IdVec<I, T> {
    fn from_iter<E: IntoIterator<Item = T>>(entries: E) -> Self {
        Vec::from_iter(entries).into()
    }
}

impl<I, T> IntoIterator for IdVec<I, T> {
    type Item = T;
    type IntoIter = std::vec::IntoIter<T>;

    fn into_iter(self) -> Self::IntoIter {
        self.entries.into_iter()
    }
}

impl<'a, I, T> IntoIterator for &'a IdVec<I, T> {
    type Item = &'a T;
    type IntoIter = std::slice::Iter<'a, T>;

    fn into_iter(self) -> Self::IntoIter {
        self.entries.iter()
    }
}

impl<'a, I, T> IntoIterator for &'a mut IdVec<I, T> {
    type Item = &'a mut T;
    type IntoIter = std::slice::IterMut<'a, T>;

    fn into_iter(self) -> Self::IntoIter {
        self.entries.iter_mut()
    }
}

/// Lets a plain position serve where a table has no id type of its own.
impl Id for usize {
    fn new(index: usize) -> Self {
        index
    }

    fn index(self) -> usize {
        self
    }
}
