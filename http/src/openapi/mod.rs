//! The OpenAPI file of `/v1`, made from the routes that are served.
//!
//! Nothing is written twice: a route's parameters, body and replies are read off the types that its
//! handler takes and returns. Rules that span fields are left to the handlers' refusals.

mod document;
mod operation;
mod parts;
mod signature;

use std::sync::LazyLock;

use axum::Json;
use axum::handler::Handler;
use heddle_api::ServerRole;
use heddle_auxiliary::Services;
use serde_json::{Map, Value};

use self::operation::Operation;
use self::signature::Signature;
use crate::extract::{Nothing, Parameters};
use crate::route::{self, Need, Route};
use crate::server;

#[derive(Clone)]
pub(crate) struct Description {
    /// It also makes the operation's id, by which generated clients name their methods.
    title: String,
    signature: fn(&mut Operation),
}

macro_rules! methods {
    ($($name:ident)+) => {$(
        /// A route that is in the file.
        pub(crate) fn $name<S, T, H>(path: &str, need: Need, handler: H, title: &str) -> Route<S>
        where
            S: Clone + Send + Sync + 'static,
            T: 'static,
            H: Handler<T, S> + Signature<T>,
        {
            let description = Some(Description { title: title.into(), signature: H::describe });
            Route { description, ..route::$name(path, need, handler) }
        }
    )+};
}

methods!(get post put patch delete);

pub(crate) async fn serve(_: Parameters<Nothing>) -> Json<&'static Map<String, Value>> {
    static FILE: LazyLock<Map<String, Value>> =
        LazyLock::new(|| document::of(&server::routes(ServerRole::Control, &Services::default())));
    Json(&FILE)
}
