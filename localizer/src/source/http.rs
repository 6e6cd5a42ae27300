//! `http:` and `https:` URLs.

use std::fs;
use std::time::Duration;

use bytes::Bytes;
use http::header::{DATE, ETAG, IF_MODIFIED_SINCE, IF_NONE_MATCH, LAST_MODIFIED, LOCATION};
use http::{HeaderMap, Method, Response, StatusCode};
use http_body_util::BodyExt;
use httpdate::parse_http_date;
use hyper::body::{Body, Incoming};

use super::{Fetch, Fetched, Version};
use crate::error::{Error, Result};
use crate::limits::{REDIRECTS_MAX, RETRY_PAUSE, TRIES_MAX};
use crate::sink::Sink;
use crate::web::{Failure, Url};

/// It stays in memory for as long as the file stays in the cache.
const ETAG_BYTES_MAX: usize = 256;

type Tried<T> = std::result::Result<T, Failure>;

pub async fn download(url: &Url, fetch: &Fetch<'_>) -> Result<Fetched> {
    let mut tries = 1;
    loop {
        match try_download(url, fetch).await {
            Ok(fetched) => return Ok(fetched),
            Err(Failure::Lasting(error)) => return Err(error),
            Err(Failure::Passing(why)) if tries == TRIES_MAX => {
                return Err(Error::task(format!("{why} (tried {tries} times)")));
            }
            Err(Failure::Passing(why)) => tracing::debug!(%url, why, "will fetch it again"),
        }
        tokio::time::sleep(RETRY_PAUSE * (1 << (tries - 1))).await;
        tries += 1;
    }
}

async fn try_download(url: &Url, fetch: &Fetch<'_>) -> Tried<Fetched> {
    let mut url = url.clone();
    for redirects in 0..=REDIRECTS_MAX {
        // A redirect may lead to another file each time, and their versions say nothing of each
        // other. So only a file that is served directly has one.
        let is_direct = redirects == 0;
        let condition = fetch.known.as_ref().filter(|_| is_direct).and_then(condition);
        let is_conditional = condition.is_some();
        let headers = condition.unwrap_or_default();
        let response = fetch.client.send(Method::GET, &url, headers, Bytes::new()).await?;
        let answer = format!("the server answered {}", response.status());
        match response.status().as_u16() {
            200 => {
                let version = version(response.headers()).filter(|_| is_direct);
                return save(response.into_body(), fetch).await.map(|()| Fetched::Written(version));
            }
            304 if is_conditional => return Ok(Fetched::Unchanged),
            301 | 302 | 303 | 307 | 308 => url = redirect(&url, &response)?,
            _ if is_passing(response.status()) => return Err(Failure::Passing(answer)),
            _ => return Err(Error::task(answer).into()),
        }
    }
    Err(Error::task(format!("it redirects more than {REDIRECTS_MAX} times")).into())
}

fn is_passing(status: StatusCode) -> bool {
    matches!(status.as_u16(), 408 | 429 | 500 | 502 | 503 | 504)
}

fn redirect(from: &Url, response: &Response<Incoming>) -> Result<Url> {
    let location = response.headers().get(LOCATION);
    let location = location.ok_or_else(|| Error::task("it redirects, and does not say where"))?;
    let to = from.join(&String::from_utf8_lossy(location.as_bytes()));
    let to = to.map_err(|why| Error::task(format!("it redirects, and {why}")))?;
    if from.is_secure() && !to.is_secure() {
        return Err(Error::task(format!("it redirects to {to}, which is not https")));
    }
    Ok(to)
}

async fn save(mut body: Incoming, fetch: &Fetch<'_>) -> Tried<()> {
    let Fetch { client, expected, path, .. } = fetch;
    let announced = body.size_hint().lower();
    let (path, expected) = (path.to_path_buf(), expected.clone());
    let create = move || {
        // An earlier try may have got part of the way.
        let _ = fs::remove_file(&path);
        Sink::create(path, expected, announced)
    };
    let mut sink = client.host.unblock(create).await?;
    while let Some(frame) = client.unless_stalled(body.frame()).await? {
        let piece = frame.map_err(Failure::broken)?.into_data().unwrap_or_default();
        sink = client.host.unblock(move || sink.write(&piece).map(|()| sink)).await?;
    }
    Ok(client.host.unblock(move || sink.finish()).await?)
}

/// Headers that ask for the file only if it is no longer of this version.
fn condition(known: &Version) -> Option<HeaderMap> {
    let (name, value) = match known {
        Version::Etag(tag) => (IF_NONE_MATCH, tag),
        Version::LastModified(time) => (IF_MODIFIED_SINCE, time),
        Version::Inode(_) => return None,
    };
    Some(HeaderMap::from_iter([(name, value.parse().ok()?)]))
}

fn version(headers: &HeaderMap) -> Option<Version> {
    let text = |name| headers.get(name)?.to_str().ok();
    let time = |name| parse_http_date(text(name)?).ok();
    // Times are in whole seconds, and many servers make their tags from them. So a file that has
    // just changed could change again unseen.
    let is_settled = time(DATE).zip(time(LAST_MODIFIED)).map(|(now, modified)| {
        now.duration_since(modified).is_ok_and(|age| age > Duration::from_secs(1))
    });
    let tag = text(ETAG).filter(|tag| !tag.starts_with("W/") && tag.len() <= ETAG_BYTES_MAX);
    match (tag, is_settled) {
        (_, Some(false)) | (None, None) => None,
        (Some(tag), _) => Some(Version::Etag(tag.into())),
        (None, Some(true)) => text(LAST_MODIFIED).map(|time| Version::LastModified(time.into())),
    }
}
