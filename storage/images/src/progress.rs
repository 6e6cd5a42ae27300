//! How far a pull has come.

use std::fmt;

use tokio::sync::watch;

/// The layers that the node did not have, and their sizes in the registry. Both totals are 0 while
/// the manifest is being read.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Progress {
    pub layers_done: usize,
    pub layers_total: usize,
    pub bytes_done: u64,
    pub bytes_total: u64,
}

impl Progress {
    pub fn percent(&self) -> u64 {
        self.bytes_done.saturating_mul(100).checked_div(self.bytes_total).unwrap_or(0)
    }
}

impl fmt::Display for Progress {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { layers_done, layers_total, bytes_total, .. } = self;
        if *layers_total == 0 {
            return formatter.write_str("reading its manifest");
        }
        let (percent, megabytes) = (self.percent(), bytes_total.div_ceil(1 << 20));
        write!(formatter, "{percent}% of {megabytes} MB, {layers_done} of {layers_total} layers")
    }
}

pub(crate) struct ProgressSender(pub watch::Sender<Progress>);

impl ProgressSender {
    pub fn start(&self, layers_total: usize, bytes_total: u64) {
        self.0.send_replace(Progress { layers_total, bytes_total, ..Progress::default() });
    }

    /// Wakes the waiting tasks only when the percentage changes, since there may be hundreds.
    pub fn add_bytes(&self, bytes: u64) {
        self.0.send_if_modified(|progress| {
            let before = progress.percent();
            progress.bytes_done += bytes;
            progress.percent() != before
        });
    }

    pub fn add_layer(&self) {
        self.0.send_modify(|progress| progress.layers_done += 1);
    }
}
