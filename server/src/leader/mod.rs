//! The loops that only the leader runs, and the state that only the leader has.
//!
//! To add a loop, write it in a file of this folder and list it in [`lead`]. A loop starts from the
//! replicated state alone, and is dropped when the term ends.

mod agents;
mod deadlines;
mod first_commands;
mod leases;
mod liveness;
mod masters;
mod notices;
mod planning;
mod progress;
mod publishing;
mod service_folder;
mod sessions;
mod state;
mod system_services;

use std::convert::Infallible;
use std::sync::Arc;

use futures_util::FutureExt;
use heddle_host::first_to_end;
use heddle_raft::LeaderTerm;

pub(crate) use self::state::LeaderState;
use crate::Server;
use crate::sealing::keep_data_keys_current;

pub(crate) async fn lead_whenever_elected(server: &Server) -> Infallible {
    loop {
        let term = server.replica.until_elected().await;
        tokio::select! {
            biased;
            () = server.replica.until_deposed(&term) => {}
            never = lead(server, &term) => match never {},
        }
        server.leader.lock().take();
    }
}

async fn lead(server: &Server, term: &Arc<LeaderTerm>) -> Infallible {
    first_commands::commit(server, term).await;
    let leader = Arc::new(LeaderState::new(term.clone()));
    server.leader.lock().replace(leader.clone());
    first_to_end([
        server.replica.serve_as_leader(term).boxed(),
        planning::run_scheduler(server, &leader).boxed(),
        liveness::detect_failures(server, &leader).boxed(),
        deadlines::expire_deadlines(server, &leader).boxed(),
        notices::send_notices(server, &leader).boxed(),
        keep_data_keys_current(server).boxed(),
        publishing::publish(server, &leader).boxed(),
        system_services::install(server).boxed(),
    ])
    .await
}
