//! An application, a container or a service, as the user names it.

use std::str::FromStr;

use heddle_api::{ContainerId, Invalid};

use super::application_name::ApplicationName;

#[derive(Clone)]
pub enum WorkName {
    Application(ApplicationName),
    Container(ContainerId),
    Service(String),
}

impl FromStr for WorkName {
    type Err = Invalid;

    /// Text that begins like an id is parsed as one, so that a mistyped id is not taken for a service.
    fn from_str(text: &str) -> Result<Self, Invalid> {
        match text.parse() {
            _ if text.starts_with("container_") => text.parse().map(Self::Container),
            Err(_) if !text.starts_with("application_") => Ok(Self::Service(text.into())),
            application => application.map(Self::Application),
        }
    }
}
