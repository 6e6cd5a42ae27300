//! URLs, which may hold secrets.

use std::fmt;
use std::str::FromStr;

use heddle_api::Invalid;
use url::Position;

/// An `http:` or `https:` URL. `Display` and `Debug` leave out its credentials and its query.
#[derive(Clone, PartialEq, Eq)]
pub struct Url(pub(super) url::Url);

impl FromStr for Url {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        Self::checked(text.parse())
    }
}

impl Url {
    /// The error leaves out the text, because any part of an invalid URL may be secret.
    fn checked(parsed: Result<url::Url, url::ParseError>) -> Result<Self, Invalid> {
        let refuse = |why: String| Invalid(format!("the URL is not valid: {why}"));
        let url = parsed.map_err(|error| refuse(error.to_string()))?;
        match url.scheme() {
            "http" | "https" => Ok(Self(url)),
            _ => Err(refuse("it must start with http:// or https://".into())),
        }
    }

    pub fn host(&self) -> &str {
        self.0.host_str().unwrap_or_default()
    }

    /// The host, with the port if the URL has one.
    pub fn authority(&self) -> &str {
        &self.0[Position::BeforeHost..Position::AfterPort]
    }

    pub fn is_secure(&self) -> bool {
        self.0.scheme() == "https"
    }

    pub(crate) fn path(&self) -> &str {
        self.0.path()
    }

    /// Resolves a redirect to `location`. Credentials are kept only if the origin stays the same.
    pub(crate) fn join(&self, location: &str) -> Result<Self, Invalid> {
        let Self(mut next) = Self::checked(self.0.join(location))?;
        if next.origin() == self.0.origin()
            && next.username().is_empty()
            && next.password().is_none()
        {
            // Neither setter fails for a URL with a host.
            let _ = next.set_username(self.0.username()).and(next.set_password(self.0.password()));
        }
        Ok(Self(next))
    }
}

impl fmt::Display for Url {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            formatter,
            "{}://{}",
            self.0.scheme(),
            &self.0[Position::BeforeHost..Position::AfterPath]
        )
    }
}

impl fmt::Debug for Url {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, formatter)
    }
}
