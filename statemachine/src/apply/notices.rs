//! Adds notices, spaces their tries, and removes them.

use std::sync::Arc;

use heddle_api::limits::{NOTICES_MAX, USER_NOTICES_MAX};
use heddle_api::{ApplicationId, Notice};

use super::ApplyContext;
use crate::load::IndexUpdate;
use crate::{NoticeNumber, Protected, UnsentNotice};

const FIRST_PAUSE_MS: u64 = 2000;
const PAUSE_MAX_MS: u64 = 600_000;
/// The tries last for about a day. They are counted and not timed, so an outage costs no notice.
const TRIES_MAX: u32 = 150;
const REASON_BYTES_MAX: usize = 1000;

impl ApplyContext<'_> {
    /// Adds the notice of an application that has just ended, if it is to have one.
    pub(super) fn notify_of_end(&mut self, id: ApplicationId) {
        if self.state.applications[&id].notify.is_none() {
            return;
        }
        let url = self.application_mut(id).notify.take().expect("it has just been checked");
        let application = &self.state.applications[&id];
        let scheduled = application.scheduled.as_deref();
        let ending = application.ending.as_ref().map(|ending| ending.reason.clone());
        let failure = application
            .results
            .failure_message(application.ask.spec.tasks)
            .filter(|_| application.is_job());
        let notice = Notice {
            id: id.to_string(),
            application: Some(id),
            user: application.user.clone(),
            name: application.name.clone(),
            final_status: application.final_status(),
            timed_out: application.has_timed_out(),
            reason: Vec::from_iter(ending.into_iter().chain(failure)).join(" "),
            finished_at: self.now,
            schedule: scheduled.map(|run| run.schedule.clone()),
            scheduled_time: scheduled.map(|run| run.time.text.clone()),
        };
        self.add_notice(*url, notice);
    }

    pub(super) fn add_notice(&mut self, url: Protected, mut notice: Notice) {
        let own = self.state.indexes.notices_by_user.get(&notice.user).copied().unwrap_or(0);
        let counters = &mut self.state.metadata.counters;
        counters.notices_made += 1;
        if own >= USER_NOTICES_MAX || self.state.notices.len() >= NOTICES_MAX {
            counters.notices_dropped += 1;
            return;
        }
        notice.reason.truncate(notice.reason.floor_char_boundary(REASON_BYTES_MAX));
        let number = counters.notices_made;
        self.store_notice(UnsentNotice { number, url, notice, tries: 0, next_try_at: self.now });
    }

    /// The leader tries to send the notice once this is applied.
    pub(super) fn on_notice_due(&mut self, number: NoticeNumber) {
        if self.state.notice(number).is_some_and(|it| it.next_try_at <= self.now) {
            let unsent =
                Arc::unwrap_or_clone(self.remove_notice(number).expect("it has just been checked"));
            let pause = (FIRST_PAUSE_MS << unsent.tries.min(16)).min(PAUSE_MAX_MS);
            match unsent.tries < TRIES_MAX {
                true => self.store_notice(UnsentNotice {
                    tries: unsent.tries + 1,
                    next_try_at: self.now + pause,
                    ..unsent
                }),
                false => self.state.metadata.counters.notices_dropped += 1,
            }
        }
    }

    pub(super) fn remove_notice(&mut self, number: NoticeNumber) -> Option<Arc<UnsentNotice>> {
        let unsent = self.state.notices.remove(&number)?;
        self.state.indexes.update_notice(IndexUpdate::Remove, &unsent);
        Some(unsent)
    }

    fn store_notice(&mut self, unsent: UnsentNotice) {
        self.state.indexes.update_notice(IndexUpdate::Add, &unsent);
        self.state.notices.insert(unsent.number, Arc::new(unsent));
    }
}
