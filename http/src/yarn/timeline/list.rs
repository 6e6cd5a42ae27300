//! Renders one page of a timeline list, with the cursor for the next page.
//!
//! A page's JSON can be many times the size of its stored form. So a large page is rendered one
//! piece at a time, as the client reads. Its entities are fetched from their shards likewise.

use std::collections::VecDeque;

use axum::body::Body;
use axum::http::HeaderValue;
use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};
use futures_util::{StreamExt, stream};
use heddle_api::header::NEXT_FROM_ID;
use heddle_api::timeline::Entity;
use heddle_host::request_scope::{self, run_for_account};
use heddle_server::Server;
use heddle_server::timeline::DeferredFetcher;
use heddle_statemachine::Viewer;
use heddle_storage::timeline::{GroupSummary, ProjectedEntity, ScanPage};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::request::TimelineRequest;
use crate::error::ApiResult;
use crate::listener::HeldBytes;

/// A piece ends with the item that takes it past this size.
const PIECE_BYTES: usize = 256 << 10;

pub trait PageItem: Sized + Send + 'static {
    /// What fetches the deferred items of a page.
    type Fetcher: Send + Sync + 'static;

    /// Estimates the memory that the item takes until it is rendered.
    fn bytes(&self) -> usize;

    /// Returns true if the item must be fetched before it can be rendered.
    fn is_deferred(&self) -> bool {
        false
    }

    fn fetch_next<P: Send + Sync>(
        _: &Self::Fetcher,
        _: &mut VecDeque<(P, Self)>,
    ) -> impl Future<Output = ApiResult<()>> + Send {
        async { Ok(()) }
    }
}

impl PageItem for ProjectedEntity {
    type Fetcher = DeferredFetcher;

    fn bytes(&self) -> usize {
        self.bytes()
    }

    fn is_deferred(&self) -> bool {
        self.deferred_bytes.is_some()
    }

    async fn fetch_next<P: Send + Sync>(
        fetcher: &DeferredFetcher,
        items: &mut VecDeque<(P, Self)>,
    ) -> ApiResult<()> {
        Ok(fetcher.fetch_next(items).await?)
    }
}

impl PageItem for GroupSummary {
    type Fetcher = ();

    fn bytes(&self) -> usize {
        size_of::<Self>() * (1 + self.metric_sums.len() + self.runs.len())
    }
}

/// Renders each item with `show`, and sets its `FROM_ID` to `from_id` of its position. The list has
/// been filtered for `viewer`.
pub async fn entity_page<
    P: Send + Sync + 'static,
    T: PageItem,
    V: Serialize + DeserializeOwned,
    E: Serialize,
>(
    request: &TimelineRequest,
    viewer: &Viewer,
    (found, fetcher): (ScanPage<P, T>, T::Fetcher),
    from_id: impl Fn(&P) -> String + Send + 'static,
    show: impl Fn(&P, T) -> ApiResult<Entity<V, E>> + Send + 'static,
) -> ApiResult<Response> {
    let held_bytes = found.items.iter().map(|(_, item)| item.bytes()).sum();
    let next = found.next.map(|position| request.cursor_for(viewer, from_id(&position)));
    let write_item = move |position: P, item, json: &mut Vec<u8>| {
        let entity = show(&position, item)?.with_info("FROM_ID", from_id(&position));
        serde_json::to_writer(json, &entity).expect("it is plain data");
        Ok(())
    };
    let array = JsonArray {
        items: found.items.into(),
        fetcher,
        write_item: Box::new(write_item),
        has_begun: false,
    };
    let (first, rest) = array.next_piece(&request.server).await?;
    let mut response = match rest {
        None => Body::from(first).into_response(),
        Some(_) => {
            let start = (request.server.clone(), request_scope::account(), rest);
            let others = stream::try_unfold(start, async |(server, account, rest)| {
                let Some(rest) = rest else { return Ok::<_, String>(None) };
                let piece = run_for_account(account.clone(), rest.next_piece(&server));
                let (piece, rest) = piece.await.map_err(|error| format!("{error:?}"))?;
                Ok(Some((piece, (server, account, rest))))
            });
            Body::from_stream(stream::iter([Ok(first)]).chain(others)).into_response()
        }
    };
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
    response.extensions_mut().insert(HeldBytes(held_bytes));
    Ok(with_next_cursor(response, next))
}

type WriteItem<P, T> = dyn Fn(P, T, &mut Vec<u8>) -> ApiResult<()> + Send;

/// The part of a JSON array that has yet to be rendered.
struct JsonArray<P, T: PageItem> {
    items: VecDeque<(P, T)>,
    fetcher: T::Fetcher,
    write_item: Box<WriteItem<P, T>>,
    has_begun: bool,
}

impl<P: Send + Sync + 'static, T: PageItem> JsonArray<P, T> {
    /// Returns a piece of the text, and the rest of the array unless that piece was the last.
    async fn next_piece(mut self, server: &Server) -> ApiResult<(Vec<u8>, Option<Self>)> {
        while self.items.front().is_some_and(|(_, item)| item.is_deferred()) {
            T::fetch_next(&self.fetcher, &mut self.items).await?;
        }
        server.unblock(|| self.render_piece()).await
    }

    fn render_piece(mut self) -> ApiResult<(Vec<u8>, Option<Self>)> {
        let mut piece = Vec::from_iter((!self.has_begun).then_some(b'['));
        while piece.len() < PIECE_BYTES
            && let Some((position, item)) = self.items.pop_front_if(|(_, item)| !item.is_deferred())
        {
            piece.extend(std::mem::replace(&mut self.has_begun, true).then_some(b','));
            (self.write_item)(position, item, &mut piece)?;
        }
        let is_last = self.items.is_empty();
        piece.extend(is_last.then_some(b']'));
        Ok((piece, (!is_last).then_some(self)))
    }
}

/// YARN's lists have no room for a cursor, so it goes in a header.
pub fn with_next_cursor(mut response: Response, next: Option<String>) -> Response {
    if let Some(next) = next {
        let encoded = String::from_iter(form_urlencoded::byte_serialize(next.as_bytes()));
        let value =
            HeaderValue::try_from(encoded.replace('+', "%20")).expect("percent-encoding is ASCII");
        response.headers_mut().insert(NEXT_FROM_ID, value);
    }
    response
}
