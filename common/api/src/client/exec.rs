//! Opens a session with a command in a container. [`crate::exec`] describes the protocol.

use heddle_host::transport;
use http::header::{CONNECTION, SEC_WEBSOCKET_KEY, SEC_WEBSOCKET_VERSION, UPGRADE};
use http::{HeaderValue, StatusCode};
use hyper::upgrade::Upgraded;
use hyper_util::rt::TokioIo;
use tokio_tungstenite::WebSocketStream;
pub use tokio_tungstenite::tungstenite::Message;
use tokio_tungstenite::tungstenite::handshake::client::generate_key;
use tokio_tungstenite::tungstenite::protocol::{Role, WebSocketConfig};

use super::{Client, Error, error_for_status, get_request};
use crate::exec::{ExecQuery, MESSAGE_BYTES_MAX};
use crate::{ContainerId, within};

/// What is left of a request's head, in a proxy with a buffer of 64 KiB, after the other headers.
const TARGET_BYTES_MAX: usize = 48 << 10;

pub type ExecSocket = WebSocketStream<TokioIo<Upgraded>>;

impl Client {
    /// Without a `command`, this attaches to an interactive container's own.
    pub async fn exec(
        &self,
        id: ContainerId,
        command: Option<&[String]>,
    ) -> Result<ExecSocket, Error> {
        let target = self.target(&format!("/v1/containers/{id}/exec"), &ExecQuery::new(command));
        within("the length of the encoded command", target.len(), 0..=TARGET_BYTES_MAX)
            .map_err(Error::Invalid)?;
        let mut request = get_request(&target);
        request.headers_mut().extend([
            (CONNECTION, HeaderValue::from_static("upgrade")),
            (UPGRADE, HeaderValue::from_static("websocket")),
            (SEC_WEBSOCKET_VERSION, HeaderValue::from_static("13")),
            (SEC_WEBSOCKET_KEY, generate_key().try_into().expect("the key is base64")),
        ]);
        let response = self.servers.stream(&request, self.retry_timeout).await;
        let response = response.map_err(Error::Unreachable)?;
        if response.status() != StatusCode::SWITCHING_PROTOCOLS {
            let refusal = transport::collect("the server", response).await;
            error_for_status(refusal.map_err(Error::Unreachable)?)?;
            return Err(Error::MalformedResponse("it is no WebSocket".into()));
        }
        let upgraded = hyper::upgrade::on(response).await;
        let upgraded = upgraded.map_err(|error| Error::MalformedResponse(error.to_string()))?;
        Ok(open(upgraded, Role::Client).await)
    }
}

/// Returns the node's end of a session.
pub async fn accept_exec(upgraded: Upgraded) -> ExecSocket {
    open(upgraded, Role::Server).await
}

async fn open(upgraded: Upgraded, role: Role) -> ExecSocket {
    let limit = Some(MESSAGE_BYTES_MAX);
    let config = WebSocketConfig::default().max_message_size(limit).max_frame_size(limit);
    WebSocketStream::from_raw_socket(TokioIo::new(upgraded), role, Some(config)).await
}
