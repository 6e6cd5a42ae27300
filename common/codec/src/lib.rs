//! The encoding of all that Heddle stores, or sends between servers.
//!
//! The bytes are bincode's: values follow each other by position, and nothing names them. So a
//! reader must know which fields the writer had. A *format* is a number that says so. One type
//! serves every format, and each field or variant that came later names the format that added it:
//!
//! ```text
//! #[stored]
//! struct Task {
//!     command: Vec<String>,
//!     #[since(2)]
//!     time_limit_seconds: Option<u64>,
//! }
//! ```
//!
//! Bytes of format 1 have no such field, and read as its `Default`. A value is written in the
//! oldest format that holds all of it. Its bytes therefore depend on the value alone, and an older
//! release reads every value that uses nothing new.
//!
//! Start with [`Record`], the unit that is written to a disk or a peer. [`stored`] implements
//! [`Stored`] for the types inside one, and [`released`] keeps released formats from changing.

// Lets the macro's output, which names this crate, compile in this crate's own tests.
extern crate self as heddle_codec;

mod collections;
mod encoded;
mod layout;
mod lazy;
mod primitives;
mod record;
pub mod released;
mod stored;
mod streaming;
#[cfg(test)]
mod tests;

pub use encoded::Encoded;
pub use heddle_codec_macros::stored;
pub use layout::{Kind, Layout, Member};
pub use lazy::Lazy;
pub use record::{Error, RECORD_BYTES_MAX, Record};
pub use stored::{Decoder, Encoder, Malformed, NeedsFormat, Stored, is_default};

pub use streaming::Preencoded;

/// A format number, which determines the fields and variants that exist. Each release that stores
/// something new adds a format.
pub type Format = u16;

/// The format of release 0.1.0.
pub const FIRST_FORMAT: Format = 1;
/// The latest format that this release can read and write.
pub const LATEST_FORMAT: Format = 2;
