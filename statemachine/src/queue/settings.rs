//! Every setting, with its default. `docs/reference/queues.md` explains them to users.

use std::collections::{BTreeMap, BTreeSet};

use heddle_api::{Invalid, LabelName, QueueName, ResourceName, Strategy, UserName, quoted};

use super::values::{
    AMOUNT_MAX, SettingsReader, parse_by_resource, parse_number, parse_pairs, split_list,
};
use super::{Acl, PARTITIONS_PREFIX, Settings, Share};
use crate::{Partition, Time};

const COUNT_RANGE: std::ops::RangeInclusive<u64> = 0..=i32::MAX as u64;
const PRIORITY_RANGE: std::ops::RangeInclusive<i32> = i32::MIN..=i32::MAX;

/// The kind of scheduler, which decides only which child of a parent is next and what a share
/// means.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum SchedulerKind {
    Fifo,
    #[default]
    Capacity,
    Fair,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum OrderingPolicy {
    #[default]
    Fifo,
    /// The least memory first.
    Fair,
    /// The smallest share of any one resource first.
    Drf,
}

pub type Amounts = BTreeMap<ResourceName, u64>;

/// Settings for the whole cluster.
#[derive(Debug, Clone, PartialEq)]
pub struct SchedulerPolicy {
    pub kind: SchedulerKind,
    pub strategy: Strategy,
    pub preemption_grace_ms: u64,
    pub locality_delay_ms: u64,
    pub reserve_after_ms: u64,
    pub round_up_to: Amounts,
    /// If false, containers are given no vcores, so no task waits for vcores.
    pub count_vcores: bool,
    pub max_priority: i32,
    pub rules_override: bool,
    pub user_max_running_applications: Option<u64>,
    pub max_running_applications_of: BTreeMap<UserName, u64>,
    pub user_max_applications: u64,
    pub user_max_pending_mb: u64,
}

impl SchedulerPolicy {
    pub(super) fn parse(settings: Settings) -> Result<Self, Invalid> {
        let mut reader = SettingsReader::new("the cluster's settings", settings);
        let kinds = [
            ("fifo", SchedulerKind::Fifo),
            ("capacity", SchedulerKind::Capacity),
            ("fair", SchedulerKind::Fair),
        ];
        let policy = Self {
            kind: reader.choice("scheduler", &kinds)?.unwrap_or_default(),
            strategy: reader.get("strategy")?.unwrap_or(Strategy::Spread),
            preemption_grace_ms: reader.milliseconds("preemption_grace")?.unwrap_or(5000),
            locality_delay_ms: reader.milliseconds("locality_delay")?.unwrap_or(3000),
            reserve_after_ms: reader.milliseconds("reserve_after")?.unwrap_or(3000),
            round_up_to: reader
                .parse_with("round_up_to", |text| parse_amounts(text, 1 << 22))?
                .unwrap_or_default(),
            count_vcores: reader.flag("count_vcores")?.unwrap_or(true),
            max_priority: reader.number("max_priority", PRIORITY_RANGE)?.unwrap_or(i32::MAX),
            rules_override: reader.flag("rules_override")?.unwrap_or(false),
            user_max_running_applications: reader
                .number("user_max_running_applications", COUNT_RANGE)?,
            max_running_applications_of: reader
                .parse_with("max_running_applications_of", |text| {
                    parse_pairs(text, |it| parse_number(it, COUNT_RANGE))
                })?
                .unwrap_or_default(),
            user_max_applications: reader
                .number("user_max_applications", COUNT_RANGE)?
                .unwrap_or(250_000),
            user_max_pending_mb: reader.number("user_max_pending_mb", COUNT_RANGE)?.unwrap_or(1024),
        };
        reader.finish().map(|()| policy)
    }

    pub fn max_running_applications(&self, user: &UserName) -> Option<u64> {
        self.max_running_applications_of.get(user).copied().or(self.user_max_running_applications)
    }
}

fn parse_amounts(text: &str, most: u64) -> Result<Amounts, Invalid> {
    parse_by_resource(text, |amount| parse_number(amount, 1..=most))
}

/// A queue's share of the nodes that have one exclusive label.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct PartitionSettings {
    pub guarantee: Option<Share>,
    pub weight: Option<f64>,
    pub maximum: Option<Share>,
}

impl PartitionSettings {
    /// Parses settings whose keys are a label, a dot and a name. A label may have dots of its own.
    fn parse_all(
        queue: &QueueName,
        settings: Settings,
    ) -> Result<BTreeMap<LabelName, Self>, Invalid> {
        let mut by_label = BTreeMap::<LabelName, Settings>::new();
        for (key, value) in settings {
            let parts =
                key.rsplit_once('.').and_then(|(label, name)| Some((label.parse().ok()?, name)));
            let (label, name) = parts.ok_or_else(|| {
                let key = quoted(&format!("{PARTITIONS_PREFIX}{key}")).to_string();
                Invalid(format!(
                    "queue {queue}: {key} is not like {PARTITIONS_PREFIX}gpu.guarantee"
                ))
            })?;
            by_label.entry(label).or_default().insert(name.into(), value);
        }
        let parse = |(label, settings)| {
            let mut reader = SettingsReader::new(format!("queue {queue}, label {label}"), settings);
            let settings = Self {
                guarantee: reader.get("guarantee")?,
                weight: reader.number("weight", 0.0..=1e6)?,
                maximum: reader.get("maximum")?,
            };
            reader.finish().map(|()| (label, settings))
        };
        by_label.into_iter().map(parse).collect()
    }
}

/// One queue's settings, with those that it inherits filled in.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct QueueSettings {
    pub guarantee: Option<Share>,
    pub weight: f64,
    pub maximum: Option<Share>,
    pub partitions: BTreeMap<LabelName, PartitionSettings>,
    pub priority: i32,
    pub order: OrderingPolicy,
    pub stopped: bool,

    pub user_limit_percent: f64,
    pub user_limit_factor: Option<f64>,
    pub max_applications: Option<u64>,
    pub max_running_applications: Option<u64>,
    pub largest_task: Amounts,
    /// The fraction of the queue's maximum that masters may use.
    pub master_share: Option<f64>,
    pub default_priority: i32,
    pub default_lifetime_ms: Option<u64>,
    pub max_lifetime_ms: Option<u64>,
    /// The node labels that the queue's applications may ask for. `None` allows any.
    pub labels: Option<BTreeSet<LabelName>>,
    pub default_label: Option<LabelName>,

    pub preempt: bool,
    pub preempt_after_ms: u64,
    pub preempt_threshold: f64,
    pub preemptable: bool,
    /// If true, the queue's guarantee covers one container, however small the cluster.
    pub at_least_one_container: bool,

    pub submit: Option<Acl>,
    pub view: Option<Acl>,
    pub administer: Option<Acl>,
    pub inherit_acls: bool,

    /// If true, the queue is a parent even while it has no children.
    pub parent: bool,
    pub create_children: bool,
    /// The settings of children that are created on demand.
    pub template: Settings,
}

impl QueueSettings {
    /// The defaults that the root queue inherits.
    pub(super) fn root_defaults(kind: SchedulerKind) -> Self {
        Self {
            order: if kind == SchedulerKind::Fair {
                OrderingPolicy::Fair
            } else {
                OrderingPolicy::Fifo
            },
            user_limit_percent: 100.0,
            preempt_threshold: 1.0,
            preemptable: true,
            ..Self::default()
        }
    }

    pub(super) fn parse(
        name: &QueueName,
        settings: Settings,
        above: &Self,
    ) -> Result<Self, Invalid> {
        let mut reader = SettingsReader::new(format!("queue {name}"), settings);
        // SYSTEM is an ordinary queue with defaults of its own.
        let system = *name == QueueName::system();
        let orders = [
            ("fifo", OrderingPolicy::Fifo),
            ("fair", OrderingPolicy::Fair),
            ("drf", OrderingPolicy::Drf),
        ];
        // Zero lifts a limit that would be inherited.
        let lifetime = |own: Option<u64>, above| own.map_or(above, |ms| (ms > 0).then_some(ms));
        let labels = |text: &str| {
            (text != "*").then(|| split_list(text).map(str::parse).collect()).transpose()
        };
        let fraction = |text: &str, most: f64| {
            (text != "none").then(|| parse_number(text, 0.0..=most)).transpose()
        };
        let mut largest_task = above.largest_task.clone();
        largest_task.extend(
            reader
                .parse_with("largest_task", |it| parse_amounts(it, AMOUNT_MAX))?
                .into_iter()
                .flatten(),
        );
        let it = &mut reader;
        let settings = Self {
            guarantee: it.get("guarantee")?,
            weight: it.number("weight", 0.0..=1e6)?.unwrap_or(1.0),
            maximum: it.get("maximum")?,
            partitions: PartitionSettings::parse_all(name, it.section(PARTITIONS_PREFIX))?,
            priority: it.number("priority", PRIORITY_RANGE)?.unwrap_or(if system {
                i32::MAX
            } else {
                0
            }),
            order: it.choice("order", &orders)?.unwrap_or(above.order),
            stopped: it.choice("state", &[("running", false), ("stopped", true)])? == Some(true)
                || above.stopped,
            user_limit_percent: it
                .number("user_limit_percent", 0.0..=100.0)?
                .unwrap_or(above.user_limit_percent),
            user_limit_factor: it
                .parse_with("user_limit_factor", |text| fraction(text, 1e6))?
                .unwrap_or(above.user_limit_factor),
            max_applications: it.number("max_applications", COUNT_RANGE)?,
            max_running_applications: it.number("max_running_applications", COUNT_RANGE)?,
            master_share: it
                .parse_with("master_share", |text| fraction(text, 1.0))?
                .unwrap_or(above.master_share),
            largest_task,
            default_priority: it
                .number("default_priority", PRIORITY_RANGE)?
                .unwrap_or(above.default_priority),
            default_lifetime_ms: lifetime(
                it.milliseconds("default_lifetime")?,
                above.default_lifetime_ms,
            ),
            max_lifetime_ms: lifetime(it.milliseconds("max_lifetime")?, above.max_lifetime_ms),
            labels: it.parse_with("labels", labels)?.unwrap_or_else(|| above.labels.clone()),
            default_label: it.get("default_label")?.or_else(|| above.default_label.clone()),
            preempt: it.flag("preempt")?.unwrap_or(system || above.preempt),
            preempt_after_ms: it.milliseconds("preempt_after")?.unwrap_or(above.preempt_after_ms),
            preempt_threshold: it
                .number("preempt_threshold", 0.0..=1.0)?
                .unwrap_or(above.preempt_threshold),
            preemptable: it.flag("preemptable")?.unwrap_or(!system && above.preemptable),
            at_least_one_container: it.flag("at_least_one_container")?.unwrap_or(system),
            submit: it.get("submit")?.or_else(|| system.then(Acl::default)),
            view: it.get("view")?,
            administer: it.get("administer")?,
            inherit_acls: it.flag("inherit_acls")?.unwrap_or(!system),
            parent: it.flag("parent")?.unwrap_or(false),
            create_children: it.flag("create_children")?.unwrap_or(false),
            template: it.section("template."),
        };
        if let (Some(label), Some(labels)) = (&settings.default_label, &settings.labels)
            && !labels.contains(label)
        {
            return Err(
                reader.error(format!("its default_label, {label}, is not among its labels"))
            );
        }
        reader.finish().map(|()| settings)
    }

    /// When to kill an application that asks for `lifetime_ms`, capped by the queue's
    /// `max_lifetime`. `None` if neither sets a limit.
    pub(crate) fn expiry(&self, submitted_at: Time, lifetime_ms: Option<u64>) -> Option<Time> {
        lifetime_ms
            .into_iter()
            .chain(self.max_lifetime_ms)
            .min()
            .map(|ms| submitted_at.saturating_add(ms))
    }

    /// True if the queue's applications may ask for all of `labels`.
    pub fn allows_labels(&self, labels: &BTreeSet<LabelName>) -> bool {
        self.labels.as_ref().is_none_or(|allowed| labels.is_subset(allowed))
    }

    /// The settings for the first of the partition's labels that the queue has any for.
    pub(crate) fn settings_for(&self, partition: &Partition) -> Option<&PartitionSettings> {
        partition.labels().iter().find_map(|label| self.partitions.get(label))
    }

    /// The queue's maximum for the partition's label, or else its ordinary maximum.
    pub(crate) fn maximum_in(&self, partition: &Partition) -> Option<&Share> {
        self.settings_for(partition).and_then(|it| it.maximum.as_ref()).or(self.maximum.as_ref())
    }

    pub fn has_user_limits(&self) -> bool {
        self.user_limit_percent < 100.0 || self.user_limit_factor.is_some()
    }
}
