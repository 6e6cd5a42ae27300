//! Tests that an application's timeline domains decide who reads and writes its entities.

use super::*;

#[tokio::test]
async fn domains_replace_the_view_acl_for_entities_and_admit_writers() {
    let cluster = secure_cluster(1, 1).await;
    let mut users = Vec::new();
    for arguments in
        [&["ana"][..], &["viewer"], &["reader"], &["member", "--groups=team"], &["writer"]]
    {
        let token = issue_token(&cluster, arguments).await;
        users.push((arguments[0], cluster.anonymous_http(cluster.url(1)).with_token(&token)));
    }
    let ana = users[0].1.clone();
    let (id, token) = start_job(&cluster, &ana, "word", json!({ "view_acl": ["viewer"] })).await;
    let entities = format!("/ws/v2/timeline/entities?appid={id}");
    let domain = format!("/ws/v2/timeline/domain?appid={id}");
    let note = json!({ "entities": [{ "type": "NOTE", "id": "private" }] });
    assert_eq!(ana.send("PUT", &format!("{entities}&subappwrite=true"), &note).await.status, 200);
    let app_uid = format!("{}!{id}", id.cluster);

    let assert_rights = async |readers: &[&str], writers: &[&str]| {
        for (name, web) in &users {
            for (target, sign) in [
                (format!("/apps/{id}?fields=ALL"), "word"),
                (format!("/apps/{id}/entity-types"), "NOTE"),
                (format!("/clusters/yarn_cluster/apps/{id}/entities/NOTE"), "private"),
                (format!("/apps/{id}/containers"), "YARN_CONTAINER"),
                (format!("/entity-uid/{app_uid}!NOTE!0!private"), "createdtime"),
                ("/users/ana/entities/NOTE".into(), "private"),
                ("/users/ana/flows/nightly/apps".into(), "YARN_APPLICATION"),
            ] {
                let reply = web.get(&format!("/ws/v2/timeline{target}")).await;
                assert!([200, 403].contains(&reply.status), "{name} {target}: {}", reply.text);
                assert_eq!(reply.text.contains(sign), readers.contains(name), "{name} {target}");
            }
            for (list, secret) in
                [("entities/NOTE", "private"), ("flows/nightly/apps", "application_")]
            {
                let list = format!("/ws/v2/timeline/users/ana/{list}");
                let empty = web.get(&format!("{list}?limit=0")).await;
                let cursor = empty.header("heddle-next-fromid");
                assert_eq!(!cursor.is_empty(), readers.contains(name), "{name}");
                assert!(!cursor.contains(secret), "{name} can read the cursor {cursor}");
                let rest = web.get(&format!("{list}?fromid={cursor}")).await;
                assert_eq!(rest.text.contains(secret), readers.contains(name), "{name}");
            }
            let status = web.send("PUT", &entities, &note).await.status;
            assert_eq!(status, if writers.contains(name) { 200 } else { 403 }, "{name}");
            let history = web.get(&format!("/ws/v1/applicationhistory/apps/{id}")).await;
            assert_eq!(history.status == 200, ["ana", "viewer"].contains(name), "{name}");
        }
    };
    let containers = format!("/ws/v2/timeline/apps/{id}/containers");
    until("the container is published", async || ana.get(&containers).await.json != json!([]))
        .await;
    assert_rights(&["ana", "viewer"], &["ana"]).await;

    let put_domain =
        async |web: &HttpClient, body: Value| web.send("PUT", &domain, body).await.status;
    assert_eq!(
        put_domain(&ana, json!({ "id": "a", "readers": "reader team", "writers": "writer" })).await,
        200
    );
    assert_rights(&["ana", "reader", "member"], &["ana", "writer"]).await;
    assert_eq!(put_domain(&users[4].1, json!({ "id": "b", "readers": "*" })).await, 403);
    let container = ana.with_token(&token);
    for web in [&container, &cluster.http(1)] {
        assert_eq!(web.get(&containers).await.status, 200);
    }

    assert_eq!(
        put_domain(&container, json!({ "id": "b", "readers": "viewer", "writers": " team" })).await,
        200
    );
    assert_eq!(
        put_domain(&ana, json!({ "id": "a", "readers": "reader", "writers": "" })).await,
        200
    );
    assert_rights(&["ana", "viewer", "reader"], &["ana", "member"]).await;
}
