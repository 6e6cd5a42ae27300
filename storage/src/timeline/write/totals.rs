//! Aggregates the metrics of entities into their application's totals.
//!
//! A write subtracts an entity's old value and adds its new value, in the same batch that changes
//! the entity. So no timer is needed, and totals are always exact.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use heddle_api::ApplicationId;
use heddle_api::timeline::{Aggregation, Billionths};

use super::Applier;
use crate::Error;
use crate::timeline::EntitySubject;
use crate::timeline::fields::{MetricChange, MetricPoint, StoredMetric};
use crate::timeline::keys::{Decode, Table, key, prefix_end};
use crate::timeline::rows::{ApplicationHead, EntityCount, MetricTotal};

impl Applier<'_> {
    pub(super) fn add_to_totals(
        &mut self,
        head: &mut ApplicationHead,
        subject: &EntitySubject,
        name: &str,
        MetricChange { before, after: (aggregation, point), .. }: MetricChange,
    ) -> Result<(), Error> {
        if !head.totals.contains_key(name) {
            head.totals.insert(name.into(), MetricTotal::default());
        }
        let total = head.totals.get_mut(name).expect("the total was inserted above");
        let (metric, value) = ((head.record.id, name), Billionths::from(point.value));
        let is_own = *subject == EntitySubject::Application;
        if is_own && self.format() >= 2 {
            total.own_at = Some(point.at);
        } else if is_own || aggregation != Aggregation::None {
            total.at = total.at.max(point.at);
        }
        match aggregation {
            _ if is_own => {
                total.own_value = Some(value);
                return Ok(());
            }
            Aggregation::Sum => {
                total.summands += 1;
                total.sum += value;
            }
            Aggregation::Max => self.add_max_candidate(metric, total, value)?,
            Aggregation::Average => {
                total.averaged_count += 1;
                total.averaged_sum += value;
            }
            Aggregation::Replace => {
                total.replacing_count += 1;
                total.replacement =
                    total.replacement.filter(|old| old.at > point.at).or(Some(point));
            }
            Aggregation::None => {}
        }
        self.subtract_old_value(metric, total, before)?;
        if total.point().is_none() {
            head.totals.remove(name);
        }
        Ok(())
    }

    /// Removes an entity's metrics from its application's totals.
    pub(super) fn remove_from_totals(
        &mut self,
        head: &mut ApplicationHead,
        subject: &EntitySubject,
        metrics: &BTreeMap<String, StoredMetric>,
    ) -> Result<(), Error> {
        for (name, metric) in metrics {
            let Some(total) = head.totals.get_mut(name) else { continue };
            match subject {
                EntitySubject::Application => (total.own_value, total.own_at) = (None, None),
                _ => self.subtract_old_value(
                    (head.record.id, name),
                    total,
                    Some((metric.aggregation, metric.newest)),
                )?,
            }
            if total.point().is_none() {
                head.totals.remove(name);
            }
        }
        Ok(())
    }

    fn subtract_old_value(
        &mut self,
        metric: (ApplicationId, &str),
        total: &mut MetricTotal,
        old: Option<(Aggregation, MetricPoint)>,
    ) -> Result<(), Error> {
        match old {
            Some((Aggregation::Sum, old)) => {
                total.summands -= 1;
                total.sum -= old.value.into();
            }
            Some((Aggregation::Max, old)) => {
                self.remove_max_candidate(metric, total, old.value.into())?
            }
            Some((Aggregation::Average, old)) => {
                total.averaged_count -= 1;
                total.averaged_sum -= old.value.into();
            }
            Some((Aggregation::Replace, _)) => {
                total.replacing_count -= 1;
                total.replacement = total.replacement.filter(|_| total.replacing_count > 0);
            }
            Some((Aggregation::None, _)) | None => {}
        }
        Ok(())
    }

    /// Keeps an expired entity's values in the totals permanently. Otherwise the totals of a
    /// long-running application would shrink over time.
    pub(super) fn retain_expired_values(
        &mut self,
        head: &mut ApplicationHead,
        metrics: &BTreeMap<String, StoredMetric>,
    ) -> Result<(), Error> {
        for (name, metric) in metrics.iter().filter(|it| it.1.aggregation == Aggregation::Max) {
            let Some(total) = head.totals.get_mut(name) else { continue };
            let value = metric.newest.value.into();
            total.max_of_expired = total.max_of_expired.max(Some(value));
            self.remove_max_candidate((head.record.id, name), total, value)?;
        }
        Ok(())
    }

    fn add_max_candidate(
        &mut self,
        metric: (ApplicationId, &str),
        total: &mut MetricTotal,
        value: Billionths,
    ) -> Result<(), Error> {
        let key = key((Table::MaxCandidates, metric, Reverse(value)));
        match self.overlay.read(&key)? {
            Some(EntityCount(count)) => self.overlay.put(key, &EntityCount(count + 1)),
            None => self.overlay.put_new(key, &EntityCount(1)),
        }
        total.max = total.max.max(Some(value));
        Ok(())
    }

    fn remove_max_candidate(
        &mut self,
        metric: (ApplicationId, &str),
        total: &mut MetricTotal,
        value: Billionths,
    ) -> Result<(), Error> {
        let all = key((Table::MaxCandidates, metric));
        let key = key((&all, Reverse(value)));
        if let Some(EntityCount(count @ 2..)) = self.overlay.read(&key)? {
            self.overlay.put(key, &EntityCount(count - 1));
            return Ok(());
        }
        self.overlay.delete(key.clone());
        if total.max == Some(value) {
            let next = self.overlay.first_key(key..prefix_end(all.clone()))?;
            total.max = next.and_then(|key| Some(Reverse::decode_from(&mut &key[all.len()..])?.0));
        }
        Ok(())
    }
}
