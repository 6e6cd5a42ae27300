//! Counts how often each fault was injected and each rare code path was taken. A count of zero
//! shows that the simulation does not test that case.

use std::collections::BTreeMap;
use std::fmt;

macro_rules! points {
    ($name:ident { $($variant:ident = $text:literal,)* }) => {
        #[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
        pub enum $name { $(#[doc = $text] $variant,)* }

        impl $name {
            pub const ALL: &[Self] = &[$(Self::$variant,)*];
        }

        impl From<$name> for CoveragePoint {
            fn from(point: $name) -> Self {
                Self(match point { $($name::$variant => $text,)* })
            }
        }
    };
}

points!(InjectedFault {
    Kill = "a daemon is killed",
    PowerLoss = "a server loses power",
    Blackout = "every server loses power",
    PowerLossInWrite = "the power is set to fail in a write",
    PowerLossInSnapshot = "the power is set to fail in a snapshot",
    Partition = "a partition drops packets",
    HeldPackets = "a partition holds packets back",
    OneWayPartition = "a one-way partition",
    BrokenLink = "one link between servers breaks",
    SlowLinks = "links are slow",
    LostReplies = "a server loses replies",
    Pause = "a daemon is paused",
    DeposedLeader = "a leader is replaced before it can notice, as agents restart",
    ClockSkew = "a clock jumps",
    ExtremeClockSkew = "one server's clock is wrong by months",
    SlowDisk = "a disk is slow",
    SlowSyncs = "every sync of every server is slow",
    FullDisk = "disks are full",
    DiskError = "a disk fails",
    ContainerDeath = "a container dies",
    NodeDeath = "a node loses power",
    NodeCutOff = "a node is cut off for longer than its timeout",
    NodeWipe = "a node comes back with an empty disk",
});

points!(RarePath {
    Failover = "another server becomes the leader",
        LeaderRefused = "a follower finds that its leader refuses connections",
TwoLeaders = "two servers both believe that they lead",
    WritesDropped = "a crash drops unsynced writes",
    CrashInWrite = "a crash comes in a write to a log, a journal or a shard",
    CrashInSnapshot = "a crash comes in a write to a snapshot or a checkpoint",
    DiskErrorExit = "a daemon stops for a disk error",
    ReplyLost = "a reply is lost",
    OutcomeUnknown = "a write's outcome is unknown to its client",
    ControlRead = "a read of the control state is checked",
    ShardRead = "a read of a shard is checked",
    SubmissionRepeated = "a submission that was committed is sent again",
    SnapshotReceived = "a replica catches up from a snapshot",
    CheckpointReceived = "a shard's replica catches up from a checkpoint",
    TransferFailed = "a snapshot or a checkpoint does not arrive",
    MembersChanged = "a group changes its members",
    ServerRemoved = "a server is removed",
    JoinRefused = "a server may not join yet",
    ShardMoved = "a shard moves away from a server",
    HistoryDelayed = "history waits for a shard",
    OutboxFull = "the outbox is over its limit",
    ApplicationDropped = "an application is dropped from the state",
    NodeLost = "a node is lost",
    NodeRemoved = "a node is removed, or expires",
    FormatSwitched = "the cluster switches to a later format",
    ServerRolledBack = "a server goes back to the old release",
    UpgradePending = "a request is refused until every server is upgraded",
    OverTimeLimit = "a task runs over its time limit",
    StaleOrders = "an agent refuses a deposed leader's orders",
    NeverStarted = "an agent finds an intent with no process",
    EndedContainerStopped = "an agent stops a container that is recorded as ended",
    TaskRetried = "a task runs again",
    LostContainerRestored = "a container that was declared lost is restored",
    FileStoreFull = "the file store refuses a file",
    LateScheduledRun = "a schedule's time fires after the next one has come",
    NoticeRepeated = "a notice arrives twice",
    GangPlaced = "a gang is placed",
    GangRestarted = "a gang starts again",
    JobHeld = "a job is put on hold",
    JobRerun = "a job's failed tasks are run again",
    CapacityReserved = "capacity is reserved for a task",
    Preempted = "a container is preempted",
    MasterRestarted = "a master has another attempt",
    LeaseExpired = "an exclusive instance outlives its lease, and is killed",
    ImageOnTwoNodes = "two nodes run tasks of one job in an image",
    VolumesMissing = "an agent refuses to start an instance whose volumes are gone",
    VolumesDeleted = "an agent deletes volumes",
    ServiceUpgraded = "a service's new version starts",
    SystemServiceUpdated = "a system service's new version starts",
});

/// An [`InjectedFault`] or a [`RarePath`], identified by its description.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct CoveragePoint(&'static str);

#[derive(Debug, Clone, Default)]
pub struct Coverage(BTreeMap<CoveragePoint, HitCount>);

#[derive(Debug, Clone, Copy, Default)]
struct HitCount {
    times: u64,
    runs: u64,
}

impl Coverage {
    pub(crate) fn record_hit(&mut self, point: CoveragePoint) {
        self.0.entry(point).or_insert(HitCount { times: 0, runs: 1 }).times += 1;
    }

    pub fn merge(&mut self, other: &Self) {
        for (&point, count) in &other.0 {
            let sum = self.0.entry(point).or_default();
            (sum.times, sum.runs) = (sum.times + count.times, sum.runs + count.runs);
        }
    }

    pub fn was_reached(&self, point: impl Into<CoveragePoint>) -> bool {
        self.0.contains_key(&point.into())
    }

    pub fn is_complete(&self) -> bool {
        self.0.len() == InjectedFault::ALL.len() + RarePath::ALL.len()
    }
}

impl fmt::Display for Coverage {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let faults = Vec::from_iter(InjectedFault::ALL.iter().copied().map(CoveragePoint::from));
        let paths = Vec::from_iter(RarePath::ALL.iter().copied().map(CoveragePoint::from));
        for (title, points) in [("fault", faults), ("path", paths)] {
            writeln!(formatter, "\n{:>8} {:>6}  {title}", "times", "seeds")?;
            for point in points {
                let HitCount { times, runs } = self.0.get(&point).copied().unwrap_or_default();
                let warning = if times == 0 { "  (NEVER REACHED)" } else { "" };
                writeln!(formatter, "{times:>8} {runs:>6}  {}{warning}", point.0)?;
            }
        }
        Ok(())
    }
}
