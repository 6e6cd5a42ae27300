//! Turns changes of the control state and of its leader into events for auxiliary services.

use std::convert::Infallible;
use std::future::pending;

use heddle_api::{ApplicationId, LaunchSpec, ReplicaId};
use heddle_auxiliary::{AuxiliaryEvent, Services, Topic};
use heddle_raft::{LeaderInfo, StateUpdate};
use heddle_statemachine::{Application, Change, Node, State};
use tokio::sync::watch;

use crate::Server;
use crate::sealing::PrivateFields;

/// Call this before the future from [`Server::open`] is first polled, and poll the two together.
pub fn publish(server: &Server, services: &Services) -> impl Future<Output = Infallible> {
    let replica = &server.replica;
    let topics = [Topic::Leadership, Topic::Nodes, Topic::Applications, Topic::Credentials];
    let observing = topics.into_iter().any(|topic| services.has_subscribers(topic)).then(|| {
        let (server, services) = (server.clone(), services.clone());
        replica.observe(move |state, update| on_update(&server, &services, state, update))
    });
    let leader_info = replica.watch_leader();
    async move {
        let Some(observing) = observing else { return pending().await };
        tokio::select! {
            never = observing => never,
            never = publish_leader_changes(leader_info, replica.id(), services) => never,
        }
    }
}

async fn publish_leader_changes(
    mut changes: watch::Receiver<LeaderInfo>,
    id: ReplicaId,
    services: &Services,
) -> Infallible {
    while changes.changed().await.is_ok() {
        let LeaderInfo { leader, term } = *changes.borrow_and_update();
        services.publish(AuxiliaryEvent::LeaderChanged { leader, term }, leader == Some(id));
    }
    pending().await
}

fn on_update(server: &Server, services: &Services, state: &State, update: StateUpdate) {
    let StateUpdate::Command { changes, leading } = update else {
        let applications =
            state.applications(..).map(application_event).filter(|event| !event.ends_subject());
        let credentials =
            state.applications(..).filter_map(|it| credentials_added(server, services, state, it));
        let nodes = state.nodes(..).map(node_event);
        return services.reset_live_events(nodes.chain(applications).chain(credentials));
    };
    let events = changes.iter().filter_map(|change| match change {
        Change::Node(name) => Some(
            state
                .node(name)
                .map_or_else(|| AuxiliaryEvent::NodeRemoved { node: name.clone() }, node_event),
        ),
        Change::Application(id) => state.application(*id).map(application_event),
        _ => None,
    });
    let credentials = changes.iter().filter_map(|change| match change {
        Change::Application(id) => credentials_change(server, services, state, *id),
        _ => None,
    });
    events.chain(credentials).for_each(|event| services.publish(event, leading));
}

/// An application's credentials never change, so they are copied only once.
fn credentials_change(
    server: &Server,
    services: &Services,
    state: &State,
    id: ApplicationId,
) -> Option<AuxiliaryEvent> {
    let active = state.application(id).filter(|application| application.outcome.is_none());
    match services.has_credentials_of(id) {
        true => active.is_none().then_some(AuxiliaryEvent::CredentialsRemoved { application: id }),
        false => credentials_added(server, services, state, active?),
    }
}

/// Returns `None` for an application that has ended.
fn credentials_added(
    server: &Server,
    services: &Services,
    state: &State,
    application: &Application,
) -> Option<AuxiliaryEvent> {
    let is_wanted = application.outcome.is_none() && services.has_subscribers(Topic::Credentials);
    let mut launch = LaunchSpec::clone(
        application.ask.spec.launch.as_ref().filter(|it| is_wanted && it.credentials.is_some())?,
    );
    PrivateFields::from(&mut launch).open(server, state, &application.user).ok()?;
    Some(AuxiliaryEvent::CredentialsAdded {
        application: application.id,
        user: application.user.clone(),
        credentials: launch.credentials?,
    })
}

fn node_event(node: &Node) -> AuxiliaryEvent {
    let (state, trouble) = (node.state, node.health_problem().map(Into::into));
    AuxiliaryEvent::NodeChanged { node: node.agent.name.clone(), state, trouble }
}

fn application_event(application: &Application) -> AuxiliaryEvent {
    AuxiliaryEvent::ApplicationChanged {
        application: application.id,
        name: application.name.clone(),
        user: application.user.clone(),
        queue: application.queue.clone(),
        state: application.state(),
        final_status: application.final_status(),
    }
}
