//! Tests who may read a job's spec, and who may run it again.

use super::*;

#[tokio::test]
async fn only_the_owner_and_the_admin_read_a_spec_and_only_the_owner_reruns_it() {
    let cluster = Cluster::unstarted(1, &["--keep-applications=0"]).with_secrets().await;
    let cluster = cluster.start_daemons(1).await;
    let (ana, mo) = (issue_token(&cluster, &["ana"]).await, issue_token(&cluster, &["mo"]).await);
    let admin = cluster.read_lines("secrets/admin.token").remove(0);
    let extra = json!({ "modify_acl": ["mo"], "delegate": true, "credentials": "SERUUwAAAA==" });
    let (id, inside) =
        start_job(&cluster, &cluster.http(1).with_token(&ana), "classified", extra).await;
    let assert_readers = async || {
        for (token, status) in [(&ana, 200), (&admin, 200), (&mo, 403), (&inside, 403)] {
            let reply = cluster.http(1).with_token(token).get(&format!("/v1/jobs/{id}/spec")).await;
            assert_eq!(
                (reply.status, reply.text.contains("WORD")),
                (status, status == 200),
                "{reply:?}"
            );
            assert!(reply.json.get("credentials").is_none(), "{reply:?}");
        }
    };
    assert_readers().await;
    cluster.release_waiting_jobs();
    cluster.wait_for_success(id).await;
    cluster.until_outbox_is_empty().await;
    assert_readers().await;

    let rerun = ["app", "rerun", &id.to_string()];
    for token in [&mo, &admin] {
        assert_contains(cli_with_token(&cluster, token, &rerun).await.stderr, "only its owner may");
    }
    assert_eq!(cli_with_token(&cluster, &ana, &rerun).await.stdout, "classified\n");

    assert_eq!(
        cli_with_token(&cluster, &ana, &["timeline", "delete", &id.to_string()]).await.code,
        Some(0)
    );
    assert_contains(cli_with_token(&cluster, &ana, &rerun).await.stderr, "no spec is kept");
    let mpi = cli_with_token(&cluster, &ana, &["run", "-n2", "--mpi", "true"]).await;
    assert_contains(mpi.stderr, "a secure cluster runs no MPI jobs");
    let two_programs = cli_with_token(&cluster, &ana, &["run", "--mpi", "--", "a", ":", "b"]).await;
    assert_contains(two_programs.stderr, "for its own argument");
}
