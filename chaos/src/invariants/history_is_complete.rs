//! The shards record every application and container that has existed, with its final status. They
//! also hold every acknowledged entity, counted once in its application's sum, and the spec and
//! failed tasks of every job that keeps them.

use anyhow::{Context, Result, ensure};
use heddle_api::timeline::{Field, Number};
use heddle_api::{ApplicationId, JobRequest};
use heddle_statemachine::Application;
use heddle_storage::Store;
use heddle_storage::timeline::{
    EntityProjection, EntitySubject, GetEntity, GetHistory, GetJob, ListContainers, PageRequest,
    run_typed_query,
};

use crate::World;

pub fn check(world: &World) -> Result<()> {
    let (state, replicas, records) =
        (world.latest_state(), world.running_replicas(), world.client_history().borrow());
    ensure!(
        state.unpublished_range().is_empty(),
        "events {:?} are unpublished",
        state.unpublished_range()
    );
    for (&id, application) in world.applications() {
        let shard = state.topology().shard_of(id);
        let copy = world
            .shard_leader(shard)
            .and_then(|leader| replicas[&leader].local_shards().checkpoint(shard));
        let copy = copy.with_context(|| format!("shard {shard} has no leader"))?;
        check_lifecycle(world, copy.store(), application)?;
        if let Some(sent) = records.jobs.get(&application.name) {
            check_kept_spec(copy.store(), application, sent)?;
        }
        if let Some(values) = records.entities.get(&id) {
            check_entities(copy.store(), id, values)?;
        }
    }
    super::usage_is_exact::check(world)
}

fn check_lifecycle(world: &World, store: &dyn Store, application: &Application) -> Result<()> {
    let id = application.id;
    let record =
        run_typed_query(store, GetHistory(id))?.with_context(|| format!("{id} is missing"))?.record;
    let recorded = (&record.name, record.final_status, record.finished_at);
    let actual = (&application.name, application.final_status(), application.finished_at());
    ensure!(recorded == actual, "{id} is recorded as {recorded:?}, not {actual:?}");

    let window = PageRequest::new(None, 1000);
    let query = ListContainers {
        ids: id.containers(),
        state: None,
        task_index: None,
        failed: false,
        page: window,
    };
    let recorded = Vec::from_iter(
        run_typed_query(store, query)?.into_items().map(|it| (it.id, it.exit_status)),
    );
    let containers = world.containers().range(id.containers());
    let actual =
        Vec::from_iter(containers.map(|(&id, it)| (id, it.end.as_ref().map(|end| end.status))));
    ensure!(recorded == actual, "the recorded containers of {id} are {recorded:?}, not {actual:?}");
    Ok(())
}

/// A job from before format 2 keeps no spec. A job with an array cannot be one of those.
fn check_kept_spec(store: &dyn Store, application: &Application, sent: &JobRequest) -> Result<()> {
    let (id, counts) = (application.id, application.task_counts());
    let Some(kept) = run_typed_query(store, GetJob(id))? else {
        ensure!(sent.array.is_none() || application.outcome.is_none(), "the spec of {id} is lost");
        return Ok(());
    };
    let spec = kept.spec.decode()?;
    ensure!(JobRequest { total_tasks: None, ..spec.clone() } == *sent, "{id} is kept as {spec:?}");
    let tasks = [kept.tasks.failed.len(), kept.tasks.unsuccessful.len()];
    let counted = [counts.failed, counts.failed + counts.cancelled];
    ensure!(
        !application.is_job() || tasks == counted,
        "{id} has {counts:?}, and keeps {:?}",
        kept.tasks
    );
    Ok(())
}

fn check_entities(store: &dyn Store, id: ApplicationId, values: &[i64]) -> Result<()> {
    let rows_of = |subject| {
        let query = GetEntity {
            application: id,
            subject,
            any_prefix: false,
            projection: EntityProjection::of([Field::All]),
        };
        run_typed_query(store, query).ok()??.1?.render().ok()?.metric("rows")
    };
    for &value in values {
        let subject =
            EntitySubject::Custom { kind: "STEP".into(), prefix: 0, id: value.to_string() };
        ensure!(rows_of(subject) == Some(value.into()), "entity {value} of {id} is lost");
    }
    let (sum, expected) =
        (rows_of(EntitySubject::Application), Number::from(values.iter().sum::<i64>()));
    ensure!(sum == Some(expected), "{id} sums to {sum:?}, not {expected:?}");
    Ok(())
}
