//! Digests, which name content by its hash.

use std::fmt;
use std::str::FromStr;

use ring::digest::{Algorithm, Context, SHA256, SHA512};

use crate::{Invalid, quoted};

static ALGORITHMS: [(&str, &Algorithm); 2] = [("sha256", &SHA256), ("sha512", &SHA512)];

/// A digest such as `sha256:…`. Parsing makes it safe to use in a path or a URL.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Digest {
    algorithm: &'static str,
    hex: String,
}

pub struct Hasher {
    algorithm: &'static str,
    context: Context,
}

impl Digest {
    pub fn sha256_of(bytes: &[u8]) -> Self {
        let mut hasher = Hasher { algorithm: "sha256", context: Context::new(&SHA256) };
        hasher.update(bytes);
        hasher.finish()
    }

    pub fn algorithm(&self) -> &str {
        self.algorithm
    }

    pub fn hex(&self) -> &str {
        &self.hex
    }

    /// Returns the start of the hash, which is how Docker's output names a layer.
    pub fn short(&self) -> &str {
        &self.hex[..12]
    }

    /// Returns a hasher with this digest's algorithm.
    pub fn hasher(&self) -> Hasher {
        let known = ALGORITHMS.iter().find(|(name, _)| *name == self.algorithm);
        let (_, algorithm) = known.expect("parsing has checked the algorithm");
        Hasher { algorithm: self.algorithm, context: Context::new(algorithm) }
    }

    /// Fails unless `hasher` has been given the content that this digest names.
    pub fn verify(&self, hasher: Hasher) -> Result<(), Invalid> {
        let found = hasher.finish();
        Invalid::unless(found == *self, || format!("its digest is {found}, not {self}"))
    }
}

impl Hasher {
    pub fn update(&mut self, bytes: &[u8]) {
        self.context.update(bytes);
    }

    fn finish(self) -> Digest {
        let hash = self.context.finish();
        let hex = hash.as_ref().iter().map(|byte| format!("{byte:02x}")).collect();
        Digest { algorithm: self.algorithm, hex }
    }
}

impl FromStr for Digest {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let (name, hex) = text.split_once(':').unwrap_or_default();
        let is_hex = hex.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'));
        let fits = |(known, algorithm): &&(&str, &Algorithm)| {
            *known == name && is_hex && hex.len() == 2 * algorithm.output_len()
        };
        match ALGORITHMS.iter().find(fits) {
            Some((algorithm, _)) => Ok(Self { algorithm, hex: hex.into() }),
            None => Err(Invalid(format!(
                "{} is not a digest, which is sha256: or sha512: and the whole hash in lower case",
                quoted(text)
            ))),
        }
    }
}

impl fmt::Display for Digest {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}:{}", self.algorithm, self.hex)
    }
}

crate::serde_as_text!(Digest);
