//! An application as the user names it: by its id, or by the id's last digits.

use std::str::FromStr;

use anyhow::{Result, bail};
use heddle_api::client::Client;
use heddle_api::{ApplicationFilter, ApplicationId, Invalid};

#[derive(Clone)]
pub enum ApplicationName {
    Id(ApplicationId),
    LastDigits(String),
}

impl FromStr for ApplicationName {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        match !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit()) {
            true => Ok(Self::LastDigits(text.into())),
            false => text.parse().map(Self::Id),
        }
    }
}

impl ApplicationName {
    /// Digits that fit several of the applications that the caller may see are refused.
    pub async fn resolve(&self, client: &Client) -> Result<ApplicationId> {
        let digits = match self {
            Self::Id(id) => return Ok(*id),
            Self::LastDigits(digits) => digits,
        };
        match find_two_ending_with(client, digits).await?[..] {
            [id] => Ok(id),
            [] => bail!("there is no application whose id ends with {digits}"),
            [newer, older, ..] => {
                bail!("both {newer} and {older} end with {digits}: give more of the id")
            }
        }
    }

    pub async fn resolve_all(names: &[Self], client: &Client) -> Result<Vec<ApplicationId>> {
        let mut ids = Vec::new();
        for name in names {
            ids.push(name.resolve(client).await?);
        }
        Ok(ids)
    }
}

/// Returns the latest ids that end with `digits`, and stops once it has two.
async fn find_two_ending_with(client: &Client, digits: &str) -> Result<Vec<ApplicationId>> {
    let mut filter =
        ApplicationFilter { search: Some(digits.into()), ..ApplicationFilter::default() };
    let mut found = Vec::new();
    loop {
        let page = client.applications(&filter).await?;
        // The search also matches names.
        let ids = page.items.iter().map(|application| application.id);
        found.extend(ids.filter(|id| id.to_string().ends_with(digits)));
        let has_oldest = found.last().is_some_and(|id| digits.parse() == Ok(id.sequence));
        match page.next {
            Some(cursor) if found.len() < 2 && !has_oldest => filter.cursor = Some(cursor),
            _ => return Ok(found),
        }
    }
}
