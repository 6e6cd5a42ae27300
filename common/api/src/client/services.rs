//! Services and their registry. A `spec` is the text of a Yarnfile.

use super::*;

impl Client {
    pub async fn create_service(&self, spec: String) -> Result<Service, Error> {
        self.call_idempotently(request(
            Method::POST,
            &self.target("/v1/services", &()),
            spec.into(),
        ))
        .await
    }

    pub async fn create_system_service(
        &self,
        spec: String,
        owner: Option<UserName>,
    ) -> Result<Service, Error> {
        let target = self.target("/v1/system-services", &SystemOwner { owner });
        self.call_idempotently(request(Method::POST, &target, spec.into())).await
    }

    /// Creates a system service from a file in the leader's folder of them.
    pub async fn create_system_service_from_folder(
        &self,
        file: String,
        owner: Option<UserName>,
    ) -> Result<Service, Error> {
        let target = self.target("/v1/system-services/from-folder", &SystemOwner { owner });
        self.call_idempotently(json_request(Method::POST, &target, &FolderFile { file })).await
    }

    pub async fn service(&self, id: &ServiceId, query: &ServiceQuery) -> Result<Service, Error> {
        self.get(&path_of("services", id), query).await
    }

    pub async fn services(&self, filter: &ServiceFilter) -> Result<Page<Service>, Error> {
        self.get("/v1/services", filter).await
    }

    pub async fn system_services(&self) -> Result<SystemServices, Error> {
        self.get("/v1/system-services", &()).await
    }

    pub async fn start_service(&self, id: &ServiceId, force: bool) -> Result<Service, Error> {
        self.call_idempotently(request(
            Method::POST,
            &self.action_target_with(id, "start", &Force { force }),
            Bytes::new(),
        ))
        .await
    }

    /// Returns once the stop is committed. The instances may still be stopping.
    pub async fn stop_service(&self, id: &ServiceId) -> Result<Service, Error> {
        self.call_idempotently(request(Method::POST, &self.action_target(id, "stop"), Bytes::new()))
            .await
    }

    /// Stops the service's instances with SIGKILL.
    pub async fn kill_service(&self, id: &ServiceId) -> Result<Service, Error> {
        self.call_idempotently(request(Method::POST, &self.action_target(id, "kill"), Bytes::new()))
            .await
    }

    pub async fn restart_service(
        &self,
        id: &ServiceId,
        restart: &RestartRequest,
    ) -> Result<Service, Error> {
        self.call_idempotently(json_request(
            Method::POST,
            &self.action_target(id, "restart"),
            restart,
        ))
        .await
    }

    pub async fn flex_service(&self, id: &ServiceId, flex: &FlexRequest) -> Result<Service, Error> {
        self.call_idempotently(json_request(Method::POST, &self.action_target(id, "flex"), flex))
            .await
    }

    pub async fn upgrade_service(
        &self,
        id: &ServiceId,
        spec: String,
        query: &UpgradeQuery,
    ) -> Result<Service, Error> {
        let target = self.action_target_with(id, "upgrade", query);
        self.call_idempotently(request(Method::POST, &target, spec.into())).await
    }

    /// Returns what [`Self::upgrade_service`] would do, and changes nothing.
    pub async fn plan_upgrade(
        &self,
        id: &ServiceId,
        spec: String,
        query: &UpgradeQuery,
    ) -> Result<UpgradePlan, Error> {
        self.call(request(
            Method::POST,
            &self.action_target_with(id, "upgrade-plan", query),
            spec.into(),
        ))
        .await
    }

    pub async fn promote_upgrade(&self, id: &ServiceId) -> Result<Service, Error> {
        self.call_idempotently(request(
            Method::POST,
            &self.action_target(id, "promote"),
            Bytes::new(),
        ))
        .await
    }

    pub async fn roll_back_service(
        &self,
        id: &ServiceId,
        query: &RollbackQuery,
    ) -> Result<Service, Error> {
        let target = self.action_target_with(id, "rollback", query);
        self.call_idempotently(request(Method::POST, &target, Bytes::new())).await
    }

    pub async fn volumes(&self, filter: &VolumeFilter) -> Result<Page<InstanceVolumes>, Error> {
        self.get("/v1/volumes", filter).await
    }

    /// Lets the instance start on empty volumes, on any node. The old data stays where it is.
    pub async fn abandon_volumes(
        &self,
        id: &ServiceId,
        instance: &InstanceName,
    ) -> Result<(), Error> {
        let target = self.action_target(id, &format!("volumes/{instance}/abandon"));
        self.send_idempotently(request(Method::POST, &target, Bytes::new())).await
    }

    /// Returns once the deletion is committed. The node may still be deleting the data.
    pub async fn delete_volumes(
        &self,
        id: &ServiceId,
        instance: &InstanceName,
        abandoned: bool,
    ) -> Result<(), Error> {
        let target = self.action_target_with(
            id,
            &format!("volumes/{instance}"),
            &DeleteVolumesQuery { abandoned },
        );
        self.send_idempotently(request(Method::DELETE, &target, Bytes::new())).await
    }

    pub async fn cancel_upgrade(&self, id: &ServiceId) -> Result<Service, Error> {
        self.call_idempotently(request(
            Method::POST,
            &self.action_target(id, "cancel-upgrade"),
            Bytes::new(),
        ))
        .await
    }

    pub async fn delete_service(&self, id: &ServiceId) -> Result<(), Error> {
        let target = self.target(&path_of("services", id), &());
        self.send_idempotently(request(Method::DELETE, &target, Bytes::new())).await
    }

    pub async fn look_up(&self, id: &ServiceId, query: &LookupQuery) -> Result<Lookup, Error> {
        self.get(&path_of("registry", id), query).await
    }

    /// Looks up the caller's service of that name, or else the system service.
    pub async fn look_up_by_name(
        &self,
        name: &ServiceName,
        query: &LookupQuery,
    ) -> Result<Lookup, Error> {
        self.get(&format!("/v1/registry/{name}"), query).await
    }

    fn action_target(&self, id: &ServiceId, action: &str) -> String {
        self.action_target_with(id, action, &())
    }

    fn action_target_with(&self, id: &ServiceId, action: &str, query: &impl Serialize) -> String {
        self.target(&format!("{}/{action}", path_of("services", id)), query)
    }
}

fn path_of(root: &str, id: &ServiceId) -> String {
    format!("/v1/{root}/{}/{}", id.user.percent_encoded(), id.name)
}
