//! Tells every client where the replicas are, so that one address is enough to survive its loss.

use axum::extract::{Request, State};
use axum::http::HeaderValue;
use axum::middleware::Next;
use axum::response::Response;
use heddle_api::{BaseUrl, header};

use crate::server::Server;

pub async fn name_replicas(State(server): State<Server>, request: Request, next: Next) -> Response {
    let mut response = next.run(request).await;
    let value = |text: String| HeaderValue::try_from(text).expect("a URL is printable ASCII");
    let all: Vec<_> = server.replica.urls().iter().map(BaseUrl::to_string).collect();
    response.headers_mut().insert(header::SERVERS, value(all.join(",")));
    if let Some(leader) = server.replica.leader().borrow().and_then(|id| server.replica.url_of(id))
    {
        response.headers_mut().insert(header::LEADER, value(leader.to_string()));
    }
    response
}
