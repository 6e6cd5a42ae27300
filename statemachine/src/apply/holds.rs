//! Puts an application on hold, so that its waiting tasks do not start, and releases it.
//!
//! An application on hold is not eligible for scheduling, like one that waits for prerequisites. So
//! it reserves nothing, and adds nothing to its queue's demand.

use heddle_api::ApplicationId;

use super::ApplyContext;
use crate::{Application, AskId, Rejection};

pub(super) fn check_may_hold(application: &Application) -> Result<(), Rejection> {
    let why = match application {
        Application { is_on_hold: true, .. } => return Ok(()),
        Application { service: Some(_), .. } => "it is a service, which can be stopped instead",
        Application { master: Some(_), started_at: Some(_), .. } => "its master has started",
        _ if application.ask.waiting() == 0 => "it has no task that has yet to start",
        _ => return Ok(()),
    };
    Err(Rejection::CannotHold { application: application.id, why })
}

impl ApplyContext<'_> {
    pub(super) fn set_on_hold(&mut self, id: ApplicationId, is_on_hold: bool) {
        if self.state.applications[&id].is_on_hold == is_on_hold {
            return;
        }
        self.change_application(id, |application| application.is_on_hold = is_on_hold);
        match is_on_hold {
            true => self.change_ask(AskId::first_of(id), |ask| ask.ready_at = None),
            false => self.make_ready_if_unblocked(id),
        }
    }
}
