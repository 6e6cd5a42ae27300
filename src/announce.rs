//! Turns a replica's changes into events for its auxiliary services.

use std::convert::Infallible;
use std::future::pending;

use heddle_api::{ApplicationId, RaftStatus, ReplicaId};
use heddle_auxiliary::{Event, Services, Topic};
use heddle_raft::{Replica, Update};
use heddle_statemachine::{Application, Change, Node, State};
use tokio::sync::watch;

/// Call it before the replica's life is first polled, and poll the two side by side.
pub fn changes(replica: &Replica, services: &Services) -> impl Future<Output = Infallible> {
    let topics = [Topic::Leadership, Topic::Nodes, Topic::Applications];
    let feeding = topics.into_iter().any(|topic| services.listen_to(topic)).then(|| {
        let mut announcer = Announcer { services: services.clone(), newest: ApplicationId::MIN };
        replica.feed(move |state, update| announcer.on_update(state, update))
    });
    let leader = replica.leader();
    async move {
        let Some(feeding) = feeding else { return pending().await };
        tokio::select! {
            never = feeding => never,
            never = leadership(leader, replica, services) => never,
        }
    }
}

async fn leadership(
    mut changes: watch::Receiver<Option<ReplicaId>>,
    replica: &Replica,
    services: &Services,
) -> Infallible {
    while changes.changed().await.is_ok() {
        let RaftStatus { id, leader, term, .. } = replica.status();
        services.announce(Event::LeaderChanged { leader, term }, leader == Some(id));
    }
    pending().await
}

struct Announcer {
    services: Services,
    /// Tells an application that ends as it is submitted from one that had ended before.
    newest: ApplicationId,
}

impl Announcer {
    fn on_update(&mut self, state: &State, update: Update) {
        let Update::Command { changes, leading } = update else { return self.resume(state) };
        for change in changes {
            let event = match change {
                Change::Node(name) => state.node(name).map(of_node),
                Change::Application(id) | Change::Planned(id) if self.is_news(*id) => {
                    state.application(*id).map(of_application)
                }
                _ => None,
            };
            if let Some(event) = event {
                self.services.announce(event, leading);
            }
        }
    }

    fn is_news(&mut self, id: ApplicationId) -> bool {
        let is_new = id > self.newest;
        self.newest = self.newest.max(id);
        is_new || self.services.know_of(id)
    }

    fn resume(&mut self, state: &State) {
        self.newest = state.applications(..).next_back().map_or(ApplicationId::MIN, |it| it.id);
        let applications = state.applications(..).map(of_application).filter(|it| !it.is_ending());
        self.services.resume(state.nodes(..).map(of_node).chain(applications));
    }
}

fn of_node(node: &Node) -> Event {
    let (state, trouble) = (node.state, node.trouble.clone());
    Event::NodeChanged { node: node.agent.name.clone(), state, trouble }
}

fn of_application(application: &Application) -> Event {
    Event::ApplicationChanged {
        application: application.id,
        name: application.name.clone(),
        user: application.user.clone(),
        queue: application.queue.clone(),
        state: application.state(),
        final_status: application.final_status(),
    }
}
