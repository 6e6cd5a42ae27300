//! Schedules, and the secrets and notices of unattended jobs.

use super::*;

impl Client {
    pub async fn create_schedule(&self, schedule: &ScheduleRequest) -> Result<Schedule, Error> {
        self.call_idempotently(json_request(
            Method::POST,
            &self.target("/v1/schedules", &()),
            schedule,
        ))
        .await
    }

    pub async fn schedules(&self) -> Result<Vec<Schedule>, Error> {
        self.get_all_pages("/v1/schedules").await
    }

    pub async fn schedule(&self, id: &ScheduleId) -> Result<Schedule, Error> {
        self.get(&schedule_path(id, ""), &()).await
    }

    pub async fn set_schedule_paused(
        &self,
        id: &ScheduleId,
        is_paused: bool,
    ) -> Result<Schedule, Error> {
        let path = schedule_path(id, if is_paused { "/pause" } else { "/resume" });
        self.call_idempotently(request(Method::POST, &self.target(&path, &()), Bytes::new())).await
    }

    pub async fn run_schedule_now(&self, id: &ScheduleId) -> Result<ApplicationId, Error> {
        let target = self.target(&schedule_path(id, "/run-now"), &());
        Ok(self
            .call_idempotently::<Submitted>(request(Method::POST, &target, Bytes::new()))
            .await?
            .id)
    }

    pub async fn delete_schedule(&self, id: &ScheduleId) -> Result<(), Error> {
        let target = self.target(&schedule_path(id, ""), &());
        self.send_idempotently(request(Method::DELETE, &target, Bytes::new())).await
    }

    pub async fn set_secret(&self, id: &SecretId, value: Vec<u8>) -> Result<(), Error> {
        let body = SetSecret { value: Base64(value) };
        self.send_idempotently(json_request(
            Method::PUT,
            &self.target(&secret_path(id), &()),
            &body,
        ))
        .await
    }

    pub async fn secrets(&self) -> Result<Vec<SecretInfo>, Error> {
        self.get_all_pages("/v1/secrets").await
    }

    pub async fn delete_secret(&self, id: &SecretId) -> Result<(), Error> {
        self.send_idempotently(request(
            Method::DELETE,
            &self.target(&secret_path(id), &()),
            Bytes::new(),
        ))
        .await
    }

    pub async fn notices(&self) -> Result<Vec<PendingNotice>, Error> {
        self.get_all_pages("/v1/notices").await
    }

    async fn get_all_pages<T: DeserializeOwned>(&self, path: &str) -> Result<Vec<T>, Error> {
        let (mut query, mut items) =
            (PageQuery { limit: Some(limits::PAGE_ITEMS_MAX), cursor: None }, Vec::new());
        loop {
            let page: Page<T> = self.get(path, &query).await?;
            items.extend(page.items);
            query.cursor = page.next;
            if query.cursor.is_none() {
                return Ok(items);
            }
        }
    }
}

fn schedule_path(ScheduleId { user, name }: &ScheduleId, action: &str) -> String {
    format!("/v1/schedules/{}/{name}{action}", user.percent_encoded())
}

fn secret_path(SecretId { owner, name }: &SecretId) -> String {
    let owner = owner.to_string();
    format!(
        "/v1/secrets/{}/{name}",
        percent_encoding::utf8_percent_encode(&owner, percent_encoding::NON_ALPHANUMERIC)
    )
}
