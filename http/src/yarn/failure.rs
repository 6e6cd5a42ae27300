//! Failures in Hadoop's words.

use axum::Json;
use axum::extract::Request;
use axum::http::header::{CONTENT_LENGTH, CONTENT_TYPE};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use heddle_api::{Code, UserName};
use heddle_statemachine::Caller;
use serde_json::json;

use crate::failure::Failure;

/// For a change to an application: YARN has 401 for a caller with no name, and 400 for all that
/// the application's state or its queue does not allow.
pub fn as_yarn_would(failure: Failure, caller: &Caller) -> Failure {
    let code = match failure.code {
        Code::Forbidden if caller.user == UserName::anonymous() => Code::Unidentified,
        Code::Conflict | Code::QueueStopped | Code::TooManyApplications => Code::InvalidRequest,
        code => code,
    };
    Failure { code, ..failure }
}

pub async fn reword_failures(request: Request, next: Next) -> Response {
    let speaks_yarn = request.uri().path().starts_with("/ws/");
    let mut response = next.run(request).await;
    let Some(failure) = response.extensions_mut().remove::<Failure>().filter(|_| speaks_yarn)
    else {
        return response;
    };
    let class = match response.status().as_u16() {
        400 => "org.apache.hadoop.yarn.webapp.BadRequestException",
        401 => "org.apache.hadoop.security.authorize.AuthorizationException",
        403 => "org.apache.hadoop.yarn.webapp.ForbiddenException",
        404 => "org.apache.hadoop.yarn.webapp.NotFoundException",
        _ => "org.apache.hadoop.yarn.exceptions.YarnException",
    };
    let body = json!({ "RemoteException": {
        "exception": class.rsplit('.').next(),
        "message": failure.detail,
        "javaClassName": class,
    }});
    let (mut head, _) = response.into_parts();
    head.headers.remove(CONTENT_TYPE);
    head.headers.remove(CONTENT_LENGTH);
    (head, Json(body)).into_response()
}
