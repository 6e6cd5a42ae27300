//! Fuzzes the parsers of ids, names, addresses, durations, tokens and the signing key file.

use std::fmt::{Debug, Display};
use std::str::FromStr;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD as BASE64;
use heddle_api::*;
use heddle_security::{Claims, Keys, TOKEN_PREFIX, TokenError, TokenSubject};

pub fn check(bytes: &[u8]) {
    let Ok(text) = str::from_utf8(bytes) else { return };
    parse_round_trip::<ApplicationId>(text);
    parse_round_trip::<AttemptId>(text);
    parse_round_trip::<ContainerId>(text);
    parse_round_trip::<InstanceName>(text);
    parse_round_trip::<Wait>(text);
    parse_round_trip::<NodeState>(text);
    if let Some(url) = parse_round_trip::<BaseUrl>(text) {
        assert!(format!("{url}/").parse::<http::Uri>().is_ok(), "clients count on it");
    }
    if let Some(queue) = parse_round_trip::<QueueName>(text) {
        assert!(
            queue
                .self_and_ancestors()
                .all(|it| it.parse().is_ok_and(|above| queue.is_under(&above)))
        );
    }
    if parse_round_trip::<UserName>(text).is_some() || parse_round_trip::<NodeName>(text).is_some()
    {
        assert!(!text.contains('/') && !text.starts_with(['.', '-']), "it is safe in a path");
        assert!(http::HeaderValue::from_str(text).is_ok(), "it is safe in a header");
    }
    check_tokens(text);
}

fn check_tokens(text: &str) {
    parse_round_trip::<Holder>(text);
    parse_round_trip::<TokenId>(text);
    let ours = signing_keys('A');
    assert!(ours.verify(text, 0).is_err(), "no seed is signed with that key");
    // Also use the input as a token's claims, because a fuzzer would rarely get them through base64
    // by itself.
    let forged = format!("{TOKEN_PREFIX}{}.", BASE64.encode(text));
    assert_eq!(ours.verify(&forged, 0), Err(TokenError::Forged));
    if let Ok(claims) = Claims::decode_unverified(&forged) {
        let expected = match claims.expires_at > 5 {
            true => Ok(claims.clone()),
            false => Err(TokenError::Expired(claims.id)),
        };
        assert_eq!(ours.verify(&ours.sign(&claims), 5), expected);
    }
    if let Ok(keys) = text.parse::<Keys>() {
        assert_eq!(keys.verify(&keys.sign(&sample_claims()), 0), Ok(sample_claims()));
    }
    if let Ok(token) = text.parse::<Token>() {
        assert_eq!(token.to_string().parse::<Token>().unwrap().to_string(), token.to_string());
        assert!(!Secret([7; 32]).verify_token(&token), "it was not made with that secret");
    }
}

fn signing_keys(digit: char) -> Keys {
    format!("current {}", digit.to_string().repeat(43)).parse().unwrap()
}

fn sample_claims() -> Claims {
    let claims = Claims::of_server(TokenSubject::Holder("ana".parse().unwrap()), 0);
    Claims { groups: vec!["ops".into()], ..claims }
}

/// Parses `text`, and asserts that printing and parsing the value again gives the same value.
pub(super) fn parse_round_trip<T: FromStr<Err: Debug> + Display + Debug + PartialEq>(
    text: &str,
) -> Option<T> {
    let value: T = text.parse().ok()?;
    assert_eq!(value.to_string().parse::<T>().unwrap(), value);
    Some(value)
}

pub fn seeds() -> Vec<Vec<u8>> {
    let seeds = [
        "application_1790000000000_0042",
        "appattempt_1790000000000_0042_000001",
        "container_e03_1790000000000_0042_01_000007",
        "container_1_2_3_4.00112233445566778899aabbccddeeff",
        "web-12",
        "etl.night@x",
        " HTTP://[::1]:8088/",
        "master-1:80",
        "1m 2.5s 250ms",
        "18446744073709551615s 1000ms",
        "decommissioning",
        &signing_keys('Q').sign(&sample_claims()),
        &serde_json::to_string(&sample_claims()).unwrap(),
        &format!("# keys\ncurrent {0}\nprevious {0}=\n", "Q".repeat(43)),
    ];
    seeds.map(Into::into).into()
}
