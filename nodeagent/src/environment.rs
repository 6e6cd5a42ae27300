//! The environment variables that a task starts with.

use std::collections::BTreeMap;
use std::path::PathBuf;

use heddle_api::{BaseUrl, VolumeName};
use heddle_auxiliary::PATH;
use heddle_host::tls::CA_VARIABLE;
use heddle_images::ImageConfig;

use crate::application_folder::ApplicationFolder;
use crate::folders::ContainerFolder;
use crate::{AgentSettings, ContainerLaunch};

/// The variable that names the application's folder if the container has one, or else its own.
pub const LOCAL_DIRS: &str = "LOCAL_DIRS";

/// The variables that identify an instance of a service.
pub const INSTANCE_VARIABLES: [&str; 3] =
    ["COMPONENT_NAME", "COMPONENT_INSTANCE_NAME", "COMPONENT_ID"];

const OPENMP_THREADS: &str = "OMP_NUM_THREADS";
/// The variables that size the thread pools of numerical libraries. Without them each task starts a
/// thread for every core of its node.
const THREAD_VARIABLES: [&str; 4] =
    [OPENMP_THREADS, "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS", "NUMEXPR_NUM_THREADS"];

/// The part of the environment that is the same for all containers of a node.
#[derive(Debug, Default)]
pub struct NodeEnvironment {
    data_directory: PathBuf,
    defaults: Vec<(&'static str, String)>,
    inherited: Vec<(String, String)>,
    fixed: Vec<(&'static str, String)>,
    pub ca_file: Option<PathBuf>,
}

impl NodeEnvironment {
    /// `servers` must start with the server that the agent is using.
    pub fn new(settings: &AgentSettings, servers: &[BaseUrl]) -> Self {
        let servers: Vec<_> = servers.iter().map(BaseUrl::to_string).collect();
        let mut defaults = vec![
            ("PATH", PATH.to_owned()),
            ("HADOOP_CONF_DIR", "/etc/hadoop/conf".to_owned()),
            ("HEDDLE_SERVER", servers.first().cloned().unwrap_or_default()),
            ("HEDDLE_SERVERS", servers.join(",")),
        ];
        defaults.extend(settings.ca_file.iter().map(|it| (CA_VARIABLE, it.display().to_string())));
        let fixed = vec![
            ("NM_HOST", settings.url.bare_host().to_owned()),
            ("NM_PORT", settings.url.port().to_string()),
            ("NM_HTTP_PORT", settings.url.port().to_string()),
            ("HEDDLE_NODE", settings.name.to_string()),
        ];
        let (data_directory, inherited) =
            (settings.data_directory.clone(), settings.inherited_env.clone());
        Self { data_directory, defaults, inherited, fixed, ca_file: settings.ca_file.clone() }
    }
}

impl ContainerLaunch {
    pub(crate) fn application_folder(&self) -> Option<ApplicationFolder> {
        let Self { id, program, node_environment: node, .. } = self;
        let folder =
            || ApplicationFolder::new(&node.data_directory, &program.user, id.application());
        program.launch.application_folder.then(folder)
    }

    pub(crate) fn volume_folders(&self) -> impl Iterator<Item = (&VolumeName, PathBuf)> {
        self.volumes().into_iter().flat_map(|order| {
            let folder = self.node_environment.data_directory.join(order.folder.path());
            order.names.iter().map(move |name| (name, folder.join(name.as_str())))
        })
    }

    /// Returns the container's environment, without the variables for ports, GPUs and auxiliary
    /// services, which the `machine` module adds.
    pub fn environment(&self) -> BTreeMap<String, String> {
        self.environment_in(None)
    }

    /// An image's variables take the place of those that the agent would pass on.
    pub(crate) fn environment_in(&self, image: Option<&ImageConfig>) -> BTreeMap<String, String> {
        let Self { id, program, task_index, task_attempt, node_environment: node, .. } = self;
        let folder = ContainerFolder::new(&node.data_directory, *id);
        let [work, logs] = [folder.work(), folder.logs()].map(|it| it.display().to_string());
        let user = program.user.to_string();
        let defaults = [("HOME", work.clone()), ("USER", user.clone()), ("LOGNAME", user)];
        let inherited =
            image.map_or_else(|| node.inherited.clone(), |it| Vec::from_iter(it.env.clone()));
        let threads =
            THREAD_VARIABLES.map(|name| (name, self.thread_count(&inherited).to_string()));
        let images_folder =
            image.and_then(|it| Some(it.working_directory.as_ref()?.display().to_string()));
        // A job cannot override these variables. Otherwise a job that is submitted from within
        // another, with the submitter's whole environment, would take on the other job's identity.
        let fixed = [
            ("PWD", program.launch.chdir.clone().or(images_folder).unwrap_or(work.clone())),
            ("HEDDLE_TASK_DIR", work.clone()),
            (
                LOCAL_DIRS,
                self.application_folder().map_or(work, |it| it.path.display().to_string()),
            ),
            ("LOG_DIRS", logs),
            ("CONTAINER_ID", id.to_string()),
            ("HEDDLE_APP_ID", id.application().to_string()),
            ("HEDDLE_TASK_INDEX", task_index.to_string()),
            ("HEDDLE_TOKEN", program.token(*id).to_string()),
            ("HEDDLE_TASK_ATTEMPT", task_attempt.to_string()),
            ("HEDDLE_TASK_MEMORY_MB", program.resources.memory_mb.to_string()),
            ("HEDDLE_TASK_VCORES", program.resources.vcores.to_string()),
        ];
        let gang = program.gang.iter().flat_map(|gang| {
            let host_file = ("HEDDLE_HOSTFILE", folder.host_file().display().to_string());
            gang.variables(*task_index).into_iter().chain([host_file])
        });
        let instance = program.templating.iter().flat_map(|it| {
            let name = it.component.instance(*task_index);
            let values = [name.component.to_string(), name.to_string(), name.number.to_string()];
            INSTANCE_VARIABLES.into_iter().zip(values)
        });
        let volumes =
            self.volume_folders().map(|(name, path)| (name.variable(), path.display().to_string()));
        let owned = |(name, value): (&str, String)| (name.to_owned(), value);
        let defaults = defaults.into_iter().chain(threads).chain(node.defaults.clone()).map(owned);
        let fixed =
            fixed.into_iter().chain(node.fixed.clone()).chain(instance).chain(gang).map(owned);
        defaults
            .chain(inherited)
            .chain(program.launch.env.clone())
            .chain(program.facts.clone())
            .chain(fixed)
            .chain(volumes)
            .collect()
    }

    /// The libraries prefer their own variables to OpenMP's. So if the job or the agent sets OpenMP's,
    /// the defaults of the others must follow it, or they would override it.
    fn thread_count(&self, inherited: &[(String, String)]) -> u64 {
        let inherited = inherited.iter().find(|(name, _)| name == OPENMP_THREADS);
        let chosen =
            self.program.launch.env.get(OPENMP_THREADS).or(inherited.map(|(_, value)| value));
        chosen.and_then(|count| count.parse().ok()).unwrap_or(self.program.resources.vcores)
    }
}
