//! Handles the requests of application masters on the leader, and counts them as heartbeats.

use std::sync::Arc;
use std::time::Duration;

use heddle_api::{AllocateRequest, AttemptId, LaunchSpec};
use heddle_statemachine::{Change, Command, MasterCommand, MasterRegistration, Rejection, State};

use super::liveness::HeartbeatSource;
use crate::masters::{allocate_update, check_asks_fit};
use crate::sealing::{PrivateFields, Sealer};
use crate::{Error, Result, Server};

impl Server {
    /// Returns the state after `command` has been applied.
    pub async fn commit_master_command(
        &self,
        attempt: AttemptId,
        mut command: MasterCommand,
    ) -> Result<State> {
        if let Some(sealer) = Sealer::of(self).await? {
            let owner = |state: &State| Some(state.application(attempt.application)?.user.clone());
            let ended = Rejection::AttemptEnded { attempt, reason: String::new() };
            self.leader_state()?;
            let owner = self.replica.applied().peek(owner).ok_or(ended)?;
            launches_in(&mut command).into_iter().for_each(|launch| {
                PrivateFields::from(Arc::make_mut(launch)).seal(&sealer, &owner)
            });
        }
        self.replica.propose(Command::Master { attempt, command: Box::new(command) }).await?;
        Ok(self.replica.read_stale())
    }

    pub async fn on_master_register(
        &self,
        attempt: AttemptId,
        contact: MasterRegistration,
    ) -> Result<State> {
        let timeout = Duration::from_millis(contact.timeout_ms);
        let leader = self.leader_state()?;
        leader.liveness.on_heard_from(HeartbeatSource::Master(attempt), timeout);
        let state = self.commit_master_command(attempt, MasterCommand::Register(contact)).await?;
        leader.liveness.on_heard_from(HeartbeatSource::Master(attempt), timeout);
        Ok(state)
    }

    /// Returns the state as soon as it has events from `cursor` on, or else after `wait`.
    pub async fn on_allocate(
        &self,
        attempt: AttemptId,
        request: AllocateRequest,
        wait: Duration,
    ) -> Result<State> {
        let (id, leader) = (attempt.application, self.leader_state()?);
        request.validate()?;
        let AllocateRequest { cursor, progress, .. } = request;
        self.replica
            .applied()
            .peek(|state| check_asks_fit(state, state.registered_master_of(attempt)?, &request))?;
        let update = allocate_update(request);
        let (timeout_ms, changes_state) = self.replica.applied().peek(|state| {
            let master = state.registered_master_of(attempt)?;
            // Progress is not worth a commit of its own.
            let changes_state = master.is_changed_by(cursor, None, update.as_ref())?;
            Ok::<_, Error>((master.attempt().timeout_ms().unwrap_or_default(), changes_state))
        })?;
        let timeout = Duration::from_millis(timeout_ms);
        leader.liveness.on_heard_from(HeartbeatSource::Master(attempt), timeout);
        if let Some(progress) = progress {
            leader.progress.record(&self.replica, attempt, progress);
        }
        if changes_state {
            self.commit_master_command(
                attempt,
                MasterCommand::Allocate { cursor, progress, update },
            )
            .await?;
        }

        let has_events = |state: &State| {
            state.master_events(id, cursor).next().is_some() || state.master_of(attempt).is_err()
        };
        // The master's timer restarts with the response, even if the master has frozen meanwhile.
        // So the wait must be short compared with the timeout.
        let state = self
            .replica
            .subscribe(Change::MasterEvents(id))
            .wait_until(wait.min(timeout / 3), has_events)
            .await;
        leader.liveness.on_heard_from(HeartbeatSource::Master(attempt), timeout);
        Ok(state)
    }
}

fn launches_in(command: &mut MasterCommand) -> Vec<&mut Arc<LaunchSpec>> {
    match command {
        MasterCommand::Launch { spec, .. } => vec![spec],
        MasterCommand::Allocate { update: Some(update), .. } => update
            .asks
            .iter_mut()
            .chain(&mut update.set)
            .filter_map(|ask| ask.launch.as_mut())
            .collect(),
        _ => Vec::new(),
    }
}
