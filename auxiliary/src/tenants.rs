//! The applications that have run a container on this node, and have not ended.
//!
//! Each is kept in a file too, since the leader does not repeat an application's secret or its
//! service data to an agent that restarts. The files are not synced: they need only outlast the
//! agent's process, as its containers do.

use std::collections::BTreeMap;
use std::fs;
use std::path::PathBuf;

use anyhow::Result;
use heddle_api::{ApplicationId, Base64, Secret, ServiceName, UserName};
use serde::{Deserialize, Serialize};
use tokio::sync::watch;

use crate::daemon::create_private;
use crate::{Arrival, Event};

pub(crate) struct Tenants {
    folder: PathBuf,
    all: watch::Sender<BTreeMap<ApplicationId, Tenant>>,
}

#[derive(Serialize, Deserialize)]
struct Tenant {
    user: UserName,
    secret: Secret,
    service_data: BTreeMap<ServiceName, Base64>,
    #[serde(skip)]
    answers: Answers,
}

/// The services that have taken in an application's start, with any address that they gave for it.
pub(crate) type Answers = BTreeMap<ServiceName, Option<String>>;

impl Tenants {
    pub fn new(folder: PathBuf) -> Self {
        Self { folder, all: watch::Sender::default() }
    }

    /// Reads the files, and gives each application's start.
    pub fn load(&self) -> BTreeMap<ApplicationId, Event> {
        let mut loaded = BTreeMap::new();
        for path in fs::read_dir(&self.folder).into_iter().flatten().flatten().map(|it| it.path()) {
            let read = || -> Result<(ApplicationId, Tenant)> {
                let id = path.file_name().unwrap_or_default().to_string_lossy().parse()?;
                Ok((id, serde_json::from_slice(&fs::read(&path)?)?))
            };
            match read() {
                Ok((id, tenant)) => drop(loaded.insert(id, tenant)),
                Err(error) => {
                    tracing::warn!("dropping {}, which cannot be read: {error}", path.display());
                    let _ = fs::remove_file(&path);
                }
            }
        }
        let starts = loaded.iter().map(|(&id, tenant)| (id, tenant.start(id))).collect();
        self.all.send_replace(loaded);
        starts
    }

    /// Gives the application's start, if the services have not heard all that `arrival` says.
    pub fn admit(&self, arrival: &Arrival, takers: impl Fn(&ServiceName) -> bool) -> Option<Event> {
        let (id, mut start) = (arrival.container.application(), None);
        self.all.send_if_modified(|all| {
            let mut is_news = !all.contains_key(&id);
            let tenant = all.entry(id).or_insert_with(|| Tenant {
                user: arrival.user.clone(),
                secret: arrival.secret,
                service_data: BTreeMap::new(),
                answers: Answers::new(),
            });
            for (service, data) in arrival.service_data.iter().filter(|(name, _)| takers(name)) {
                if tenant.service_data.get(service) != Some(data) {
                    tenant.service_data.insert(service.clone(), data.clone());
                    tenant.answers.remove(service);
                    is_news = true;
                }
            }
            if is_news {
                start = Some(tenant.start(id));
                if let Err(error) = self.save(id, tenant) {
                    tracing::warn!(
                        "the services will forget {id} if the agent restarts: {error:#}"
                    );
                }
            }
            is_news
        });
        start
    }

    /// Whether it was there.
    pub fn remove(&self, id: ApplicationId) -> bool {
        let _ = fs::remove_file(self.folder.join(id.to_string()));
        self.all.send_if_modified(|all| all.remove(&id).is_some())
    }

    pub fn secret(&self, id: ApplicationId) -> Option<Secret> {
        self.all.borrow().get(&id).map(|tenant| tenant.secret)
    }

    /// An answer to `data` that has since been replaced counts for nothing.
    pub fn on_answer(
        &self,
        id: ApplicationId,
        service: &ServiceName,
        data: Option<&Base64>,
        address: Option<String>,
    ) {
        self.all.send_modify(|all| {
            if let Some(tenant) = all.get_mut(&id).filter(|it| it.service_data.get(service) == data)
            {
                tenant.answers.insert(service.clone(), address);
            }
        });
    }

    pub fn forget_answers(&self, service: &ServiceName) {
        self.all
            .send_modify(|all| all.values_mut().for_each(|it| drop(it.answers.remove(service))));
    }

    pub fn answers(&self, id: ApplicationId) -> Answers {
        self.all.borrow().get(&id).map(|tenant| tenant.answers.clone()).unwrap_or_default()
    }

    /// Waits until the application has `enough` answers, or has ended.
    pub async fn until(&self, id: ApplicationId, enough: impl Fn(&Answers) -> bool) {
        let mut all = self.all.subscribe();
        drop(all.wait_for(|all| all.get(&id).is_none_or(|tenant| enough(&tenant.answers))).await);
    }

    /// Has those in [`Self::until`] look again.
    pub fn wake_waiters(&self) {
        self.all.send_modify(|_| ());
    }

    fn save(&self, id: ApplicationId, tenant: &Tenant) -> Result<()> {
        create_private(&self.folder)?;
        let draft = self.folder.join("draft");
        fs::write(&draft, serde_json::to_vec(tenant)?)?;
        Ok(fs::rename(draft, self.folder.join(id.to_string()))?)
    }
}

impl Tenant {
    fn start(&self, application: ApplicationId) -> Event {
        let (user, service_data) = (self.user.clone(), self.service_data.clone());
        Event::ApplicationStarted { application, user, service_data }
    }
}
