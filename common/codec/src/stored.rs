//! The trait of every type inside a record, and the rules for fields and variants of later formats.

use std::fmt::{Debug, Display};

use crate::{Format, Layout};

/// Implement it with [`stored`](crate::stored), [`stored_as_text`](crate::stored_as_text) or
/// [`stored_as_words`](crate::stored_as_words).
pub trait Stored: Sized {
    fn write(&self, encoder: &mut Encoder) -> Result<(), NeedsFormat>;

    fn read(decoder: &mut Decoder<'_>) -> Result<Self, Malformed>;

    /// Moves past a value, and fails where `read` would. Types that allocate do it faster.
    fn skip(decoder: &mut Decoder<'_>) -> Result<(), Malformed> {
        Self::read(decoder).map(drop)
    }

    /// Describes the bytes, for [`released`](crate::released).
    fn layout() -> Layout;
}

/// The error for a value that uses a field or a variant that was added in the given format.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[error("it needs format {0}")]
pub struct NeedsFormat(pub Format);

/// Why some bytes are not a value of their type.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Malformed(Box<str>);

impl Malformed {
    #[cold]
    pub fn new(cause: impl Display) -> Self {
        Self(cause.to_string().into())
    }

    #[cold]
    pub fn unknown_variant(name: &str, tag: impl Debug) -> Self {
        Self::new(format_args!("{name} has no variant {tag:?}"))
    }
}

pub struct Encoder {
    pub(crate) bytes: Vec<u8>,
    /// The format of `bytes`.
    pub(crate) format: Format,
    /// The latest format that the caller accepts.
    pub(crate) format_max: Format,
}

impl Encoder {
    /// Fails if the current format is older than `since`, the format that added a variant.
    #[inline]
    pub fn require(&self, since: Format) -> Result<(), NeedsFormat> {
        if since <= self.format { Ok(()) } else { Err(NeedsFormat(since)) }
    }

    /// Writes a field that was added in format `since`. An older format can only leave it out,
    /// which is right if the field has its default.
    pub fn write_since<T>(&mut self, since: Format, field: &T) -> Result<(), NeedsFormat>
    where
        T: Stored + Default + PartialEq,
    {
        match self.require(since) {
            Ok(()) => field.write(self),
            Err(_) if is_default(field) => Ok(()),
            needs_format => needs_format,
        }
    }

    /// Like [`write_since`](Self::write_since), but drops the field if the caller does not accept
    /// its format.
    pub fn write_ignorable<T>(&mut self, since: Format, field: &T) -> Result<(), NeedsFormat>
    where
        T: Stored + Default + PartialEq,
    {
        if since <= self.format_max { self.write_since(since, field) } else { Ok(()) }
    }
}

#[derive(Clone, Copy)]
pub struct Decoder<'a> {
    pub(crate) rest: &'a [u8],
    pub(crate) format: Format,
}

impl Decoder<'_> {
    /// True if these bytes can have a field or a variant that was added in format `since`.
    #[inline]
    pub fn has(&self, since: Format) -> bool {
        since <= self.format
    }

    pub fn read_since<T: Stored + Default>(&mut self, since: Format) -> Result<T, Malformed> {
        if self.has(since) { T::read(self) } else { Ok(T::default()) }
    }
}

/// True if `value` is its type's default. Used for serde's `skip_serializing_if`.
pub fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

/// Implements [`Stored`] through a type's `Display` and `FromStr`.
#[macro_export]
macro_rules! stored_as_text {
    ($type:ty) => {
        impl $crate::Stored for $type {
            fn write(&self, encoder: &mut $crate::Encoder) -> Result<(), $crate::NeedsFormat> {
                encoder.write_text(&self.to_string());
                Ok(())
            }

            fn read(decoder: &mut $crate::Decoder<'_>) -> Result<Self, $crate::Malformed> {
                decoder.read_text()?.parse().map_err($crate::Malformed::new)
            }

            fn layout() -> $crate::Layout {
                <String as $crate::Stored>::layout()
            }
        }
    };
}

/// Implements [`Stored`] for an enum without fields, by a word for each variant.
#[macro_export]
macro_rules! stored_as_words {
    ($type:ty { $($variant:ident = $word:literal $(since $since:literal)?,)+ }) => {
        impl $crate::Stored for $type {
            fn write(&self, encoder: &mut $crate::Encoder) -> Result<(), $crate::NeedsFormat> {
                match self {
                    $(Self::$variant => {
                        $(encoder.require($since)?;)?
                        encoder.write_text($word);
                    })+
                }
                Ok(())
            }

            fn read(decoder: &mut $crate::Decoder<'_>) -> Result<Self, $crate::Malformed> {
                match decoder.read_text()? {
                    $($word $(if decoder.has($since))? => Ok(Self::$variant),)+
                    word => Err($crate::Malformed::unknown_variant(stringify!($type), word)),
                }
            }

            #[inline]
            fn layout() -> $crate::Layout {
                let members = || vec![$($crate::Member {
                    name: $word,
                    since: $crate::FIRST_FORMAT $(.max($since))?,
                    layout: None,
                }),+];
                let name = std::any::type_name::<Self>().into();
                $crate::Layout::Named { name, kind: $crate::Kind::Words, members }
            }
        }
    };
}
