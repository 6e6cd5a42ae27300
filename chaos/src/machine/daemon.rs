//! A daemon's process: a runtime of its own, which runs only when it is given a tick.

use std::rc::Rc;
use std::time::Duration;

use futures_util::FutureExt;
use tokio::runtime::{Builder, RngSeed, Runtime, UnhandledPanic};
use tokio::task::{JoinHandle, LocalSet};
use tokio::time::{Instant, advance, sleep_until};

use super::logs::Speaker;

pub struct Daemon {
    life: JoinHandle<anyhow::Error>,
    // Dropped in this order.
    local: LocalSet,
    runtime: Runtime,
    speaker: Rc<Speaker>,
    /// Its start, by its own monotonic clock and by the simulation's.
    origin: (Instant, Duration),
    pub is_paused: bool,
}

impl Daemon {
    pub fn start(
        seed: u64,
        now: Duration,
        speaker: Rc<Speaker>,
        life: impl Future<Output = anyhow::Error> + 'static,
    ) -> Self {
        let runtime = Builder::new_current_thread()
            .enable_time()
            .start_paused(true)
            .rng_seed(RngSeed::from_bytes(&seed.to_le_bytes()))
            .unhandled_panic(UnhandledPanic::ShutdownRuntime)
            .build()
            .expect("it needs nothing of the system");
        let mut local = LocalSet::new();
        local.unhandled_panic(UnhandledPanic::ShutdownRuntime);
        let origin = (runtime.block_on(async { Instant::now() }), now);
        Self { life: local.spawn_local(life), local, runtime, speaker, origin, is_paused: false }
    }

    /// Runs it for one tick, and says why it has exited if it has.
    pub fn run(&mut self, now: Duration, tick: Duration) -> Option<anyhow::Error> {
        if self.is_paused {
            return None;
        }
        let start = self.origin.0 + (now - self.origin.1);
        self.speaker.during(|| {
            self.local.block_on(&self.runtime, async {
                // After a pause it finds that time has passed, and that all its timers are late.
                if Instant::now() < start {
                    advance(start - Instant::now()).await;
                }
                sleep_until(start + tick).await;
            })
        });
        let exit = self.life.is_finished().then(|| (&mut self.life).now_or_never())??;
        Some(exit.expect("a panic ends the runtime"))
    }

    pub fn time_of(&self, instant: Instant) -> Duration {
        self.origin.1 + (instant - self.origin.0)
    }
}
