//! Who this replica is, and which data directory it knows each of its peers by.
//!
//! A replica that has lost its disk has forgotten its votes and its promises to keep entries. If it
//! took part again under its old id, a minority could elect a leader that lacks committed writes.
//! So each replica writes down a peer's incarnation before it first acts on anything from it, and
//! refuses any other incarnation from then on.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use heddle_api::{ClusterId, Incarnation, ReplicaId};
use heddle_host::SharedHost;
use heddle_storage::{Batch, Durability, Error, Record, SharedStore};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::wire::{Introduction, Refusal};
use crate::{Fault, Settings};

/// It shares the log's store, so that neither can be lost without the other.
const KEY: &[u8] = b"identity";

pub struct Roster {
    host: SharedHost,
    store: SharedStore,
    /// Always as on disk.
    identity: Arc<Mutex<Identity>>,
    writing: Arc<Mutex<()>>,
}

#[derive(Clone, Serialize, Deserialize)]
struct Identity {
    id: ReplicaId,
    incarnation: Incarnation,
    founders: BTreeSet<ReplicaId>,
    standing: Standing,
    cluster: Option<ClusterId>,
    acquaintances: BTreeMap<ReplicaId, Acquaintance>,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
struct Acquaintance {
    incarnation: Incarnation,
    /// One that was only ever seen applying may have been turned away by another peer. It still
    /// keeps other applicants out, but gives way to the directory that really was admitted.
    admitted: bool,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Standing {
    /// Has not taken part in Raft, and may not yet.
    Applicant,
    /// Was admitted while no peer knew of a cluster, so it may start one.
    Founder,
    Latecomer,
}

impl Record for Identity {
    const NAME: &str = "the replica's identity";
    const VERSION: u16 = 1;
}

impl Roster {
    pub async fn open(
        host: SharedHost,
        store: SharedStore,
        settings: &Settings,
    ) -> Result<Self, Fault> {
        let founders: BTreeSet<_> = settings.peers.keys().copied().collect();
        let on_disk = store.clone();
        let stored = host.unblock(move || on_disk.read::<Identity>(KEY)).await?;
        let identity = stored.unwrap_or_else(|| Identity {
            id: settings.id,
            incarnation: Incarnation(host.random()),
            founders: founders.clone(),
            standing: Standing::Applicant,
            cluster: None,
            acquaintances: BTreeMap::new(),
        });
        let applicant = identity.standing == Standing::Applicant;
        if identity.id != settings.id || (identity.founders != founders && !applicant) {
            return Err(Fault::NotAMember(format!(
                "the data directory belongs to replica {} of a cluster with the peers {:?}, not to \
                 replica {} of {founders:?}. Give the same --peers as before, or an empty directory",
                identity.id, identity.founders, settings.id
            )));
        }
        let roster =
            Self { host, store, identity: Arc::new(Mutex::new(identity)), writing: Arc::default() };
        // An applicant has promised nothing yet, so a mistyped list of peers can be put right.
        roster.change(move |identity| identity.founders = founders).await?;
        Ok(roster)
    }

    pub fn introduction(&self) -> Introduction {
        let Identity { id, incarnation, standing, cluster, ref founders, .. } =
            *self.identity.lock();
        let admitted = standing != Standing::Applicant;
        Introduction { id, incarnation, admitted, cluster, founders: founders.clone() }
    }

    pub fn is_admitted(&self) -> bool {
        self.identity.lock().standing != Standing::Applicant
    }

    pub fn is_founder(&self) -> bool {
        self.identity.lock().standing == Standing::Founder
    }

    pub async fn on_admitted(&self, standing: Standing) -> Result<(), Error> {
        self.change(move |identity| identity.standing = standing).await
    }

    pub async fn on_founded(&self, cluster: ClusterId) -> Result<(), Error> {
        self.change(move |identity| identity.cluster = Some(cluster)).await
    }

    /// Decides whether to listen to `peer`, and remembers it durably if it is new.
    pub async fn vet(&self, peer: &Introduction, to: ReplicaId) -> Result<Option<Refusal>, Error> {
        let met = Acquaintance { incarnation: peer.incarnation, admitted: peer.admitted };
        let is_news = move |identity: &Identity, peer: &Introduction| {
            let known = identity.acquaintances.get(&peer.id);
            identity.objection(peer, to).is_none()
                && known.is_none_or(|it| !it.admitted && *it != met)
        };
        if is_news(&self.identity.lock(), peer) {
            let peer = peer.clone();
            let meet = move |identity: &mut Identity| {
                if is_news(identity, &peer) {
                    identity.acquaintances.insert(peer.id, met);
                }
            };
            self.change(meet).await?;
        }
        Ok(self.identity.lock().objection(peer, to))
    }

    /// The whole change runs off this task, so a cancelled request cannot leave it half done.
    async fn change(&self, edit: impl FnOnce(&mut Identity) + Send + 'static) -> Result<(), Error> {
        let (store, current, writing) =
            (self.store.clone(), self.identity.clone(), self.writing.clone());
        let change = move || {
            let _writing = writing.lock();
            let mut identity = current.lock().clone();
            edit(&mut identity);
            let mut batch = Batch::default();
            batch.put(KEY, &identity);
            store.write(batch, Durability::Synced).map(|()| *current.lock() = identity)
        };
        self.host.unblock(change).await
    }
}

impl Identity {
    fn objection(&self, peer: &Introduction, to: ReplicaId) -> Option<Refusal> {
        if let (Some(theirs), Some(yours)) = (self.cluster, peer.cluster)
            && theirs != yours
        {
            return Some(Refusal::OtherCluster { theirs, yours });
        }
        if to != self.id {
            return Some(Refusal::WrongReplica { actual: self.id });
        }
        if peer.founders != self.founders || !self.founders.contains(&peer.id) {
            return Some(Refusal::OtherFounders { founders: self.founders.clone() });
        }
        let known = self.acquaintances.get(&peer.id)?;
        let stands = known.admitted || !peer.admitted;
        (stands && known.incarnation != peer.incarnation).then_some(Refusal::OtherIncarnation)
    }
}
