//! What happened, and when. Two runs of one seed must give the same lines.

use std::fmt::Display;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;

#[derive(Clone, Default)]
pub struct Trace(Arc<Mutex<Vec<String>>>);

impl Trace {
    pub fn note(&self, at: Duration, what: impl Display) {
        self.0.lock().push(format!("{:>7} ms  {what}", at.as_millis()));
    }

    /// From within a simulated host.
    pub fn note_now(&self, what: impl Display) {
        self.note(turmoil::sim_elapsed().expect("it runs in a simulation"), what);
    }

    pub fn lines(&self) -> Vec<String> {
        self.0.lock().clone()
    }
}
