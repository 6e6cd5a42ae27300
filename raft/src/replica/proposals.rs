//! Proposes commands to the control group, and waits until they are applied.

use std::sync::Arc;

use heddle_codec::NeedsFormat;
use heddle_host::request_scope;
use heddle_statemachine::{Command, CommandReply, Idempotency, Proposal};
use heddle_storage::consensus::{ApplyResponse, Payload};
use openraft::impls::ProgressResponder;
use tokio::time::Instant;

use crate::group::check_payload;
use crate::{Error, LeaderTerm, Replica};

/// The most bytes of clients' proposals that are in flight at once. Further proposals wait, so that
/// the leader's own commands and the agents' never queue behind much data.
pub(super) const PROPOSED_BYTES_MAX: u32 = 8 << 20;
/// Each proposal counts as at least this many bytes, which limits their number.
const PROPOSAL_BYTES_MIN: u32 = PROPOSED_BYTES_MAX / 1024;
/// The most proposals of one account that are in flight at once. An account that floods the cluster
/// thus delays another's proposal by only this many.
pub(super) const PROPOSALS_PER_ACCOUNT_MAX: usize = 16;

impl Replica {
    /// Returns once a quorum has synced `command` and this replica has applied it.
    pub async fn propose(&self, command: Command) -> Result<CommandReply, Error> {
        self.propose_throttled(command, None).await
    }

    /// Like [`Self::propose`], but has no effect if a command with the same key has been applied.
    pub async fn propose_idempotent(
        &self,
        command: Command,
        idempotency: Idempotency,
    ) -> Result<CommandReply, Error> {
        self.propose_throttled(command, Some(idempotency)).await
    }

    async fn propose_throttled(
        &self,
        command: Command,
        idempotency: Option<Idempotency>,
    ) -> Result<CommandReply, Error> {
        let semaphore = request_scope::account().map(|it| self.0.account_proposal_permits.of(it));
        let _account_permit = match &semaphore {
            Some(semaphore) => Some(semaphore.acquire().await.expect("it is never closed")),
            None => None,
        };
        // A follower also checks the format before it fails, so that it can report a pending
        // upgrade when the leader runs an older release.
        let (term, proposal) =
            (self.leader_term(), Proposal { idempotency, ..Proposal::new(self.now(), command) });
        let encoded = loop {
            match self.encode_in_force(&proposal) {
                Ok(encoded) => break encoded,
                Err(NeedsFormat(format)) => self.switch_format(format).await?,
            }
        };
        let (term, payload) = (term?, checked_payload(encoded)?);
        let bytes = (payload.0.len() as u32).clamp(PROPOSAL_BYTES_MIN, PROPOSED_BYTES_MAX);
        let _permit =
            self.0.proposal_permits.acquire_many(bytes).await.expect("it is never closed");
        self.commit(&term, payload).await
    }

    /// Proposes without throttling. The command is committed only within `term`.
    pub async fn propose_in_term(
        &self,
        term: &LeaderTerm,
        command: Command,
    ) -> Result<CommandReply, Error> {
        self.send_proposal(term, &Proposal::new(term.now(self), command)).await
    }

    /// Like [`Self::propose_in_term`], for a proposal that the caller has built.
    pub async fn send_proposal(
        &self,
        term: &LeaderTerm,
        proposal: &Proposal,
    ) -> Result<CommandReply, Error> {
        self.commit(term, checked_payload(self.encode_in_force(proposal)?)?).await
    }

    /// True if any caller is waiting for a proposal to be committed.
    pub fn has_proposals_in_flight(&self) -> bool {
        Arc::strong_count(&self.0.proposals_in_flight) > 1
    }

    async fn commit(&self, term: &LeaderTerm, payload: Payload) -> Result<CommandReply, Error> {
        let _in_flight = self.0.proposals_in_flight.clone();
        let began = Instant::now();
        let (responder, applied) = ProgressResponder::complete_only();
        let write =
            self.0.raft.write(payload).with_leader(term.vote.leader_id).responder(responder);
        write.await.map_err(|_| Error::NotLeader)?;
        match applied.await.map(|written| written.map(|response| response.data)) {
            Ok(Ok(ApplyResponse::Control(reply))) => {
                self.0.latency_metrics.commits.add(began.elapsed());
                reply.map_err(Error::Rejected)
            }
            _ => Err(Error::NotLeader),
        }
    }
}

fn checked_payload(encoded: Vec<u8>) -> Result<Payload, Error> {
    check_payload::<Proposal>(&encoded).map(|()| Payload(encoded.into()))
}
