//! `Stored` for types that contain other types. They use bincode's layout, and pass the format on
//! to their items.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::ops::{Range, RangeInclusive};
use std::sync::Arc;
use std::time::Duration;

use imbl::{OrdMap, OrdSet, Vector};

use smallvec::SmallVec;

use crate::{Decoder, Encoder, Layout, Malformed, NeedsFormat, Stored};

impl<T: Stored> Stored for Option<T> {
    fn write(&self, encoder: &mut Encoder) -> Result<(), NeedsFormat> {
        self.is_some().write(encoder)?;
        self.as_ref().map_or(Ok(()), |value| value.write(encoder))
    }

    fn read(decoder: &mut Decoder<'_>) -> Result<Self, Malformed> {
        Ok(if bool::read(decoder)? { Some(T::read(decoder)?) } else { None })
    }

    fn layout() -> Layout {
        Layout::Composite("option", vec![T::layout()])
    }
}

/// A wrapper adds no bytes of its own.
macro_rules! wrappers {
    ($($wrapper:ident: $wrap:expr, $unwrap:expr;)+) => {$(
        impl<T: Stored> Stored for $wrapper<T> {
            fn write(&self, encoder: &mut Encoder) -> Result<(), NeedsFormat> {
                let unwrap: fn(&Self) -> &T = $unwrap;
                unwrap(self).write(encoder)
            }

            fn read(decoder: &mut Decoder<'_>) -> Result<Self, Malformed> {
                T::read(decoder).map($wrap)
            }

            fn layout() -> Layout {
                T::layout()
            }
        }
    )+};
}

wrappers! {
    Box: Box::new, |it| it;
    Arc: Arc::new, |it| it;
    Reverse: Reverse, |it| &it.0;
}

/// Limits the memory that a corrupt length can make the decoder reserve.
const RESERVED_ITEMS_MAX: usize = 1024;

#[inline]
fn read_length(decoder: &mut Decoder<'_>) -> Result<usize, Malformed> {
    let length = usize::read(decoder)?;
    if length > decoder.rest.len() {
        return Err(Malformed::new("a list has more items than there are bytes"));
    }
    Ok(length)
}

fn skip_list<T: Stored>(decoder: &mut Decoder<'_>) -> Result<(), Malformed> {
    (0..read_length(decoder)?).try_for_each(|_| T::skip(decoder))
}

impl Decoder<'_> {
    /// Like [`read_list`](Self::read_list), but a list of up to `N` items needs no allocation.
    #[inline]
    pub fn read_short_list<T, const N: usize>(
        &mut self,
        mut read_item: impl FnMut(&mut Self) -> Result<T, Malformed>,
    ) -> Result<SmallVec<[T; N]>, Malformed> {
        let mut items = SmallVec::new();
        for _ in 0..read_length(self)? {
            items.push(read_item(self)?);
        }
        Ok(items)
    }

    /// Reads a list, and each of its items with `read_item`.
    #[inline]
    pub fn read_list<T>(
        &mut self,
        mut read_item: impl FnMut(&mut Self) -> Result<T, Malformed>,
    ) -> Result<Vec<T>, Malformed> {
        let length = read_length(self)?;
        let mut items = Vec::with_capacity(length.min(RESERVED_ITEMS_MAX));
        for _ in 0..length {
            items.push(read_item(self)?);
        }
        Ok(items)
    }
}

/// A list is its length, and then its items.
macro_rules! lists {
    ($($list:ty: [$($bound:tt)*],)+) => {$(
        impl<T: Stored $($bound)*> Stored for $list {
            fn write(&self, encoder: &mut Encoder) -> Result<(), NeedsFormat> {
                self.len().write(encoder)?;
                for item in self.iter() {
                    item.write(encoder)?;
                }
                Ok(())
            }

            fn read(decoder: &mut Decoder<'_>) -> Result<Self, Malformed> {
                decoder.read_list(T::read).map(Self::from_iter)
            }

            fn skip(decoder: &mut Decoder<'_>) -> Result<(), Malformed> {
                skip_list::<T>(decoder)
            }

            fn layout() -> Layout {
                Layout::Composite("list", vec![T::layout()])
            }
        }
    )+};
}

lists! {
    Vec<T>: [],
    VecDeque<T>: [],
    Arc<[T]>: [],
    BTreeSet<T>: [+ Ord],
    Vector<T>: [+ Clone],
    OrdSet<T>: [+ Clone + Ord],
}

/// A map is a list of keys with their values.
macro_rules! maps {
    ($($map:ident: [$($bound:tt)*],)+) => {$(
        impl<K: Stored + Ord $($bound)*, V: Stored $($bound)*> Stored for $map<K, V> {
            fn write(&self, encoder: &mut Encoder) -> Result<(), NeedsFormat> {
                self.len().write(encoder)?;
                for (key, value) in self {
                    key.write(encoder)?;
                    value.write(encoder)?;
                }
                Ok(())
            }

            fn read(decoder: &mut Decoder<'_>) -> Result<Self, Malformed> {
                decoder.read_list(<(K, V)>::read).map(Self::from_iter)
            }

            fn skip(decoder: &mut Decoder<'_>) -> Result<(), Malformed> {
                skip_list::<(K, V)>(decoder)
            }

            fn layout() -> Layout {
                Vec::<(K, V)>::layout()
            }
        }
    )+};
}

maps! {
    BTreeMap: [],
    OrdMap: [+ Clone],
}

/// An array has no length in front.
impl<T: Stored + Copy + Default, const N: usize> Stored for [T; N] {
    fn write(&self, encoder: &mut Encoder) -> Result<(), NeedsFormat> {
        self.iter().try_for_each(|item| item.write(encoder))
    }

    fn read(decoder: &mut Decoder<'_>) -> Result<Self, Malformed> {
        let mut items = [T::default(); N];
        for item in &mut items {
            *item = T::read(decoder)?;
        }
        Ok(items)
    }

    fn layout() -> Layout {
        Layout::Array(N, Box::new(T::layout()))
    }
}

macro_rules! tuples {
    ($(($($item:ident $position:tt),+),)+) => {$(
        impl<$($item: Stored),+> Stored for ($($item,)+) {
            fn write(&self, encoder: &mut Encoder) -> Result<(), NeedsFormat> {
                $(self.$position.write(encoder)?;)+
                Ok(())
            }

            fn read(decoder: &mut Decoder<'_>) -> Result<Self, Malformed> {
                Ok(($($item::read(decoder)?,)+))
            }

            fn skip(decoder: &mut Decoder<'_>) -> Result<(), Malformed> {
                $($item::skip(decoder)?;)+
                Ok(())
            }

            fn layout() -> Layout {
                Layout::Composite("tuple", vec![$($item::layout()),+])
            }
        }
    )+};
}

tuples! {
    (A 0, B 1),
    (A 0, B 1, C 2),
    (A 0, B 1, C 2, D 3),
}

impl<T: Stored> Stored for Range<T> {
    fn write(&self, encoder: &mut Encoder) -> Result<(), NeedsFormat> {
        self.start.write(encoder)?;
        self.end.write(encoder)
    }

    fn read(decoder: &mut Decoder<'_>) -> Result<Self, Malformed> {
        Ok(T::read(decoder)?..T::read(decoder)?)
    }

    fn layout() -> Layout {
        <(T, T)>::layout()
    }
}

impl<T: Stored> Stored for RangeInclusive<T> {
    fn write(&self, encoder: &mut Encoder) -> Result<(), NeedsFormat> {
        self.start().write(encoder)?;
        self.end().write(encoder)
    }

    fn read(decoder: &mut Decoder<'_>) -> Result<Self, Malformed> {
        Ok(T::read(decoder)?..=T::read(decoder)?)
    }

    fn layout() -> Layout {
        <(T, T)>::layout()
    }
}

impl Stored for Duration {
    fn write(&self, encoder: &mut Encoder) -> Result<(), NeedsFormat> {
        (self.as_secs(), self.subsec_nanos()).write(encoder)
    }

    fn read(decoder: &mut Decoder<'_>) -> Result<Self, Malformed> {
        let (seconds, nanoseconds) = <(u64, u32)>::read(decoder)?;
        let sum = Self::from_secs(seconds).checked_add(Self::from_nanos(nanoseconds.into()));
        sum.ok_or_else(|| Malformed::new("a duration is too long"))
    }

    fn layout() -> Layout {
        <(u64, u32)>::layout()
    }
}
