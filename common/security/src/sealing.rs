//! Encrypts text that a client must hand back, but may not read.

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD as BASE64;
use hmac::Mac;
use ring::aead::{Aad, CHACHA20_POLY1305, LessSafeKey, NONCE_LEN, Nonce, UnboundKey};
use ring::rand::{SystemRandom, generate};

use crate::Keys;
use crate::keys::Key;

/// Text is padded to a multiple of this, so that the sealed form does not tell its length.
const BLOCK_BYTES: usize = 96;
/// UTF-8 never contains this byte.
const PADDING: u8 = 0xff;

impl Key {
    /// The cipher's key is the MAC of a fixed text, which no token has.
    pub fn cipher(&self) -> LessSafeKey {
        let derived = self.mac("the key that seals text").finalize().into_bytes();
        LessSafeKey::new(UnboundKey::new(&CHACHA20_POLY1305, &derived).expect("it has 32 bytes"))
    }
}

impl Keys {
    /// Returns `text` encrypted, in URL-safe base64. Only the same `purpose` opens it again.
    pub fn seal(&self, purpose: &str, text: &str) -> String {
        let nonce = generate::<[u8; NONCE_LEN]>(&SystemRandom::new());
        let nonce = nonce.expect("the system has a source of random numbers").expose();
        let mut bytes = Vec::from(text);
        bytes.resize(text.len().next_multiple_of(BLOCK_BYTES), PADDING);
        self.current
            .cipher()
            .seal_in_place_append_tag(
                Nonce::assume_unique_for_key(nonce),
                Aad::from(purpose),
                &mut bytes,
            )
            .expect("the text is far below the cipher's limit");
        BASE64.encode([&nonce[..], &bytes].concat())
    }

    /// Returns `None` unless one of these keys sealed the text, for this `purpose`.
    pub fn open(&self, purpose: &str, sealed: &str) -> Option<String> {
        let bytes = BASE64.decode(sealed).ok()?;
        let (nonce, encrypted) = bytes.split_first_chunk()?;
        self.all().find_map(|key| {
            let (nonce, mut bytes) = (Nonce::assume_unique_for_key(*nonce), encrypted.to_vec());
            let padded = key.cipher().open_in_place(nonce, Aad::from(purpose), &mut bytes).ok()?;
            String::from_utf8(padded.split(|&byte| byte == PADDING).next()?.into()).ok()
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sealed_text_opens_only_whole_for_its_purpose_and_with_its_key() {
        let keys = |text: String| text.parse::<Keys>().unwrap();
        let [one, other] = ["A", "Q"].map(|digit| digit.repeat(43));
        let (old, new) = (keys(format!("current {one}")), keys(format!("current {other}")));
        let sealed = old.seal("a list", "ana!é");
        let rotated = keys(format!("current {other}\nprevious {one}"));
        assert_eq!(rotated.open("a list", &sealed).unwrap(), "ana!é");
        assert_eq!((new.open("a list", &sealed), old.open("another list", &sealed)), (None, None));
        assert!((0..sealed.len()).all(|length| old.open("a list", &sealed[..length]).is_none()));
        assert_ne!(old.seal("a list", "ana!é"), sealed);
        assert_eq!(old.seal("a list", "a longer text").len(), sealed.len());
    }
}
