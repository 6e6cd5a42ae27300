//! Tests the leader's firings together with the core, on a clock that the test moves.

use heddle_statemachine::{Changes, Proposal, Topology};

use super::*;
use crate::applications::build_submission;

const MINUTE: Time = 60_000;
const HOUR: Time = 60 * MINUTE;

struct Hourly {
    state: State,
    id: ScheduleId,
    caller: Caller,
    now: Time,
}

impl Hourly {
    /// The schedule's first time is the first hour after the Unix epoch.
    fn new(overlap: OverlapPolicy, missed: MissedPolicy) -> Self {
        let id: ScheduleId = "ana/hourly".parse().unwrap();
        let caller =
            Caller { user: id.user.clone(), groups: Vec::new(), admin: false, master_of: None };
        let mut hourly =
            Self { state: State::default(), id: id.clone(), caller: caller.clone(), now: 1 };
        let (retention, queues, secret) = Default::default();
        let topology = Topology::for_new_cluster(&Default::default(), 1);
        hourly.apply(Command::BeginLeadership { retention, queues, secret, topology });
        let key = Idempotency { key: [0; 16], request: [0; 16], raw_request: None, lifetime_ms: 0 };
        let submission = build_submission(caller.clone(), key, JobRequest::new(["true"]));
        let spec = ScheduleSpec {
            cron: "@hourly".into(),
            timezone: "UTC".into(),
            overlap,
            missed,
            submission,
        };
        let command =
            Box::new(ScheduleCommand::Create { spec: spec.into(), next_at: HOUR, replace: false });
        hourly.apply(Command::Schedule { schedule: id, caller, command });
        hourly
    }

    fn apply(&mut self, command: Command) {
        let index = self.state.stamp().map_or(1, |it| it.index + 1);
        let proposal = Proposal::new(self.now, command);
        self.state.apply(index, proposal, &mut Changes::new()).unwrap();
        self.state.audit();
    }

    fn schedule(&self) -> &Schedule {
        self.state.schedule(&self.id).unwrap()
    }

    /// Commits each firing twice, as two leaders might.
    fn fire_at(&mut self, now: Time) {
        self.now = now;
        for round in 0.. {
            if self.schedule().due_at().is_none_or(|due| due > now) {
                return;
            }
            assert!(round < 1000, "the schedule stays due");
            let firing = plan_firing(self.schedule(), now);
            self.apply(Command::FireSchedules(vec![firing.clone(), firing]));
        }
    }

    fn replace(&mut self, cron: &str, next_at: Time) {
        let spec = ScheduleSpec { cron: cron.into(), ..ScheduleSpec::clone(&self.schedule().spec) };
        let command =
            Box::new(ScheduleCommand::Create { spec: spec.into(), next_at, replace: true });
        self.apply(Command::Schedule {
            schedule: self.id.clone(),
            caller: self.caller.clone(),
            command,
        });
    }

    fn end_runs(&mut self) {
        for application in self.schedule().running.clone() {
            self.apply(Command::Kill { application, caller: self.caller.clone(), reason: None });
        }
    }

    fn hours_run(&self) -> Vec<Time> {
        self.state
            .applications(..)
            .map(|run| run.scheduled.as_ref().unwrap().time.at / HOUR)
            .collect()
    }
}

#[test]
fn the_times_of_an_outage_get_the_runs_that_the_owner_has_chosen() {
    use MissedPolicy::*;
    for overlap in OverlapPolicy::ALL {
        for (missed, hours) in [(Once, &[3, 4][..]), (Skip, &[4]), (All, &[1, 2, 3, 4])] {
            let mut hourly = Hourly::new(*overlap, missed);
            for minute in [210, 211, 212, 213, 240, 241] {
                hourly.fire_at(minute * MINUTE);
                hourly.end_runs();
            }
            assert_eq!(hourly.hours_run(), hours, "{overlap} {missed}");
        }
    }
}

#[test]
fn no_time_runs_twice_or_early_or_beside_another_whenever_the_leader_looks() {
    for seed in 0..300 {
        let mut random = fastrand::Rng::with_seed(seed);
        let (overlap, missed) =
            (OverlapPolicy::ALL[random.usize(..4)], MissedPolicy::ALL[random.usize(..3)]);
        let mut hourly = Hourly::new(overlap, missed);
        for _ in 0..12 {
            let next_hour = (hourly.now + 1).next_multiple_of(HOUR);
            hourly.fire_at(if random.bool() {
                next_hour
            } else {
                hourly.now + random.u64(..3 * HOUR)
            });
            assert!(
                overlap == OverlapPolicy::Allow || hourly.schedule().running.len() <= 1,
                "{seed}"
            );
            assert!(
                hourly.hours_run().last().is_none_or(|hour| hour * HOUR <= hourly.now),
                "{seed}"
            );
            if random.bool() {
                hourly.end_runs();
            }
        }
        let hours = hourly.hours_run();
        assert!(hours.is_sorted_by(|earlier, later| earlier < later), "{seed}");
        if missed == MissedPolicy::All && overlap != OverlapPolicy::Skip {
            assert!(hours.iter().copied().eq(1..=hours.len() as u64), "{seed}");
        }
    }
}

#[test]
fn a_replacement_neither_repeats_a_time_nor_drops_one_that_waits() {
    for cron in ["@hourly", "0 * * * *"] {
        let mut hourly = Hourly::new(OverlapPolicy::Allow, MissedPolicy::Once);
        hourly.fire_at(HOUR);
        hourly.replace(cron, HOUR);
        hourly.fire_at(HOUR + 1);
        assert_eq!((hourly.hours_run(), hourly.schedule().next_at), (vec![1], Some(2 * HOUR)));
    }
    let mut hourly = Hourly::new(OverlapPolicy::Wait, MissedPolicy::Once);
    [HOUR, 2 * HOUR].into_iter().for_each(|now| hourly.fire_at(now));
    hourly.replace("@hourly", 3 * HOUR);
    hourly.end_runs();
    hourly.fire_at(2 * HOUR + 1);
    assert_eq!(hourly.hours_run(), [1, 2]);
}

#[test]
fn a_time_that_comes_during_the_last_missed_run_waits_for_it() {
    let mut hourly = Hourly::new(OverlapPolicy::Skip, MissedPolicy::All);
    [110 * MINUTE, 2 * HOUR].into_iter().for_each(|now| hourly.fire_at(now));
    hourly.end_runs();
    [2 * HOUR + 1, 3 * HOUR].into_iter().for_each(|now| hourly.fire_at(now));
    assert_eq!((hourly.hours_run(), hourly.schedule().next_at), (vec![1, 2], Some(4 * HOUR)));
}
