//! Tests of the manual's pages that start their own cluster.

use std::fs;

use heddle_nodeagent::keeper;

use super::runner::PageRunner;
use crate::support::*;

#[tokio::test]
async fn the_readme_runs_jobs_on_a_local_cluster() {
    let (scratch, page) = (Cluster::unstarted(1, &[]), Markdown::read_page("README.md"));
    let output = PageRunner::new(&scratch).run_with_dev_cluster(&page.script(&[]), &[]).await;
    for part in
        ["task 0 on agent-", "task 3 on agent-", r#"{"id":"application_"#, r#""name":"sleep""#]
    {
        assert_contains(&output, part);
    }
}

#[tokio::test]
async fn the_quick_start_runs_a_task_on_each_of_three_machines() {
    let (scratch, hosts) = (Cluster::unstarted(1, &[]), [(); 3].map(|()| Cluster::unique_ip()));
    let on = |host: &str, path: &str| scratch.path(&format!("hosts/{host}/{path}"));
    for host in &hosts {
        let data = on(host, "var/lib");
        [&on(host, "etc"), &data]
            .into_iter()
            .for_each(|folder| fs::create_dir_all(folder).unwrap());
        make_traversable(&data, &scratch.path(""));
    }

    let values = [("A", &*hosts[0]), ("B", &hosts[1]), ("C", &hosts[2]), ("NAME", "nobody")];
    let mut script = Markdown::read_page("docs/operators/quick-start.md").script(&values);
    if !is_root() {
        script = script.replace("--run-as-owner", "");
    }
    PageRunner::new(&scratch).with_ssh().run_script(&script).await;
    for host in &hosts {
        assert!(keeper::wait_for_exit(&on(host, "var/lib/heddle-agent"), WAIT_TIMEOUT).await);
    }
}

#[tokio::test]
async fn the_page_on_security_starts_a_secure_cluster_on_one_machine() {
    let (scratch, page) =
        (Cluster::unstarted(1, &[]), Markdown::read_page("docs/operators/security.md"));
    // The section on Kerberos needs a KDC, and is left to the tests that start one.
    let sections = ["# Security", "Tokens", "Who may see and change an application"];
    let script = sections.map(|heading| page.section(heading).script(&[])).concat();
    PageRunner::new(&scratch).run_script(&script.replace("127.0.0.1", &scratch.ip)).await;
}

#[tokio::test]
async fn the_page_on_log_storage_starts_a_server_with_a_store() {
    let scratch = Cluster::unstarted(1, &[]);
    let script = Markdown::read_page("docs/operators/file-store.md").script(&[]);
    PageRunner::new(&scratch).run_script(&script.replace("127.0.0.1", &scratch.ip)).await;
}

#[tokio::test]
async fn bash_loads_the_completions() {
    let scratch = Cluster::unstarted(1, &[]);
    let script = Markdown::read_page("docs/reference/cli.md").script(&[]);
    PageRunner::new(&scratch).run_script(&(script + "complete -p heddle\n")).await;
}

#[tokio::test]
async fn the_page_on_auxiliary_services_uses_the_scratch_folder_and_the_shuffle() {
    let (scratch, page) =
        (Cluster::unstarted(1, &[]), Markdown::read_page("docs/operators/auxiliary-services.md"));
    let smallest = [("HEDDLE_REPLICAS", "1"), ("HEDDLE_AGENTS", "1")];
    PageRunner::new(&scratch).run_with_dev_cluster(&page.script(&[]), &smallest).await;
}
