//! What the agent keeps on disk: who it is, its stamp, and the containers that it meant to start
//! and whose ends are not committed yet. Exit statuses are the keeper's to keep.

use std::collections::BTreeSet;
use std::ops::ControlFlow;

use heddle_api::agent::Stamp;
use heddle_api::{ClusterId, ContainerId, Incarnation};
use heddle_host::SharedHost;
use heddle_storage::{Batch, Durability, Error, Record, SharedStore};
use serde::{Deserialize, Serialize};

use crate::ledger::Ledger;

const POSITION_KEY: &[u8] = b"position";

pub struct Journal {
    host: SharedHost,
    store: SharedStore,
    pub incarnation: Incarnation,
}

#[derive(Serialize, Deserialize)]
struct Position {
    incarnation: Incarnation,
    stamp: Option<(ClusterId, u32, u64)>,
}

#[derive(Serialize, Deserialize)]
struct Intent(ContainerId);

impl Record for Position {
    const NAME: &str = "the agent's identity";
    const VERSION: u16 = 1;
}

impl Record for Intent {
    const NAME: &str = "the agent's record of a container";
    const VERSION: u16 = 1;
}

impl Journal {
    pub async fn open(host: SharedHost, store: SharedStore) -> Result<(Self, Ledger), Error> {
        let on_disk = store.clone();
        let (position, running) = host.unblock(move || load(&on_disk)).await?;
        let fresh = || Position { incarnation: Incarnation(host.random()), stamp: None };
        let Position { incarnation, stamp } = position.unwrap_or_else(fresh);
        let stamp = stamp.map(|(cluster, epoch, index)| Stamp { cluster, epoch, index });
        let journal = Self { host, store, incarnation };
        journal.advance(stamp, []).await?;
        Ok((journal, Ledger { stamp, running, ..Ledger::default() }))
    }

    /// Records, durably and together, a stamp and the containers that are about to start.
    pub async fn advance(
        &self,
        stamp: Option<Stamp>,
        starting: impl IntoIterator<Item = ContainerId>,
    ) -> Result<(), Error> {
        let stamp = stamp.map(|Stamp { cluster, epoch, index }| (cluster, epoch, index));
        let mut batch = Batch::default();
        batch.put(POSITION_KEY, &Position { incarnation: self.incarnation, stamp });
        for id in starting {
            batch.put(id.to_string(), &Intent(id));
        }
        self.write(batch, Durability::Synced).await
    }

    /// If a crash undoes this, the exits are only reported again.
    pub async fn forget(&self, ended: impl IntoIterator<Item = ContainerId>) -> Result<(), Error> {
        let mut batch = Batch::default();
        for id in ended {
            batch.delete(id.to_string());
        }
        self.write(batch, Durability::Buffered).await
    }

    async fn write(&self, batch: Batch, durability: Durability) -> Result<(), Error> {
        let store = self.store.clone();
        self.host.unblock(move || store.write(batch, durability)).await
    }
}

fn load(store: &SharedStore) -> Result<(Option<Position>, BTreeSet<ContainerId>), Error> {
    let mut intents = BTreeSet::new();
    // The keys are the ids, which all start with "container_".
    store.scan(&b"c"[..]..&b"d"[..], &mut |_, value| {
        intents.insert(Intent::decode(value)?.0);
        Ok(ControlFlow::Continue(()))
    })?;
    Ok((store.read(POSITION_KEY)?, intents))
}
