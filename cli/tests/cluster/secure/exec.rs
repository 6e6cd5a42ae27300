//! Tests of who may run a command in a task, as whom it runs, and what the audit log says of it.

use super::*;

#[tokio::test]
async fn exec_is_for_those_who_may_change_the_application_and_is_audited() {
    let mut cluster = secure_cluster(1, 0).await;
    add_default_agent(&mut cluster, 1).await;
    let mut tokens = Vec::new();
    for user in ["ana", "editor", "viewer", "stranger"] {
        tokens.push(issue_token(&cluster, &[user]).await);
    }
    let flags =
        ["run", "--detach", "--view-acl=viewer", "--modify-acl=editor", "--", "sleep", "1000"];
    let id = cli_with_token(&cluster, &tokens[0], &flags).await.stdout.trim().to_owned();
    let placed = async || cluster.containers(id.parse().unwrap()).await.pop();
    let container = eventually("the task is placed", placed).await.id.to_string();
    let script = "id -un >/dev/stdout; echo $HEDDLE_TOKEN";
    let exec = async |token| {
        cli_with_token(&cluster, token, &["exec", &container, "sh", "-c", script]).await
    };

    let account = if is_root() { "ana".into() } else { admin_name() };
    let (own, editors) = (exec(&tokens[0]).await, exec(&tokens[1]).await);
    assert_eq!(
        (own.stdout.lines().next(), &editors.stdout),
        (Some(&*account), &own.stdout),
        "{own:?}"
    );
    for token in [&tokens[2], &tokens[3], own.stdout.lines().last().unwrap()] {
        let refused = exec(token).await;
        assert_eq!((refused.code, &*refused.stdout), (Some(1), ""), "{refused:?}");
    }

    let sessions =
        |log| {
            let records = audit_records(&cluster, "server-1", log).into_iter();
            let records =
                records.filter(|it| it["target"].as_str().unwrap().contains("/exec?command="));
            Vec::from_iter(records.map(|it| {
                format!("{} {}", it["caller"]["name"].as_str().unwrap_or("-"), it["status"])
            }))
        };
    until("the sessions are audited", async || sessions("users") == ["ana 101", "editor 101"])
        .await;
    until("the refusals are audited", async || sessions("refusals").len() == 3).await;
    assert_eq!(sessions("refusals")[..2], ["viewer 403", "stranger 403"]);
}
