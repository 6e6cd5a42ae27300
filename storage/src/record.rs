//! The stored encoding, and the only module that knows of bincode.
//!
//! ```text
//! checksum: u32 | version: u16 | bincode, with variable-length integers
//! ```
//!
//! Both numbers are little-endian. The checksum is the CRC-32C of all that follows it.

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::Error;

/// Bounds what a bad length can make the decoder allocate.
pub(crate) const RECORD_BYTES_MAX: usize = 256 << 20;

const CONFIG: bincode::config::Configuration<
    bincode::config::LittleEndian,
    bincode::config::Varint,
    bincode::config::Limit<RECORD_BYTES_MAX>,
> = bincode::config::standard().with_limit();

/// A value that is stored, or sent between replicas.
///
/// The encoding goes by position and does not describe itself. Any change to a field, also in a
/// nested type, needs a new `VERSION`.
pub trait Record: Serialize + DeserializeOwned {
    /// What to call it in an error.
    const NAME: &str;
    const VERSION: u16;

    fn encode(&self) -> Vec<u8> {
        let mut bytes = vec![0; 4];
        bytes.extend(Self::VERSION.to_le_bytes());
        bincode::serde::encode_into_std_write(self, &mut bytes, CONFIG)
            .expect("a record is plain data");
        let checksum = crc32c::crc32c(&bytes[4..]);
        bytes[..4].copy_from_slice(&checksum.to_le_bytes());
        bytes
    }

    fn decode(bytes: &[u8]) -> Result<Self, Error> {
        let damaged = |cause: &str| Error::damaged(Self::NAME, cause);
        let (checksum, checked) = bytes.split_first_chunk().ok_or_else(|| damaged("too short"))?;
        let (version, body) = checked.split_first_chunk().ok_or_else(|| damaged("too short"))?;
        if crc32c::crc32c(checked) != u32::from_le_bytes(*checksum) {
            return Err(damaged("wrong checksum"));
        }
        let found = u16::from_le_bytes(*version);
        if found != Self::VERSION {
            return Err(Error::Newer { what: Self::NAME, found, known: Self::VERSION });
        }
        match bincode::serde::decode_from_slice(body, CONFIG) {
            Ok((value, length)) if length == body.len() => Ok(value),
            Ok(_) => Err(damaged("bytes left over")),
            Err(error) => Err(damaged(&error.to_string())),
        }
    }
}

impl Record for heddle_statemachine::Proposal {
    const NAME: &str = "a command";
    const VERSION: u16 = 1;
}

#[cfg(test)]
mod tests {
    use serde::Deserialize;

    use super::*;

    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    struct Note<const VERSION: u16>(String, u64);

    impl<const VERSION: u16> Record for Note<VERSION> {
        const NAME: &str = "a note";
        const VERSION: u16 = VERSION;
    }

    #[test]
    fn the_layout_is_checksum_version_body() {
        let bytes = Note::<1>("hi".into(), 300).encode();
        assert_eq!(bytes[4..], [1, 0, 2, b'h', b'i', 251, 44, 1]);
        assert_eq!(Note::<1>::decode(&bytes).unwrap(), Note("hi".into(), 300));
    }

    #[test]
    fn any_flipped_bit_or_lost_byte_is_noticed() {
        let bytes = Note::<1>("hello".into(), 7).encode();
        for bit in 0..bytes.len() * 8 {
            let mut flipped = bytes.clone();
            flipped[bit / 8] ^= 1 << (bit % 8);
            assert!(matches!(Note::<1>::decode(&flipped), Err(Error::Damaged { .. })));
            assert!(matches!(Note::<1>::decode(&bytes[..bit / 8]), Err(Error::Damaged { .. })));
        }
    }

    #[test]
    fn a_newer_version_is_refused_by_name() {
        let error = Note::<1>::decode(&Note::<2>("hi".into(), 1).encode()).unwrap_err();
        let expected = "a note has format version 2, and this Heddle reads version 1";
        assert!(error.to_string().starts_with(expected), "{error}");
    }
}
