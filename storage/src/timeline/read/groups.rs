//! Questions about runs, flows and days. A shard knows only its own applications' part of each.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use heddle_api::timeline::{Days, Prefixes};
use heddle_api::{ApplicationId, UserName};
use serde::{Deserialize, Serialize};

use super::published::CHILDREN_SHOWN_MAX;
use super::reader::{Reader, Span};
use super::{Found, Window};
use crate::timeline::keys::{Encode, Table, folded};
use crate::timeline::rows::Additive;
use crate::timeline::{Figure, Group, Scope};
use crate::{Error, Record};

/// The first by name.
const FIGURES_SHOWN_MAX: usize = 10_000;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct RunsOf {
    pub user: UserName,
    pub flow: String,
    pub runs: RangeInclusive<i64>,
    pub metrics: Option<Prefixes>,
    pub with_applications: bool,
    pub window: Window<RunPlace>,
}

pub type RunPlace = Reverse<i64>;

/// Which flows had applications submitted on which days.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Activities {
    pub days: Days,
    pub window: Window<ActivityPlace>,
}

/// The flow's name is in lower case.
pub type ActivityPlace = (DayPlace, UserName, String);

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct DaysOf {
    pub scope: Scope,
    pub days: Days,
    pub metrics: Prefixes,
    pub window: Window<DayPlace>,
}

pub type DayPlace = Reverse<u64>;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Summary {
    pub group: Group,
    pub figures: BTreeMap<String, Figure>,
    /// The newest of an activity's.
    pub runs: BTreeMap<RunPlace, Group>,
    /// The newest of a run's.
    pub applications: Vec<Reverse<ApplicationId>>,
}

impl Summary {
    /// Takes in another shard's part.
    pub fn join(&mut self, other: Self) {
        self.group.join(&other.group);
        join_first(&mut self.figures, other.figures, FIGURES_SHOWN_MAX);
        join_first(&mut self.runs, other.runs, CHILDREN_SHOWN_MAX);
        self.applications.extend(other.applications);
        self.applications.sort();
        self.applications.truncate(CHILDREN_SHOWN_MAX);
    }

    fn decode(group: &[u8]) -> Result<Self, Error> {
        Ok(Self { group: Group::decode(group)?, ..Self::default() })
    }
}

/// Each shard gave its first `most`, so those are all that are known to be whole.
fn join_first<K: Ord, V: Additive>(ours: &mut BTreeMap<K, V>, theirs: BTreeMap<K, V>, most: usize) {
    theirs.into_iter().for_each(|(key, part)| ours.entry(key).or_default().join(&part));
    while ours.len() > most {
        ours.pop_last();
    }
}

impl RunsOf {
    pub(super) fn answer(self, reader: &Reader<'_>) -> Result<Found<RunPlace, Summary>, Error> {
        let flow = (&self.user, folded(&self.flow));
        let span = Span::of((Table::Runs, &flow))
            .between(Reverse(self.runs.end()), Reverse(self.runs.start()));
        reader.walk(span, &self.window, |run, bytes| {
            let mut summary = Summary::decode(bytes)?;
            if let Some(wanted) = &self.metrics {
                summary.figures = figures(reader, (Table::Runs, &flow, run), wanted)?;
            }
            if self.with_applications {
                let span = Span::of((Table::OfFlow, &flow, run));
                let found = reader.gather(span, CHILDREN_SHOWN_MAX, |_, _| Ok(Some(())))?;
                summary.applications = found.into_iter().map(|(id, ())| id).collect();
            }
            Ok(Some(summary))
        })
    }
}

impl Activities {
    pub(super) fn answer(
        self,
        reader: &Reader<'_>,
    ) -> Result<Found<ActivityPlace, Summary>, Error> {
        reader.walk(on_days(Table::Activities, &self.days), &self.window, |place, bytes| {
            let span = Span::of((Table::ActiveRuns, place));
            let runs =
                reader.gather(span, CHILDREN_SHOWN_MAX, |_, run| Group::decode(run).map(Some))?;
            Ok(Some(Summary { runs: runs.into_iter().collect(), ..Summary::decode(bytes)? }))
        })
    }
}

impl DaysOf {
    pub(super) fn answer(self, reader: &Reader<'_>) -> Result<Found<DayPlace, Summary>, Error> {
        let scope = (Table::Days, &self.scope);
        reader.walk(on_days(scope, &self.days), &self.window, |day, bytes| {
            let figures = figures(reader, (scope, day), &self.metrics)?;
            Ok(Some(Summary { figures, ..Summary::decode(bytes)? }))
        })
    }
}

fn on_days(scope: impl Encode, Days(days): &Days) -> Span {
    Span::of(scope).between(Reverse(days.end()), Reverse(days.start()))
}

fn figures(
    reader: &Reader<'_>,
    group: impl Encode,
    wanted: &Prefixes,
) -> Result<BTreeMap<String, Figure>, Error> {
    let decode =
        |name: &String, bytes: &[u8]| wanted.admit(name).then(|| Figure::decode(bytes)).transpose();
    let found = reader.gather(Span::of((Table::Figures, group)), FIGURES_SHOWN_MAX, decode)?;
    Ok(found.into_iter().collect())
}
