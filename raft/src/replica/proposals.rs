//! Commands on their way into the control group's log.

use heddle_statemachine::{Command, Idempotency, Proposal, Reply};
use heddle_storage::Record;
use heddle_storage::consensus::{Payload, Response};
use openraft::impls::ProgressResponder;
use tokio::time::Instant;

use crate::group::check_payload;
use crate::leader::Reign;
use crate::{Error, Replica};

/// Of clients' proposals that may be in Raft's hands at once. More wait for their turn, so that the
/// leader's own and the agents' never have much before them.
pub(super) const PROPOSED_BYTES_MAX: u32 = 8 << 20;
const PROPOSAL_BYTES_MIN: u32 = PROPOSED_BYTES_MAX / 1024;

impl Replica {
    /// Returns once a quorum has synced `command` and this replica has applied it.
    pub async fn propose(&self, command: Command) -> Result<Reply, Error> {
        self.propose_in_turn(command, None).await
    }

    /// Does nothing if a command with the same key has been carried out.
    pub async fn propose_once(&self, command: Command, once: Idempotency) -> Result<Reply, Error> {
        self.propose_in_turn(command, Some(once)).await
    }

    async fn propose_in_turn(
        &self,
        command: Command,
        once: Option<Idempotency>,
    ) -> Result<Reply, Error> {
        let reign = self.reign()?;
        let payload = self.stamp(&reign, command, once)?;
        let bytes = (payload.0.len() as u32).clamp(PROPOSAL_BYTES_MIN, PROPOSED_BYTES_MAX);
        let _turn = self.0.proposals.acquire_many(bytes).await.expect("it is never closed");
        self.commit(&reign, payload).await
    }

    /// Proposes at once, and only if `reign` still lasts.
    pub(crate) async fn propose_under(
        &self,
        reign: &Reign,
        command: Command,
    ) -> Result<Reply, Error> {
        self.commit(reign, self.stamp(reign, command, None)?).await
    }

    fn stamp(
        &self,
        reign: &Reign,
        command: Command,
        once: Option<Idempotency>,
    ) -> Result<Payload, Error> {
        let payload = Payload(Proposal { at: reign.now(self), command, once }.encode().into());
        check_payload::<Proposal>(&payload.0).map(|()| payload)
    }

    async fn commit(&self, reign: &Reign, payload: Payload) -> Result<Reply, Error> {
        let began = Instant::now();
        let (responder, applied) = ProgressResponder::complete_only();
        let write =
            self.0.raft.write(payload).with_leader(reign.vote.leader_id).responder(responder);
        write.await.map_err(|_| Error::NotLeader)?;
        match applied.await.map(|written| written.map(|it| it.data)) {
            Ok(Ok(Response::Control(reply))) => {
                self.0.meters.commits.add(began.elapsed());
                reply.map_err(Error::Rejected)
            }
            _ => Err(Error::NotLeader),
        }
    }
}
