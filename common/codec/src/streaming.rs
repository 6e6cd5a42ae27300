//! Encodes and decodes a large value one part at a time.
//!
//! Decoded parts take many times their encoded size. Holding only one keeps the work within the
//! CPU's cache.

use std::marker::PhantomData;

use crate::record::{INITIAL_BYTES, damaged, open};
use crate::{
    Decoder, Encoded, Encoder, Error, LATEST_FORMAT, Layout, Malformed, NeedsFormat, Record, Stored,
};

/// A `T` that has been encoded ahead of the record that will contain it. Its bytes are those of a
/// plain `T`, but the record then needs the latest format.
#[derive(Debug)]
pub struct Preencoded<T>(Vec<u8>, PhantomData<fn() -> T>);

impl<T: Stored> Preencoded<T> {
    pub fn new(value: &T) -> Self {
        let bytes = Vec::with_capacity(INITIAL_BYTES);
        let mut encoder = Encoder { bytes, format: LATEST_FORMAT, format_max: LATEST_FORMAT };
        value.write(&mut encoder).expect("no field is from a later format than the latest");
        Self(encoder.bytes, PhantomData)
    }
}

impl<T: Stored> Stored for Preencoded<T> {
    fn write(&self, encoder: &mut Encoder) -> Result<(), NeedsFormat> {
        encoder.require(LATEST_FORMAT).map(|()| encoder.write_raw(&self.0))
    }

    fn read(decoder: &mut Decoder<'_>) -> Result<Self, Malformed> {
        T::read(decoder).map(|value| Self::new(&value))
    }

    fn layout() -> Layout {
        T::layout()
    }
}

impl<'a> Decoder<'a> {
    /// Moves past a `T`, and returns its bytes for [`Encoder::write_raw`]. `T` must have the same
    /// bytes in every format.
    pub fn read_raw<T: Stored>(&mut self) -> Result<&'a [u8], Malformed> {
        let start = self.rest;
        T::skip(self)?;
        Ok(&start[..start.len() - self.rest.len()])
    }
}

impl Encoder {
    /// Appends bytes that are already encoded.
    #[inline]
    pub fn write_raw(&mut self, bytes: &[u8]) {
        self.bytes.extend_from_slice(bytes);
    }

    pub fn bytes_written(&self) -> usize {
        self.bytes.len()
    }
}

impl<R: Record> Encoded<R> {
    /// For a record whose only field is a list: reads each item with `read_item` as the iterator
    /// reaches it. Stop at the first error.
    pub fn items<'a, T>(
        &'a self,
        read_item: impl Fn(&mut Decoder<'a>) -> Result<T, Malformed>,
    ) -> Result<impl Iterator<Item = Result<T, Error>>, Error> {
        let malformed = |cause: Malformed| damaged(R::NAME, &cause.to_string());
        let mut decoder = open(R::NAME, self.as_bytes(), R::VERSION_OFFSET, LATEST_FORMAT)?;
        let length = usize::read(&mut decoder).map_err(malformed)?;
        Ok((0..length).map(move |_| read_item(&mut decoder).map_err(malformed)))
    }
}
