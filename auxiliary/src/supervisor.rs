//! Takes one service through its lives, until the daemon stops.

use std::convert::Infallible;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use futures_util::FutureExt;
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout};

use crate::board::Board;
use crate::daemon::create_private;
use crate::slot::Slot;
use crate::{Event, Notice, Service, State};

const BACKOFF_MIN: Duration = Duration::from_millis(250);
const BACKOFF_MAX: Duration = Duration::from_secs(30);
/// A service that has run for this long has its earlier failures forgiven.
const STEADY_TIME: Duration = Duration::from_secs(60);
const REQUIRED_FAILURES_MAX: u32 = 3;
/// For the events that still wait when the daemon stops.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(1);
const STOP_TIMEOUT: Duration = Duration::from_secs(3);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Phase {
    SettingUp,
    Serving,
    Stopping,
}

pub(crate) struct Supervisor {
    pub slot: Arc<Slot>,
    pub board: Arc<Board>,
    pub phase: watch::Receiver<Phase>,
}

impl Supervisor {
    pub async fn run(self) {
        let (slot, name) = (&self.slot, &self.slot.context.name);
        let mut streak = 0;
        loop {
            let life = AssertUnwindSafe(self.live()).catch_unwind().await;
            let Err(error) = life.unwrap_or_else(|_| Err(anyhow!("it panicked"))) else { break };
            streak = if self.has_been_steady() { 1 } else { streak + 1 };

            let before_serving = *self.phase.borrow() == Phase::SettingUp;
            let fatal = slot.spec.required && (before_serving || streak >= REQUIRED_FAILURES_MAX);
            slot.enter(if fatal { State::Failed } else { State::BackingOff }, |progress| {
                progress.failures += 1;
                progress.last_failure = Some(format!("{error:#}"));
            });
            slot.context.tenants.forget_answers(name);
            if fatal {
                return;
            }
            let pause =
                BACKOFF_MIN.saturating_mul(2u32.saturating_pow(streak - 1)).min(BACKOFF_MAX);
            tracing::warn!("the service {name} failed, and starts again in {pause:?}: {error:#}");
            if self.unless_stopping(sleep(pause)).await.is_none() {
                break;
            }
            slot.enter(State::SettingUp, |_| ());
        }
        slot.enter(State::Stopped, |_| ());
    }

    fn has_been_steady(&self) -> bool {
        let progress = self.slot.progress.borrow();
        let ran = self.slot.context.host.now_ms().saturating_sub(progress.since);
        progress.state == State::Running && Duration::from_millis(ran) >= STEADY_TIME
    }

    /// One life, which ends well only when the daemon stops.
    async fn live(&self) -> Result<()> {
        let Slot { spec, context, .. } = &*self.slot;
        create_private(&context.folder())?;
        let set_up = within(spec.setup_timeout, "its set-up", spec.blueprint.set_up(context));
        let Some(service) = self.unless_stopping(set_up).await.transpose()? else { return Ok(()) };
        self.slot.enter(State::Starting, |progress| progress.service = Some(service.clone()));

        let attended = async {
            if let Some(Err(error)) = self.unless_stopping(self.attend(&*service)).await {
                return Err(error);
            }
            self.wind_down(&*service).await;
            Ok(())
        };
        tokio::select! {
            // Its own account of its end says more than a call that broke off.
            biased;
            error = service.run() => if self.is_stopping() { Ok(()) } else { Err(error) },
            outcome = attended => outcome,
        }
    }

    async fn attend(&self, service: &dyn Service) -> Result<Infallible> {
        let Slot { spec, context, mailbox, progress } = &*self.slot;
        drop(self.phase.clone().wait_for(|&phase| phase == Phase::Serving).await);
        let address = within(spec.call_timeout, "its start", service.start()).await?;
        if progress.borrow().failures > 0 {
            self.board.retell(mailbox);
        }
        self.slot.enter(State::Running, |progress| progress.address = address);
        context.tenants.wake_waiters();
        tracing::info!("the service {} runs", context.name);

        // One call at a time, so that a service needs no threads.
        let mut check_at = Instant::now();
        loop {
            tokio::select! {
                biased;
                () = tokio::time::sleep_until(check_at) => {
                    let check = within(spec.call_timeout, "a health check", service.check_health());
                    let note = check.await?;
                    progress.send_modify(|progress| progress.note = note);
                    check_at = Instant::now() + spec.health_interval;
                }
                notice = mailbox.next() => self.deliver(service, notice).await?,
            }
        }
    }

    async fn deliver(&self, service: &dyn Service, notice: Notice) -> Result<()> {
        let Slot { spec, context, .. } = &*self.slot;
        let address = within(spec.call_timeout, "an event", service.on_event(&notice)).await?;
        if let Event::ApplicationStarted { application, service_data, .. } = &*notice.event {
            let data = service_data.get(&context.name);
            context.tenants.on_answer(*application, &context.name, data, address);
        }
        // A built-in may never have to wait, and a long replay must not hold up the daemon.
        tokio::task::consume_budget().await;
        Ok(())
    }

    async fn wind_down(&self, service: &dyn Service) {
        let drain = async {
            while let Some(notice) = self.slot.mailbox.take()
                && self.deliver(service, notice).await.is_ok()
            {}
        };
        if self.slot.progress.borrow().state == State::Running {
            let _ = timeout(DRAIN_TIMEOUT, drain).await;
        }
        if timeout(STOP_TIMEOUT, service.stop()).await.is_err() {
            let name = &self.slot.context.name;
            tracing::warn!("the service {name} did not stop within {STOP_TIMEOUT:?}");
        }
    }

    fn is_stopping(&self) -> bool {
        *self.phase.borrow() == Phase::Stopping
    }

    async fn unless_stopping<T>(&self, work: impl Future<Output = T>) -> Option<T> {
        let mut phase = self.phase.clone();
        tokio::select! {
            biased;
            () = phase.wait_for(|&phase| phase == Phase::Stopping).map(drop) => None,
            done = work => Some(done),
        }
    }
}

async fn within<T>(
    deadline: Duration,
    what: &'static str,
    work: impl Future<Output = Result<T>>,
) -> Result<T> {
    let late = |_| anyhow!("{what} took longer than {deadline:?}");
    timeout(deadline, work).await.map_err(late)?.with_context(|| format!("{what} failed"))
}
