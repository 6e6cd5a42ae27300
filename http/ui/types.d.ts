/** The content of an element. Strings become text, and `false` and `null` are left out. */
type Content = Node | string | number | false | null | undefined | Content[];

/** The fields of API responses that the pages read. The `heddle-api` crate documents them. */
declare namespace Api {
  interface Page<Item> {
    items: Item[];
    next: string | null;
  }
  interface TaskOutputs {
    task_index: number;
    container: string;
    size: number;
  }
  interface FileUsage {
    input_bytes: number;
    output_bytes: number;
    log_bytes: number;
  }
  interface FileStore {
    limit_bytes: number | null;
    quota_bytes: number | null;
    used: FileUsage;
    users: { user: string; used: FileUsage }[];
  }
  interface Identity {
    name: string;
    kind: string;
    token?: string | null;
  }
  interface Resources {
    memory_mb: number;
    vcores: number;
    named: Record<string, number>;
  }
  interface TaskCounts {
    total: number;
    waiting: number;
    running: number;
    succeeded: number;
    failed: number;
    cancelled: number;
  }
  interface Application {
    id: string;
    name: string;
    user: string;
    queue: string;
    priority: number;
    tags: string[];
    state: string;
    final_status: string;
    diagnostics: string;
    attempt: string;
    submitted_at: number;
    started_at: number | null;
    finished_at: number | null;
    expires_at: number | null;
    time_limit_seconds: number | null;
    images: string[];
    image_pull: string | null;
    tasks: TaskCounts;
    task_resources: Resources;
    containers: number;
    containers_preempted: number;
    peaks: { requested: Resources; memory_mb: number }[];
    master: { options: { type: string }; progress: number; attempts: Attempt[] } | null;
    service: { wanted: number; ready: number } | null;
  }
  interface Attempt {
    id: string;
    state: string;
    container: string | null;
    tracking_url: string | null;
    final_tracking_url: string | null;
    started_at: number;
    finished_at: number | null;
    diagnostics: string;
    page_url: string | null;
  }
  interface Explanation {
    obstacle: { detail: string; remedy: string } | null;
  }
  interface Container {
    id: string;
    node: string;
    ask: string | null;
    launched: boolean;
    task_index: number;
    task_attempt: number;
    resources: Resources;
    started_at: number;
    finished_at: number | null;
    exit_status: number | null;
    diagnostics: string;
    usage: { memory_mb: number; memory_mb_peak: number; millicores: number } | null;
    ports: Record<string, number>;
  }
  type ContainerRole = "TASK" | "MASTER" | "WORKER" | "INSTANCE";
  interface NodeContainer extends Container {
    role: ContainerRole;
    application_name: string;
    user: string;
  }
  interface LogFile {
    name: string;
    bytes: number;
  }
  interface Queue {
    name: string;
    parent: string | null;
    state: string;
    guarantee: Resources;
    maximum: Resources;
    used: Resources;
    demand: Resources;
    applications_running: number;
    applications_waiting: number;
    partitions?: QueuePartition[];
  }
  interface QueuePartition {
    labels: string[];
    guarantee: Resources;
    maximum: Resources;
    used: Resources;
    demand: Resources;
  }
  interface Node {
    name: string;
    state: string;
    trouble: string | null;
    url: string;
    rack: string;
    labels: string[];
    attributes: Record<string, string>;
    isolation: string;
    capacity: Resources;
    used: Resources;
    usage: { memory_mb: number; millicores: number } | null;
    drain_deadline: number | null;
    abilities: string[];
    notes: string[];
    volumes: number;
    containers: number;
    since: number;
    last_heard_at: number | null;
    version: string;
  }
  interface Status {
    cluster_name: string | null;
    leader: number | null;
    replicas: Member[];
    shards: Shard[];
    nodes: Record<string, number>;
    problems: string[];
    unsent_logs?: UnsentLogs | null;
  }
  interface UnsentLogs {
    nodes: number;
    slowest_node: string;
    containers: number;
    waited_seconds: number;
    error: string | null;
  }
  interface Member {
    id: number;
    url: string;
    role: string;
    state: string;
    up: boolean;
    leader: boolean;
    lag: number | null;
    version: string | null;
    disk_free_mb: number | null;
  }
  interface Shard {
    id: number;
    leader: number | null;
    replicas: { id: number; lag: number | null }[];
    outbox_lag: number;
  }
  interface Service {
    user: string;
    name: string;
    system: boolean;
    version: string;
    upgrade: string | null;
    awaits_promotion: boolean;
    state: string;
    diagnostics: string;
    warnings: string[];
    application: string | null;
    quicklinks: Record<string, string>;
    earlier_versions: string[];
    components: Component[];
    instances: Instance[];
  }
  interface ScheduledTime {
    time: number;
    application: string | null;
    final_status: string;
    reason: string | null;
  }
  interface Schedule {
    user: string;
    name: string;
    cron: string;
    timezone: string;
    next_at: number | null;
    recent: ScheduledTime[];
  }
  interface PendingNotice {
    notice: { id: string; application: string | null; name: string; user: string };
    tries: number;
    next_try_at: number;
    error: string | null;
  }
  interface SecretInfo {
    owner: string;
    name: string;
    set_by: string;
    set_at: number;
  }
  interface SystemServices {
    bad_files: Record<string, string>;
  }
  interface Component {
    name: string;
    state: string;
    wanted: number;
    ready: number;
    missed_nodes: Record<string, string>;
  }
  interface InstanceVolumes {
    user: string;
    service: string;
    instance: string;
    state: string;
    node: string;
    path: string;
    names: string[];
    size_mb: number;
  }
  interface Instance {
    name: string;
    state: string;
    version: string | null;
    container: string | null;
    node: string | null;
    started_at: number | null;
    previous_container: string | null;
    restarts: number;
    early_exits: number;
    diagnostics: string;
  }
  interface Registry {
    instances: { name: string; host: string; ports: Record<string, number> }[];
  }
  interface Top {
    users: (TopFigures & { user: string })[];
    queues: (TopFigures & { queue: string })[];
  }
  interface TopFigures {
    reserved: Resources;
    used: CurrentUse | null;
  }
  interface CurrentUse {
    memory_mb: number;
    millicores: number;
  }
  interface UsageReport {
    by: string;
    since: number;
    items: (ResourceHours & { name: string })[];
  }
  interface ResourceHours {
    reserved_vcore_hours: number;
    used_vcore_hours: number;
    reserved_memory_gb_hours: number;
    used_memory_gb_hours: number;
    reserved_gpu_hours: number;
  }
  /** A timeline entity. The keys of `info` depend on the entity's type. */
  interface Entity {
    id: string;
    createdtime: number;
    info: Record<string, any>;
    metrics: Metric[];
  }
  interface Metric {
    id: string;
    values: Record<string, number>;
  }
}
