//! Who asks for an image, and with which login.

use std::collections::BTreeMap;
use std::fmt;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use heddle_api::{Invalid, UserName};
use heddle_files::Account;
use serde::Deserialize;

use crate::{Location, Reference};
use heddle_api::image::reference::parse_registry;

#[derive(Debug, Clone)]
pub struct Requester {
    /// Users take turns at downloading. The name gives no access to anything.
    pub user: UserName,
    /// The account whose rights read a layout. With `None`, this process's own rights do.
    pub account: Option<Account>,
    pub login: Option<Login>,
}

/// A user name and a password or access token for a registry. `Debug` leaves out the password.
#[derive(Clone, PartialEq, Eq)]
pub struct Login {
    pub username: String,
    pub password: String,
}

#[derive(Deserialize)]
struct DockerConfig {
    auths: BTreeMap<String, DockerLogin>,
}

#[derive(Deserialize)]
struct DockerLogin {
    auth: Option<String>,
    username: Option<String>,
    password: Option<String>,
}

impl Login {
    /// Finds the login for `image` in a secret, which is `USER:PASSWORD` or the `config.json` that
    /// `docker login` writes. Errors quote nothing of the secret.
    pub fn from_secret(secret: &str, image: &Reference) -> Result<Option<Self>, Invalid> {
        let Location::Registry { registry, .. } = image.location() else { return Ok(None) };
        let refuse = || Invalid("a login must be USER:PASSWORD, or Docker's config.json".into());
        if !Self::is_docker_config(secret) {
            return Self::from_pair(secret).map(Some).ok_or_else(refuse);
        }
        let config: DockerConfig = serde_json::from_str(secret).map_err(|_| refuse())?;
        let found = config.auths.into_iter().find(|(key, _)| is_key_of(key, registry));
        let Some((_, entry)) = found else { return Ok(None) };
        entry.into_login().map(Some).ok_or_else(|| {
            Invalid(format!(
                "config.json has no password for {registry}, and credential helpers are not run"
            ))
        })
    }

    /// True if the secret says which registry each of its logins is for.
    pub fn is_docker_config(secret: &str) -> bool {
        secret.trim_start().starts_with('{')
    }

    pub fn from_pair(text: &str) -> Option<Self> {
        let (username, password) = text.trim_end_matches(['\r', '\n']).split_once(':')?;
        Some(Self { username: username.into(), password: password.into() })
    }

    /// Returns `USER:PASSWORD`.
    pub fn to_pair(&self) -> String {
        format!("{}:{}", self.username, self.password)
    }

    /// Returns the value of `Authorization` for HTTP's Basic scheme.
    pub(crate) fn basic_authorization(&self) -> String {
        format!("Basic {}", BASE64_STANDARD.encode(self.to_pair()))
    }
}

impl DockerLogin {
    fn into_login(self) -> Option<Login> {
        let login = match self.auth.filter(|auth| !auth.is_empty()) {
            Some(auth) => {
                Login::from_pair(str::from_utf8(&BASE64_STANDARD.decode(auth).ok()?).ok()?)?
            }
            None => Login { username: self.username?, password: self.password? },
        };
        Some(login).filter(|it| !it.password.is_empty())
    }
}

/// A key is a host, or a URL such as `https://index.docker.io/v1/`.
fn is_key_of(key: &str, registry: &str) -> bool {
    let address = key.split_once("://").map_or(key, |(_, address)| address);
    let host = address.split_once('/').map_or(address, |(host, _)| host);
    parse_registry(host).is_ok_and(|host| host == registry)
}

impl fmt::Debug for Login {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Login").field("username", &self.username).finish_non_exhaustive()
    }
}
