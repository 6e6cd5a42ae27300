//! Runs the scheduler and the services' planner whenever something has changed, and commits what
//! they decide.
//!
//! While nothing else is in flight, a submission or a report of exits is committed from here too, in
//! one log entry with the placements that it allows.

use std::convert::Infallible;
use std::time::Duration;

use heddle_raft::Error;
use heddle_statemachine::{
    Change, Changes, Command, CommandReply, LeaseInputs, Proposal, Scheduler, SchedulerPlan,
    ServicePlanner,
};
use parking_lot::Mutex;
use tokio::sync::{oneshot, watch};
use tokio::time::{Instant, timeout};

use super::LeaderState;
use crate::Server;

type Outcome = Result<CommandReply, Error>;
type Request = (Command, oneshot::Sender<Outcome>);

/// Holds a sender while the scheduler's loop has nothing to do.
#[derive(Default)]
pub(super) struct IdleScheduler(Mutex<Option<oneshot::Sender<Request>>>);

impl Server {
    /// Commits `command` together with its placements if the scheduler is idle, and otherwise through
    /// `propose`.
    pub(crate) async fn propose_with_plan<F: Future<Output = Outcome>>(
        &self,
        command: Command,
        propose: impl FnOnce(Command) -> F,
    ) -> Outcome {
        let replica = &self.replica;
        let is_quiet = !replica.has_proposals_in_flight() && !replica.is_upgrade_pending();
        let leader = self.leader_state().ok().filter(|_| is_quiet);
        let Some(scheduler) = leader.and_then(|it| it.idle_scheduler.0.lock().take()) else {
            return propose(command).await;
        };
        let (reply, outcome) = oneshot::channel();
        match scheduler.send((command, reply)) {
            Ok(()) => outcome.await.unwrap_or(Err(Error::NotLeader)),
            Err((command, _)) => propose(command).await,
        }
    }
}

/// One plan is in flight at a time, and the changes that arrive meanwhile go into the next. So
/// plans grow with the load, and no plan depends on the unknown outcome of another.
pub(super) async fn run_scheduler(server: &Server, leader: &LeaderState) -> Infallible {
    let applied = server.replica.applied();
    let mut commands = applied.watch_any_command();
    let start_over = || {
        let state = applied.start_collecting_changes();
        (Scheduler::new(&state), ServicePlanner::new(&state))
    };
    let (mut scheduler, mut planner) = start_over();
    let mut unscheduled = Changes::new();
    while let Some((state, changes)) = applied.take_collected_changes() {
        let (now, began) = (leader.term.now(&server.replica), Instant::now());
        let service_plan = {
            let default_ms = server.settings.node_timeout.as_millis() as u64;
            let leases =
                LeaseInputs { default_ms, silence_ms: &|agent| leader.renewals.silence_ms(agent) };
            planner.plan(&state, &changes, now, &leases)
        };
        unscheduled.extend(changes.into_iter().filter(Change::affects_scheduler));
        let plan = match service_plan.iter().any(|it| it.precedes_scheduling(&state)) {
            true => SchedulerPlan::default(),
            false => scheduler.plan(&state, std::mem::take(&mut unscheduled), now),
        };
        let planned_at = state.stamp();
        drop(state);
        server.replica.latency_metrics().scheduler_rounds.add(began.elapsed());
        if !plan.is_empty() || !service_plan.is_empty() {
            let commit = async |is_empty: bool, command| {
                is_empty || leader.term.commit(&server.replica, command).await.is_some()
            };
            let committed = tokio::join!(
                biased;
                commit(plan.is_empty(), Command::Plan(plan)),
                commit(service_plan.is_empty(), Command::Reconcile(service_plan)),
            );
            if committed != (true, true) {
                wait_for_unknown_outcomes(server, leader).await;
                (scheduler, planner) = start_over();
                unscheduled.clear();
            }
            continue;
        }
        let alarm = scheduler.next_alarm().into_iter().chain(planner.next_alarm()).min();
        let pause = alarm.map_or(Duration::MAX, |it| Duration::from_millis(it.saturating_sub(now)));
        if let Some((command, reply)) = leader.idle_scheduler.wait(&mut commands, pause).await {
            let mut proposal = Proposal::new(leader.term.now(&server.replica), command);
            if let Some(state) = Some(applied.state()).filter(|it| it.stamp() == planned_at) {
                scheduler.attach_plan(&state, &mut proposal);
            }
            let outcome = server.replica.send_proposal(&leader.term, &proposal).await;
            let is_unknown = proposal.plan.is_some() && matches!(outcome, Err(Error::NotLeader));
            let _ = reply.send(outcome);
            if is_unknown {
                wait_for_unknown_outcomes(server, leader).await;
            }
        }
    }
    // A snapshot has replaced the state, so this term is already over.
    std::future::pending().await
}

/// A plan that seemed to fail may still be committed. Its outcome is known only once a later command
/// has been committed.
async fn wait_for_unknown_outcomes(server: &Server, leader: &LeaderState) {
    let empty = || Command::Plan(SchedulerPlan::default());
    while leader.term.commit(&server.replica, empty()).await.is_none() {}
}

impl IdleScheduler {
    /// Waits at most `pause` for a command to be applied, or for a request to commit one.
    async fn wait(&self, commands: &mut watch::Receiver<()>, pause: Duration) -> Option<Request> {
        let (sender, mut requests) = oneshot::channel();
        self.0.lock().replace(sender);
        tokio::select! {
            biased;
            request = &mut requests => return request.ok(),
            _ = timeout(pause, commands.changed()) => {}
        }
        requests.close();
        requests.try_recv().ok()
    }
}
