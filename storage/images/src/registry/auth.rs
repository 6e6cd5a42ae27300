//! Answering a registry's `WWW-Authenticate`: with the login itself, or with a token that the
//! registry's token server gives for the login.

use heddle_files::{Client, Url};
use http::header::{AUTHORIZATION, WWW_AUTHENTICATE};
use http::{HeaderMap, HeaderValue, Method, StatusCode};
use http_auth::ChallengeParser;
use serde::Deserialize;

use super::response::{Attempt, read_document, refusal};
use crate::Login;
use crate::error::{Error, ErrorKind};

#[derive(Debug, PartialEq)]
pub enum Challenge {
    Basic,
    Bearer { realm: String, service: Option<String> },
}

/// Servers put the token in either field, or in both.
#[derive(Deserialize)]
struct TokenReply {
    token: Option<String>,
    access_token: Option<String>,
}

impl Challenge {
    /// Returns the first challenge that has a known scheme.
    pub fn find(headers: &HeaderMap) -> Option<Self> {
        let values = headers.get_all(WWW_AUTHENTICATE).iter().filter_map(|it| it.to_str().ok());
        let mut all = values.flat_map(|value| ChallengeParser::new(value).map_while(Result::ok));
        all.find_map(|challenge| {
            let parameter = |name: &str| {
                let found = challenge.params.iter().find(|it| it.0.eq_ignore_ascii_case(name));
                found.map(|(_, value)| value.to_unescaped())
            };
            match challenge.scheme.to_ascii_lowercase().as_str() {
                "basic" => Some(Self::Basic),
                "bearer" => {
                    Some(Self::Bearer { realm: parameter("realm")?, service: parameter("service") })
                }
                _ => None,
            }
        })
    }

    /// Returns the `Authorization` with which to read `repository` from `registry`, or `None` if
    /// that needs a login and there is none.
    pub async fn answer(
        self,
        client: &Client,
        registry: &Url,
        repository: &str,
        login: Option<&Login>,
    ) -> Attempt<Option<HeaderValue>> {
        let basic = login.map(|it| secret_header(&it.basic_authorization())).transpose()?;
        let Self::Bearer { realm, service } = self else { return Ok(basic) };

        let url = token_url(&realm, service.as_deref(), repository)?;
        if registry.is_secure() && !url.is_secure() {
            return Err(Error::unusable(format!("its token server {url} is not https")).into());
        }
        let headers = basic.map(|value| (AUTHORIZATION, value)).into_iter().collect();
        let response = client.get(Method::GET, &url, headers).await?;
        if response.status() != StatusCode::OK {
            return Err(refusal(response, login).await.with_context(url).into());
        }
        let reply = serde_json::from_slice::<TokenReply>(&read_document(response).await?).ok();
        let token = reply.and_then(|it| it.token.filter(|it| !it.is_empty()).or(it.access_token));
        let missing = || Error::new(ErrorKind::Unreachable, format!("{url} sent no token"));
        Ok(Some(secret_header(&format!("Bearer {}", token.ok_or_else(missing)?))?))
    }
}

/// The scope is not taken from the challenge, so that a token can only ever read one repository.
fn token_url(realm: &str, service: Option<&str>, repository: &str) -> Result<Url, Error> {
    let mut query = form_urlencoded::Serializer::new(String::new());
    query.extend_pairs(service.map(|service| ("service", service)));
    query.append_pair("scope", &format!("repository:{repository}:pull"));
    let separator = if realm.contains('?') { '&' } else { '?' };
    let url = format!("{realm}{separator}{}", query.finish()).parse();
    url.map_err(|why| Error::from(why).with_context("its token server"))
}

fn secret_header(text: &str) -> Result<HeaderValue, Error> {
    let value = HeaderValue::from_str(text);
    let mut value = value.map_err(|_| Error::unusable("its token cannot be sent in a header"))?;
    value.set_sensitive(true);
    Ok(value)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: RngSeed::Fixed(1),
            failure_persistence: None,
            ..ProptestConfig::default()
        })]

        #[test]
        fn a_bearer_challenge_is_found_after_others_whatever_its_values_hold(
            realm in "[ -~]{0,30}",
            service in "[ -~]{0,30}",
        ) {
            let quote = |text: &str| text.replace('\\', "\\\\").replace('"', "\\\"");
            let text = format!(
                r#"Negotiate, bearer scope="a,b",Service="{}", realm="{}""#,
                quote(&service),
                quote(&realm),
            );
            let headers = HeaderMap::from_iter([(WWW_AUTHENTICATE, text.parse().unwrap())]);
            let expected = Challenge::Bearer { realm, service: Some(service) };
            prop_assert_eq!(Challenge::find(&headers), Some(expected));
        }
    }
}
