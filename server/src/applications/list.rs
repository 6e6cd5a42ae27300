//! Lists applications, from the control state and from history together.

use std::cmp::Reverse;
use std::ops::Bound::{Excluded, Unbounded};
use std::ops::RangeInclusive;

use heddle_api::{ApplicationFilter, ApplicationId, ApplicationState, FinalStatus, Page};
use heddle_statemachine::{Explainer, State, Time, Viewer};
use heddle_storage::timeline::{
    ApplicationCriteria, ApplicationHistory, HistoryPosition, PageRequest, ScanPage,
};

use super::id_search::find_by_id_suffix;
use crate::lookup::{find_queue, strip_root_prefix};
use crate::page::{checked_limit, page};
use crate::{Error, Result, Server, cursor, history};

const LIST_NAME: &str = "applications";

pub async fn list(
    server: &Server,
    state: &State,
    viewer: Viewer,
    filter: ApplicationFilter,
) -> Result<Page<ApplicationHistory>> {
    let ApplicationFilter { state: states, queue, since, until, cursor, .. } = filter;
    let cursor = cursor.map(|text| cursor::open(server, LIST_NAME, text)).transpose()?;
    let cursor = cursor.map(|id| id.parse::<ApplicationId>()).transpose()?;
    let states = states.iter().flat_map(|list| list.split(',')).map(|name| name.trim().parse());
    let known_queue = queue.as_ref().map(|name| find_queue(state, name)).transpose();
    if filter.result.is_some() && filter.final_status.is_some() {
        return Err(Error::invalid("give result or final_status, not both"));
    }
    let finished = period("finished_", filter.finished_since, filter.finished_until)?;
    let criteria = ApplicationCriteria {
        viewer: viewer.clone(),
        states: states.collect::<Result<_, _>>()?,
        final_status: filter.final_status.or(filter.result),
        user: filter.user.map(|user| user.to_string()),
        queue: match known_queue {
            Ok(Some(id)) => Some(state.queues()[id].name.clone()),
            _ => queue.map(strip_root_prefix),
        },
        exact_tag: filter.tag,
        search: filter.search.map(|part| part.to_lowercase()),
        submitted: period("", since, until)?,
        // The finish time 0 would match the applications that have not ended.
        finished: finished.map(|period| (*period.start()).max(1)..=*period.end()),
        ..ApplicationCriteria::default()
    };
    if let Err(unknown) = known_queue {
        // A queue that has been removed may still have a history.
        let by_queue =
            ApplicationCriteria { queue: criteria.queue.clone(), ..ApplicationCriteria::default() };
        let parts =
            history::search_applications(server, state, by_queue, PageRequest::new(None, 1))
                .await?;
        if parts.iter().all(|part| part.items.is_empty()) {
            return Err(unknown.into());
        }
    }

    let limit = checked_limit(filter.limit)?;
    let timeouts = timeouts_among(&criteria).filter(|_| filter.result == Some(FinalStatus::Failed));
    let alternatives = Vec::from_iter([criteria].into_iter().chain(timeouts));
    let (snapshot, wanted, now) = (state.clone(), alternatives.clone(), server.replica.now());
    let (mut from_state, is_complete) =
        server.unblock(move || page_from_state(&snapshot, &wanted, cursor, limit, now)).await?;
    from_state
        .items
        .iter_mut()
        .for_each(|(_, history)| server.add_latest_progress(&mut history.record));
    let mut parts = vec![from_state];
    let is_state_current = !history::is_without_leader();
    if !(is_complete && is_state_current) {
        for criteria in alternatives.iter().cloned() {
            let window = PageRequest::new(cursor.map(position_after), limit);
            parts.extend(history::search_applications(server, state, criteria, window).await?);
        }
        for part in &mut parts[1..] {
            part.items.retain(|(id, ApplicationHistory { record, .. })| {
                match state.application(id.0) {
                    Some(known) => !is_state_current && known.revision < record.revision,
                    None => !is_state_current || record.state.has_ended(),
                }
            });
        }
    }
    if let Some(suffix) = &alternatives[0].search {
        parts.push(find_by_id_suffix(server, state, suffix, &alternatives, cursor).await?);
    }
    let found = ScanPage::merge(parts, limit, history::keep_later);
    let next = found.next.map(|Reverse(id)| ApplicationId { sequence: id.sequence + 1, ..id });
    let next = next.map(|id| cursor::seal(server, &viewer, LIST_NAME, id.to_string()));
    Ok(Page { items: found.into_items().collect(), next })
}

/// The period between the parameters `{prefix}since` and `{prefix}until`, if either is given.
fn period(
    prefix: &str,
    since: Option<Time>,
    until: Option<Time>,
) -> Result<Option<RangeInclusive<Time>>> {
    let period = since.unwrap_or(0)..=until.unwrap_or(Time::MAX);
    if period.is_empty() {
        return Err(Error::invalid(format!("{prefix}until is before {prefix}since")));
    }
    Ok(since.or(until).map(|_| period))
}

/// The criteria for the applications that were killed at their timeout, and meet `criteria` in all
/// but their final status. Returns `None` if `criteria` leaves out killed applications.
fn timeouts_among(criteria: &ApplicationCriteria) -> Option<ApplicationCriteria> {
    let killed = ApplicationState::Killed;
    (criteria.states.is_empty() || criteria.states.contains(&killed)).then(|| ApplicationCriteria {
        states: vec![killed],
        final_status: Some(FinalStatus::Killed),
        timed_out: true,
        ..criteria.clone()
    })
}

/// One page of the applications in the control state that meet any of `alternatives`. Also returns true if history
/// could add nothing to the page, so that recent applications can be listed while the timeline is
/// down.
fn page_from_state(
    state: &State,
    alternatives: &[ApplicationCriteria],
    cursor: Option<ApplicationId>,
    limit: usize,
    now: Time,
) -> Result<(ScanPage<HistoryPosition, ApplicationHistory>, bool)> {
    let explainer = Explainer::new(state, now);
    let newest_first = state.applications((Unbounded, cursor.map_or(Unbounded, Excluded))).rev();
    let render = |application| {
        let matches = alternatives.iter().any(|criteria| criteria.matches(application));
        matches.then(|| history::from_state(&explainer, application, now))
    };
    let Page { items, next } =
        page(newest_first, Some(limit), |application| application.id.to_string(), render)?;
    let last: Option<ApplicationId> = next.map(|id| id.parse()).transpose()?;
    let items = items.into_iter().map(|history| (Reverse(history.record.id), history)).collect();
    let is_complete = last.is_some_and(|last| state.has_every_application(last, cursor));
    Ok((ScanPage { items, next: last.map(position_after) }, is_complete))
}

/// A cursor is the last id that has been examined, and a position in history is the first id that
/// has not.
fn position_after(cursor: ApplicationId) -> HistoryPosition {
    Reverse(ApplicationId { sequence: cursor.sequence.saturating_sub(1), ..cursor })
}
