//! Copies the daemons' log lines into the trace, and detects rare code paths from their text.

use std::cell::RefCell;
use std::fmt::{Debug, Write};
use std::rc::Rc;
use std::sync::Once;

use tracing::field::Field;
use tracing::{Event, Subscriber};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::layer::{Context, Layer, SubscriberExt};

use crate::coverage::RarePath;
use crate::trace::Trace;

/// The environment variable that sets the log filter, as in `heddle=debug,openraft=info`.
const FILTER_VARIABLE: &str = "HEDDLE_TRACE";

/// A log line that contains one of these texts shows that the daemon took the paired rare path.
const RARE_PATH_MARKERS: &[(&str, RarePath)] = &[
    ("catching up from the leader's snapshot group=\"control", RarePath::SnapshotReceived),
    ("catching up from the leader's snapshot group=\"shard", RarePath::CheckpointReceived),
    ("a snapshot yet", RarePath::TransferFailed),
    ("refuses connections group=\"control", RarePath::LeaderRefused),
    ("changing members", RarePath::MembersChanged),
    ("has moved away", RarePath::ShardMoved),
    ("history is delayed", RarePath::HistoryDelayed),
    ("node lost", RarePath::NodeLost),
    ("the orders are older", RarePath::StaleOrders),
];

thread_local! {
    static CURRENT_LOGGER: RefCell<Option<Rc<DaemonLogger>>> = const { RefCell::new(None) };
}

pub struct DaemonLogger {
    name: String,
    trace: Trace,
}

impl DaemonLogger {
    pub fn new(name: &str, trace: Trace) -> Rc<Self> {
        static INSTALL: Once = Once::new();
        INSTALL.call_once(|| {
            let filter = std::env::var(FILTER_VARIABLE).unwrap_or("heddle=info".into());
            let filter: Targets = filter.parse().expect("HEDDLE_TRACE is like heddle=debug");
            let subscriber = tracing_subscriber::registry().with(TraceLayer).with(filter);
            tracing::subscriber::set_global_default(subscriber).expect("there is no other");
        });
        Rc::new(Self { name: name.into(), trace })
    }

    /// Runs `work`, and attributes everything that this thread logs meanwhile to this daemon.
    pub fn capture<T>(self: &Rc<Self>, work: impl FnOnce() -> T) -> T {
        CURRENT_LOGGER.set(Some(self.clone()));
        let outcome = work();
        CURRENT_LOGGER.set(None);
        outcome
    }
}

struct TraceLayer;

impl<S: Subscriber> Layer<S> for TraceLayer {
    fn on_event(&self, event: &Event<'_>, _: Context<'_, S>) {
        let Some(logger) = CURRENT_LOGGER.with_borrow(Clone::clone) else { return };
        let mut line = format!("{}:", logger.name);
        event.record(&mut |field: &Field, value: &dyn Debug| {
            let _ = match field.name() {
                "message" => write!(line, " {value:?}"),
                name => write!(line, " {name}={value:?}"),
            };
        });
        for &(_, path) in RARE_PATH_MARKERS.iter().filter(|(marker, _)| line.contains(marker)) {
            logger.trace.mark_reached(path);
        }
        logger.trace.log(line);
    }
}
