//! Who may make or change a service, and whether a queue takes it.

use std::sync::Arc;

use heddle_api::limits::{SERVICES_MAX, USER_SERVICES_MAX};
use heddle_api::{QueueName, ServiceId, UserName};

use crate::*;

/// A leaf, in a tree that is not the state's yet if the leaf is new.
pub(super) type Admission = (Arc<QueueTree>, QueueId);

impl State {
    /// The service, if `caller` may change it.
    pub fn changeable_service(
        &self,
        id: &ServiceId,
        caller: &Caller,
    ) -> Result<&Service, Rejection> {
        let service =
            self.service(id).ok_or_else(|| Rejection::UnknownService { service: id.clone() })?;
        service.check_system(caller)?;
        match caller.admin || id.user == caller.user || id.user == UserName::anonymous() {
            true => Ok(service),
            false => {
                Err(Rejection::ServiceForbidden { user: caller.user.clone(), service: id.clone() })
            }
        }
    }

    /// Whether the name is free, and there is room for one more service.
    pub(super) fn check_new_service(
        &self,
        id: &ServiceId,
        caller: &Caller,
        is_system: bool,
    ) -> Result<(), Rejection> {
        let earlier = self.services.get(id);
        if let Some(earlier) = earlier {
            earlier.check_system(caller)?;
            if !earlier.is_deleted {
                return Err(Rejection::ServiceNameTaken { service: id.clone() });
            }
        }
        if !is_system {
            // The cluster's limit is on records, and a deleted service's is used again.
            if earlier.is_none() && self.services.len() >= SERVICES_MAX {
                let whose = "the cluster".into();
                return Err(Rejection::TooManyServices { whose, limit: SERVICES_MAX });
            }
            if self.services(..).filter(|it| it.id.user == id.user).count() >= USER_SERVICES_MAX {
                let whose = id.user.to_string();
                return Err(Rejection::TooManyServices { whose, limit: USER_SERVICES_MAX });
            }
        }
        // The admin calls a system service by its name alone.
        let is_namesake = |it: &&Service| {
            it.id.name == id.name && (it.is_system || (is_system && it.id.user == caller.user))
        };
        if caller.admin
            && let Some(other) = self.services(..).find(is_namesake)
        {
            return Err(Rejection::ServiceNameTaken { service: other.id.clone() });
        }
        Ok(())
    }

    /// Where its application would go, if it were started now.
    pub(crate) fn admit_service(&self, service: &Service) -> Result<Admission, Rejection> {
        let (spec, mut owner) = (&service.spec, service.owner.clone());
        let (tree, leaf) = match service.is_system {
            true => {
                let tree = self.queues.clone();
                let leaf = tree.get(QueueName::system().as_str()).filter(|&id| tree[id].is_leaf());
                let leaf = leaf.ok_or(Rejection::NoSystemQueue)?;
                // Until SYSTEM's list names someone, the admin's naming of an owner stands for it.
                owner.admin =
                    tree[leaf].settings.submit.as_ref().is_none_or(|it| *it == Acl::default());
                (tree, leaf)
            }
            false => self.route(&owner, spec.name.as_str(), spec.queue.clone())?,
        };
        self.admit(&tree, leaf, &owner, None)?;
        self.check_outbox_has_room(&tree[leaf].name)?;
        tree.check_components(leaf, spec).map(|()| (tree, leaf))
    }
}

impl QueueTree {
    pub(super) fn check_components(
        &self,
        leaf: QueueId,
        spec: &ServiceSpec,
    ) -> Result<(), Rejection> {
        spec.components.iter().map(ComponentSpec::shape).try_for_each(|mut shape| {
            self.adjust(leaf, &mut shape);
            self.check_ask(leaf, &shape)
        })
    }
}

impl Service {
    pub(super) fn check_system(&self, caller: &Caller) -> Result<(), Rejection> {
        match self.is_system && !caller.admin {
            true => Err(Rejection::SystemService {
                user: caller.user.clone(),
                service: self.id.clone(),
            }),
            false => Ok(()),
        }
    }
}
