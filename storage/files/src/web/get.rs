//! Reading from a server that may redirect, stall, or ask for a pause.

use std::time::{Duration, SystemTime};

use bytes::Bytes;
use heddle_host::Backoff;
use http::header::{AUTHORIZATION, DATE, LOCATION, RETRY_AFTER};
use http::{HeaderMap, Method, StatusCode};
use httpdate::parse_http_date;
use reqwest::Response;

use super::{Client, Encoding, RequestFailure, Url};
use crate::Error;
use crate::limits::{REDIRECTS_MAX, RETRY_AFTER_MAX, RETRY_PAUSE, TRIES_MAX};

/// A response whose body has not been read.
pub struct Download {
    client: Client,
    response: Response,
    /// True if the response came from another origin than the one that was asked.
    pub is_from_other_origin: bool,
}

impl Client {
    /// Sends a `GET` or a `HEAD` once, and follows its redirects. `Authorization` goes only to the
    /// origin of `url`. A status that is worth a retry is returned as a transient failure.
    pub async fn get(
        &self,
        method: Method,
        url: &Url,
        mut headers: HeaderMap,
    ) -> Result<Download, RequestFailure> {
        let (origin, mut url) = (url.0.origin(), url.clone());
        for _ in 0..=REDIRECTS_MAX {
            let is_from_other_origin = url.0.origin() != origin;
            if is_from_other_origin {
                headers.remove(AUTHORIZATION);
            }
            let sent =
                self.send(method.clone(), &url, headers.clone(), Bytes::new(), Encoding::Keep);
            let response = sent.await?;
            match response.status().as_u16() {
                301 | 302 | 303 | 307 | 308 => url = redirect_target(&url, &response)?,
                408 | 429 | 500 | 502 | 503 | 504 => {
                    let why = format!("the server answered {}", response.status());
                    return Err(RequestFailure::Transient(why, retry_after(response.headers())));
                }
                _ => return Ok(Download { client: self.clone(), response, is_from_other_origin }),
            }
        }
        Err(Error::task(format!("it redirects more than {REDIRECTS_MAX} times")).into())
    }
}

impl Download {
    pub fn status(&self) -> StatusCode {
        self.response.status()
    }

    pub fn headers(&self) -> &HeaderMap {
        self.response.headers()
    }

    /// Returns the next part of the body, or `None` at its end.
    pub async fn chunk(&mut self) -> Result<Option<Bytes>, RequestFailure> {
        let chunk = self.client.await_with_stall_timeout(self.response.chunk()).await?;
        chunk.map_err(RequestFailure::from_reqwest)
    }
}

/// Counts the failed tries of one transfer.
#[derive(Default)]
pub struct Retries {
    failures: u32,
}

impl Retries {
    /// Waits until the next try is due, or returns why there is to be none. `requested` is the
    /// pause that the server asked for.
    pub async fn wait(&mut self, why: &str, requested: Option<Duration>) -> Result<(), String> {
        self.failures += 1;
        let requested = requested.unwrap_or_default();
        if requested > RETRY_AFTER_MAX {
            let (seconds, limit) = (requested.as_secs(), RETRY_AFTER_MAX.as_secs());
            return Err(format!(
                "{why}, and asks for a pause of {seconds} s, where the limit is {limit}"
            ));
        } else if self.failures == TRIES_MAX {
            return Err(format!("{why} (tried {TRIES_MAX} times)"));
        }
        let pause = Backoff::new(RETRY_PAUSE, RETRY_AFTER_MAX).pause_after(self.failures);
        tokio::time::sleep(pause.max(requested)).await;
        Ok(())
    }
}

/// Parses `Retry-After`, which is a number of seconds or a date by the server's clock.
fn retry_after(headers: &HeaderMap) -> Option<Duration> {
    let text = |name| headers.get(name)?.to_str().ok();
    let now = text(DATE).and_then(|it| parse_http_date(it).ok()).unwrap_or_else(SystemTime::now);
    let asked = text(RETRY_AFTER)?;
    let seconds = asked.parse().ok().map(Duration::from_secs);
    seconds.or_else(|| parse_http_date(asked).ok()?.duration_since(now).ok())
}

fn redirect_target(from: &Url, response: &Response) -> Result<Url, Error> {
    let location = response.headers().get(LOCATION);
    let location = location.ok_or_else(|| Error::task("it redirects, and does not say where"))?;
    let to = from.join(&String::from_utf8_lossy(location.as_bytes()));
    let to = to.map_err(|why| Error::task(format!("it redirects, and {why}")))?;
    if from.is_secure() && !to.is_secure() {
        return Err(Error::task(format!("it redirects to {to}, which is not https")));
    }
    Ok(to)
}
