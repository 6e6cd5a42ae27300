//! URLs, which may hold secrets.

use std::fmt;
use std::str::FromStr;

use heddle_api::{Base64, Invalid};
use http::{HeaderValue, Uri};
use percent_encoding::{AsciiSet, CONTROLS, percent_decode_str, utf8_percent_encode};

/// What people leave in URLs, though a request may not have it.
const UNFIT: &AsciiSet = &CONTROLS.add(b' ').add(b'"').add(b'<').add(b'>').add(b'`');

/// An `http:` or `https:` URL. It is shown without its credentials and its query.
#[derive(Clone, PartialEq, Eq)]
pub struct Url(Uri);

impl FromStr for Url {
    type Err = Invalid;

    /// A refusal does not repeat the text, where it cannot tell which part is secret.
    fn from_str(text: &str) -> Result<Self, Invalid> {
        let refuse = |why: &str| Invalid(format!("the URL is not valid: {why}"));
        let escaped = utf8_percent_encode(text, UNFIT).to_string();
        let url = Self(escaped.parse::<Uri>().map_err(|error| refuse(&error.to_string()))?);
        if !matches!(url.0.scheme_str(), Some("http" | "https")) {
            return Err(refuse("it must start with http:// or https://"));
        }
        if url.host().is_empty() {
            return Err(refuse("it has no host"));
        }
        if url.0.port().is_none() && url.authority().trim_end_matches(':') != url.host() {
            return Err(refuse("its port must be a number up to 65535"));
        }
        Ok(url)
    }
}

impl Url {
    pub(crate) fn is_secure(&self) -> bool {
        self.0.scheme_str() == Some("https")
    }

    pub(super) fn host(&self) -> &str {
        self.0.host().unwrap_or_default()
    }

    /// What to connect to.
    pub(super) fn address(&self) -> String {
        let port = self.0.port_u16().unwrap_or(if self.is_secure() { 443 } else { 80 });
        format!("{}:{port}", self.host())
    }

    /// The host, and the port if it has one.
    pub(super) fn authority(&self) -> &str {
        self.with_credentials().rsplit('@').next().unwrap_or_default()
    }

    /// What a request asks for.
    pub(super) fn target(&self) -> String {
        let query = self.0.query().map(|query| format!("?{query}"));
        format!("{}{}", self.0.path(), query.unwrap_or_default())
    }

    pub(super) fn authorization(&self) -> Option<HeaderValue> {
        let (credentials, _) = self.with_credentials().rsplit_once('@')?;
        let (user, password) = credentials.split_once(':').unwrap_or((credentials, ""));
        let plain = percent_decode_str(&format!("{user}:{password}")).collect();
        format!("Basic {}", Base64(plain)).try_into().ok()
    }

    /// Where a redirect to `location` leads. Credentials go along only to the same server.
    pub(crate) fn join(&self, location: &str) -> Result<Self, Invalid> {
        let (scheme, path) = (self.scheme(), self.0.path());
        let origin = format!("{scheme}://{}", self.with_credentials());
        let delimiter = location.chars().find(|it| ":/?#".contains(*it));
        let next: Self = match location.as_bytes() {
            _ if delimiter == Some(':') => location.to_owned(),
            [b'/', b'/', ..] => format!("{scheme}:{location}"),
            [b'/', ..] => format!("{origin}{location}"),
            [b'?', ..] => format!("{origin}{path}{location}"),
            _ => format!("{origin}{}", beside(path, location)),
        }
        .parse()?;
        let is_same_server = (next.scheme(), next.address()) == (scheme, self.address());
        match is_same_server && next.authorization().is_none() {
            true => format!("{origin}{}", next.target()).parse(),
            false => Ok(next),
        }
    }

    fn scheme(&self) -> &str {
        self.0.scheme_str().unwrap_or_default()
    }

    fn with_credentials(&self) -> &str {
        self.0.authority().map_or("", |authority| authority.as_str())
    }
}

/// The path that `relative` means when it is seen from `path`.
fn beside(path: &str, mut relative: &str) -> String {
    let parent = |path| str::rsplit_once(path, '/').map_or("", |(parent, _)| parent);
    let mut folder = parent(path);
    while let Some((dots @ ("." | ".."), rest)) = relative.split_once('/') {
        folder = if dots == ".." { parent(folder) } else { folder };
        relative = rest;
    }
    format!("{folder}/{relative}")
}

impl fmt::Display for Url {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}://{}{}", self.scheme(), self.authority(), self.0.path())
    }
}

impl fmt::Debug for Url {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, formatter)
    }
}
