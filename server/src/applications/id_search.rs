//! Finds applications by the end of their id.
//!
//! Ids are sequential, so the few that can match are computed and looked up, and nothing is scanned.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use futures_util::future::join_all;
use heddle_api::{ApplicationId, Code};
use heddle_statemachine::State;
use heddle_storage::timeline::{
    ApplicationCriteria, ApplicationHistory, HistoryPosition, ScanPage,
};

use crate::{Result, Server, history};

/// One digit is the end of a tenth of all ids, so only this many of the latest are looked up.
const LATEST_MATCHES_MAX: usize = 20;

/// Returns the applications before `cursor` whose id ends with `suffix`, and which meet the other
/// criteria of any of `alternatives`.
pub(super) async fn find_by_id_suffix(
    server: &Server,
    state: &State,
    suffix: &str,
    alternatives: &[ApplicationCriteria],
    cursor: Option<ApplicationId>,
) -> Result<ScanPage<HistoryPosition, ApplicationHistory>> {
    let without_search =
        |criteria: &ApplicationCriteria| ApplicationCriteria { search: None, ..criteria.clone() };
    let alternatives = Vec::from_iter(alternatives.iter().map(without_search));
    let ids = state.last_application_id().map(|last| ids_ending_with(suffix, last));
    let ids = ids.into_iter().flatten().filter(|&id| cursor.is_none_or(|cursor| id < cursor));
    // Only an application that has ended leaves the control state.
    let may_have_ended = alternatives.iter().any(history::may_match_ended);
    let ids = ids.filter(|&id| may_have_ended || state.application(id).is_some());
    let mut found = ScanPage::default();
    for outcome in join_all(ids.map(|id| history::application(server, state, id))).await {
        match outcome {
            Ok(history) if alternatives.iter().any(|it| it.matches(&history.record)) => {
                found.items.push((Reverse(history.record.id), history));
            }
            Err(error) if error.code != Code::UnknownApplication => return Err(error),
            _ => {}
        }
    }
    Ok(found)
}

/// The first and the latest ids up to `last` that end with `suffix`. An id from before the cluster
/// was rebuilt has another prefix than `last`, and is found only if `suffix` is the whole id.
fn ids_ending_with(suffix: &str, last: ApplicationId) -> BTreeSet<ApplicationId> {
    if let Ok(whole) = suffix.parse() {
        return [whole].into();
    }
    let digits = suffix.rsplit('_').next().unwrap_or_default();
    let step = u32::try_from(digits.len()).ok().and_then(|length| 10_usize.checked_pow(length));
    let (Ok(first), Some(step)) = (digits.parse::<usize>(), step) else { return BTreeSet::new() };
    let sequences = (first..last.sequence as usize + 1).step_by(step);
    let latest = sequences.clone().rev().take(LATEST_MATCHES_MAX);
    let ids =
        sequences.take(1).chain(latest).map(|it| ApplicationId { sequence: it as u64, ..last });
    ids.filter(|id| id.to_string().ends_with(suffix)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_ids_end_gives_the_first_match_and_the_latest() {
        let last = "application_1790_21000".parse().unwrap();
        let find =
            |suffix| Vec::from_iter(ids_ending_with(suffix, last).iter().map(|id| id.sequence));
        assert_eq!(find("0042"), [42, 10_042, 20_042]);
        assert_eq!(find("90_0042"), [42]);
        assert_eq!(find("application_5_0042"), [42]);
        assert_eq!((find("7").len(), find("7")[0], find("7")[20]), (21, 7, 20_997));
        for suffix in ["", "_", "report", "+42", "91_0042", "21001", "99999999999999999999999"] {
            assert_eq!(find(suffix), [0; 0], "{suffix}");
        }
    }
}
