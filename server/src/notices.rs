//! Where notices may go, and how one is posted. `leader/notices.rs` decides when.

use std::ops::Bound::{Excluded, Unbounded};
use std::str::FromStr;
use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use heddle_api::{Code, Invalid, Page, PageQuery, PendingNotice, UserName, quoted};
use heddle_files::Url;
use heddle_host::SharedHost;
use heddle_statemachine::{State, UnsentNotice, Viewer};

use crate::page::page;
use crate::{Error, Result, Server};

/// Posts JSON to a URL, and says why if the receiver has not taken it.
pub type NoticePoster =
    Arc<dyn Fn(Url, String) -> BoxFuture<'static, Result<(), String>> + Send + Sync>;

/// A host's name or address, `*.DOMAIN`, or `*`.
#[derive(Debug, Clone, PartialEq)]
pub enum HostPattern {
    Any,
    Below(String),
    Host(String),
}

/// Follows no redirect, since that could lead to a host that is not allowed.
pub fn http_poster(host: SharedHost) -> NoticePoster {
    let client = heddle_files::Client::new(host);
    Arc::new(move |url, json| {
        let client = client.clone();
        let post = async move {
            match client.post_json(&url, json).await {
                Ok(status) if status.is_success() => Ok(()),
                Ok(status) => Err(format!("{} answers {status}", url.host())),
                // A chat's hook has its secret in the path.
                Err(error) => Err(error.to_string().replace(&url.to_string(), url.host())),
            }
        };
        post.boxed()
    })
}

pub(crate) fn allowed_url(server: &Server, text: &str) -> Result<Url> {
    let url: Url = text.parse().map_err(|why| Error::invalid(format!("notify: {why}")))?;
    let allowed = &server.settings.notify_hosts;
    if allowed.iter().any(|it| it.matches(url.host()))
        || (allowed.is_empty() && server.secrets.is_none())
    {
        return Ok(url);
    }
    let detail = format!(
        "notify: {} is not among the hosts that the admin allows with --notify-hosts",
        url.host()
    );
    Err(Error::new(Code::Forbidden, detail))
}

pub(crate) fn url_purpose(owner: &UserName) -> String {
    format!("a notice's URL of {owner}")
}

pub fn list(
    server: &Server,
    state: &State,
    viewer: &Viewer,
    query: PageQuery,
) -> Result<Page<PendingNotice>> {
    let parse = |text: String| {
        text.parse::<u64>()
            .map_err(|_| Invalid(format!("{} is not a cursor of this list", quoted(&text))))
    };
    let after = query.cursor.map(parse).transpose()?.map_or(Unbounded, Excluded);
    let notices =
        state.notices((after, Unbounded)).filter(|it| viewer.has_rights_of(&it.notice.user));
    let leader = server.leader_state().ok();
    let show = |unsent: &Arc<UnsentNotice>| {
        let error = leader.as_ref().and_then(|leader| leader.notices.last_error(unsent.number));
        Some(PendingNotice {
            notice: unsent.notice.clone(),
            tries: unsent.tries,
            next_try_at: unsent.next_try_at,
            error,
        })
    };
    page(notices, query.limit, |unsent| unsent.number.to_string(), show)
}

impl HostPattern {
    fn matches(&self, host: &str) -> bool {
        match self {
            Self::Any => true,
            Self::Below(domain) => {
                host.strip_suffix(domain).is_some_and(|rest| rest.ends_with('.'))
            }
            Self::Host(name) => host == name,
        }
    }
}

impl FromStr for HostPattern {
    type Err = Invalid;

    /// Spells the host as a parsed URL does.
    fn from_str(text: &str) -> Result<Self, Invalid> {
        let rest = text.strip_prefix("*.").unwrap_or(text);
        match (url::Host::parse(rest).ok().filter(|_| !rest.contains('*')), rest == text) {
            _ if text == "*" => Ok(Self::Any),
            (Some(host), true) => Ok(Self::Host(host.to_string())),
            (Some(url::Host::Domain(domain)), false) => Ok(Self::Below(domain)),
            _ => Err(Invalid(format!(
                "{} is not a host, *.DOMAIN or *, with no scheme and no port",
                quoted(text)
            ))),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pattern_matches_the_host_that_would_be_called() {
        let allows = |pattern: &str, url: &str| {
            pattern.parse::<HostPattern>().unwrap().matches(url.parse::<Url>().unwrap().host())
        };
        assert!(
            allows("Chat.example", "https://ana:pw@CHAT.example:8443/hook")
                && allows("*.example", "http://a.b.example")
        );
        assert!(allows("[::1]", "http://[0:0::1]/") && allows("*", "http://any"));
        let others = [
            "http://chat.example@other.invalid",
            "http://other.invalid/chat.example",
            "http://chat.example.invalid",
            "http://other.invalid\\@chat.example",
            "http://badchat.example",
        ];
        assert!(
            !others.iter().any(|url| allows("chat.example", url) || allows("*.chat.example", url))
        );
        assert!(
            ["http://chat.example", "chat.example:443", "a*.example", ""]
                .iter()
                .all(|it| it.parse::<HostPattern>().is_err())
        );
    }
}
