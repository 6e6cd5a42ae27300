//! Calls every route of a server and of an agent as every kind of caller, and compares who is
//! admitted with `server-routes.txt` and `agent-routes.txt`.

use std::collections::{BTreeMap, BTreeSet};

use heddle_host::RealHost;
use heddle_security::{Claims, Secrets, TokenSubject};
use http::Method;

use super::*;

/// This word appears in all of ana's private data, so a response that leaks any of it is detected.
const PRIVATE_WORD: &str = "classified";
/// The callers that may see `PRIVATE_WORD`. Servers are included because they fetch logs on behalf
/// of the others.
const ALLOWED_VIEWERS: [&str; 4] = ["owner", "admin", "own-container", "server"];

/// A cluster in which ana has a job, a service and an entity, and bo has a job.
struct Fixture {
    cluster: Cluster,
    callers: Vec<(&'static str, Option<String>)>,
    /// The values to substitute for the placeholders in route patterns.
    placeholders: BTreeMap<&'static str, String>,
}

impl Fixture {
    async fn start() -> Self {
        let cluster = secure_cluster(3, 1).await;
        let (ana, bo) =
            (issue_token(&cluster, &["ana"]).await, issue_token(&cluster, &["bo"]).await);
        let (as_ana, as_bo) = (cluster.http(1).with_token(&ana), cluster.http(1).with_token(&bo));
        let (id, own) = start_job(&cluster, &as_ana, PRIVATE_WORD, json!({})).await;
        let (_, other) = start_job(&cluster, &as_bo, "plain", json!({})).await;
        assert_eq!(
            as_ana.post("/v1/services", service_spec("web", PRIVATE_WORD)).await.status,
            201
        );
        let entities =
            json!({ "entities": [{ "type": "T", "id": "e", "info": { "word": PRIVATE_WORD } }] });
        for more in ["", "&subappwrite=true"] {
            let reply = as_ana
                .send("PUT", &format!("/ws/v2/timeline/entities?appid={id}{more}"), &entities)
                .await;
            assert_eq!(reply.status, 200, "{reply:?}");
        }
        let container = container_of(&own).to_owned();
        let recorded = format!("/ws/v2/timeline/apps/{id}/containers/{container}");
        until("the container is in history", async || as_ana.get(&recorded).await.status == 200)
            .await;

        let uid = async |path: String| {
            let reply = as_ana.get(&format!("/ws/v2/timeline{path}")).await;
            reply.json["info"]["UID"].as_str().unwrap().to_owned()
        };
        let run_uid = uid("/users/ana/flows/nightly/runs/7".into()).await;
        let values = [
            ("app", id.to_string()),
            ("attempt", id.attempt(1).to_string()),
            ("container", container),
            ("cluster", run_uid.split('!').next().unwrap().to_owned()),
            ("flow_uid", run_uid.rsplit_once('!').unwrap().0.to_owned()),
            ("app_uid", uid(format!("/apps/{id}")).await),
            ("entity_uid", uid(format!("/apps/{id}/entities/T/e")).await),
            ("run_uid", run_uid),
        ];
        let unmanaged = as_bo
            .post("/v1/applications", json!({ "master": { "unmanaged": true } }))
            .await
            .application_id();
        let master = as_bo.post(&format!("/v1/applications/{unmanaged}/master-token"), "").await;
        let keys = Secrets::load(&cluster.path("secrets/server"), None).unwrap().keys();
        let server =
            keys.sign(&Claims::of_server(TokenSubject::Replica, RealHost::shared().now_ms()));
        let (claims, _) = ana.rsplit_once('.').unwrap();
        let forged = format!("{claims}.{}", bo.rsplit_once('.').unwrap().1);
        let callers = vec![
            ("nobody", None),
            ("forger", Some(forged)),
            ("stranger", Some(bo)),
            ("owner", Some(ana)),
            ("admin", cluster.read_lines("secrets/admin.token").pop()),
            ("own-container", Some(own)),
            ("other-container", Some(other)),
            ("master", master.json["token"].as_str().map(Into::into)),
            ("agent", cluster.read_lines("secrets/agents/n1/token").pop()),
            ("server", Some(server)),
        ];
        Self { cluster, callers, placeholders: values.into() }
    }

    /// Fills in a route pattern's placeholders. A request that could change a service, a queue or a
    /// node names one that does not exist, and `call_every_route` sends only malformed bodies, so
    /// no request changes anything.
    fn target(&self, method: &Method, pattern: &str) -> String {
        let mut before = "";
        let fill = |segment| {
            let name = str::strip_prefix(segment, '{').map(|rest| rest.trim_end_matches('}'));
            match (std::mem::replace(&mut before, segment), name) {
                (_, None) => segment,
                ("applications" | "jobs" | "apps", _) => &self.placeholders["app"],
                ("containers" | "containerlogs", _) => &self.placeholders["container"],
                (_, Some(name)) if self.placeholders.contains_key(name) => &self.placeholders[name],
                (_, Some("user" | "owner")) => "ana",
                (_, Some("flow")) => "nightly",
                (_, Some("run")) => "7",
                (_, Some("type")) => "T",
                ("{type}", _) => "e",
                (_, Some("file")) => "stdout",
                ("replicas" | "shards", _) => "99",
                _ if method != Method::GET => "nothing",
                ("nodes", _) => "n1",
                ("queues", _) => "default",
                _ => "web",
            }
        };
        Vec::from_iter(pattern.split('/').map(fill)).join("/")
    }

    /// Calls each route as each caller. Returns each route with the callers that it admitted, and
    /// the number of responses that showed `PRIVATE_WORD` to the owner.
    async fn call_every_route(
        &self,
        web: HttpClient,
        routes: Vec<(Method, String)>,
    ) -> (BTreeSet<[String; 2]>, usize) {
        let (mut rows, mut shown) = (BTreeSet::new(), 0);
        for (method, pattern) in routes {
            let (target, mut admitted) = (self.target(&method, &pattern), Vec::new());
            let body = if method == Method::GET { "" } else { "[" };
            for (caller, token) in &self.callers {
                let web = token.as_ref().map_or(web.clone(), |token| web.with_token(token));
                let reply = web.send(method.as_str(), &target, body).await;
                let context = format!("{method} {target} by {caller}: {reply:?}");
                assert!((200..500).contains(&reply.status) && reply.status != 405, "{context}");
                assert!(
                    ALLOWED_VIEWERS.contains(caller) || !reply.text.contains(PRIVATE_WORD),
                    "{context}"
                );
                shown += usize::from(*caller == "owner" && reply.text.contains(PRIVATE_WORD));
                admitted.extend((![401, 403].contains(&reply.status)).then_some(*caller));
            }
            // Variants with a cluster prefix or a trailing slash must admit the same callers as the
            // plain route. Otherwise the route gets two rows, and the comparison fails.
            let pattern = pattern.replace("/clusters/{cluster}", "");
            rows.insert([admitted.join(" "), format!("{method} /{}", pattern.trim_matches('/'))]);
        }
        (rows, shown)
    }
}

fn assert_matches_table(found: BTreeSet<[String; 2]>, table: &str) {
    let (mut expected, mut callers) = (BTreeSet::new(), "");
    for line in table.lines().filter(|line| !line.is_empty() && !line.starts_with('#')) {
        match line.strip_prefix('[') {
            Some(heading) => callers = heading.trim_end_matches(']'),
            None => drop(expected.insert([callers.to_owned(), line.to_owned()])),
        }
    }
    let show = |a: &BTreeSet<[String; 2]>, b| {
        String::from_iter(a.difference(b).map(|[who, route]| format!("[{who}] {route}\n")))
    };
    assert!(
        found == expected,
        "not in the table:\n{}\nnot found:\n{}",
        show(&found, &expected),
        show(&expected, &found)
    );
}

#[tokio::test]
async fn every_route_of_a_server_admits_only_those_in_the_table_and_shows_others_nothing() {
    let scene = Fixture::start().await;
    // The requests go to a follower, to check that forwarding preserves the caller's identity.
    let web = scene.cluster.anonymous_http(scene.cluster.url(scene.cluster.follower().await));
    let (rows, shown) = scene.call_every_route(web, heddle_http::server_routes()).await;
    assert_matches_table(rows, include_str!("server-routes.txt"));
    assert!(shown >= 20, "the owner saw the word in only {shown} replies");
    let job = scene.cluster.application(scene.placeholders["app"].parse().unwrap()).await;
    assert_eq!(job.state.to_string(), "RUNNING");
}

#[tokio::test]
async fn every_route_of_an_agent_admits_only_those_in_the_table_and_shows_others_nothing() {
    let scene = Fixture::start().await;
    let web = scene.cluster.agent_http(1);
    let (rows, shown) = scene.call_every_route(web, heddle_http::agent_routes()).await;
    assert_matches_table(rows, include_str!("agent-routes.txt"));
    assert!(shown >= 3, "the owner saw the word in only {shown} replies");
}
