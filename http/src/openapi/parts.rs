//! What each extractor and response type adds to an OpenAPI operation.

use axum::extract::{Request, State};
use axum::http::HeaderMap;
use axum::response::NoContent;
use axum::{Extension, Json};
use heddle_api::header;
use schemars::JsonSchema;
use serde_json::json;

use super::signature::OperationPart;
use crate::auth::ActingUser;
use crate::auth::bearer::CallingMaster;
use crate::auth::node::NodeCaller;
use crate::auth::view_acl::{CallerViewer, LiveCaller, RegistryCaller};
use crate::error::ApiResult;
use crate::extract::{CurrentState, JsonBody, LossyTextBody, PathParameters, QueryParameters};
use crate::idempotency::{IdempotencyKey, Idempotent};
use crate::reply::{
    Accepted, Binary, Created, CreatedWithLocation, JsonOrCsv, LogEventLines, LogResponse,
    OkOrAccepted, Toml,
};
use crate::route::Operation;
use crate::service_caller::ServiceCaller;
use crate::transfer::StreamedBody;
use crate::websocket::{WebSocketRequest, WebSocketResponse};

impl<T> OperationPart for State<T> {}
impl<T> OperationPart for Extension<T> {}
impl<T> OperationPart for Option<Extension<T>> {}
impl OperationPart for ActingUser {}
impl OperationPart for Option<ActingUser> {}
impl OperationPart for CurrentState {}
impl OperationPart for HeaderMap {}
impl OperationPart for CallingMaster {}
impl OperationPart for Request {}
impl OperationPart for WebSocketRequest {}
impl OperationPart for CallerViewer {}
impl OperationPart for LiveCaller {}
impl OperationPart for NodeCaller {}
impl OperationPart for RegistryCaller {}

impl<T: JsonSchema> OperationPart for PathParameters<T> {
    fn describe(operation: &mut Operation) {
        operation.add_path_parameters::<T>();
    }
}

impl<T: JsonSchema> OperationPart for QueryParameters<T> {
    fn describe(operation: &mut Operation) {
        operation.add_query_parameters::<T>();
    }
}

impl OperationPart for IdempotencyKey {
    fn describe(operation: &mut Operation) {
        operation.add_shared_parameter(header::IDEMPOTENCY_KEY);
    }
}

impl OperationPart for Idempotent {
    fn describe(operation: &mut Operation) {
        IdempotencyKey::describe(operation);
    }
}

impl OperationPart for ServiceCaller {
    fn describe(operation: &mut Operation) {
        IdempotencyKey::describe(operation);
    }
}

impl<T: JsonSchema> OperationPart for JsonBody<T> {
    fn describe(operation: &mut Operation) {
        operation.set_json_body::<T>();
    }
}

impl OperationPart for LossyTextBody {
    fn describe(operation: &mut Operation) {
        operation.set_text_body(&[Toml::MEDIA_TYPE, "application/xml", "text/plain"]);
    }
}

/// Describes only success. Every operation already lists the error response, since middleware can
/// fail on any route.
impl<T: OperationPart> OperationPart for ApiResult<T> {
    fn describe(operation: &mut Operation) {
        T::describe(operation);
    }
}

impl<T: JsonSchema> OperationPart for Json<T> {
    fn describe(operation: &mut Operation) {
        operation.add_json_response::<T>(200, "OK");
    }
}

impl<T: JsonSchema> OperationPart for Created<T> {
    fn describe(operation: &mut Operation) {
        operation.add_json_response::<T>(201, "The resource has been created.");
    }
}

impl<T: JsonSchema> OperationPart for CreatedWithLocation<T> {
    fn describe(operation: &mut Operation) {
        Created::<T>::describe(operation);
        operation.add_response_header(201, "location", "string", "The path of the new resource.");
    }
}

impl<T: JsonSchema> OperationPart for Accepted<T> {
    fn describe(operation: &mut Operation) {
        operation.add_json_response::<T>(202, "The change is under way.");
    }
}

impl<T: JsonSchema> OperationPart for OkOrAccepted<T> {
    fn describe(operation: &mut Operation) {
        operation.add_json_response::<T>(200, "The change is done.");
        Accepted::<T>::describe(operation);
    }
}

impl OperationPart for NoContent {
    fn describe(operation: &mut Operation) {
        operation.add_response(204, "The change is done.", None);
    }
}

impl OperationPart for Toml {
    fn describe(operation: &mut Operation) {
        operation.add_response(200, "OK", Some(json!({ Self::MEDIA_TYPE: {} })));
    }
}

impl<T: JsonSchema> OperationPart for JsonOrCsv<T> {
    fn describe(operation: &mut Operation) {
        Json::<T>::describe(operation);
        operation.add_response_media_type(200, "text/csv");
    }
}

impl OperationPart for StreamedBody {
    fn describe(operation: &mut Operation) {
        operation.set_text_body(&[Binary::MEDIA_TYPE]);
    }
}

impl OperationPart for Binary {
    fn describe(operation: &mut Operation) {
        operation.add_response(200, "OK", Some(json!({ Self::MEDIA_TYPE: {} })));
    }
}

impl OperationPart for WebSocketResponse {
    fn describe(operation: &mut Operation) {
        operation.add_response(101, "The connection is now a WebSocket.", None);
    }
}

impl OperationPart for LogEventLines {
    fn describe(operation: &mut Operation) {
        let meaning = "One line of JSON for each event, with its `container` and its `kind`.";
        operation.add_response(200, meaning, Some(json!({ Self::MEDIA_TYPE: {} })));
    }
}

impl OperationPart for LogResponse {
    fn describe(operation: &mut Operation) {
        operation.add_response(200, "A piece of the log.", Some(json!({ "text/plain": {} })));
        for (name, kind, meaning) in [
            (header::LOG_OFFSET, "integer", "The offset to ask for next."),
            (header::LOG_DROPPED, "integer", "How many bytes before this piece were discarded."),
            (
                header::LOG_COMPLETE,
                "boolean",
                "True if the log has ended and this is its last piece.",
            ),
        ] {
            operation.add_response_header(200, name, kind, meaning);
        }
    }
}
