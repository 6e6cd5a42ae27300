//! What an admin decides about registries: which are allowed, and where they are reached.

use std::net::IpAddr;
use std::str::FromStr;

use heddle_api::{Invalid, quoted};
use heddle_files::Url;

use crate::Location;
use crate::error::{Error, ErrorKind, Result};
use heddle_api::image::reference::{DOCKER_HUB, is_path_component, parse_registry, split_port};

#[derive(Debug, Clone, Default)]
pub struct RegistrySettings {
    /// The places that images may come from. If the list is empty, all are allowed.
    pub allowed: Vec<RegistryPattern>,
    /// A registry's mirrors are tried in this order, and then the registry itself.
    pub mirrors: Vec<Mirror>,
    /// The registries that may be reached without TLS. Those on loopback always may.
    pub insecure: Vec<RegistryPattern>,
}

/// `HOST[:PORT]`, `*.DOMAIN[:PORT]` or `HOST[:PORT]/PREFIX` for repositories, or `oci:` for all
/// layouts.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct RegistryPattern(Pattern);

#[derive(Debug, Clone, PartialEq, Eq)]
enum Pattern {
    Layouts,
    Repositories { registry: String, is_domain: bool, prefix: Option<String> },
}

/// `REGISTRY=URL`. A path in the URL is put before each repository's name, as proxy caches expect.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Mirror {
    registry: String,
    origin: String,
    prefix: String,
}

/// One server from which a repository can be read.
pub struct Endpoint {
    /// The server's address with each scheme that may be tried.
    pub origins: Vec<String>,
    pub repository: String,
    pub is_mirror: bool,
}

impl RegistrySettings {
    /// Fails if images from `location` are not allowed.
    pub fn check(&self, location: &Location) -> Result<()> {
        if self.allowed.is_empty() || self.allowed.iter().any(|it| it.matches(location)) {
            return Ok(());
        }
        Err(Error::new(ErrorKind::NotAllowed, "it is not from one of the allowed registries"))
    }

    pub(crate) fn endpoints(&self, registry: &str, repository: &str) -> Vec<Endpoint> {
        let mirrors = self.mirrors.iter().filter(|it| it.registry == registry).map(|it| Endpoint {
            origins: vec![it.origin.clone()],
            repository: format!("{}{repository}", it.prefix),
            is_mirror: true,
        });
        let location =
            Location::Registry { registry: registry.into(), repository: repository.into() };
        let is_insecure =
            is_loopback(registry) || self.insecure.iter().any(|it| it.matches(&location));
        let host = if registry == DOCKER_HUB { "registry-1.docker.io" } else { registry };
        let schemes = ["https"].into_iter().chain(is_insecure.then_some("http"));
        let origins = schemes.map(|scheme| format!("{scheme}://{host}")).collect();
        let own = Endpoint { origins, repository: repository.into(), is_mirror: false };
        mirrors.chain([own]).collect()
    }
}

fn is_loopback(registry: &str) -> bool {
    let host = split_port(registry).0.trim_matches(['[', ']']);
    host == "localhost" || host.parse::<IpAddr>().is_ok_and(|it| it.is_loopback())
}

impl RegistryPattern {
    fn matches(&self, location: &Location) -> bool {
        match (&self.0, location) {
            (Pattern::Layouts, Location::Layout(_)) => true,
            (
                Pattern::Repositories { registry: own, is_domain, prefix },
                Location::Registry { registry, repository },
            ) => {
                let has_host = match is_domain {
                    true => registry.ends_with(&format!(".{own}")),
                    false => registry == own,
                };
                let is_below = |prefix| format!("{repository}/").starts_with(&format!("{prefix}/"));
                has_host && prefix.as_ref().is_none_or(is_below)
            }
            _ => false,
        }
    }
}

impl FromStr for RegistryPattern {
    type Err = Invalid;

    fn from_str(text: &str) -> std::result::Result<Self, Invalid> {
        if text == "oci:" {
            return Ok(Self(Pattern::Layouts));
        }
        let (host, prefix) = text.split_once('/').map_or((text, None), |it| (it.0, Some(it.1)));
        Invalid::unless(prefix.is_none_or(|it| it.split('/').all(is_path_component)), || {
            format!("{} is not HOST, *.DOMAIN, HOST/PREFIX or oci:", quoted(text))
        })?;
        let domain = host.strip_prefix("*.");
        let registry = parse_registry(domain.unwrap_or(host)).map_err(Invalid)?;
        Ok(Self(Pattern::Repositories {
            registry: domain.map_or(registry, str::to_ascii_lowercase),
            is_domain: domain.is_some(),
            prefix: prefix.map(String::from),
        }))
    }
}

impl FromStr for Mirror {
    type Err = Invalid;

    fn from_str(text: &str) -> std::result::Result<Self, Invalid> {
        let (registry, url) =
            text.split_once('=').ok_or(Invalid("a mirror is written as REGISTRY=URL".into()))?;
        // A mirror's login would open its private images to every user of the node.
        Invalid::unless(!url.contains('@'), || "a mirror's URL cannot have a login".into())?;
        let url = url.parse::<Url>()?.to_string();
        let mut parts = url.splitn(4, '/');
        let origin = Vec::from_iter(parts.by_ref().take(3)).join("/");
        let path = parts.next().unwrap_or_default().split('/').filter(|it| !it.is_empty());
        let prefix = path.map(|part| format!("{part}/")).collect();
        Ok(Self { registry: parse_registry(registry).map_err(Invalid)?, origin, prefix })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_loopback_and_listed_registries_are_tried_without_tls() {
        let settings = RegistrySettings {
            mirrors: vec!["index.docker.io=http://cache.example:81/hub/".parse().unwrap()],
            insecure: vec!["lab.example:5000".parse().unwrap()],
            ..RegistrySettings::default()
        };
        let tried = |registry| {
            let endpoints = settings.endpoints(registry, "a/b").into_iter();
            Vec::from_iter(
                endpoints.map(|it| format!("{} {}", it.origins.join(" "), it.repository)),
            )
        };
        assert_eq!(
            tried("docker.io"),
            ["http://cache.example:81 hub/a/b", "https://registry-1.docker.io a/b"]
        );
        assert_eq!(tried("lab.example"), ["https://lab.example a/b"]);
        for host in ["lab.example:5000", "localhost", "127.0.0.9:5000", "[::1]:5000", "[::1]"] {
            assert_eq!(tried(host), [format!("https://{host} http://{host} a/b")]);
        }
    }
}
