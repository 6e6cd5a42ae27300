//! Gives every request a [`Caller`].
//!
//! There is no authentication. As in Hadoop's simple mode, a caller is who `user.name` says, and a
//! cookie remembers that. This is why a daemon listens on loopback unless it is told otherwise.

use axum::extract::{Request, State};
use axum::http::HeaderValue;
use axum::http::header::{COOKIE, SET_COOKIE};
use axum::middleware::Next;
use axum::response::Response;
use heddle_api::UserName;
use heddle_statemachine::Caller;

use crate::extract::{USER_PARAMETER, parameters};
use crate::failure::Answer;
use crate::server::Server;

const COOKIE_PREFIX: &str = "hadoop.auth=";

pub async fn identify(
    State(server): State<Server>,
    mut request: Request,
    next: Next,
) -> Answer<Response> {
    let named = parameters(request.uri()).find(|(name, _)| name == USER_PARAMETER);
    let named: Option<UserName> = named.map(|(_, user)| user.parse()).transpose()?;
    let user = named.clone().or_else(|| remembered(&request)).unwrap_or_else(UserName::anonymous);
    request.extensions_mut().insert(Caller {
        admin: user == server.accounts.admin,
        user,
        groups: Vec::new(),
        master_of: None,
    });

    let mut response = next.run(request).await;
    if let Some(user) = named {
        let cookie = format!("{COOKIE_PREFIX}\"u={user}&p={user}&t=simple\"; Path=/; HttpOnly");
        let cookie = HeaderValue::try_from(cookie).expect("a user's name is printable ASCII");
        response.headers_mut().insert(SET_COOKIE, cookie);
    }
    Ok(response)
}

fn remembered(request: &Request) -> Option<UserName> {
    let headers = request.headers().get_all(COOKIE).iter().filter_map(|it| it.to_str().ok());
    let mut cookies = headers.flat_map(|header| header.split(';'));
    let cookie = cookies.find_map(|cookie| cookie.trim().strip_prefix(COOKIE_PREFIX))?;
    cookie.trim_matches('"').split('&').find_map(|field| field.strip_prefix("u="))?.parse().ok()
}
