//! Use cases of applications: submit, list, wait for, change, kill and run again.

mod change;
mod id_search;
mod list;
mod rerun;
mod submit;

pub use self::change::{kill, release_held, until_changed, update};
pub use self::list::list;
pub use self::rerun::{rerun, spec, tasks};
#[cfg(test)]
pub(crate) use self::submit::build_submission;
pub(crate) use self::submit::prepare_submission;
pub use self::submit::{reserve_id, submit};
