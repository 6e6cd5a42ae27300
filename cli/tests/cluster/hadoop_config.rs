//! Tests of `heddle hadoop-config`. The command only copies the jar, so any file stands in for it.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use heddle_specs::queue_file::read_properties;
use serde_json::Value;

use crate::support::*;

const VARIABLES: [&str; 7] = [
    "HADOOP_CONF_DIR",
    "YARN_CONF_DIR",
    "SPARK_CONF_DIR",
    "HADOOP_HOME",
    "SPARK_HOME",
    "HADOOP_CLASSPATH",
    "SPARK_DIST_CLASSPATH",
];

/// Runs a shell script in the test's folder, with `$HEDDLE` connected to the cluster.
async fn shell(cluster: &Cluster, script: &str) -> ProcessOutput {
    let (client, mut shell) = (cluster.cli_command(&[]), Command::new("sh"));
    shell.envs(client.get_envs().filter_map(|(name, value)| Some((name, value?))));
    for name in VARIABLES {
        shell.env_remove(name);
    }
    shell
        .env("HEDDLE", heddle_binary())
        .env("HEDDLE_HADOOP_JAR", cluster.write_file("a.jar", "jar"));
    Daemon::start(shell.args(["-ec", script]).current_dir(cluster.path(""))).wait_for_exit().await
}

async fn shell_stdout(cluster: &Cluster, script: &str) -> String {
    let finished = shell(cluster, script).await;
    assert_eq!(finished.code, Some(0), "{finished:?}");
    finished.stdout
}

fn read(cluster: &Cluster, file: &str) -> String {
    fs::read_to_string(cluster.path(file)).unwrap()
}

fn properties(cluster: &Cluster, file: &str) -> BTreeMap<String, String> {
    read_properties(&read(cluster, file)).unwrap()
}

fn site_file(properties: &[(&str, &str)]) -> String {
    let property = |(name, value): &(_, _)| {
        format!("<property><name>{name}</name><value>{value}</value></property>")
    };
    format!("<configuration>{}</configuration>", String::from_iter(properties.iter().map(property)))
}

#[tokio::test]
async fn the_exports_survive_the_shell_and_a_second_run() {
    let cluster = Cluster::start_with(3, 0, &["--cluster-name=north"]).await;
    let has_name = async || cluster.http(1).get("/v1/status").await.json["cluster_name"] == "north";
    until("the cluster has its name", has_name).await;
    let name = "it's a $(touch ran) `conf`";
    cluster.write_file("name", name);
    let script = r#"export HADOOP_CLASSPATH='/opt/x/*:/old/heddle-hadoop.jar'
        eval "$("$HEDDLE" hadoop-config "$(cat name)")"
        eval "$("$HEDDLE" hadoop-config "$(cat name)")"
        printenv HADOOP_CONF_DIR SPARK_CONF_DIR HADOOP_CLASSPATH SPARK_DIST_CLASSPATH"#;
    let printed = shell_stdout(&cluster, script).await;
    let folder = cluster.path(name).canonicalize().unwrap().display().to_string();
    let jar = format!("{folder}/heddle-hadoop.jar");
    assert_eq!(printed, format!("{folder}\n{folder}\n{jar}:/opt/x/*\n{jar}\n"));
    assert!(!cluster.path("ran").exists());
    assert_eq!(fs::read_to_string(jar).unwrap(), "jar");

    let site = properties(&cluster, &format!("{name}/yarn-site.xml"));
    assert_eq!(site["yarn.ipc.rpc.class"], "heddle.hadoop.HeddleRPC");
    assert_eq!(site["heddle.server"], [1, 2, 3].map(|id| cluster.url(id).to_string()).join(","));
    assert_eq!(site["yarn.resourcemanager.cluster-id"], "north");
    let reader =
        HttpClient::new(site["yarn.timeline-service.reader.webapp.address"].parse().unwrap());
    assert_eq!(reader.get("/ws/v2/timeline/clusters/north/flows").await.status, 200);
}

#[tokio::test]
async fn a_users_own_files_carry_over_and_are_refreshed() {
    let cluster = Cluster::start(1, 0).await;
    let core = site_file(&[("fs.defaultFS", "hdfs://store")]);
    cluster.write_file("own/core-site.xml", &core);
    cluster.write_file("own/more.xml", site_file(&[("included", "${a} &amp; b")]));
    let yarn = site_file(&[
        ("yarn.resourcemanager.ha.enabled", "true"),
        ("yarn.resourcemanager.address.rm1", "old:8032"),
        ("yarn.resourcemanager.webapp.address", "old:8088"),
        ("yarn.timeline-service.enabled", "false"),
    ]);
    let include = r#"<include href="more.xml"/></configuration>"#;
    cluster.write_file("own/yarn-site.xml", yarn.replace("</configuration>", include));
    cluster.write_file("spark/spark-defaults.conf", "spark.master local[2]\n");
    cluster.write_file("spark/spark-env.sh", "HADOOP_CONF_DIR=/old SPARK_DIST_CLASSPATH=/own");
    let script = r#"chmod 640 own/core-site.xml
        export HADOOP_CONF_DIR=own SPARK_CONF_DIR=spark
        eval "$("$HEDDLE" hadoop-config conf)"
        . conf/spark-env.sh
        printenv HADOOP_CONF_DIR SPARK_DIST_CLASSPATH"#;
    let printed = shell_stdout(&cluster, script).await;
    let folder = cluster.path("conf").canonicalize().unwrap().display().to_string();
    assert_eq!(printed, format!("{folder}\n{folder}/heddle-hadoop.jar:/own\n"));

    assert_eq!(read(&cluster, "conf/core-site.xml"), core);
    let mode = fs::metadata(cluster.path("conf/core-site.xml")).unwrap().permissions().mode();
    assert_eq!(mode & 0o777, 0o600);
    let site = properties(&cluster, "conf/yarn-site.xml");
    assert_eq!(site["included"], "${a} & b");
    assert_eq!(site["yarn.timeline-service.enabled"], "false");
    assert_eq!(site["yarn.resourcemanager.cluster-id"], "yarn_cluster");
    assert_eq!(site["yarn.resourcemanager.webapp.address"], cluster.url(1).authority());
    assert!(!site.iter().any(|(name, value)| name.contains(".ha.") || value.contains("old:")));
    let spark = read(&cluster, "conf/spark-defaults.conf");
    assert!(spark.contains("spark.master=yarn") && spark.ends_with("spark.master local[2]\n"));

    fs::remove_file(cluster.path("own/core-site.xml")).unwrap();
    cluster.write_file("own/yarn-site.xml", site_file(&[]));
    cluster.write_file("conf/notes.txt", "mine");
    let script = r#"HADOOP_CONF_DIR=conf "$HEDDLE" hadoop-config conf --json"#;
    let printed: Value = shell_stdout(&cluster, script).await.parse().unwrap();
    assert_eq!(printed["env"]["YARN_CONF_DIR"], folder);
    assert_eq!(properties(&cluster, "conf/yarn-site.xml")["yarn.timeline-service.enabled"], "true");
    let spark = read(&cluster, "conf/spark-defaults.conf");
    assert!(spark.contains("stagingDir") && spark.ends_with("spark.master local[2]\n"));
    assert_eq!(spark.matches("spark.master=yarn").count(), 1);
    assert!(!cluster.path("conf/core-site.xml").exists());
    assert_eq!(read(&cluster, "conf/notes.txt"), "mine");
}

#[tokio::test]
async fn spark_stages_in_the_file_store_unless_there_is_a_shared_file_system() {
    let cluster = Cluster::start(1, 0).await;
    let default = |url| site_file(&[("fs.defaultFS", url)]);
    let including = |file| format!(r#"<configuration><include href="{file}"/></configuration>"#);
    cluster.write_file("own/local.xml", default("file:///"));
    cluster.write_file("own/store.xml", default("hdfs://store"));
    for (file, text, uses_store) in [
        ("core-site.xml", site_file(&[]), true),
        ("core-site.xml", default("file:///"), true),
        ("core-site.xml", including("local.xml"), true),
        ("core-site.xml", including("store.xml"), false),
        ("core-site.xml", default("s3a://bucket"), false),
        ("core-site.xml", site_file(&[("fs.default.name", "hdfs://store")]), false),
        ("core-site.xml", "<configuration>".into(), false),
        ("spark-defaults.conf", "# spark.hadoop.fs.defaultFS hdfs://store".into(), true),
        ("spark-defaults.conf", "spark.hadoop.fs.defaultFS = file:///".into(), true),
        ("spark-defaults.conf", "spark.hadoop.fs.defaultFS hdfs://store".into(), false),
    ] {
        let path = format!("own/{file}");
        cluster.write_file(&path, &text);
        shell_stdout(&cluster, r#""$HEDDLE" hadoop-config conf --from own"#).await;
        let spark = read(&cluster, "conf/spark-defaults.conf");
        let staging = spark.lines().find_map(|it| it.strip_prefix("spark.yarn.stagingDir="));
        let staging = staging.map(|it| it.replace('\\', ""));
        assert_eq!(staging.as_deref(), uses_store.then_some("heddle:///"), "{text}");
        let site = properties(&cluster, "conf/yarn-site.xml");
        assert_eq!(site["fs.heddle.impl"], "heddle.hadoop.HeddleFileSystem");
        fs::remove_file(cluster.path(&path)).unwrap();
    }
}

#[tokio::test]
async fn a_refusal_changes_nothing_and_prints_nothing_to_evaluate() {
    let cluster = Cluster::start(1, 0).await;
    shell_stdout(&cluster, r#""$HEDDLE" hadoop-config edited"#).await;
    cluster.write_file("edited/spark-defaults.conf", "mine");
    cluster.write_file("own/yarn-site.xml", site_file(&[]));
    cluster.write_file("broken/yarn-site.xml", "<configuration>");
    for (arguments, code, cause) in [
        ("own", 1, "yarn-site.xml was not written by this command"),
        ("edited", 1, "spark-defaults.conf has been edited"),
        ("own --from own", 2, "--from must differ"),
        ("new --from absent", 1, "absent is not a folder"),
        ("new --from broken", 1, "not well-formed"),
        ("new --jar absent.jar", 1, "make hadoop"),
        ("a:b", 2, "class path"),
    ] {
        let finished = shell(&cluster, &format!(r#""$HEDDLE" hadoop-config {arguments}"#)).await;
        assert_eq!((finished.code, &*finished.stdout), (Some(code), ""), "{finished:?}");
        assert_contains(finished.stderr, cause);
    }
    assert_eq!(read(&cluster, "edited/spark-defaults.conf"), "mine");
    assert_eq!(fs::read_dir(cluster.path("own")).unwrap().count(), 1);
    assert!(!cluster.path("new").exists());
}

#[tokio::test]
async fn a_secure_clusters_folder_has_the_authority_and_no_token() {
    let cluster = Cluster::unstarted(1, &[]).with_secrets().await.start_daemons(0).await;
    let script = r#""$HEDDLE" hadoop-config conf --token-file secrets/admin.token"#;
    let printed = shell_stdout(&cluster, script).await;
    assert_contains(&printed, "export HEDDLE_TOKEN_FILE='/");
    let site = properties(&cluster, "conf/yarn-site.xml");
    assert_eq!(site["heddle.server"], cluster.url(1).to_string());
    assert_eq!(fs::read_to_string(&site["heddle.ca"]).unwrap(), read(&cluster, "secrets/ca.crt"));
    let token = cluster.read_lines("secrets/admin.token").remove(0);
    assert!(!printed.contains(&token));
    for file in fs::read_dir(cluster.path("conf")).unwrap() {
        assert!(!fs::read_to_string(file.unwrap().path()).unwrap().contains(&token));
    }

    cluster.write_file("own/my.token", &token);
    let refused = shell(&cluster, r#""$HEDDLE" hadoop-config conf --from own"#).await;
    assert_contains(refused.stderr, "my.token holds your token");
    assert!(!cluster.path("conf/my.token").exists());
}
