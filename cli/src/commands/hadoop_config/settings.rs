//! What a generated folder sets, and why. The reasons are written into the files.

use heddle_api::BaseUrl;

pub const YARN: &str = "yarn-site.xml";
pub const MAPREDUCE: &str = "mapred-site.xml";
pub const SPARK: &str = "spark-defaults.conf";

/// The beginnings of the names that lead to YARN's own daemons. They are dropped from the user's
/// `yarn-site.xml`.
pub const DAEMON_PREFIXES: [&str; 17] = [
    "yarn.client.failover-proxy-provider",
    "yarn.federation.",
    "yarn.log.server.",
    "yarn.nodemanager.amrmproxy.",
    "yarn.resourcemanager.address",
    "yarn.resourcemanager.admin.address",
    "yarn.resourcemanager.ha.",
    "yarn.resourcemanager.hostname",
    "yarn.resourcemanager.resource-tracker.address",
    "yarn.resourcemanager.scheduler.address",
    "yarn.resourcemanager.webapp.address",
    "yarn.resourcemanager.webapp.https.address",
    "yarn.timeline-service.address",
    "yarn.timeline-service.generic-application-history.",
    "yarn.timeline-service.hostname",
    "yarn.timeline-service.reader.webapp.",
    "yarn.timeline-service.versions",
];

pub struct Facts {
    pub servers: Vec<BaseUrl>,
    pub cluster_name: String,
    /// The host and port at which this machine reaches the cluster.
    pub web_address: String,
    /// The host and port of one server. Unlike `web_address`, it is never a load balancer's.
    pub page_server: String,
    /// The path of the CA's certificate.
    pub ca: Option<String>,
    pub hadoop_home: Option<String>,
    /// True if the user's files name a default file system other than `file:`.
    pub has_shared_file_system: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Precedence {
    /// The setting replaces the user's own.
    Always,
    /// The user's own setting wins.
    IfUnset,
}

pub struct Setting {
    pub file: &'static str,
    pub precedence: Precedence,
    pub name: &'static str,
    pub value: String,
    pub reason: &'static str,
}

/// A setting whose value is empty is not written.
#[rustfmt::skip]
pub fn table(facts: &Facts) -> Vec<Setting> {
    use Precedence::*;
    let Facts { cluster_name, web_address, page_server, .. } = facts;
    let servers = Vec::from_iter(facts.servers.iter().map(BaseUrl::to_string)).join(",");
    let ca = facts.ca.as_deref().unwrap_or_default();
    let home = facts.hadoop_home.as_deref();
    let yarn_jars = class_path(home, &[("COMMON", "common"), ("HDFS", "hdfs"), ("YARN", "yarn")]);
    let mapreduce_jars = class_path(home, &[("MAPRED", "mapreduce")]);

    let staging = if facts.has_shared_file_system { "" } else { "heddle:///" };

    let rows: &[(_, _, _, &str, _)] = &[
        // The cluster.
        (YARN, Always, "yarn.ipc.rpc.class", "heddle.hadoop.HeddleRPC",
            "The jar turns YARN's calls into Heddle's HTTP routes."),
        (YARN, Always, "heddle.server", &servers,
            "The jar tries the next server when one is down."),
        (YARN, Always, "heddle.ca", ca,
            "The jar trusts the servers that this authority has signed."),
        (YARN, Always, "yarn.resourcemanager.cluster-id", cluster_name,
            "Clients put this name in the timeline's paths."),
        (YARN, Always, "yarn.resourcemanager.webapp.address", web_address,
            "Some commands call YARN's REST API directly."),
        (YARN, Always, "yarn.web-proxy.address", page_server,
            "A master's page takes requests only from this host, and sends browsers there."),
        (YARN, Always, "yarn.http.policy", "HTTP_ONLY",
            "The timeline's client talks to the jar on loopback, and the jar adds TLS."),
        (YARN, IfUnset, "yarn.application.classpath", &yarn_jars,
            "Containers find Hadoop where the agent's variables say, or else where the client has it."),
        (YARN, Always, "fs.heddle.impl", "heddle.hadoop.HeddleFileSystem",
            "Files that a client stages in heddle: reach the nodes through the file store."),
        (YARN, Always, "fs.AbstractFileSystem.heddle.impl", "heddle.hadoop.HeddleFs",
            "Spark also opens its staging folder through Hadoop's other interface to file systems."),

        // The timeline and logs.
        (YARN, IfUnset, "yarn.timeline-service.enabled", "true",
            "Every cluster has a timeline."),
        (YARN, Always, "yarn.timeline-service.version", "2.0",
            "Heddle has no timeline of version 1."),
        (YARN, Always, "yarn.timeline-service.reader.webapp.address", web_address,
            "Any server reads the timeline."),
        (YARN, Always, "yarn.timeline-service.webapp.address", web_address,
            "Any server reads applications' history."),
        (YARN, Always, "yarn.timeline-service.http-authentication.type", "simple",
            "The jar adds the container's token, so the timeline's client needs no Kerberos."),
        (YARN, IfUnset, "yarn.log-aggregation-enable", "true",
            "Heddle keeps the logs of applications that have ended."),
        (YARN, Always, "yarn.log-aggregation.file-formats", "Heddle",
            "`yarn logs` would otherwise look for those logs in HDFS."),
        (YARN, Always, "yarn.log-aggregation.file-controller.Heddle.class", "heddle.hadoop.HeddleLogs",
            "This class of the jar reads those logs from the servers."),

        (YARN, IfUnset, "yarn.client.application-client-protocol.poll-interval-ms", "20",
            "A submission or a kill takes milliseconds. The default is 200."),

        // Tez reads yarn-site.xml too. A tez-site.xml here would hide the user's own, which is often
        // elsewhere on the class path.
        (YARN, IfUnset, "tez.am.am-rm.heartbeat.interval-ms.max", "100",
            "Tez's master learns of containers only when it polls. The default is 1000."),
        (YARN, IfUnset, "tez.am.preemption.heartbeats-between-preemptions", "30",
            "Tez counts this wait in polls, so it stays 3 seconds."),
        (YARN, IfUnset, "tez.dag.status.pollinterval-ms", "100",
            "Tez's client sees the end of a DAG only when it polls. The default is 500."),

        (MAPREDUCE, IfUnset, "mapreduce.framework.name", "yarn",
            "The default runs a job inside the client."),
        (MAPREDUCE, IfUnset, "mapreduce.application.classpath", &mapreduce_jars,
            "Tasks find MapReduce where the agent's variables say, or else where the client has it."),
        (MAPREDUCE, IfUnset, "mapreduce.job.emit-timeline-data", "true",
            "The timeline then has each job's events, counters and configuration."),
        (MAPREDUCE, IfUnset, "yarn.app.mapreduce.am.scheduler.heartbeat.interval-ms", "50",
            "The master asks for containers and learns of them only when it polls. The default is 1000."),
        (MAPREDUCE, IfUnset, "mapreduce.client.progressmonitor.pollinterval", "200",
            "A client that prints progress sees the job's end only when it polls. The default is 1000."),
        (MAPREDUCE, IfUnset, "mapreduce.client.completion.pollinterval", "200",
            "A quiet client must poll within the 5 seconds for which the master outlives its job."),

        (SPARK, IfUnset, "spark.master", "yarn",
            "The default runs a job inside the client."),
        (SPARK, IfUnset, "spark.yarn.stagingDir", staging,
            "There is no fs.defaultFS that all nodes can read, so a job's files go through the file store."),
        (SPARK, IfUnset, "spark.hadoop.yarn.timeline-service.enabled", "false",
            "Spark writes no timeline, and the Hadoop client that it ships may lack the classes for one."),
        (SPARK, IfUnset, "spark.yarn.clientLaunchMonitorInterval", "50ms",
            "In client mode the driver waits for its master by polling. The default is 1s."),
        (SPARK, IfUnset, "spark.yarn.report.interval", "250ms",
            "spark-submit sees the application's end only when it polls. The default is 1s."),
        (SPARK, IfUnset, "spark.yarn.report.loggingFrequency", "120",
            "Spark counts this in polls, so it still logs a report every 30 seconds."),
        (SPARK, IfUnset, "spark.yarn.scheduler.initial-allocation.interval", "10ms",
            "An executor is placed within milliseconds. Spark doubles this while it waits. The default is 200ms."),
        (SPARK, IfUnset, "spark.yarn.scheduler.heartbeat.interval-ms", "500ms",
            "This bounds that doubling, and the time to notice a lost executor. The default is 3s."),
    ];
    let setting = |&(file, precedence, name, value, reason): &(_, _, _, &str, _)| {
        Setting { file, precedence, name, value: value.into(), reason }
    };
    rows.iter().map(setting).collect()
}

/// Returns Hadoop's default class path for `parts`, followed by the same folders under `home`. Each
/// part is the middle of its variable's name, and its folder. Without a `home` the default serves.
fn class_path(home: Option<&str>, parts: &[(&str, &str)]) -> String {
    let Some(home) = home else { return String::new() };
    let jars = |root: &str, part: &str| {
        format!(",{root}/share/hadoop/{part}/*,{root}/share/hadoop/{part}/lib/*")
    };
    let on_node = parts.iter().map(|(name, part)| jars(&format!("$HADOOP_{name}_HOME"), part));
    let as_on_client = parts.iter().map(|(_, part)| jars(home, part));
    format!("$HADOOP_CONF_DIR{}", String::from_iter(on_node.chain(as_on_client)))
}
