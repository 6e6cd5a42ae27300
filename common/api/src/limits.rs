//! The limits that a client can run into. `docs/reference/limits.md` lists them for users.

use std::time::Duration;

pub const BODY_BYTES_MAX: usize = 1 << 20;
pub const NAME_BYTES_MAX: usize = 255;
pub const IDEMPOTENCY_KEY_BYTES_MAX: usize = 255;
pub const TOKEN_GROUPS_MAX: usize = 32;
/// The most users and groups in one of an application's ACLs.
pub const ACL_NAMES_MAX: usize = 256;

pub const JOB_NAME_BYTES_MAX: usize = 1024;
pub const TASKS_MAX: u32 = 100_000_000;
/// The most ranges in a job's array. A lone index counts as a range.
pub const ARRAY_RANGES_MAX: usize = 100_000;
/// The most ranges of failed or cancelled tasks that a job keeps.
pub const FAILED_RANGES_MAX: usize = 50_000;
/// If a job's inline files are larger than this in all, its kept spec names copies in the file store.
pub const KEPT_FILES_BYTES_MAX: usize = 64 << 10;
pub const RETRIES_MAX: u32 = 1000;
pub const TAGS_MAX: usize = 64;
pub const JOB_NODES_MAX: usize = 10_000;
/// The most labels, attributes, affinities and the like. Each kind is counted separately.
pub const CONSTRAINTS_MAX: usize = 64;
pub const AFTER_MAX: usize = 1000;
pub const GANG_TASKS_MAX: u32 = 10_000;
pub const ATTEMPTS_MAX: u32 = 1000;
pub const MASTER_TIMEOUT_SECONDS_MAX: u64 = 24 * 3600;
/// The most asks of one master, counting the asks whose containers are waiting or running.
pub const ASKS_MAX: usize = 50_000;
pub const BLACKLIST_MAX: usize = 1000;
/// The most allocations, completions and preemption warnings in one response to a master.
pub const EVENTS_PER_RESPONSE_MAX: usize = 2000;
/// The most sizes of containers for which an application keeps a peak.
pub const PEAKS_MAX: usize = 8;
pub const DIAGNOSTICS_BYTES_MAX: usize = 16 << 10;
/// The most services in a cluster, including saved and stopped services.
pub const SERVICES_MAX: usize = 10_000;
pub const USER_SERVICES_MAX: usize = 1000;
pub const COMPONENTS_MAX: usize = 256;
/// The most volumes of one instance.
pub const VOLUMES_MAX: usize = 16;
/// The most folders of volumes that an agent is told to delete at once.
pub const VOLUME_DELETIONS_MAX: usize = 64;
/// The most instances of one service, not counting components that have an instance on every node.
pub const INSTANCES_MAX: u32 = 10_000;
pub const COMPONENTS_ON_EVERY_NODE_MAX: usize = 8;
/// The most bytes of names and values in one component's constraints. Each instance has a copy of
/// them.
pub const PLACEMENT_BYTES_MAX: usize = 4096;
/// The largest size of a service's spec, with its defaults repeated in each component.
pub const SPEC_BYTES_MAX: usize = 2 << 20;
/// The largest total size of one instance's configuration files, with their variables filled in.
pub const CONFIG_BYTES_MAX: usize = 16 << 20;
pub const LEASE_MS: std::ops::RangeInclusive<u64> = 3000..=24 * 3600 * 1000;
/// Linux refuses to start a program with an argument or variable of 128 KiB.
pub const ARGUMENT_BYTES_MAX: usize = (128 << 10) - 1;
pub const TIMEOUT_SECONDS_MAX: u64 = 10 * 365 * 24 * 3600;
pub const KILL_GRACE_SECONDS_MAX: u64 = 3600;
pub const KILL_REASON_BYTES_MAX: usize = 4096;
pub const PORTS_MAX: usize = 64;
pub const SERVICE_DATA_BYTES_MAX: usize = 64 << 10;
pub const CREDENTIALS_BYTES_MAX: usize = 256 << 10;
pub const FILES_MAX: usize = 1000;
pub const URL_BYTES_MAX: usize = 8192;
/// The largest total size of the files that a request carries inline, rather than by URL.
pub const SHIPPED_BYTES_MAX: usize = 512 << 10;
/// The most uploaded files that one job may use, and that one request may ask about.
pub const PARTS_MAX: usize = 8192;
/// The largest upload, and the largest size of one task's outputs.
pub const STORED_FILE_BYTES_MAX: u64 = 1 << 40;
pub const OUTPUTS_MAX: usize = 256;
/// The most files, folders and links in one task's outputs.
pub const OUTPUT_ENTRIES_MAX: usize = 250_000;
pub const PATH_BYTES_MAX: usize = 4095;
/// An upload that no job uses yet is safe from eviction for this long after it was last sent or asked
/// about.
pub const UPLOAD_PROTECTION: Duration = Duration::from_secs(600);

pub const CONTAINER_MEMORY_MB_MAX: u64 = 4 << 20;
pub const CONTAINER_VCORES_MAX: u64 = 4096;
pub const NAMED_RESOURCES_MAX: usize = 32;
pub const NAMED_AMOUNT_MAX: u64 = 1 << 32;
pub const NODE_MEMORY_MB_MAX: u64 = 1 << 32;
pub const NODE_VCORES_MAX: u64 = 1 << 24;

pub const PAGE_ITEMS_DEFAULT: usize = 100;
pub const PAGE_ITEMS_MAX: usize = 10_000;
pub const WAIT_MAX: Duration = Duration::from_secs(600);

/// The most exits, and also the most conditions, in one report from an agent.
pub const REPORT_ITEMS_MAX: usize = 256;
pub const EXIT_DIAGNOSTICS_BYTES_MAX: usize = 512;
/// The most applications that one poll may list as `lingering`.
pub const POLL_APPLICATIONS_MAX: usize = 1024;
/// The most containers whose usage one poll may report.
pub const POLL_CONTAINERS_MAX: usize = 2048;
pub const TROUBLE_BYTES_MAX: usize = 1024;
pub const ABILITIES_MAX: usize = 256;

pub const ENTITY_ID_BYTES_MAX: usize = 512;
/// The largest stored size of an entity after all merges, not counting its metrics' older points.
pub const ENTITY_BYTES_MAX: usize = 2 << 20;
pub const POINTS_PER_WRITE_MAX: usize = 20_000;
/// The most names of metrics that one application may add to its flow run's totals.
pub const TOTALS_MAX: usize = 1000;
pub const FILTER_BYTES_MAX: usize = 8192;
pub const FILTER_DEPTH_MAX: usize = 16;

pub const SECRET_BYTES_MAX: usize = 64 << 10;
/// The most secrets of one user or group, and also the most that one container gets.
pub const OWNER_SECRETS_MAX: usize = 1000;
pub const CLUSTER_SECRET_BYTES_MAX: u64 = 256 << 20;
pub const USER_SCHEDULES_MAX: u64 = 20_000;
pub const SCHEDULES_MAX: usize = 100_000;
pub const CRON_BYTES_MAX: usize = 1024;
pub const NOTIFY_URL_BYTES_MAX: usize = 2048;
/// The most notices that wait to be sent, for one user and in all.
pub const USER_NOTICES_MAX: u64 = 20_000;
pub const NOTICES_MAX: usize = 200_000;

pub const MOUNTS_MAX: usize = 64;
/// The most digests that are kept for an application, or for a component of a service. The oldest then
/// makes way for a new one.
pub const PINNED_IMAGES_MAX: usize = 256;
/// The most commands of `exec` that run in one container at once.
pub const EXECS_PER_CONTAINER_MAX: usize = 32;
/// How long an interactive task waits for its client to attach.
pub const ATTACH_WAIT_MAX: Duration = Duration::from_secs(60);
