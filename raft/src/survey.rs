//! How every group stands on every server. Each is asked directly, so it needs no leader.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use heddle_api::{Member, MemberState, ReplicaId, ServerRole, Shard, ShardId, ShardReplica};
use heddle_statemachine::{State, Topology};

use crate::Replica;
use crate::group::{Group, View, is_majority, metrics_of};
use crate::peers::{Answer, Message};

const ANSWER_TIMEOUT: Duration = Duration::from_secs(2);

pub struct Survey {
    topology: Arc<Topology>,
    /// From the servers that answered.
    views: BTreeMap<ReplicaId, BTreeMap<Group, View>>,
    outbox_lags: Vec<u64>,
}

impl Replica {
    pub async fn survey(&self) -> Survey {
        // The one that is kept on disk may be a moment behind the state, or after a restart ahead.
        let (kept, applied) = (self.0.roster.topology(), self.read_stale().topology().clone());
        let topology = if applied.revision > kept.revision { applied } else { kept };
        let asked = topology.members.keys().filter(|&&id| id != self.id()).map(async |&id| {
            match self.0.network.exchange(id, Message::Inspect, ANSWER_TIMEOUT).await {
                Ok(Answer::Views(views)) => Some((id, views)),
                _ => None,
            }
        });
        let others = join_all(asked).await.into_iter().flatten();
        let views = others.chain([(self.id(), self.views())]).collect();
        let lags = |state: &State| {
            state.cursors().iter().map(|cursor| state.unpublished().end - cursor).collect()
        };
        Survey { topology, views, outbox_lags: self.0.applied.peek(lags) }
    }

    /// Waits a little for this replica to have applied as much as the leader has, if there is one.
    pub async fn catch_up(&self) {
        let leader = self.0.leadership.current().filter(|&id| id != self.id());
        let Some(leader) = leader else { return };
        if let Ok(Answer::Views(views)) =
            self.0.network.exchange(leader, Message::Inspect, ANSWER_TIMEOUT).await
            && let Some(view) = views.get(&Group::Control)
        {
            let wait = self.0.raft.wait(Some(ANSWER_TIMEOUT));
            let _ = self.seeded(wait.applied_index_at_least(view.applied, "caught up")).await;
        }
    }

    pub(crate) fn views(&self) -> BTreeMap<Group, View> {
        let control = (Group::Control, View::of(&metrics_of(&self.0.raft)));
        let shards = self.0.timeline.views().into_iter().map(|(id, view)| (Group::Shard(id), view));
        shards.chain([control]).collect()
    }
}

impl Survey {
    pub(crate) fn is_up(&self, id: &ReplicaId) -> bool {
        self.views.contains_key(id)
    }

    /// With the voters that it has now, or failing any word of those, that it should have.
    pub(crate) fn shard_without_quorum(&self) -> Option<(ShardId, BTreeSet<ReplicaId>)> {
        let mut all = (0..).zip(&self.topology.shards).map(|(id, placement)| {
            let voters = self.best_view(Group::Shard(id)).1.voters;
            (id, if voters.is_empty() { placement.clone() } else { voters })
        });
        all.find(|(_, voters)| !is_majority(voters, |id| self.is_up(id)))
    }

    pub fn members(&self) -> Vec<Member> {
        let (leader, control) = self.best_view(Group::Control);
        let shards = self.topology.shard_ids().map(|id| (id, self.best_view(Group::Shard(id)).1));
        let shards = Vec::from_iter(shards.zip(&self.topology.shards));
        let members = self.topology.members.iter().map(|(&id, member)| {
            let voter = control.voters.contains(&id);
            let is_awaited = (member.role == ServerRole::Control && !voter)
                || shards
                    .iter()
                    .any(|((_, it), goal)| goal.contains(&id) && !it.voters.contains(&id));
            let held = shards.iter().filter(|((_, view), _)| view.voters.contains(&id));
            Member {
                id,
                url: member.url.clone(),
                role: member.role,
                state: match (member.leaving, is_awaited) {
                    (true, _) => MemberState::Leaving,
                    (false, true) => MemberState::Joining,
                    (false, false) => MemberState::Serving,
                },
                up: self.is_up(&id),
                voter,
                leader: leader == Some(id),
                lag: self.lag(Group::Control, id),
                shards: held.map(|((shard, _), _)| *shard).collect(),
            }
        });
        members.collect()
    }

    pub fn shards(&self) -> Vec<Shard> {
        let shards = (0..).zip(&self.topology.shards).map(|(id, placement)| {
            let group = Group::Shard(id);
            let (leader, View { term, voters, learners, .. }) = self.best_view(group);
            let all: BTreeSet<_> = &(&voters | &learners) | placement;
            let replica =
                |id| ShardReplica { id, voter: voters.contains(&id), lag: self.lag(group, id) };
            Shard {
                id,
                leader,
                term,
                placement: placement.iter().copied().collect(),
                replicas: all.into_iter().map(replica).collect(),
                outbox_lag: self.outbox_lags.get(id as usize).copied().unwrap_or(0),
            }
        });
        shards.collect()
    }

    fn views_of(&self, group: Group) -> impl Iterator<Item = (ReplicaId, &View)> {
        self.views.iter().filter_map(move |(&id, views)| Some((id, views.get(&group)?)))
    }

    /// The leader and its view, or failing that the view of the replica that has got furthest.
    fn best_view(&self, group: Group) -> (Option<ReplicaId>, View) {
        let best = self.views_of(group).max_by_key(|(_, it)| (it.term, it.leads, it.applied));
        best.map(|(id, view)| (view.leads.then_some(id), view.clone())).unwrap_or_default()
    }

    fn lag(&self, group: Group, id: ReplicaId) -> Option<u64> {
        let count = |view: &View| view.applied.map_or(0, |index| index + 1);
        let most = self.views_of(group).map(|(_, view)| count(view)).max()?;
        Some(most - count(self.views.get(&id)?.get(&group)?))
    }
}
