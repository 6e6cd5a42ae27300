//! The variables that a task starts with.

use std::collections::BTreeMap;

use heddle_api::BaseUrl;
use heddle_api::agent::{Assignment, Program};
use heddle_auxiliary::PATH;
use heddle_host::tls::CA_VARIABLE;

use crate::Settings;
use crate::folders::Folder;

/// What tells an instance of a service from the others.
pub const INSTANCE: [&str; 3] = ["COMPONENT_NAME", "COMPONENT_INSTANCE_NAME", "COMPONENT_ID"];

/// `servers` starts with the one that the agent is using.
pub fn of(
    assignment: &Assignment,
    program: &Program,
    settings: &Settings,
    servers: &[BaseUrl],
) -> BTreeMap<String, String> {
    let folder = Folder::of(&settings.data_directory, assignment.id);
    let (work, logs) = (folder.work().display().to_string(), folder.logs().display().to_string());
    let servers: Vec<_> = servers.iter().map(BaseUrl::to_string).collect();

    let defaults = [
        ("PATH", PATH.to_owned()),
        ("HOME", work.clone()),
        ("USER", program.user.to_string()),
        ("LOGNAME", program.user.to_string()),
        ("HADOOP_CONF_DIR", "/etc/hadoop/conf".to_owned()),
        ("HEDDLE_SERVER", servers.first().cloned().unwrap_or_default()),
        ("HEDDLE_SERVERS", servers.join(",")),
    ];
    // A job cannot override these. One that passes on its submitter's whole environment, from
    // within another job, would otherwise take on that job's identity.
    let facts = [
        ("PWD", work.clone()),
        ("LOCAL_DIRS", work),
        ("LOG_DIRS", logs),
        ("CONTAINER_ID", assignment.id.to_string()),
        ("NM_HOST", settings.url.host().to_owned()),
        ("NM_PORT", settings.url.port().to_string()),
        ("NM_HTTP_PORT", settings.url.port().to_string()),
        ("HEDDLE_NODE", settings.name.to_string()),
        ("HEDDLE_APP_ID", assignment.id.application().to_string()),
        ("HEDDLE_TASK_INDEX", assignment.task_index.to_string()),
        ("HEDDLE_TOKEN", program.token(assignment.id).to_string()),
        ("HEDDLE_TASK_ATTEMPT", assignment.task_attempt.to_string()),
    ];
    let instance = program.templating.as_ref().map(|it| {
        let name = it.component.instance(assignment.task_index);
        INSTANCE.into_iter().zip([
            name.component.to_string(),
            name.to_string(),
            name.number.to_string(),
        ])
    });
    let owned = |(name, value): (&str, String)| (name.to_owned(), value);
    defaults
        .map(owned)
        .into_iter()
        .chain(settings.authorities.iter().map(|it| owned((CA_VARIABLE, it.display().to_string()))))
        .chain(program.launch.env.clone())
        .chain(program.facts.clone())
        .chain(facts.map(owned))
        .chain(instance.into_iter().flatten().map(owned))
        .collect()
}
