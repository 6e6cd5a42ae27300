//! Serves the web UI's files, embedded from `http/ui/src`.
//!
//! The files are the same for every caller, so they need no credential.

use axum::http::Uri;
use axum::http::header::{
    CACHE_CONTROL, CONTENT_SECURITY_POLICY, CONTENT_TYPE, REFERRER_POLICY, X_CONTENT_TYPE_OPTIONS,
};
use axum::response::{IntoResponse, Response};
use heddle_api::{Code, quoted};
use heddle_server::Server;

use crate::error::{ApiError, ApiResult};
use crate::route::{RequiredRole, Route, get, served_locally};

/// Forbids resources from other origins, inline scripts and styles, and turning strings into
/// markup.
const CONTENT_POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
    connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
    require-trusted-types-for 'script'; trusted-types 'none'";

const INDEX_HTML: &str = include_str!("../ui/src/index.html");

macro_rules! embed {
    ($($name:literal,)+) => {
        &[$((concat!("/ui/", $name), include_str!(concat!("../ui/src/", $name)))),+]
    };
}

const FILES: &[(&str, &str)] = embed![
    "core/ansi.js",
    "core/api.js",
    "core/clock.js",
    "core/dom.js",
    "core/format.js",
    "core/identity.js",
    "core/live.js",
    "core/scroll.js",
    "core/terminal.js",
    "core/units.js",
    "core/view.js",
    "icon.svg",
    "main.js",
    "pages/application.js",
    "pages/applications.js",
    "pages/container.js",
    "pages/flow.js",
    "pages/flows.js",
    "pages/master-page.js",
    "pages/node.js",
    "pages/nodes.js",
    "pages/overview.js",
    "pages/queues.js",
    "pages/run.js",
    "pages/service.js",
    "pages/services.js",
    "pages/sign-in.js",
    "pages/usage.js",
    "parts/application-table.js",
    "parts/bad-service-files.js",
    "parts/bars.js",
    "parts/charts.js",
    "parts/containers.js",
    "parts/dialog.js",
    "parts/download.js",
    "parts/files.js",
    "parts/gantt.js",
    "parts/header.js",
    "parts/kill.js",
    "parts/links.js",
    "parts/log-card.js",
    "parts/log-view.js",
    "parts/log.js",
    "parts/master-link.js",
    "parts/metrics.js",
    "parts/node-state.js",
    "parts/outage.js",
    "parts/partitions.js",
    "parts/runs.js",
    "parts/shortcuts.js",
    "parts/state.js",
    "parts/table.js",
    "parts/tabs.js",
    "parts/text.js",
    "parts/usage.js",
    "parts/volumes.js",
    "styles/charts.css",
    "styles/layout.css",
    "styles/narrow.css",
    "styles/parts.css",
    "styles/theme.css",
];

pub(crate) fn routes() -> Vec<Route<Server>> {
    served_locally([
        get("/", RequiredRole::Anyone, index),
        // YARN's clients probe this, and get their cookie from it.
        get("/cluster", RequiredRole::Anyone, index),
        get("/ui/{*file}", RequiredRole::Anyone, file),
    ])
}

async fn index() -> Response {
    serve("text/html; charset=utf-8", INDEX_HTML)
}

async fn file(uri: Uri) -> ApiResult<Response> {
    let path = uri.path();
    let unknown = || ApiError::new(Code::UnknownRoute, format!("the UI has no {}", quoted(path)));
    let (_, text) = FILES.iter().find(|(name, _)| *name == path).ok_or_else(unknown)?;
    let kind = match path.rsplit('.').next() {
        Some("css") => "text/css; charset=utf-8",
        Some("svg") => "image/svg+xml",
        _ => "text/javascript; charset=utf-8",
    };
    Ok(serve(kind, text))
}

fn serve(kind: &'static str, text: &'static str) -> Response {
    let headers = [
        (CONTENT_TYPE, kind),
        (CONTENT_SECURITY_POLICY, CONTENT_POLICY),
        (X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (REFERRER_POLICY, "same-origin"),
        // After an upgrade, old files must not be mixed with new ones.
        (CACHE_CONTROL, "no-cache"),
    ];
    (headers, text).into_response()
}
