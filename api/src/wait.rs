//! How long a long poll may be held.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use crate::limits::WAIT_MAX;
use crate::text::serde_as_text;
use crate::{Invalid, quoted};

/// The `wait` parameter: `30s`, `250ms`, or a bare number of seconds.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Wait(pub Duration);

impl FromStr for Wait {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let wait = parse_duration(text)?;
        Invalid::unless(wait <= WAIT_MAX, || {
            format!("{} is longer than the longest wait, {}", quoted(text), Wait(WAIT_MAX))
        })?;
        Ok(Self(wait))
    }
}

impl fmt::Display for Wait {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        humantime::format_duration(self.0).fmt(formatter)
    }
}

serde_as_text!(Wait);

/// Reads `90s`, `1h 30m` or `250ms`. A bare number counts seconds.
pub fn parse_duration(text: &str) -> Result<Duration, Invalid> {
    match text.trim().parse() {
        Ok(seconds) => Ok(Duration::from_secs(seconds)),
        Err(_) => humantime::parse_duration(text).map_err(|_| {
            Invalid(format!("{} is not a duration, such as 250ms, 30s or 2h", quoted(text)))
        }),
    }
}
