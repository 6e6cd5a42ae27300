//! A record: one value with its format and a checksum.
//!
//! ```text
//! checksum: u32 | version: u16 | the value
//! ```
//!
//! Both numbers are little-endian. The checksum is the CRC-32C of all that follows it, and the
//! version is the format plus [`Record::VERSION_OFFSET`].

use crate::{Decoder, Encoder, FIRST_FORMAT, Format, LATEST_FORMAT, NeedsFormat, Stored};

/// Readers of a stream refuse a longer record, rather than wait for its end.
pub const RECORD_BYTES_MAX: usize = 256 << 20;

/// Most records fit in this, and are then encoded without growing their buffer.
pub(crate) const INITIAL_BYTES: usize = 256;

pub(crate) const CHECKSUM_BYTES: usize = size_of::<u32>();

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error("{what} is damaged: {cause}")]
    Damaged { what: &'static str, cause: String },
    #[error(
        "{what} has format version {found}, and this Heddle reads up to version {known}. Run the \
         release that wrote it, or a later one"
    )]
    Newer { what: &'static str, found: Format, known: Format },
}

/// A value that is stored, or sent between servers. `#[stored(record = "its name")]` implements it.
pub trait Record: Stored {
    /// The record's name in error messages.
    const NAME: &str;
    /// The format that added this kind of record.
    const SINCE: Format = FIRST_FORMAT;
    /// Added to the format to give the stored version. It is nonzero only for records that release
    /// 0.1.0 wrote with a version other than 1.
    const VERSION_OFFSET: u16 = 0;

    /// Encodes the value in the oldest format that can hold all of it.
    fn encode(&self) -> Vec<u8> {
        self.encode_up_to(LATEST_FORMAT).expect("no field is from a later format than the latest")
    }

    /// Encodes the value for readers that support no format later than `format_max`. Ignorable
    /// fields of later formats are dropped.
    fn encode_up_to(&self, format_max: Format) -> Result<Vec<u8>, NeedsFormat> {
        self.encode_between(Self::SINCE, format_max)
    }

    /// Like [`encode_up_to`](Self::encode_up_to), but tries no format before `format_min`. That
    /// saves time if the value is known to need that format.
    fn encode_between(
        &self,
        format_min: Format,
        format_max: Format,
    ) -> Result<Vec<u8>, NeedsFormat> {
        Self::encode_from_parts(format_min, format_max, |encoder| self.write(encoder))
    }

    /// Like [`encode_between`](Self::encode_between), for a caller that has the record's parts
    /// rather than the record. `write` must write the same bytes as [`Stored::write`] would.
    fn encode_from_parts(
        format_min: Format,
        format_max: Format,
        mut write: impl FnMut(&mut Encoder) -> Result<(), NeedsFormat>,
    ) -> Result<Vec<u8>, NeedsFormat> {
        let bytes = Vec::with_capacity(INITIAL_BYTES);
        let mut encoder = Encoder { bytes, format: format_min.max(Self::SINCE), format_max };
        // Each attempt ends at the first field that its format cannot hold.
        while encoder.format <= format_max {
            encoder.bytes.clear();
            encoder.bytes.extend([0; CHECKSUM_BYTES]);
            encoder.bytes.extend((encoder.format + Self::VERSION_OFFSET).to_le_bytes());
            match write(&mut encoder) {
                Err(NeedsFormat(format)) => encoder.format = format,
                Ok(()) => {
                    let (checksum, checked) = encoder.bytes.split_at_mut(CHECKSUM_BYTES);
                    checksum.copy_from_slice(&crc32c::crc32c(checked).to_le_bytes());
                    return Ok(encoder.bytes);
                }
            }
        }
        Err(NeedsFormat(encoder.format))
    }

    fn decode(bytes: &[u8]) -> Result<Self, Error> {
        Self::decode_up_to(bytes, LATEST_FORMAT)
    }

    /// Decodes like a release that supports no format later than `known`.
    fn decode_up_to(bytes: &[u8], known: Format) -> Result<Self, Error> {
        let mut decoder = open(Self::NAME, bytes, Self::VERSION_OFFSET, known)?;
        match Self::read(&mut decoder) {
            Ok(value) if decoder.rest.is_empty() => Ok(value),
            Ok(_) => Err(damaged(Self::NAME, "bytes left over")),
            Err(malformed) => Err(damaged(Self::NAME, &malformed.to_string())),
        }
    }
}

/// Checks the checksum and the version, and returns a decoder for the value that follows them.
pub(crate) fn open<'a>(
    what: &'static str,
    bytes: &'a [u8],
    version_offset: u16,
    known: Format,
) -> Result<Decoder<'a>, Error> {
    let (checksum, checked) =
        bytes.split_first_chunk().ok_or_else(|| damaged(what, "too short"))?;
    let (version, rest) = checked.split_first_chunk().ok_or_else(|| damaged(what, "too short"))?;
    if crc32c::crc32c(checked) != u32::from_le_bytes(*checksum) {
        return Err(damaged(what, "wrong checksum"));
    }
    match u16::from_le_bytes(*version).saturating_sub(version_offset) {
        found if found < FIRST_FORMAT => Err(damaged(what, "no release wrote its version")),
        found if found > known => Err(Error::Newer { what, found, known }),
        format => Ok(Decoder { rest, format }),
    }
}

pub(crate) fn damaged(what: &'static str, cause: &str) -> Error {
    Error::Damaged { what, cause: cause.into() }
}
