//! Adds the servers' URLs to responses, so that a client that knows only one server can fail over,
//! and the cluster's time.

use axum::http::{HeaderMap, HeaderValue};
use heddle_api::{BaseUrl, header};
use heddle_raft::Replica;

pub fn add_server_headers(replica: &Replica, reply: &mut HeaderMap) {
    let value = |text: String| HeaderValue::try_from(text).expect("a URL is printable ASCII");
    let all: Vec<_> = replica.control_server_urls().iter().map(BaseUrl::to_string).collect();
    reply.insert(header::SERVERS, value(all.join(",")));
    reply.insert(header::TIME, replica.now().into());
    if let Some(leader) = replica.leader().and_then(|id| replica.url_of(id)) {
        reply.insert(header::LEADER, value(leader.to_string()));
    }
}
