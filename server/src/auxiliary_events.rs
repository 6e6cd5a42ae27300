//! Turns changes of the control state and of its leader into events for auxiliary services.

use std::convert::Infallible;
use std::future::pending;

use heddle_api::{ApplicationId, ReplicaId};
use heddle_auxiliary::{AuxiliaryEvent, Services, Topic};
use heddle_raft::{LeaderInfo, Replica, StateUpdate};
use heddle_statemachine::{Application, Change, Node, State};
use tokio::sync::watch;

/// Call this before the future from [`Replica::open`] is first polled, and poll the two together.
pub fn publish(replica: &Replica, services: &Services) -> impl Future<Output = Infallible> {
    let topics = [Topic::Leadership, Topic::Nodes, Topic::Applications, Topic::Credentials];
    let observing = topics.into_iter().any(|topic| services.has_subscribers(topic)).then(|| {
        let services = services.clone();
        replica.observe(move |state, update| on_update(&services, state, update))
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

fn on_update(services: &Services, state: &State, update: StateUpdate) {
    let StateUpdate::Command { changes, leading } = update else {
        let applications =
            state.applications(..).map(application_event).filter(|event| !event.ends_subject());
        let credentials = state.applications(..).filter_map(|it| credentials_added(services, it));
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
        Change::Application(id) => credentials_change(services, state, *id),
        _ => None,
    });
    events.chain(credentials).for_each(|event| services.publish(event, leading));
}

/// An application's credentials never change, so they are copied only once.
fn credentials_change(
    services: &Services,
    state: &State,
    id: ApplicationId,
) -> Option<AuxiliaryEvent> {
    let active = state.application(id).filter(|application| application.outcome.is_none());
    match services.has_credentials_of(id) {
        true => active.is_none().then_some(AuxiliaryEvent::CredentialsRemoved { application: id }),
        false => credentials_added(services, active?),
    }
}

/// Returns `None` for an application that has ended.
fn credentials_added(services: &Services, application: &Application) -> Option<AuxiliaryEvent> {
    let launch = application.ask.spec.launch.as_ref().filter(|_| application.outcome.is_none());
    let credentials = launch?.credentials.as_ref()?;
    services.has_subscribers(Topic::Credentials).then(|| AuxiliaryEvent::CredentialsAdded {
        application: application.id,
        user: application.user.clone(),
        credentials: credentials.clone(),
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
