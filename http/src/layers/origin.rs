//! Loopback keeps out other machines, but not a web page in a browser on this one.

use axum::extract::Request;
use axum::http::header::{HOST, ORIGIN};
use axum::middleware::Next;
use axum::response::Response;
use heddle_api::{Code, quoted};

use crate::failure::{Answer, Failure};

/// Browsers say which site a script or a form came from. Other clients say nothing.
pub async fn refuse_other_sites(request: Request, next: Next) -> Answer<Response> {
    let headers = request.headers();
    let text = |name| headers.get(name).map(|it| String::from_utf8_lossy(it.as_bytes()));
    if let Some(origin) = text(ORIGIN)
        && origin.split_once("://").is_none_or(|(_, site)| Some(site) != text(HOST).as_deref())
    {
        let detail = format!("a page from {} may not use this cluster", quoted(&origin));
        return Err(Failure::new(Code::ForeignOrigin, detail));
    }
    Ok(next.run(request).await)
}
