//! Gives a program its image's digest and login, and keeps track of the nodes' pulls.
//!
//! No server talks to a registry. The first node that needs an image resolves its tag, and the leader
//! commits that digest for the application. So only nodes need a way to the registry, a user cannot aim
//! a server at its own network, and a layout that only the nodes have is pinned like any other image.

use std::collections::BTreeMap;

use heddle_api::agent::Program;
use heddle_api::image::{DEFAULT_LOGIN_SECRET, Digest, ImageOrder, PinRequest};
use heddle_api::{
    ApplicationId, Base64, ContainerId, FileDigest, ImageReference, NodeName, SecretReference,
};
use heddle_images::Login;
use heddle_statemachine::{Application, Command, Rejection, State};
use parking_lot::Mutex;

use crate::user_secrets::reveal_text;
use crate::{Error, Result, Server};

/// The containers that wait for images, as their nodes last reported them.
#[derive(Default)]
pub(crate) struct ImagePulls(Mutex<BTreeMap<NodeName, BTreeMap<ContainerId, String>>>);

impl ImagePulls {
    pub fn replace(&self, node: &NodeName, pulls: BTreeMap<ContainerId, String>) {
        match pulls.is_empty() {
            true => self.0.lock().remove(node),
            false => self.0.lock().insert(node.clone(), pulls),
        };
    }
}

impl Server {
    /// Returns the digest that the container must run.
    pub async fn on_pin_request(&self, request: PinRequest) -> Result<Digest> {
        let (leader, PinRequest { name, container, pin }) = (self.leader_state()?, request);
        let (application, key) = (container.application(), pin.key);
        let unknown = || Error::from(Rejection::UnknownContainer { container });
        pin.image.digest().ok_or_else(|| Error::invalid("the image has no digest"))?;
        let is_own = |state: &State| state.container(container).is_some_and(|it| it.node == name);
        self.replica.applied().peek(is_own).then_some(()).ok_or_else(unknown)?;
        let pinned = |state: &State| state.application(application)?.pinned_digest(&key).cloned();
        if self.replica.applied().peek(pinned).is_none() {
            let command = Command::PinImage { container, pin };
            self.replica.propose_in_term(&leader.term, command).await?;
        }
        self.replica.applied().peek(pinned).ok_or_else(unknown)
    }

    /// Says how far the pull of a container's image has come. Only the leader knows.
    pub fn container_image_pull(&self, node: &NodeName, id: ContainerId) -> Option<String> {
        self.leader_state().ok()?.image_pulls.0.lock().get(node)?.get(&id).cloned()
    }

    /// Like [`Self::container_image_pull`], for any one container of the application.
    pub fn application_image_pull(&self, id: ApplicationId) -> Option<String> {
        let leader = self.leader_state().ok()?;
        leader.image_pulls.0.lock().iter().find_map(|(node, pulls)| {
            let (_, progress) = pulls.range(id.containers()).next()?;
            Some(format!("node {node} is {progress}"))
        })
    }
}

/// Returns `None` for a program without an image. The program must not have its secrets yet.
pub(crate) fn order_for(
    server: &Server,
    state: &State,
    application: &Application,
    program: &Program,
) -> Result<Option<ImageOrder>> {
    let Some(image) = &program.launch.image else { return Ok(None) };
    // A version of a service that changes how a component is launched resolves the tag again, and a
    // rollback finds the digest that the earlier version had.
    let recipe =
        program.templating.as_ref().map(|it| (&it.component, &program.launch, &it.env, &it.files));
    let key = FileDigest::of(&serde_json::to_vec(&(image, recipe)).expect("it is plain data"));
    let login = find_login(server, state, application, image, program.launch.image_login.as_ref())?;
    Ok(Some(ImageOrder {
        key,
        digest: application.pinned_digest(&key).cloned(),
        login: login.map(|login| Base64(login.to_pair().into())),
    }))
}

fn find_login(
    server: &Server,
    state: &State,
    Application { user, owner_groups, .. }: &Application,
    image: &ImageReference,
    named: Option<&SecretReference>,
) -> Result<Option<Login>> {
    let default = DEFAULT_LOGIN_SECRET.parse().expect("it is a name");
    let secret = match state.usable_secret(named.unwrap_or(&default), user, owner_groups) {
        Err(_) if named.is_none() => return Ok(None),
        secret => secret?,
    };
    let refuse = |why: String| Error::invalid(format!("the secret {}: {why}", secret.id));
    let text = reveal_text(server, state, secret)?.unwrap_or_default();
    // A bare password that the container has not asked for would go to every registry.
    if named.is_none() && !Login::is_docker_config(&text) {
        return Err(refuse("it must be Docker's config.json".into()));
    }
    Login::from_secret(&text, image).map_err(|why| refuse(why.0))
}
