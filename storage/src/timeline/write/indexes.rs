//! Maintains each application's index entries and its shares of the group aggregates.
//!
//! An application's entries and shares are a function of its head alone. Every change to a head,
//! including creation and deletion, writes the difference between the old and the new, so no stale
//! entry can remain.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use heddle_api::ApplicationId;
use heddle_api::timeline::DAY_MS;
use heddle_statemachine::Time;

use super::Applier;
use crate::Error;
use crate::timeline::ResultCounts;
use crate::timeline::aggregates::{Additive, ApplicationGroup, MetricSum, SummaryScope};
use crate::timeline::keys::{Key, Outcome, Table, fold_case, key};
use crate::timeline::rows::{ApplicationHead, ApplicationTotals, HOUR_MS, UserBytes};

impl Applier<'_> {
    pub(super) fn replace_head(
        &mut self,
        id: ApplicationId,
        before: Option<&ApplicationHead>,
        after: Option<&ApplicationHead>,
    ) -> Result<(), Error> {
        if before == after {
            return Ok(());
        }
        self.store_head(id, before, after)?;
        let heads = [before, after];
        let in_place = before
            .zip(after)
            .filter(|(a, b)| a.record == b.record && a.is_migrated == b.is_migrated);
        if in_place.is_none() {
            let [old, new] = heads.map(|head| head.map(index_keys).unwrap_or_default());
            old.difference(&new).for_each(|key| self.overlay.delete(key.clone()));
            new.difference(&old).for_each(|key| self.overlay.put_bytes(key.clone(), Vec::new()));
            self.update_aggregates(heads.map(|head| head.map(group_parts).unwrap_or_default()))?;
        }
        let owner_bytes = |head: &ApplicationHead| {
            (head.counted_bytes > 0)
                .then(|| (UserBytes::key(&head.record.user), UserBytes(head.counted_bytes)))
        };
        self.update_aggregates(heads.map(|head| head.and_then(owner_bytes).into_iter().collect()))?;
        // Most writes change few of an application's metrics, or none.
        let has_changed =
            |name: &str| in_place.is_none_or(|(a, b)| a.totals.get(name) != b.totals.get(name));
        self.update_aggregates(
            heads.map(|head| head.map(|it| metric_sum_parts(it, has_changed)).unwrap_or_default()),
        )
    }

    fn store_head(
        &mut self,
        id: ApplicationId,
        before: Option<&ApplicationHead>,
        after: Option<&ApplicationHead>,
    ) -> Result<(), Error> {
        let [old_totals, new_totals] = [before, after].map(|head| {
            head.filter(|it| it.is_migrated && !it.totals.is_empty()).map(|it| &it.totals)
        });
        match new_totals {
            _ if old_totals == new_totals => {}
            Some(all) => {
                self.overlay.put(ApplicationTotals::key(id), &ApplicationTotals(all.clone()))
            }
            None => self.overlay.delete(ApplicationTotals::key(id)),
        }
        match after {
            Some(head) if new_totals.is_some() => {
                let head = ApplicationHead { totals: BTreeMap::new(), ..head.clone() };
                self.overlay.put(ApplicationHead::key(id), &head);
            }
            Some(head) => self.overlay.put(ApplicationHead::key(id), head),
            None => {
                self.overlay.delete(ApplicationHead::key(id));
                self.delete_domain_acls(id)?;
                if self.format() >= 2 {
                    self.overlay.delete(key((Table::Jobs, id)));
                }
            }
        }
        Ok(())
    }

    fn update_aggregates<T: Additive>(
        &mut self,
        [old, new]: [BTreeMap<Key, T>; 2],
    ) -> Result<(), Error> {
        for key in old.keys().chain(new.keys().filter(|&key| !old.contains_key(key))) {
            let (old, new) = (old.get(key), new.get(key));
            if old != new {
                let mut aggregate: T = self.overlay.read(key)?.unwrap_or_default();
                old.inspect(|part| aggregate.remove_part(part));
                new.inspect(|part| aggregate.add_part(part));
                match aggregate.is_empty() {
                    true => self.overlay.delete(key.clone()),
                    false => self.overlay.put(key.clone(), &aggregate),
                }
            }
        }
        Ok(())
    }
}

fn index_keys(
    ApplicationHead { record, flow, is_migrated, .. }: &ApplicationHead,
) -> BTreeSet<Key> {
    let (id, flow_name) = (Reverse(record.id), (&record.user, fold_case(&flow.name)));
    let queues = record.queue.self_and_ancestors().map(|queue| key((Table::ByQueue, queue)));
    let others =
        [key((Table::ByUser, &record.user)), key((Table::ByType, fold_case(&record.kind)))];
    let scopes = Vec::from_iter(queues.chain(others));
    let mut keys = BTreeSet::from_iter(scopes.iter().map(|scope| key((scope, id))));
    keys.insert(key((Table::ByFlow, &flow_name, Reverse(flow.run), id)));
    keys.insert(key((Table::ByState, record.state.as_str(), id)));
    if !is_migrated {
        return keys;
    }
    keys.insert(key((Table::BySubmissionTime, record.submitted_at, id)));
    keys.insert(key((
        Table::ByFlowAndTime,
        &flow_name,
        record.submitted_at,
        Reverse(flow.run),
        id,
    )));
    let outcome = Outcome(record.state, record.final_status);
    keys.extend(record.finished_at.map(|at| key((Table::ByFinishTime, outcome, at, id))));
    if outcome.is_indexed() {
        let scopes = scopes.into_iter().chain([key(Table::Heads)]);
        keys.extend(scopes.map(|scope| key((Table::ByOutcome, scope, outcome, id))));
    }
    keys
}

fn group_parts(
    head @ ApplicationHead { record, flow, .. }: &ApplicationHead,
) -> BTreeMap<Key, ApplicationGroup> {
    let one = ApplicationGroup { applications: 1, ..ApplicationGroup::default() };
    let in_hour = |table, at| {
        (
            key((table, at / HOUR_MS)),
            ApplicationGroup { ids: Some((record.id, record.id)), ..one.clone() },
        )
    };
    let in_flow = ApplicationGroup { flow: Some((record.id, flow.clone())), ..one.clone() };
    let in_run = ApplicationGroup {
        unfinished: record.finished_at.is_none().into(),
        created_at: Some(record.submitted_at),
        results: if head.is_migrated { ResultCounts::of(record) } else { ResultCounts::default() },
        finished_at: record.finished_at,
        ..in_flow.clone()
    };
    let mut groups = BTreeMap::from([
        in_hour(Table::BySubmissionHour, record.submitted_at),
        (run_key(head), in_run),
    ]);
    // As in Hadoop, a flow is active on the days on which an application is submitted and ends.
    for at in
        record.finished_at.filter(|_| head.is_migrated).into_iter().chain([record.submitted_at])
    {
        let activity = (day_of(at), &record.user, fold_case(&flow.name));
        groups.insert(key((Table::FlowActivities, &activity)), in_flow.clone());
        groups
            .insert(key((Table::FlowActivityRuns, &activity, Reverse(flow.run))), in_flow.clone());
    }
    groups.extend(record.finished_at.map(|at| in_hour(Table::ByFinishHour, at)));
    groups.extend(day_keys(head).map(|(key, child)| {
        (
            key,
            ApplicationGroup {
                queues: child.map(|it| (it.into(), 1)).into_iter().collect(),
                ..one.clone()
            },
        )
    }));
    groups
}

fn metric_sum_parts(
    head: &ApplicationHead,
    has_changed: impl Fn(&str) -> bool,
) -> BTreeMap<Key, MetricSum> {
    let totals = head
        .totals
        .iter()
        .filter_map(|(name, it)| it.point().map(|(at, value)| (&**name, at, value)));
    let resources = head.resource_metrics().map(|(name, at, value)| (name, at, value.into()));
    let metrics = Vec::from_iter(totals.chain(resources).filter(|(name, ..)| has_changed(name)));
    let mut figures = BTreeMap::new();
    if !metrics.is_empty() {
        for group in day_keys(head).map(|(key, _)| key).chain([run_key(head)]) {
            figures.extend(metrics.iter().map(|&(name, at, sum)| {
                (key((Table::MetricSums, &group, name)), MetricSum { applications: 1, sum, at })
            }));
        }
    }
    figures
}

fn day_of(at: Time) -> Reverse<Time> {
    Reverse(at / DAY_MS * DAY_MS)
}

fn run_key(ApplicationHead { record, flow, .. }: &ApplicationHead) -> Key {
    key((Table::FlowRuns, &record.user, fold_case(&flow.name), Reverse(flow.run)))
}

/// Returns the keys of the daily summaries that include the application: those of its queue, each
/// ancestor queue, the cluster and its user. An ancestor's or the cluster's key comes with the
/// child queue that contains the application. All of an application's metrics count for the day of
/// its submission, whenever they are written.
fn day_keys(head: &ApplicationHead) -> impl Iterator<Item = (Key, Option<&str>)> {
    let queues =
        head.record.queue.self_and_ancestors().map(|queue| SummaryScope::Queue(queue.into()));
    let below = std::iter::once(None).chain(head.record.queue.self_and_ancestors().map(Some));
    let scopes = queues.chain([SummaryScope::Cluster]).zip(below);
    let scopes = scopes.chain([(SummaryScope::User(head.record.user.clone()), None)]);
    let day = day_of(head.record.submitted_at);
    scopes.map(move |(scope, below)| (key((Table::DailySummaries, scope, day)), below))
}
