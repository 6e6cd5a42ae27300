//! Notices, which tell a job's `notify` URL how the job has ended.

use heddle_codec::stored;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{ApplicationId, FinalStatus, ScheduleName, UserName};

#[stored]
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Notice {
    /// The same in every repeat of a notice. It is the application's id, if there is an application.
    pub id: String,
    /// Absent if a schedule's run could not be submitted.
    pub application: Option<ApplicationId>,
    pub user: UserName,
    pub name: String,
    pub final_status: FinalStatus,
    pub timed_out: bool,
    pub reason: String,
    pub finished_at: u64,
    pub schedule: Option<ScheduleName>,
    /// The time that a scheduled run was for, as in its `HEDDLE_SCHEDULED_TIME`.
    pub scheduled_time: Option<String>,
}

/// The body that a `notify` URL gets.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct NoticeBody {
    #[serde(flatten)]
    pub notice: Notice,
    /// One sentence, which Slack and Mattermost show.
    pub text: String,
}

/// A notice that its receiver has not taken yet.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct PendingNotice {
    pub notice: Notice,
    pub tries: u32,
    pub next_try_at: u64,
    /// Why the last try failed, if the present leader made it.
    pub error: Option<String>,
}

impl From<Notice> for NoticeBody {
    fn from(notice: Notice) -> Self {
        let Notice { user, name, reason, application, final_status, timed_out, .. } = &notice;
        let ended = match (application, final_status) {
            (None, _) => "could not be submitted",
            _ if *timed_out => "timed out",
            (_, FinalStatus::Succeeded) => "succeeded",
            (_, FinalStatus::Killed) => "was killed",
            _ => "failed",
        };
        let (job, user) = (as_code(name), as_code(user.as_str()));
        let id =
            application.map(|id| format!(" ({})", as_code(&id.to_string()))).unwrap_or_default();
        let time =
            notice.scheduled_time.as_ref().map(|it| format!(" for {it}")).unwrap_or_default();
        let why = if reason.is_empty() { ".".into() } else { format!(": {}", as_code(reason)) };
        Self { text: format!("The job {job}{id} of {user}{time} {ended}{why}"), notice }
    }
}

/// Keeps a user's text from becoming a link, a mention or any other markup. Slack reads angle brackets
/// even within backticks.
fn as_code(text: &str) -> String {
    let harmless = |character| match character {
        '`' => '\'',
        '<' => '‹',
        '>' => '›',
        other if other.is_control() => ' ',
        other => other,
    };
    format!("`{}`", String::from_iter(text.chars().map(harmless)))
}
