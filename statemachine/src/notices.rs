//! The notices that have yet to reach their receivers.
//!
//! A notice is added by the command that ends its job, and stays until the leader reports that the
//! receiver has taken it. Each try is a timer, so a new leader goes on where the last one stopped.

use std::ops::RangeBounds;
use std::sync::Arc;

use heddle_api::Notice;
use heddle_codec::stored;

use crate::indexes::{Indexes, update_count};
use crate::load::IndexUpdate;
use crate::{Protected, State, Time, Timer};

pub type NoticeNumber = u64;

#[stored]
#[derive(Debug, Clone, PartialEq)]
pub struct UnsentNotice {
    pub number: NoticeNumber,
    pub url: Protected,
    pub notice: Notice,
    pub tries: u32,
    pub next_try_at: Time,
}

impl Indexes {
    pub fn update_notice(&mut self, sign: IndexUpdate, unsent: &UnsentNotice) {
        sign.apply_to_set(&mut self.deadlines, (unsent.next_try_at, Timer::Notice(unsent.number)));
        update_count(&mut self.notices_by_user, sign, &unsent.notice.user, 1);
    }
}

impl State {
    pub fn notices(
        &self,
        numbers: impl RangeBounds<NoticeNumber>,
    ) -> impl Iterator<Item = &Arc<UnsentNotice>> {
        self.notices.range(numbers).map(|(_, notice)| notice)
    }

    pub fn notice(&self, number: NoticeNumber) -> Option<&Arc<UnsentNotice>> {
        self.notices.get(&number)
    }

    pub fn notice_count(&self) -> usize {
        self.notices.len()
    }
}
