//! Bodies that may be too large for memory, in requests and in responses.

use std::io;
use std::time::Duration;

use axum::body::{Body, BodyDataStream};
use axum::extract::{FromRequest, Request};
use axum::http::header::{CONTENT_LENGTH, EXPECT, X_CONTENT_TYPE_OPTIONS};
use axum::response::IntoResponse;
use futures_util::{StreamExt, TryStreamExt, stream};
use heddle_host::Chunks;
use heddle_server::files::FileDownload;
use tokio::time::timeout;

use crate::error::{ApiError, ApiResult};
use crate::extract::{DRAIN_TIME, parsed_header};
use crate::reply::Binary;

/// The longest that a sender may pause.
const STALL_TIMEOUT: Duration = Duration::from_secs(30);

/// A request's body, which is read only as fast as the handler takes it.
pub(crate) struct StreamedBody {
    pub length: u64,
    pub chunks: Chunks,
}

/// Reads on for a moment after it is dropped. A client that is cut off while it sends sees a reset, and
/// never the reason why it was refused.
struct DrainedOnDrop(Option<BodyDataStream>);

impl<S: Send + Sync> FromRequest<S> for StreamedBody {
    type Rejection = ApiError;

    async fn from_request(request: Request, _: &S) -> ApiResult<Self> {
        let length = parsed_header(request.headers(), CONTENT_LENGTH);
        let length =
            length.ok_or_else(|| ApiError::invalid("the request has no Content-Length"))?;
        let waits_to_send = request.headers().contains_key(EXPECT);
        let body = request.into_body().into_data_stream();
        let next = |mut body: DrainedOnDrop| async move {
            let reading = body.0.as_mut().expect("it is taken only on drop").try_next();
            let chunk = timeout(STALL_TIMEOUT, reading)
                .await
                .map_err(|_| io::Error::other("its sender has stalled"))?;
            Ok(chunk.map_err(io::Error::other)?.map(|chunk| (chunk, body)))
        };
        let read = move |body| stream::try_unfold(body, next);
        // Draining an unread body would tell a client that waits for `100 Continue` to send it.
        let chunks = match waits_to_send {
            true => stream::once(async { DrainedOnDrop(Some(body)) }).flat_map(read).boxed(),
            false => read(DrainedOnDrop(Some(body))).boxed(),
        };
        Ok(Self { length, chunks })
    }
}

impl Drop for DrainedOnDrop {
    fn drop(&mut self) {
        let unread = self.0.take().filter(|body| !axum::body::HttpBody::is_end_stream(body));
        if let Some((body, runtime)) = unread.zip(tokio::runtime::Handle::try_current().ok()) {
            runtime.spawn(timeout(DRAIN_TIME, body.try_for_each(async |_| Ok(()))));
        }
    }
}

impl From<FileDownload> for Binary {
    fn from(FileDownload { length, chunks }: FileDownload) -> Self {
        let headers =
            [(CONTENT_LENGTH, length.to_string()), (X_CONTENT_TYPE_OPTIONS, "nosniff".into())];
        Self((headers, Self::new(Body::from_stream(chunks))).into_response())
    }
}
