//! The names of images: `[REGISTRY/]REPOSITORY[:TAG][@DIGEST]`, or `oci:PATH[:TAG][@DIGEST]`.

use std::fmt;
use std::net::Ipv6Addr;
use std::path::PathBuf;
use std::str::FromStr;

use super::Digest;
use crate::limits::PATH_BYTES_MAX;
use crate::{Invalid, quoted};

pub const DOCKER_HUB: &str = "docker.io";
pub const DEFAULT_TAG: &str = "latest";
const NAME_BYTES_MAX: usize = 255;
const TAG_BYTES_MAX: usize = 128;

/// The name of an image, with Docker's defaults filled in. It is displayed in a form that parses to
/// the same value.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ImageReference {
    location: Location,
    tag: Option<String>,
    digest: Option<Digest>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Location {
    /// `registry` is a host in lower case, with its port if it has one.
    Registry { registry: String, repository: String },
    /// A folder on the node, in the OCI image layout.
    Layout(PathBuf),
}

impl ImageReference {
    pub fn location(&self) -> &Location {
        &self.location
    }

    pub fn tag(&self) -> Option<&str> {
        self.tag.as_deref()
    }

    /// If there is a digest, it alone decides which image is meant.
    pub fn digest(&self) -> Option<&Digest> {
        self.digest.as_ref()
    }

    /// Pins the reference. The tag stays, so that people can still recognise the image.
    pub fn with_digest(&self, digest: Digest) -> Self {
        Self { digest: Some(digest), ..self.clone() }
    }

    /// The last part of the repository's name, or of the layout's path.
    pub fn short_name(&self) -> String {
        let location = self.location.to_string();
        let last = location.trim_end_matches('/').rsplit('/').next();
        last.unwrap_or_default().into()
    }

    /// The registry's host, or `None` for a layout.
    pub fn registry(&self) -> Option<&str> {
        match &self.location {
            Location::Registry { registry, .. } => Some(registry),
            Location::Layout(_) => None,
        }
    }

    fn parse(text: &str) -> Result<Self, String> {
        if text.len() > PATH_BYTES_MAX {
            return Err(format!("it is longer than {PATH_BYTES_MAX} characters"));
        }
        let (name, digest) = match text.rsplit_once('@') {
            // A folder's name may have an `@` in it, and a digest has no slash.
            Some((name, digest)) if !digest.contains('/') => {
                (name, Some(digest.parse().map_err(|Invalid(why)| why)?))
            }
            _ => (text, None),
        };
        let (location, tag) = match name.strip_prefix("oci:") {
            Some(layout) => parse_layout(layout)?,
            None => {
                let (location, tag) = parse_repository(name)?;
                (location, tag.or(digest.is_none().then_some(DEFAULT_TAG)))
            }
        };
        Ok(Self { location, tag: tag.map(String::from), digest })
    }
}

fn parse_layout(text: &str) -> Result<(Location, Option<&str>), String> {
    // Tools put whole references into a layout's tags, so the first colon ends the path.
    let (path, tag) = text.split_once(':').map_or((text, None), |(path, tag)| (path, Some(tag)));
    if !path.starts_with('/') || path.contains(char::is_control) {
        return Err("the path of a layout must be absolute, as in oci:/srv/images/app:v1".into());
    }
    let is_allowed = |it: char| it.is_ascii_alphanumeric() || "-._:+/".contains(it);
    if tag.is_some_and(|tag| tag.is_empty() || !tag.chars().all(is_allowed)) {
        return Err("a layout's tag has only letters, digits and the characters -._:+/".into());
    }
    Ok((Location::Layout(path.into()), tag))
}

fn parse_repository(text: &str) -> Result<(Location, Option<&str>), String> {
    if text.contains("://") {
        return Err("it must not start with a scheme such as https://".into());
    }
    let (name, tag) = match text.rsplit_once(':') {
        Some((name, tag)) if !tag.contains('/') => (name, Some(tag)),
        _ => (text, None),
    };
    let (registry, path) = match name.split_once('/') {
        Some((first, rest)) if looks_like_host(first) => (parse_registry(first)?, rest),
        _ => (DOCKER_HUB.to_owned(), name),
    };
    if !path.split('/').all(is_path_component) {
        return Err(
            "a repository has lower-case letters and digits, joined by '/', '.', '_' or '-'".into(),
        );
    }
    if !tag.is_none_or(is_tag) {
        return Err(format!(
            "a tag has 1 to {TAG_BYTES_MAX} letters, digits and the characters _.-, and does not \
             start with '.' or '-'"
        ));
    }
    let is_official = registry == DOCKER_HUB && !path.contains('/');
    let repository = if is_official { format!("library/{path}") } else { path.to_owned() };
    if registry.len() + 1 + repository.len() > NAME_BYTES_MAX {
        return Err(format!("it is longer than {NAME_BYTES_MAX} characters"));
    }
    Ok((Location::Registry { registry, repository }, tag))
}

/// This is Docker's rule for telling `localhost/app` from the Docker Hub user in `alice/app`.
fn looks_like_host(first: &str) -> bool {
    first == "localhost" || first.contains(|it: char| ".:".contains(it) || it.is_ascii_uppercase())
}

/// Checks `HOST[:PORT]`, and returns it in the form in which registries are compared.
pub fn parse_registry(text: &str) -> Result<String, String> {
    let (host, port) = split_port(text);
    let is_label = |label: &str| {
        let is_allowed = |it: char| it.is_ascii_alphanumeric() || it == '-';
        !label.is_empty() && label.trim_matches('-') == label && label.chars().all(is_allowed)
    };
    let is_host = match host.strip_prefix('[').and_then(|it| it.strip_suffix(']')) {
        Some(address) => address.parse::<Ipv6Addr>().is_ok(),
        None => host.split('.').all(is_label),
    };
    let is_port = |port: &str| !port.starts_with(['+', '0']) && port.parse::<u16>().is_ok();
    if !is_host || !port.is_none_or(is_port) {
        return Err(format!("the registry {} is not a host with an optional port", quoted(text)));
    }
    if host.eq_ignore_ascii_case("oci") {
        return Err("a registry cannot be named oci, which marks a layout".into());
    }
    Ok(match text.to_ascii_lowercase().as_str() {
        "index.docker.io" | "registry-1.docker.io" => DOCKER_HUB.into(),
        // Without a dot or a port, only its capitals show that the name is a host's.
        other if !looks_like_host(other) => format!("{other}:443"),
        other => other.into(),
    })
}

pub fn split_port(registry: &str) -> (&str, Option<&str>) {
    match registry.rsplit_once(':') {
        Some((host, port)) if !port.contains(']') => (host, Some(port)),
        _ => (registry, None),
    }
}

pub fn is_path_component(text: &str) -> bool {
    let is_alphanumeric = |it: char| it.is_ascii_lowercase() || it.is_ascii_digit();
    let is_separator = |it: &str| matches!(it, "." | "_" | "__") || it.bytes().all(|it| it == b'-');
    text.starts_with(is_alphanumeric)
        && text.ends_with(is_alphanumeric)
        && text.split(is_alphanumeric).all(is_separator)
}

fn is_tag(text: &str) -> bool {
    (1..=TAG_BYTES_MAX).contains(&text.len())
        && !text.starts_with(['.', '-'])
        && text.chars().all(|it| it.is_ascii_alphanumeric() || "_.-".contains(it))
}

impl FromStr for ImageReference {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let refuse = |why| Invalid(format!("{} is not the name of an image: {why}", quoted(text)));
        Self::parse(text).map_err(refuse)
    }
}

impl fmt::Display for ImageReference {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}", self.location)?;
        self.tag.iter().try_for_each(|tag| write!(formatter, ":{tag}"))?;
        self.digest.iter().try_for_each(|digest| write!(formatter, "@{digest}"))
    }
}

impl fmt::Display for Location {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Registry { registry, repository } => write!(formatter, "{registry}/{repository}"),
            Self::Layout(path) => write!(formatter, "oci:{}", path.display()),
        }
    }
}

crate::serde_as_text!(ImageReference);
heddle_codec::stored_as_text!(ImageReference);
crate::schema_as_text!(ImageReference, {
    "description": "An image's name as for `docker run`, or `oci:PATH:TAG` for a layout on the node.",
    "examples": ["registry.invalid/team/app:v1"],
});
