//! A master's attempts end, and the next begins.
//!
//! An attempt's master is fenced at once. The next is asked for only when its container has ended,
//! so on nodes that are in touch two masters never run together.

use std::sync::Arc;

use heddle_api::{
    ApplicationId, ApplicationState, AttemptId, AttemptState, ExitStatus, FinalStatus,
};

use super::Step;
use crate::*;

/// A master that calls and never moves its cursor would otherwise fill the replicas' memory.
const NEWS_UNREAD_MAX: u64 = 1_000_000;

impl Step<'_> {
    pub(super) fn on_silent(&mut self, attempt: AttemptId) {
        let timeout_ms =
            self.state.master_of(attempt).ok().and_then(|it| it.attempt().timeout_ms());
        if let Some(seconds) = timeout_ms.map(|ms| ms / 1000) {
            self.fail_attempt(
                attempt.application,
                format!("its master was silent for {seconds} s"),
                true,
            );
        }
    }

    pub(super) fn on_master_ended(&mut self, container: &Container, ended: &Ended) {
        let (id, status) = (container.id.application(), ended.status);
        if let Ok(master) = self.state.master_of(container.id.attempt) {
            let is_registered = master.attempt().contact.is_some();
            if status == ExitStatus::SUCCESS && !is_registered {
                let (state, status) = (ApplicationState::Finished, FinalStatus::Succeeded);
                return self.end_early(id, Ending { state, status, reason: String::new() });
            }
            let detail = match ended.diagnostics.as_str() {
                _ if status == ExitStatus::SUCCESS => ", and had not called finish".into(),
                "" => String::new(),
                diagnostics => format!(": {diagnostics}"),
            };
            let why = format!("its master exited with status {status} in {}{detail}", container.id);
            self.fail_attempt(id, why, !status.is_blameless());
        }
        if self.state.applications[&id].is_active() {
            let now = self.now;
            self.master_mut(id).begin_attempt(now);
            self.change_ask(AskId::first_of(id), |ask| {
                ask.run_again(container.task);
                ask.ready_at = Some(now);
            });
        }
    }

    /// A master hears of the containers that it has, or that it will take over.
    pub(super) fn on_worker_ended(&mut self, container: Arc<Container>) {
        let id = container.id.application();
        let application = &self.state.applications[&id];
        let keeps = application.master.as_ref().is_some_and(|it| it.spec.keep_containers);
        let is_kept =
            keeps && container.stop.as_ref().is_none_or(|it| it.cause != StopCause::AttemptEnded);
        if (is_kept && application.is_active())
            || self.state.master_of(container.id.attempt).is_ok()
        {
            self.add_news(id, News::Completed(container));
        }
    }

    pub(super) fn add_news(&mut self, id: ApplicationId, news: News) {
        let unread = &mut self.master_mut(id).news;
        unread.end += 1;
        let (number, count) = (unread.end - 1, unread.end - unread.start);
        self.state.news.insert((id, number), news);
        self.changes.insert(Change::News(id));
        if count == NEWS_UNREAD_MAX {
            self.overwhelmed.push(id);
        }
    }

    /// Left until the command is otherwise done, since a plan may be half way through their asks.
    pub(super) fn fail_overwhelmed(&mut self) {
        self.planned = false;
        while let Some(id) = self.overwhelmed.pop() {
            if self.state.applications[&id].is_active() {
                let why = format!(
                    "Its master left {NEWS_UNREAD_MAX} allocations and completions unread."
                );
                self.end_early(id, Ending::failed(why));
                self.finish_if_done(id);
            }
        }
    }

    pub(super) fn drop_news(&mut self, id: ApplicationId, unwanted: impl Fn(u64, &News) -> bool) {
        let news = self.state.news(id, 0).filter(|&(next, news)| unwanted(next - 1, news));
        for next in Vec::from_iter(news.map(|(next, _)| next)) {
            self.state.news.remove(&(id, next - 1));
        }
    }

    fn fail_attempt(&mut self, id: ApplicationId, why: String, counts: bool) {
        let now = self.now;
        let master = self.master_mut(id);
        let goes_on = !counts || master.count_failure(now);
        let (number, keeps) = (master.attempt().id.number, master.spec.keep_containers);
        let verdict = match master.spec {
            MasterSpec { unmanaged: true, .. } => "An unmanaged master has only one".into(),
            MasterSpec { max_attempts: 1, .. } => "It was allowed only one".into(),
            MasterSpec { max_attempts, .. } => {
                format!("That makes {max_attempts} failures, which is its limit")
            }
        };
        let diagnostics = format!("Attempt {number} failed: {why}.");
        self.end_attempt(id, AttemptState::Failed, diagnostics.clone());
        if !goes_on {
            self.end_early(id, Ending::failed(format!("{diagnostics} {verdict}.")));
            return self.finish_if_done(id);
        }
        self.cancel_asks(id, |ask| !ask.id.is_first());
        self.drop_news(id, |_, news| !keeps || !matches!(news, News::Completed(_)));
        let is_kept =
            |it: &Container| keeps && it.role == Role::Worker && it.launched_index.is_some();
        self.stop_containers(id, |it| (!is_kept(it)).then_some(StopCause::AttemptEnded));
    }

    /// Does nothing for a job, or if the attempt has ended already.
    pub(super) fn end_attempt(
        &mut self,
        id: ApplicationId,
        state: AttemptState,
        diagnostics: String,
    ) {
        let at = self.now;
        if let Some(master) = &mut self.application_mut(id).master {
            master.attempt_mut().end.get_or_insert(AttemptEnd { at, state, diagnostics });
            self.changes.insert(Change::News(id));
        }
    }
}
