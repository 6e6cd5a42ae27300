//! Keeps the last word on everything that is live, and passes news to each service's mailbox.
//!
//! Posting never waits. A service that falls too far behind loses its mail, and is told what is
//! live instead, just as one that has started again.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use parking_lot::Mutex;
use serde::Serialize;
use tokio::sync::Notify;

use crate::event::Subject;
use crate::{Event, Notice, Topic};

/// A replay does not count, however long it is.
const NEWS_WAITING_MAX: usize = 10_000;

pub(crate) struct Board {
    mailboxes: Vec<Arc<Mailbox>>,
    /// Held while mail is added, so that news and replays come in one order.
    live: Mutex<Live>,
}

#[derive(Default)]
struct Live {
    events: BTreeMap<Subject, Arc<Event>>,
    /// Whether the daemon has said what was live when it started.
    complete: bool,
}

pub(crate) struct Mailbox {
    pub topics: Vec<Topic>,
    mail: Mutex<Mail>,
    arrived: Notify,
}

#[derive(Default)]
struct Mail {
    notices: VecDeque<Notice>,
    news: usize,
    delivered: u64,
    dropped: u64,
}

#[derive(Debug, Clone, Serialize)]
pub struct Tally {
    pub waiting: usize,
    pub delivered: u64,
    pub dropped: u64,
}

impl Board {
    pub fn new(mailboxes: Vec<Arc<Mailbox>>) -> Self {
        Self { mailboxes, live: Mutex::default() }
    }

    pub fn is_read_for(&self, topic: Topic) -> bool {
        self.readers(topic).next().is_some()
    }

    pub fn is_live(&self, subject: &Subject) -> bool {
        self.live.lock().events.contains_key(subject)
    }

    /// Passes `event` on, unless it only repeats the last word on its subject.
    pub fn post(&self, event: Event, leading: bool) {
        let Some(subject) = self.wanted_subject(&event) else { return };
        let mut live = self.live.lock();
        if live.events.get(&subject).is_some_and(|last| **last == event) {
            return;
        }
        let (topic, event) = (subject.topic(), Arc::new(event));
        match event.is_ending() {
            true => live.events.remove(&subject),
            false => live.events.insert(subject, event.clone()),
        };
        for mailbox in self.readers(topic) {
            if !mailbox.offer(Notice { event: event.clone(), replayed: false, leading }) {
                mailbox.replay(&live, |_| false);
            }
        }
    }

    /// Takes `events` as all that is live, apart from the leader, and tells every service.
    pub fn reset(&self, events: impl IntoIterator<Item = Event>) {
        let mut live = self.live.lock();
        live.events.retain(|subject, _| *subject == Subject::Leader);
        let wanted = |event| Some((self.wanted_subject(&event)?, Arc::new(event)));
        live.events.extend(events.into_iter().filter_map(wanted));
        live.complete = true;
        self.mailboxes.iter().for_each(|mailbox| mailbox.replay(&live, |_| true));
    }

    /// For a service that starts again. Of the news that it missed, a replay says all but endings.
    pub fn retell(&self, mailbox: &Mailbox) {
        mailbox.replay(&self.live.lock(), Event::is_ending);
    }

    fn wanted_subject(&self, event: &Event) -> Option<Subject> {
        event.subject().filter(|subject| self.is_read_for(subject.topic()))
    }

    fn readers(&self, topic: Topic) -> impl Iterator<Item = &Arc<Mailbox>> {
        self.mailboxes.iter().filter(move |mailbox| mailbox.topics.contains(&topic))
    }
}

impl Mailbox {
    pub fn new(topics: Vec<Topic>) -> Self {
        Self { topics, mail: Mutex::default(), arrived: Notify::new() }
    }

    pub async fn next(&self) -> Notice {
        loop {
            match self.take() {
                Some(notice) => return notice,
                None => self.arrived.notified().await,
            }
        }
    }

    pub fn take(&self) -> Option<Notice> {
        let mut mail = self.mail.lock();
        let notice = mail.notices.pop_front()?;
        mail.news -= usize::from(!notice.replayed);
        mail.delivered += 1;
        Some(notice)
    }

    pub fn tally(&self) -> Tally {
        let Mail { ref notices, delivered, dropped, .. } = *self.mail.lock();
        Tally { waiting: notices.len(), delivered, dropped }
    }

    /// Whether there was room.
    fn offer(&self, notice: Notice) -> bool {
        let mut mail = self.mail.lock();
        mail.notices.push_back(notice);
        mail.news += 1;
        self.arrived.notify_one();
        mail.news <= NEWS_WAITING_MAX
    }

    /// Leaves the news that `keep` picks, followed by what is live.
    fn replay(&self, live: &Live, keep: impl Fn(&Event) -> bool) {
        let mut mail = self.mail.lock();
        mail.notices.retain(|notice| !notice.replayed && keep(&notice.event));
        mail.dropped += (mail.news - mail.notices.len()) as u64;
        mail.news = mail.notices.len();

        let events = live.events.iter().filter(|(it, _)| self.topics.contains(&it.topic()));
        let end = (live.complete && !self.topics.is_empty()).then(|| Arc::new(Event::CaughtUp));
        let events = events.map(|(_, event)| event.clone()).chain(end);
        mail.notices.extend(events.map(|event| Notice { event, replayed: true, leading: false }));
        self.arrived.notify_one();
    }
}

#[cfg(test)]
mod tests {
    use heddle_api::{ApplicationId, ClusterId, NodeState};

    use super::*;

    fn board(topics: &[Topic]) -> (Board, Arc<Mailbox>) {
        let mailbox = Arc::new(Mailbox::new(topics.to_vec()));
        (Board::new(vec![mailbox.clone()]), mailbox)
    }

    fn node(state: NodeState) -> Event {
        Event::NodeChanged { node: "n1".parse().unwrap(), state, trouble: None }
    }

    fn stopped(sequence: u64) -> Event {
        Event::ApplicationStopped { application: ApplicationId { cluster: ClusterId(1), sequence } }
    }

    fn drain(mailbox: &Mailbox) -> Vec<(Event, bool)> {
        std::iter::from_fn(|| mailbox.take()).map(|it| ((*it.event).clone(), it.replayed)).collect()
    }

    #[test]
    fn a_service_hears_only_changes_and_only_on_its_topics() {
        let (board, mailbox) = board(&[Topic::Nodes]);
        let [running, lost] = [NodeState::Running, NodeState::Lost].map(node);
        for event in [running.clone(), running.clone(), stopped(1), lost.clone()] {
            board.post(event, false);
        }
        assert_eq!(drain(&mailbox), [(running, false), (lost, false)]);
    }

    #[test]
    fn a_restarted_service_hears_what_ended_and_then_what_is_live() {
        let (board, mailbox) = board(&[Topic::Nodes, Topic::Applications]);
        board.reset([node(NodeState::Running)]);
        board.post(node(NodeState::Lost), false);
        board.post(stopped(1), false);
        board.retell(&mailbox);
        let told = [(stopped(1), false), (node(NodeState::Lost), true), (Event::CaughtUp, true)];
        assert_eq!(drain(&mailbox), told);
    }

    #[test]
    fn a_full_mailbox_is_exchanged_for_what_is_live() {
        let (board, mailbox) = board(&[Topic::Nodes, Topic::Applications]);
        board.reset([node(NodeState::Running)]);
        (0..=NEWS_WAITING_MAX as u64).for_each(|sequence| board.post(stopped(sequence), false));
        assert_eq!(drain(&mailbox), [(node(NodeState::Running), true), (Event::CaughtUp, true)]);
        assert_eq!(mailbox.tally().dropped, NEWS_WAITING_MAX as u64 + 1);
    }
}
