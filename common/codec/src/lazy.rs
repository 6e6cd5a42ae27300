//! A part of a record that is decoded only if it is used.

use std::collections::BTreeMap;
use std::fmt::{self, Debug};
use std::ops::{Deref, DerefMut};
use std::sync::OnceLock;

use itertools::Either;

use crate::{Decoder, Encoder, Format, Layout, Malformed, NeedsFormat, Stored};

/// A `T` that keeps the bytes that it was read from. It is decoded on first use, and is written by
/// copying those bytes unless it has been changed. Its bytes are those of a plain `T`.
///
/// `T` must have the same bytes in every format.
#[derive(Clone)]
pub struct Lazy<T>(Form<T>);

#[derive(Clone)]
enum Form<T> {
    Decoded(T),
    /// The bytes, and the value if it has been needed.
    Encoded(Box<[u8]>, OnceLock<T>),
}

impl<T: Stored> Lazy<T> {
    pub fn into_inner(self) -> T {
        match self.0 {
            Form::Decoded(value) => value,
            Form::Encoded(bytes, value) => value.into_inner().unwrap_or_else(|| decode(&bytes)),
        }
    }

    /// Returns the value, unless that would take decoding. An empty list or map never does.
    pub fn if_decoded(&self) -> Option<&T> {
        match &self.0 {
            Form::Decoded(value) => Some(value),
            Form::Encoded(_, value) => value.get(),
        }
    }
}

impl<K: Stored + Ord + Clone, V: Stored + Clone> Lazy<BTreeMap<K, V>> {
    /// Returns the map's entries in order. If the map is encoded, only one is decoded at a time.
    pub fn entries(&self) -> impl Iterator<Item = (K, V)> {
        match &self.0 {
            Form::Decoded(map) => Either::Left(map.clone().into_iter()),
            Form::Encoded(bytes, _) => {
                let mut decoder = Decoder { rest: bytes, format: Format::MAX };
                let length: usize = read_checked(&mut decoder);
                Either::Right((0..length).map(move |_| read_checked(&mut decoder)))
            }
        }
    }
}

fn read_checked<T: Stored>(decoder: &mut Decoder<'_>) -> T {
    T::read(decoder).expect("`skip` accepted the bytes")
}

fn decode<T: Stored>(bytes: &[u8]) -> T {
    read_checked(&mut Decoder { rest: bytes, format: Format::MAX })
}

impl<T: Stored> Stored for Lazy<T> {
    fn write(&self, encoder: &mut Encoder) -> Result<(), NeedsFormat> {
        match &self.0 {
            Form::Decoded(value) => value.write(encoder)?,
            Form::Encoded(bytes, _) => encoder.write_raw(bytes),
        }
        Ok(())
    }

    fn read(decoder: &mut Decoder<'_>) -> Result<Self, Malformed> {
        Ok(match decoder.read_raw::<T>()? {
            short @ ([] | [_]) => decode::<T>(short).into(),
            bytes => Self(Form::Encoded(bytes.into(), OnceLock::new())),
        })
    }

    fn layout() -> Layout {
        T::layout()
    }
}

impl<T> From<T> for Lazy<T> {
    fn from(value: T) -> Self {
        Self(Form::Decoded(value))
    }
}

impl<T: Default> Default for Lazy<T> {
    fn default() -> Self {
        T::default().into()
    }
}

impl<T: Stored> Deref for Lazy<T> {
    type Target = T;

    fn deref(&self) -> &T {
        match &self.0 {
            Form::Decoded(value) => value,
            Form::Encoded(bytes, value) => value.get_or_init(|| decode(bytes)),
        }
    }
}

impl<T: Stored> DerefMut for Lazy<T> {
    fn deref_mut(&mut self) -> &mut T {
        if let Form::Encoded(bytes, value) = &mut self.0 {
            self.0 = Form::Decoded(value.take().unwrap_or_else(|| decode(bytes)));
        }
        let Form::Decoded(value) = &mut self.0 else { unreachable!("it has just been decoded") };
        value
    }
}

impl<T: Stored + PartialEq> PartialEq for Lazy<T> {
    fn eq(&self, other: &Self) -> bool {
        **self == **other
    }
}

impl<T: Stored + Debug> Debug for Lazy<T> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        T::fmt(self, formatter)
    }
}

#[cfg(test)]
mod tests {
    use std::cmp::Reverse;
    use std::collections::{BTreeMap, BTreeSet};

    use super::*;

    type Nested = BTreeMap<(Reverse<u64>, String), BTreeSet<String>>;

    fn bytes_of(value: &impl Stored) -> Vec<u8> {
        let mut encoder = Encoder { bytes: Vec::new(), format: 1, format_max: 1 };
        value.write(&mut encoder).unwrap();
        encoder.bytes
    }

    fn read<T: Stored>(bytes: &[u8]) -> Result<(T, usize), Malformed> {
        let mut decoder = Decoder { rest: bytes, format: 1 };
        Ok((T::read(&mut decoder)?, decoder.rest.len()))
    }

    #[test]
    fn it_accepts_and_refuses_the_same_bytes_as_the_plain_type() {
        let value = Nested::from([
            ((Reverse(u64::MAX), "é".into()), ["a".into(), "b".into()].into()),
            ((Reverse(1), String::new()), BTreeSet::new()),
        ]);
        let whole = bytes_of(&value);
        let cut = (0..=whole.len()).map(|length| whole[..length].to_vec());
        let changed = (0..whole.len()).flat_map(|index| {
            [0, 1, 0x7f, 0xfb, 0xff]
                .map(|byte| [&whole[..index], &[byte], &whole[index + 1..]].concat())
        });
        for bytes in cut.chain(changed) {
            let lazy = read::<Lazy<Nested>>(&bytes).map(|(it, rest)| (it.into_inner(), rest));
            assert_eq!(lazy, read::<Nested>(&bytes), "{bytes:?}");
        }
    }

    #[test]
    fn it_is_written_without_decoding_until_it_changes() {
        let mut value = Nested::from([((Reverse(1), "a".into()), BTreeSet::new())]);
        let (mut lazy, _) = read::<Lazy<Nested>>(&bytes_of(&value)).unwrap();
        assert!(lazy.entries().eq(value.clone()));
        assert_eq!((bytes_of(&lazy), lazy.if_decoded()), (bytes_of(&value), None));
        for map in [&mut value, &mut lazy] {
            map.insert((Reverse(2), "b".into()), BTreeSet::new());
        }
        assert_eq!(bytes_of(&lazy), bytes_of(&value));
    }
}
