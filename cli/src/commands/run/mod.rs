//! `heddle run`: submits a job, and prints its output until it ends.

mod digests;
mod files;
mod folder;
mod image;
mod placement;
mod upload;

use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use heddle_api::client::Client;
use heddle_api::timeline::Flow;
use heddle_api::{
    JobRequest, LaunchSpec, MasterOptions, PortName, QueueName, ResourceName, SecretUse,
    TaskIndexes, quoted,
};

use self::files::Files;
use self::image::ImageFlags;
use self::placement::Placement;
use self::upload::Uploads;
use super::exec::SessionFlags;
use super::foreground::{self, Foreground, Submission};
use crate::cli::connection::Connection;
use crate::cli::exit::UsageError;
use crate::cli::values::{megabytes, memory, pair, whole_seconds};
use crate::cli::{output, terminal};

#[derive(clap::Args)]
#[command(after_help = foreground::EXIT_CODES)]
pub struct Arguments {
    #[command(flatten)]
    foreground: Foreground,

    #[command(flatten)]
    session: SessionFlags,

    #[command(flatten)]
    job: JobFlags,
}

/// The flags that describe a job.
#[derive(clap::Args)]
pub struct JobFlags {
    /// How many times to run the command. Each task finds its number in $HEDDLE_TASK_INDEX
    #[arg(short = 'n', long, value_name = "N", default_value_t = 1)]
    tasks: u32,

    /// Run one task for each of these indexes, such as 5-8,20 or 0-15:4. A last %N runs at most N at
    /// once
    #[arg(long, value_name = "INDEXES", value_parser = array, conflicts_with_all = ["tasks", "master"])]
    array: Option<Array>,

    /// The queue to run in [default: as the cluster's placement rules say, or else `default`]
    #[arg(long)]
    queue: Option<QueueName>,

    /// Memory for each task, in MB or as a size such as 2G
    #[arg(long, visible_alias = "memory", value_name = "SIZE", value_parser = memory, default_value_t = JobRequest::MEMORY_MB_DEFAULT)]
    memory_mb: u64,

    /// The disk space that each task may use in its folder, such as 10G. The task's node sets that
    /// much aside
    #[arg(long, value_name = "SIZE", value_parser = megabytes)]
    disk: Option<u64>,

    /// Vcores for each task
    #[arg(long, value_name = "N", default_value_t = 1)]
    vcores: u64,

    /// Named resources for each task: gpu=1
    #[arg(long, value_name = "NAME=N", value_delimiter = ',', value_parser = pair::<ResourceName, u64>)]
    resources: Vec<(ResourceName, u64)>,

    /// The job's name in lists [default: the program's name]
    #[arg(long)]
    name: Option<String>,

    /// The job's priority. Within a queue, a higher priority is scheduled first
    #[arg(long, value_name = "N", allow_negative_numbers = true)]
    priority: Option<i32>,

    /// Set an environment variable, or with no value pass on your own. Tasks get none of your other
    /// variables
    #[arg(short, long, value_name = "NAME[=VALUE]", value_parser = variable)]
    env: Vec<(String, String)>,

    /// Give each task a free port of its node, in $HEDDLE_PORT_<NAME>
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    ports: Vec<PortName>,

    /// A tag to find the job by. Repeat the flag for more tags
    #[arg(long)]
    tag: Vec<String>,

    /// Who else may see the job and its logs: users, @groups or *
    #[arg(long, value_name = "WHO", value_delimiter = ',')]
    view_acl: Vec<String>,

    /// Who else may see, change and kill the job: users, @groups or *
    #[arg(long, value_name = "WHO", value_delimiter = ',')]
    modify_acl: Vec<String>,

    /// The timeline flow that the job belongs to [default: the job's name]
    #[arg(long, value_name = "NAME", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    flow: Option<String>,

    /// The id of the flow's run. Jobs with the same id form one run [default: the time of
    /// submission]
    #[arg(long, value_name = "N")]
    flow_run: Option<i64>,

    /// The flow's version, such as a commit [default: 1]
    #[arg(long, value_name = "TEXT")]
    flow_version: Option<String>,

    /// How many times to retry a task that has failed
    #[arg(long, value_name = "N", default_value_t = 0)]
    retries: u32,

    /// Run the command as an application master, which asks for more containers. --retries is then
    /// how many times the master is restarted
    #[arg(long, conflicts_with = "tasks")]
    master: bool,

    /// Keep a master's containers running when it fails, so that its next attempt can take them
    /// over
    #[arg(long, requires = "master")]
    master_keeps_containers: bool,

    /// Fail a task that is lost with its node or preempted, rather than run it again
    #[arg(long)]
    no_requeue: bool,

    /// Let the job's tasks submit, view and change applications as you, with their HEDDLE_TOKEN
    #[arg(long)]
    delegate: bool,

    /// Stop each run of a task this long after its start, and count that run as failed
    #[arg(long, value_name = "DURATION", value_parser = whole_seconds)]
    time_limit: Option<u64>,

    /// Kill the job this long after submitting it, waiting included
    #[arg(long, value_name = "DURATION", value_parser = whole_seconds)]
    timeout: Option<u64>,

    /// The time between SIGTERM and SIGKILL, when a task is stopped
    #[arg(long, value_name = "DURATION", value_parser = whole_seconds,
          default_value_t = LaunchSpec::KILL_GRACE_SECONDS_DEFAULT)]
    kill_grace: u64,

    /// Give each task a secret, in the variable NAME or VARIABLE. NAME may be @GROUP/NAME
    #[arg(long, value_name = "[VARIABLE=]NAME", value_parser = secret_variable)]
    secret: Vec<SecretUse>,

    /// Give each task a secret as a file in its folder, named NAME or PATH
    #[arg(long, value_name = "[PATH=]NAME", value_parser = secret_file)]
    secret_file: Vec<SecretUse>,

    /// When the job has ended, post JSON to this URL, which may be a Slack or Mattermost hook
    #[arg(long, value_name = "URL")]
    notify: Option<String>,

    /// The program and its arguments. They are not passed through a shell
    #[arg(required_unless_present = "image", trailing_var_arg = true)]
    command: Vec<String>,

    #[command(flatten)]
    files: Files,

    #[command(flatten)]
    image: ImageFlags,

    #[command(flatten)]
    placement: Placement,

    #[command(flatten)]
    connection: Connection,
}

#[derive(Clone)]
struct Array {
    indexes: TaskIndexes,
    max_parallel: Option<u32>,
}

fn array(text: &str) -> Result<Array> {
    let (indexes, limit) =
        text.split_once('%').map_or((text, None), |(indexes, limit)| (indexes, Some(limit)));
    let parse = |limit: &str| {
        limit.parse().ok().with_context(|| format!("{} is not a number of tasks", quoted(limit)))
    };
    Ok(Array { indexes: indexes.parse()?, max_parallel: limit.map(parse).transpose()? })
}

fn variable(text: &str) -> Result<(String, String)> {
    if let Some((name, value)) = text.split_once('=') {
        return Ok((name.into(), value.into()));
    }
    let value =
        std::env::var(text).with_context(|| format!("{} has no value here", quoted(text)))?;
    Ok((text.into(), value))
}

fn secret_variable(text: &str) -> Result<SecretUse> {
    let (env, secret) =
        text.rsplit_once('=').map_or((None, text), |(env, secret)| (Some(env.into()), secret));
    Ok(SecretUse { secret: secret.parse()?, env, file: None })
}

fn secret_file(text: &str) -> Result<SecretUse> {
    let SecretUse { secret, env: path, .. } = secret_variable(text)?;
    Ok(SecretUse { file: path.or(Some(secret.name.to_string())), secret, env: None })
}

impl Arguments {
    pub async fn execute(self) -> Result<ExitCode> {
        let session = Some(self.session).filter(|it| it.interactive || it.tty);
        ensure!(
            session.is_none() || (self.job.runs_once() && self.foreground.prints_output()),
            UsageError::new(
                "-i and -t are for one task, and take no --retries, --master, --detach or --json"
            )
        );
        let (client, mut job) = self.job.upload().await?;
        if let Some(SessionFlags { tty, .. }) = session {
            (job.interactive, job.no_requeue) = (true, true);
            if tty {
                job.env.entry("TERM".into()).or_insert(terminal::describe().name);
            }
        }
        let (has_many_tasks, has_master) = (job.task_count() > 1, job.master.is_some());
        let submission =
            Submission { has_many_tasks, has_master, session, call: client.submit(&job) };
        self.foreground.follow(&client, submission).await
    }
}

impl JobFlags {
    /// Uploads the job's files, and returns the job that is then ready to be submitted.
    pub async fn upload(&self) -> Result<(Client, JobRequest)> {
        let job = self.job()?;
        let (files, uploads) = Uploads::hash(self.files.job_files()?).await?;
        let mut job = JobRequest { files, ..job };
        job.validate().map_err(UsageError::new)?;
        let program = job.command.first().filter(|_| job.image.is_none());
        program
            .and_then(|it| files::launch_warning(it, &job.files))
            .into_iter()
            .for_each(output::note);
        let client = self.connection.client()?;
        job.after = self.placement.prerequisites(&client).await?;
        uploads.send(&client).await?;
        Ok((client, job))
    }

    fn runs_once(&self) -> bool {
        self.tasks == 1 && self.array.is_none() && self.retries == 0 && !self.master
    }

    fn tags(&self) -> Vec<String> {
        let flow_tags = [
            (Flow::NAME_TAG, self.flow.clone()),
            (Flow::RUN_TAG, self.flow_run.map(|run| run.to_string())),
            (Flow::VERSION_TAG, self.flow_version.clone()),
        ];
        let flow_tags =
            flow_tags.into_iter().filter_map(|(tag, value)| Some(format!("{tag}:{}", value?)));
        flow_tags.chain(self.tag.iter().cloned()).collect()
    }

    fn job(&self) -> Result<JobRequest> {
        let mut job = self.placement.constrain(JobRequest {
            tasks: self.tasks,
            array: self.array.as_ref().map(|array| array.indexes.clone()),
            memory_mb: self.memory_mb,
            vcores: self.vcores,
            name: self.name.clone(),
            queue: self.queue.clone(),
            priority: self.priority,
            env: self.env.iter().cloned().collect(),
            outputs: self.files.output.clone(),
            chdir: self.files.chdir.clone(),
            ports: self.ports.iter().cloned().collect(),
            tags: self.tags(),
            view_acl: self.view_acl.clone(),
            modify_acl: self.modify_acl.clone(),
            retries: if self.master { 0 } else { self.retries },
            master: self.master.then(|| MasterOptions {
                max_attempts: self.retries.saturating_add(1),
                keep_containers: self.master_keeps_containers,
                ..MasterOptions::default()
            }),
            resources: self.resources.iter().cloned().collect(),
            timeout_seconds: self.timeout,
            time_limit_seconds: self.time_limit,
            no_requeue: self.no_requeue,
            delegate: self.delegate,
            disk_mb: self.disk,
            secrets: [&self.secret[..], &self.secret_file].concat(),
            notify: self.notify.clone(),
            kill_grace_seconds: self.kill_grace,
            ..self.image.add_to(JobRequest::new(&self.command))
        });
        if let Some(limit) = self.array.as_ref().and_then(|array| array.max_parallel) {
            ensure!(
                job.max_parallel.replace(limit).is_none(),
                UsageError::new("give either --array's %N or --max-parallel, not both")
            );
        }
        Ok(job)
    }
}
