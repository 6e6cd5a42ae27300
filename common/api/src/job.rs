//! Submitting a job.

use std::collections::{BTreeMap, BTreeSet};

use heddle_codec::stored;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::limits::*;
use crate::text::is_default;
use crate::*;

/// The words that come before the command of an MPI job.
const MPI_LAUNCHER: [&str; 4] = ["/bin/sh", "-c", include_str!("mpi.sh"), "mpi"];

/// The body of `POST /v1/jobs`: `tasks` runs of one command.
#[stored(record = "a job's spec")]
#[since(2)]
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(example = serde_json::json!({ "command": ["sleep", "10"], "tasks": 4 }))]
pub struct JobRequest {
    /// The program and its arguments. They are not interpreted by a shell.
    #[serde(default)]
    pub command: Vec<String>,
    #[serde(default = "one::<u32>")]
    #[schemars(range(min = 1, max = TASKS_MAX))]
    pub tasks: u32,
    /// In place of `tasks`: one task for each of these indexes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub array: Option<TaskIndexes>,
    /// The value of `HEDDLE_TASK_COUNT`, if `array` selects some of the tasks of a larger job. A rerun
    /// of failed tasks sets it, so that each task does the same part of the work as before.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1, max = TASKS_MAX))]
    pub total_tasks: Option<u32>,
    /// The memory for each task.
    #[serde(default = "memory_mb_default")]
    #[schemars(range(min = 1, max = CONTAINER_MEMORY_MB_MAX))]
    pub memory_mb: u64,
    /// The vcores for each task.
    #[serde(default = "one::<u64>")]
    #[schemars(range(min = 1, max = CONTAINER_VCORES_MAX))]
    pub vcores: u64,
    pub name: Option<String>,
    pub queue: Option<QueueName>,
    /// Within a queue, a job with a higher priority is scheduled first.
    pub priority: Option<i32>,
    #[serde(default)]
    pub env: BTreeMap<String, String>,
    /// Files to put in each task's folder before the task starts.
    #[serde(default)]
    pub files: Vec<LocalFile>,
    /// Each name gets a free port of the node, passed in `HEDDLE_PORT_<NAME>`.
    #[serde(default)]
    pub ports: BTreeSet<PortName>,
    /// Data for the node's auxiliary services, by the name of the service.
    #[serde(default)]
    pub service_data: BTreeMap<ServiceName, Base64>,
    /// If true, `LOCAL_DIRS` is a folder that the application's containers on the node share, and that
    /// lasts until the application ends, as in YARN. Otherwise `LOCAL_DIRS` is the work folder.
    #[serde(default, skip_serializing_if = "is_default")]
    pub application_folder: bool,
    /// Hadoop's credentials, in its token storage format. The node uses them to fetch `hdfs:` files, and
    /// gives them to the container in the file that `HADOOP_TOKEN_FILE_LOCATION` names.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub credentials: Option<Base64>,
    #[serde(default)]
    pub tags: Vec<String>,
    /// Who else may view the job and its logs: users, `@groups` or `*`.
    #[serde(default)]
    pub view_acl: Vec<String>,
    /// Who else may view and change the job.
    #[serde(default)]
    pub modify_acl: Vec<String>,
    /// How many times a failed task is run again. Running a lost task again does not count.
    #[serde(default)]
    #[schemars(range(max = RETRIES_MAX))]
    pub retries: u32,
    /// Treat a task that is lost with its node, or preempted, as failed. Use this for work that
    /// must never run twice.
    #[serde(default, skip_serializing_if = "is_default")]
    pub no_requeue: bool,
    /// The most data that each task may have in its work folder. It counts as the resource
    /// `disk_mb`.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1, max = NAMED_AMOUNT_MAX))]
    pub disk_mb: Option<u64>,
    /// Run only on these nodes, and wait until they have free capacity.
    #[serde(default)]
    pub nodes: BTreeSet<NodeName>,
    /// Named resources for each task, such as `gpu`.
    #[serde(default)]
    pub resources: BTreeMap<ResourceName, u64>,
    /// Run only on nodes that have all of these labels.
    #[serde(default)]
    pub labels: BTreeSet<LabelName>,
    #[serde(default)]
    pub attributes: BTreeMap<LabelName, String>,
    /// Run only in these racks.
    #[serde(default)]
    pub racks: BTreeSet<RackName>,
    /// Wait briefly for these nodes, or for nodes in `prefer_racks`, before using other nodes.
    #[serde(default)]
    pub prefer_nodes: BTreeSet<NodeName>,
    #[serde(default)]
    pub prefer_racks: BTreeSet<RackName>,
    #[serde(default)]
    pub affinity: Vec<Neighbours>,
    #[serde(default)]
    pub anti_affinity: Vec<Neighbours>,
    pub strategy: Option<Strategy>,
    /// All tasks start together, or none does. If one fails or is lost, all stop and start again.
    #[serde(default)]
    pub gang: bool,
    /// Run the command as an MPI program, with one rank for each task. It needs `gang`, and MPICH on
    /// the nodes.
    #[serde(default, skip_serializing_if = "is_default")]
    pub mpi: bool,
    /// The most tasks to run at once.
    #[schemars(range(min = 1, max = TASKS_MAX))]
    pub max_parallel: Option<u32>,
    /// Start only when all of these applications have succeeded.
    #[serde(default)]
    pub after: BTreeSet<ApplicationId>,
    /// The job is killed this long after its submission.
    #[schemars(range(min = 1, max = TIMEOUT_SECONDS_MAX))]
    pub timeout_seconds: Option<u64>,
    /// Each run of a task is stopped, and has failed, this long after its process started.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1, max = TIMEOUT_SECONDS_MAX))]
    pub time_limit_seconds: Option<u64>,
    /// The time between SIGTERM and SIGKILL.
    #[serde(default = "kill_grace_seconds_default")]
    #[schemars(range(max = KILL_GRACE_SECONDS_MAX))]
    pub kill_grace_seconds: u64,
    /// If set, the job's one task is a master, which asks for the containers that it needs.
    pub master: Option<MasterOptions>,
    /// An id from `POST /v1/application-ids`. Submitting it again changes nothing.
    #[serde(skip_serializing_if = "is_default")]
    pub id: Option<ApplicationId>,
    /// If true, the tokens of the job's containers may submit work as the job's owner, and may view and
    /// change all that the owner may.
    #[serde(default, skip_serializing_if = "is_default")]
    pub delegate: bool,
    /// Files, folders and globs in each task's folder, which the file store keeps when the task ends.
    #[serde(default, skip_serializing_if = "is_default")]
    pub outputs: Vec<String>,
    /// The absolute path, on the node or in the image, at which each task starts. Defaults to the
    /// image's working directory, or else to the task's folder.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub chdir: Option<String>,
    /// The secrets that each task gets, as they are when the task starts.
    #[serde(default, skip_serializing_if = "is_default")]
    pub secrets: Vec<SecretUse>,
    /// An `http:` or `https:` URL that gets a JSON POST when the job has ended.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub notify: Option<String>,
    /// The image that each task runs in. `command` then follows the image's entry point, and if it is empty
    /// the image's own command does.
    #[serde(default, skip_serializing_if = "is_default")]
    pub image: Option<ImageReference>,
    /// Replaces the image's entry point, and discards its command. An empty list means none.
    #[serde(default, skip_serializing_if = "is_default")]
    pub entrypoint: Option<Vec<String>>,
    /// The secret with the login for the image's registry: `USER:PASSWORD`, or Docker's `config.json`.
    /// Defaults to the owner's secret `docker-config`, if there is one.
    #[serde(default, skip_serializing_if = "is_default")]
    pub image_login: Option<SecretReference>,
    /// What each task sees in its image besides its own folder.
    #[serde(default, skip_serializing_if = "is_default")]
    pub mounts: Vec<Mount>,
    /// If true, the process starts once a client has attached, and has that client's streams in place
    /// of logs. It is stopped if the client leaves.
    #[serde(default, skip_serializing_if = "is_default")]
    pub interactive: bool,
    /// As in [`LaunchSpec::sealed`].
    #[serde(skip)]
    pub sealed: Option<Sealed>,
}

/// The parameters of the routes that take a command.
#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ShellQuery {
    /// With `yarn`, `command` is YARN's list of commands, and `env` is expanded as YARN expands it.
    pub shell: Option<Shell>,
}

crate::text::words! {
    Shell, "a shell" {
        Yarn = "yarn",
    }
}

/// The response of `POST /v1/application-ids`.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ReservedId {
    pub id: ApplicationId,
    pub capacity: Capacity,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Submitted {
    pub id: ApplicationId,
}

fn one<T: From<u8>>() -> T {
    T::from(1)
}

fn memory_mb_default() -> u64 {
    JobRequest::MEMORY_MB_DEFAULT
}

impl JobRequest {
    pub const MEMORY_MB_DEFAULT: u64 = 128;

    /// Returns a job with one task and default settings.
    pub fn new(command: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self {
            command: command.into_iter().map(Into::into).collect(),
            tasks: 1,
            array: None,
            total_tasks: None,
            memory_mb: Self::MEMORY_MB_DEFAULT,
            vcores: 1,
            name: None,
            queue: None,
            priority: None,
            env: BTreeMap::new(),
            files: Vec::new(),
            ports: BTreeSet::new(),
            service_data: BTreeMap::new(),
            application_folder: false,
            credentials: None,
            tags: Vec::new(),
            view_acl: Vec::new(),
            modify_acl: Vec::new(),
            retries: 0,
            no_requeue: false,
            disk_mb: None,
            nodes: BTreeSet::new(),
            resources: BTreeMap::new(),
            labels: BTreeSet::new(),
            attributes: BTreeMap::new(),
            racks: BTreeSet::new(),
            prefer_nodes: BTreeSet::new(),
            prefer_racks: BTreeSet::new(),
            affinity: Vec::new(),
            anti_affinity: Vec::new(),
            strategy: None,
            gang: false,
            mpi: false,
            max_parallel: None,
            after: BTreeSet::new(),
            timeout_seconds: None,
            time_limit_seconds: None,
            kill_grace_seconds: LaunchSpec::KILL_GRACE_SECONDS_DEFAULT,
            master: None,
            id: None,
            delegate: false,
            outputs: Vec::new(),
            chdir: None,
            secrets: Vec::new(),
            notify: None,
            image: None,
            entrypoint: None,
            image_login: None,
            mounts: Vec::new(),
            interactive: false,
            sealed: None,
        }
    }

    /// Checks all that can be checked without the cluster's state.
    pub fn validate(&self) -> Result<(), Invalid> {
        within("tasks", self.tasks, 1..=TASKS_MAX)?;
        self.validate_array()?;
        within("retries", self.retries, 0..=RETRIES_MAX)?;
        within("disk_mb", self.disk_mb.unwrap_or(1), 1..=NAMED_AMOUNT_MAX)?;

        if let Some(timeout) = self.timeout_seconds {
            within("timeout_seconds", timeout, 1..=TIMEOUT_SECONDS_MAX)?;
        }
        if let Some(name) = &self.name {
            within("the length of name", name.len(), 1..=JOB_NAME_BYTES_MAX)?;
        }
        within(
            "the length of notify",
            self.notify.as_ref().map_or(1, String::len),
            1..=NOTIFY_URL_BYTES_MAX,
        )?;
        self.ask().validate()?;
        self.validate_start_conditions()?;
        self.validate_mpi()?;
        self.validate_interactive()?;
        self.validate_tags()?;
        self.validate_master()
    }

    /// The number of tasks to run, which `array` or else `tasks` gives.
    pub fn task_count(&self) -> u32 {
        self.array.as_ref().map_or(self.tasks, |array| array.len().try_into().unwrap_or(u32::MAX))
    }

    /// Returns the job's tasks as an ask, the form in which a master would request them.
    pub fn ask(&self) -> AskRequest {
        let job = self.clone();
        let launcher = MPI_LAUNCHER.into_iter().filter(|_| job.mpi).map(String::from);
        let launch = LaunchSpec {
            command: launcher.chain(job.command).collect(),
            env: job.env,
            files: job.files,
            ports: job.ports,
            service_data: job.service_data,
            kill_grace_seconds: job.kill_grace_seconds,
            time_limit_seconds: job.time_limit_seconds,
            application_folder: job.application_folder,
            credentials: job.credentials,
            master_files: BTreeSet::new(),
            outputs: job.outputs,
            chdir: job.chdir,
            secrets: job.secrets,
            // The launcher of an MPI job is no argument for the image's entry point.
            entrypoint: job.entrypoint.or((job.mpi && job.image.is_some()).then(Vec::new)),
            image: job.image,
            image_login: job.image_login,
            mounts: job.mounts,
            interactive: job.interactive,
            sealed: job.sealed,
        };
        AskRequest {
            name: String::new(),
            count: self.task_count(),
            memory_mb: job.memory_mb,
            vcores: job.vcores,
            resources: job
                .resources
                .into_iter()
                .chain(job.disk_mb.map(|mb| (ResourceName::disk_mb(), mb)))
                .collect(),
            launch: (!self.is_unmanaged()).then_some(launch),
            nodes: job.nodes,
            racks: job.racks,
            labels: job.labels,
            attributes: job.attributes,
            prefer_nodes: job.prefer_nodes,
            prefer_racks: job.prefer_racks,
            affinity: job.affinity,
            anti_affinity: job.anti_affinity,
            strategy: job.strategy,
            gang: job.gang,
            priority: 0,
            node_counts: BTreeMap::new(),
            rack_counts: BTreeMap::new(),
            must_fit: false,
        }
    }

    pub fn is_unmanaged(&self) -> bool {
        self.master.as_ref().is_some_and(|master| master.unmanaged)
    }

    fn validate_array(&self) -> Result<(), Invalid> {
        let Some(array) = &self.array else {
            return Invalid::unless(self.total_tasks.is_none(), || {
                "total_tasks needs an array".into()
            });
        };
        within("the number of indexes in array", array.len(), 1..=TASKS_MAX.into())?;
        within("the number of ranges in array", array.range_count(), 1..=ARRAY_RANGES_MAX)?;
        within(
            "total_tasks",
            self.total_tasks.unwrap_or(TASKS_MAX),
            self.task_count()..=TASKS_MAX,
        )?;
        Invalid::unless(self.tasks == 1, || "give either tasks or array, not both".into())?;
        Invalid::unless(!self.gang, || "a gang's ranks count from 0, so it takes no array".into())?;
        Invalid::unless(self.master.is_none(), || {
            "a master is one task, so it takes no array".into()
        })
    }

    fn validate_interactive(&self) -> Result<(), Invalid> {
        let runs_once = self.task_count() == 1 && self.retries == 0 && self.no_requeue;
        Invalid::unless(!self.interactive || (runs_once && self.master.is_none()), || {
            "an interactive job is one task with no_requeue, and takes no retries and no master"
                .into()
        })
    }

    fn validate_mpi(&self) -> Result<(), Invalid> {
        if !self.mpi {
            return Ok(());
        }
        Invalid::unless(self.gang && self.master.is_none(), || {
            "mpi needs gang, and takes no master".into()
        })?;
        let is_option = self.command.first().is_some_and(|program| program.starts_with('-'));
        Invalid::unless(!is_option && !self.command.iter().any(|word| word == ":"), || {
            "mpiexec would take a lone \":\", or a program that begins with \"-\", for its own argument".into()
        })?;
        LaunchSpec::new(&self.command).validate()
    }

    fn validate_master(&self) -> Result<(), Invalid> {
        let Some(master) = &self.master else { return Ok(()) };
        Invalid::unless((self.tasks, self.retries) == (1, 0), || {
            "a master is one task, with max_attempts in place of retries".into()
        })?;
        Invalid::unless(
            !master.unmanaged || (self.command.is_empty() && self.after.is_empty()),
            || "nothing starts an unmanaged master, so it takes no command and no after".into(),
        )?;
        Invalid::unless(!master.unmanaged || self.time_limit_seconds.is_none(), || {
            "nothing can stop an unmanaged master, so it takes no time_limit_seconds".into()
        })?;
        Invalid::unless(!self.no_requeue, || {
            "no_requeue is for jobs: a master decides what runs again".into()
        })?;
        master.validate()
    }

    fn validate_start_conditions(&self) -> Result<(), Invalid> {
        within("the length of after", self.after.len(), 0..=AFTER_MAX)?;
        within("max_parallel", self.max_parallel.unwrap_or(1), 1..=TASKS_MAX)?;
        Invalid::unless(
            !self.gang || self.max_parallel.is_none_or(|most| most >= self.tasks),
            || "a gang starts all its tasks at once, so max_parallel cannot be fewer".into(),
        )
    }

    fn validate_tags(&self) -> Result<(), Invalid> {
        within("the number of tags", self.tags.len(), 0..=TAGS_MAX)?;
        self.tags.iter().try_for_each(|tag| {
            within("the length of a tag", tag.len(), 1..=NAME_BYTES_MAX)?;
            crate::timeline::Flow::check_tag(tag)?;
            // YARN's clients get all tags as one string, joined by commas.
            Invalid::unless(!tag.contains(','), || format!("tag {} has a comma", quoted(tag)))
        })
    }
}
