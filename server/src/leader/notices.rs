//! Sends the notices whose timers have fired, and commits which of them have arrived.
//!
//! Each try is a task of its own, and one receiver can take only a part of its user's tries. So a dead
//! receiver delays no other.

use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use heddle_api::{NoticeBody, UserName};
use heddle_host::KeyedSemaphores;
use heddle_statemachine::{Command, NoticeNumber, UnsentNotice};
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::task::JoinSet;
use tokio::time::timeout;

use super::LeaderState;
use crate::Server;
use crate::notices::{allowed_url, url_purpose};
use crate::sealing::reveal;

const TRY_TIMEOUT: Duration = Duration::from_secs(10);
const TRIES_PER_URL_MAX: usize = 8;
const TRIES_PER_HOST_MAX: usize = 32;
const TRIES_PER_USER_MAX: usize = 256;

pub(crate) struct NoticeTries {
    due: Mutex<Vec<NoticeNumber>>,
    has_due: Notify,
    errors: Mutex<BTreeMap<NoticeNumber, String>>,
    url_permits: KeyedSemaphores<(UserName, String)>,
    host_permits: KeyedSemaphores<(UserName, String)>,
    user_permits: KeyedSemaphores<UserName>,
}

impl NoticeTries {
    pub(super) fn new() -> Self {
        let (due, has_due, errors) = Default::default();
        let [url_permits, host_permits] =
            [TRIES_PER_URL_MAX, TRIES_PER_HOST_MAX].map(KeyedSemaphores::new);
        Self {
            due,
            has_due,
            errors,
            url_permits,
            host_permits,
            user_permits: KeyedSemaphores::new(TRIES_PER_USER_MAX),
        }
    }

    pub(super) fn on_due(&self, numbers: Vec<NoticeNumber>) {
        self.due.lock().extend(numbers);
        self.has_due.notify_one();
    }

    pub fn last_error(&self, number: NoticeNumber) -> Option<String> {
        self.errors.lock().get(&number).cloned()
    }
}

pub(super) async fn send_notices(server: &Server, leader: &Arc<LeaderState>) -> Infallible {
    let (notices, mut tries, mut in_flight) = (&leader.notices, JoinSet::new(), BTreeSet::new());
    loop {
        let first = tokio::select! {
            biased;
            Some(ended) = tries.join_next() => Some(ended),
            () = notices.has_due.notified() => None,
        };
        let mut sent = Vec::new();
        for (number, outcome) in
            first.into_iter().chain(std::iter::from_fn(|| tries.try_join_next())).flatten()
        {
            in_flight.remove(&number);
            match outcome {
                Ok(()) => sent.push(number),
                Err(why) => drop(notices.errors.lock().insert(number, why)),
            }
        }
        sent.iter().for_each(|number| drop(notices.errors.lock().remove(number)));
        if !sent.is_empty() {
            // If this fails, the notices are sent again.
            leader.term.commit(&server.replica, Command::MarkNoticesSent(sent)).await;
        }
        let due = std::mem::take(&mut *notices.due.lock());
        for number in due {
            match server.replica.applied().peek(|state| state.notice(number).cloned()) {
                Some(unsent) if in_flight.insert(number) => {
                    let (server, leader) = (server.clone(), leader.clone());
                    tries.spawn(async move {
                        (number, try_once(&server, &leader.notices, &unsent).await)
                    });
                }
                Some(_) => {}
                None => drop(notices.errors.lock().remove(&number)),
            }
        }
    }
}

async fn try_once(
    server: &Server,
    tries: &NoticeTries,
    unsent: &UnsentNotice,
) -> Result<(), String> {
    let user = &unsent.notice.user;
    let url = reveal(server, &server.replica.read_stale(), &url_purpose(user), &unsent.url);
    let url = url
        .and_then(|bytes| allowed_url(server, &String::from_utf8_lossy(&bytes)))
        .map_err(|error| error.detail)?;
    let _url_permit = tries.url_permits.of((user.clone(), url.to_string())).acquire_owned().await;
    let _host_permit =
        tries.host_permits.of((user.clone(), url.authority().into())).acquire_owned().await;
    let _user_permit = tries.user_permits.of(user.clone()).acquire_owned().await;
    let json =
        serde_json::to_string(&NoticeBody::from(unsent.notice.clone())).expect("it is plain data");
    let late = format!("{} has not answered within {TRY_TIMEOUT:?}", url.host());
    timeout(TRY_TIMEOUT, (server.post_notice)(url, json)).await.unwrap_or(Err(late))
}
