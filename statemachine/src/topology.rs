//! Which servers there are, and which of them should hold each timeline shard.
//!
//! The topology is the desired state. Each Raft group's leader moves the group's membership towards
//! it. The control leader computes a new topology with the functions here, and `apply` only stores
//! it.

use std::collections::{BTreeMap, BTreeSet};

use heddle_api::{
    ApplicationId, BaseUrl, ClusterName, Incarnation, ReplicaId, ServerRole, ShardId,
};
use heddle_codec::{Format, LATEST_FORMAT, stored};

#[stored]
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Topology {
    /// The log index at which the topology last changed.
    pub revision: u64,
    pub members: BTreeMap<ReplicaId, Member>,
    /// The ids of removed servers, which are never used again.
    pub removed: BTreeSet<ReplicaId>,
    /// The replicas of each shard. The number of shards never changes.
    pub shards: Vec<BTreeSet<ReplicaId>>,
    /// How long the shards keep timeline data. This is a cluster-wide value and not a server's
    /// setting, because expired data cannot be recovered.
    pub retention_seconds: u64,
    /// The stored format in force. It is raised when every member supports a later format, and is
    /// never lowered.
    pub format: Format,
    /// The name on which the servers last agreed. It is replicated so that all of them answer to
    /// the same name, whatever their own flags say.
    #[since(2, ignorable)]
    pub name: Option<ClusterName>,
}

#[stored]
#[derive(Debug, Clone, PartialEq)]
pub struct Member {
    pub url: BaseUrl,
    pub role: ServerRole,
    /// The incarnation of the data directory that joined. `None` for a founder.
    pub incarnation: Option<Incarnation>,
    /// True if the server is to be removed as soon as no Raft group needs it.
    pub leaving: bool,
    /// True if the server last reported to the leader that it is short of disk space.
    pub is_short_of_disk: bool,
    /// True if a leaving server that does not respond is to be removed even if only it has some files.
    #[since(2)]
    pub may_lose_files: bool,
}

impl Member {
    pub fn new(url: BaseUrl, role: ServerRole, incarnation: Option<Incarnation>) -> Self {
        Self {
            url,
            role,
            incarnation,
            leaving: false,
            is_short_of_disk: false,
            may_lose_files: false,
        }
    }
}

impl Topology {
    /// The topology of a new cluster, in which every founder holds every shard.
    pub fn for_new_cluster(founders: &BTreeMap<ReplicaId, BaseUrl>, shards: ShardId) -> Self {
        let member = |url: &BaseUrl| Member::new(url.clone(), ServerRole::Control, None);
        Self {
            members: founders.iter().map(|(&id, url)| (id, member(url))).collect(),
            shards: vec![founders.keys().copied().collect(); shards as usize],
            format: LATEST_FORMAT,
            ..Self::default()
        }
    }

    /// The shard that holds the history of `application`.
    pub fn shard_of(&self, application: ApplicationId) -> ShardId {
        application.shard(self.shard_ids().end)
    }

    pub fn shard_ids(&self) -> std::ops::Range<ShardId> {
        0..self.shards.len() as ShardId
    }

    /// The servers of `role` that are not leaving.
    pub fn servers_not_leaving(&self, role: ServerRole) -> BTreeSet<ReplicaId> {
        let staying = self.members.iter().filter(|(_, it)| it.role == role && !it.leaving);
        staying.map(|(&id, _)| id).collect()
    }

    /// The servers that are short of disk, if some group has no majority without them.
    pub fn full_disks(&self) -> Option<BTreeSet<ReplicaId>> {
        let short = self.members.iter().filter(|(_, member)| member.is_short_of_disk);
        let short = BTreeSet::from_iter(short.map(|(&id, _)| id));
        let needs_them = |group: &BTreeSet<_>| group.difference(&short).count() <= group.len() / 2;
        let are_needed = !short.is_empty()
            && (needs_them(&self.servers_not_leaving(ServerRole::Control))
                || self.shards.iter().any(needs_them));
        are_needed.then_some(short)
    }

    /// Gives each shard as many replicas as the control group has voters. Timeline servers are used
    /// before control servers, the load is balanced, and few replicas are moved.
    pub fn place_shards(&mut self) {
        let (control, timeline) = (
            self.servers_not_leaving(ServerRole::Control),
            self.servers_not_leaving(ServerRole::Timeline),
        );
        let (everywhere, pool, wanted) = match control.len().checked_sub(timeline.len()) {
            Some(lacking) => (timeline, control, lacking),
            None => (BTreeSet::new(), timeline, control.len()),
        };
        let shards = &mut self.shards;
        shards.iter_mut().for_each(|replicas| replicas.retain(|id| pool.contains(id)));
        let by_load = |shards: &[BTreeSet<ReplicaId>]| {
            let load = |id| shards.iter().filter(|replicas| replicas.contains(id)).count();
            BTreeSet::from_iter(pool.iter().map(|id| (load(id), *id)))
        };
        for shard in 0..shards.len() {
            let (loads, replicas) = (by_load(shards), &mut shards[shard]);
            let (holders, others): (Vec<_>, Vec<_>) =
                loads.into_iter().map(|(_, id)| id).partition(|id| replicas.contains(id));
            *replicas = holders.into_iter().chain(others).take(wanted).collect();
        }
        loop {
            let loads = by_load(shards);
            let Some((&(least, idle), &(most, busy))) = loads.first().zip(loads.last()) else {
                break;
            };
            let movable = shards.iter_mut().find(|it| it.contains(&busy) && !it.contains(&idle));
            let Some(replicas) = movable.filter(|_| most > least + 1) else { break };
            replicas.remove(&busy);
            replicas.insert(idle);
        }
        shards.iter_mut().for_each(|replicas| replicas.extend(&everywhere));
    }

    /// The replica that should lead `shard` whenever its server is up. The choice gives each server
    /// about the same number of shards to lead, and prefers timeline servers.
    pub fn preferred_leader(&self, shard: ShardId) -> Option<ReplicaId> {
        let mut leads = BTreeMap::<ReplicaId, usize>::new();
        let is_control = |id| self.members.get(&id).is_none_or(|it| it.role == ServerRole::Control);
        let mut choices = self.shards.iter().map(|replicas| {
            let chosen = replicas
                .iter()
                .copied()
                .min_by_key(|&id| (is_control(id), leads.get(&id).copied()));
            *leads.entry(chosen?).or_default() += 1;
            chosen
        });
        choices.nth(shard as usize)?
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn place_and_describe(topology: &mut Topology) -> String {
        topology.place_shards();
        let digits = |ids: &BTreeSet<_>| ids.iter().map(ToString::to_string).collect::<String>();
        Vec::from_iter(topology.shards.iter().map(digits)).join(" ")
    }

    fn add_server(topology: &mut Topology, id: ReplicaId, role: ServerRole) {
        let member = Member { role, leaving: false, ..topology.members[&1].clone() };
        topology.members.insert(id, member);
    }

    fn three_founders() -> Topology {
        Topology::for_new_cluster(&(1..=3).map(|id| (id, "a:1".parse().unwrap())).collect(), 4)
    }

    #[test]
    fn shards_follow_the_voters() {
        let mut topology = three_founders();
        add_server(&mut topology, 4, ServerRole::Control);
        assert_eq!(place_and_describe(&mut topology), "1234 1234 1234 1234");
        topology.members.get_mut(&2).unwrap().leaving = true;
        assert_eq!(place_and_describe(&mut topology), "134 134 134 134");
        let leaders = Vec::from_iter((0..4).filter_map(|it| topology.preferred_leader(it)));
        assert_eq!(leaders, [1, 3, 4, 1]);
    }

    #[test]
    fn disks_are_full_when_a_group_has_no_majority_with_room() {
        let mut topology = three_founders();
        (4..=6).for_each(|id| add_server(&mut topology, id, ServerRole::Timeline));
        topology.place_shards();
        let mut fill = |id| {
            topology.members.get_mut(&id).unwrap().is_short_of_disk = true;
            topology.full_disks()
        };
        assert_eq!([fill(1), fill(4), fill(5)], [None, None, Some([1, 4, 5].into())]);
    }

    #[test]
    fn each_timeline_server_takes_its_share_and_nothing_else_moves() {
        let mut topology = three_founders();
        for id in 4..=9 {
            let before = topology.shards.clone();
            add_server(&mut topology, id, ServerRole::Timeline);
            let placement = place_and_describe(&mut topology);
            let load = |id| topology.shards.iter().filter(|it| it.contains(&id)).count();
            assert!(topology.shards.iter().all(|it| it.len() == 3), "{placement}");
            assert_eq!(load(id), (12 / (id as usize - 3)).min(4), "{placement}");
            assert!(id < 6 || (1..=3).all(|control| load(control) == 0), "{placement}");
            let arrivals = topology.shards.iter().zip(&before).flat_map(|(new, old)| new - old);
            assert!(id < 6 || arrivals.into_iter().all(|it| it == id), "{placement}");
            assert_eq!(place_and_describe(&mut topology), placement);
        }
    }
}
