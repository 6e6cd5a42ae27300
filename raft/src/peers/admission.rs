//! A replica asks its peers whether it is who it thinks it is.
//!
//! With an empty directory it may be new, or it may have been wiped. Before the cluster is founded
//! it needs a majority that counts itself. Afterwards it needs as many without counting itself, and
//! then at least one of them also answered when its id was first admitted, and remembers.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use futures_util::future::join_all;
use heddle_api::ReplicaId;
use tokio::time::{Instant, sleep};

use super::Network;
use super::roster::Standing;
use super::wire::{Answer, Message, Refusal};
use crate::Fault;

const HELLO_TIMEOUT: Duration = Duration::from_millis(500);
const RETRY_WHILE_WAITING: Duration = Duration::from_millis(50);
const RETRY_WHILE_SERVING: Duration = Duration::from_secs(1);
const COMPLAINT_INTERVAL: Duration = Duration::from_secs(5);

#[derive(Default)]
struct Replies {
    welcomes: BTreeSet<ReplicaId>,
    founded: bool,
    refusals: BTreeMap<ReplicaId, Refusal>,
    /// For each peer that did not welcome us, why.
    complaints: Vec<String>,
}

impl Network {
    /// Returns when this replica may take part in Raft.
    pub async fn seek_admission(&self) -> Result<(), Fault> {
        let mut complained = Instant::now();
        while !self.roster.is_admitted() {
            let replies = self.greet_all().await;
            if replies.refusals.values().any(|refusal| *refusal == Refusal::OtherIncarnation) {
                return Err(Fault::NotAMember(format!(
                    "replica {} has taken part before, with data that this directory does not \
                     have, so it may not vote again ({}). Start it with its own data directory, or \
                     see \"A damaged or lost data directory\" in docs/operations.md",
                    self.roster.introduction().id,
                    replies.complaints.join("; "),
                )));
            }
            self.check_not_outvoted(&replies)?;
            let (own_voice, standing) =
                if replies.founded { (0, Standing::Latecomer) } else { (1, Standing::Founder) };
            if replies.welcomes.len() + own_voice >= self.majority() {
                return Ok(self.roster.on_admitted(standing).await?);
            }
            if complained.elapsed() > COMPLAINT_INTERVAL {
                complained = Instant::now();
                tracing::warn!("waiting for more peers: {}", replies.complaints.join("; "));
            }
            sleep(RETRY_WHILE_WAITING).await;
        }
        Ok(())
    }

    /// Greets the peers until all have welcomed this replica. Ends only if most of them say that
    /// its data is not their cluster's.
    pub async fn confirm_membership(&self) -> Fault {
        let (mut welcomes, mut refusals) = (BTreeSet::new(), BTreeMap::new());
        while welcomes.len() + 1 < self.urls.len() {
            let replies = self.greet_all().await;
            if let Err(fault) = self.check_not_outvoted(&replies) {
                return fault;
            }
            if !replies.refusals.is_empty() && replies.refusals != refusals {
                tracing::error!("a peer refuses this replica: {}", replies.complaints.join("; "));
            }
            welcomes.extend(replies.welcomes);
            refusals = replies.refusals;
            sleep(RETRY_WHILE_SERVING).await;
        }
        std::future::pending().await
    }

    /// A single refusal is not enough, since the stranger may be the peer.
    fn check_not_outvoted(&self, replies: &Replies) -> Result<(), Fault> {
        if replies.refusals.len() < self.majority() {
            return Ok(());
        }
        Err(Fault::NotAMember(format!(
            "most peers refuse this replica ({}). Check --peers and --data-dir",
            replies.complaints.join("; ")
        )))
    }

    fn majority(&self) -> usize {
        self.urls.len() / 2 + 1
    }

    async fn greet_all(&self) -> Replies {
        let own = self.roster.introduction().id;
        let greetings =
            self.urls.keys().filter(|&&id| id != own).map(|&id| async move {
                (id, self.exchange(id, Message::Hello, HELLO_TIMEOUT).await)
            });
        let mut replies = Replies::default();
        for (id, answer) in join_all(greetings).await {
            let complaint = match answer {
                Ok(Answer::Welcome { founded }) => {
                    replies.welcomes.insert(id);
                    replies.founded |= founded;
                    continue;
                }
                Ok(Answer::Refused(refusal)) => {
                    replies.refusals.entry(id).or_insert(refusal).to_string()
                }
                Ok(other) => format!("{other:?}"),
                Err(cause) => cause,
            };
            replies.complaints.push(format!("peer {id}: {complaint}"));
        }
        replies
    }
}
