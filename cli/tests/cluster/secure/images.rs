//! Tests of images in a secure cluster: logins, the cache, mounts and the task's rights.

use std::io::Write;
use std::process::Stdio;

use super::*;
use crate::images::{Images, Registry};

fn set_secret(cluster: &Cluster, token: &str, name: &str, value: &str) {
    let mut command = cluster.cli_command(&["secret", "set", name]);
    let mut child = command.env("HEDDLE_TOKEN", token).stdin(Stdio::piped()).spawn().unwrap();
    child.stdin.take().unwrap().write_all(value.as_bytes()).unwrap();
    assert!(child.wait().unwrap().success());
}

#[tokio::test]
async fn a_private_image_needs_its_users_own_login_even_when_it_is_cached() {
    let (Some(images), Some(registry)) = (Images::new(), Registry::with_password()) else { return };
    let mut cluster = secure_cluster(1, 0).await;
    add_default_agent(&mut cluster, 1).await;
    let (ana, bo) = (issue_token(&cluster, &["ana"]).await, issue_token(&cluster, &["bo"]).await);
    let tagged = registry.push("private:v1", &images.version("classified")).await;
    let names =
        [tagged.to_string(), tagged.with_digest(images.version("classified").digest()).to_string()];
    let run = async |token: &str, image: &str, flags: &[&str]| {
        cli_with_token(&cluster, token, &[&["run", "--image", image], flags].concat()).await
    };

    set_secret(&cluster, &ana, "login", "alice:sesame\n");
    assert_eq!(run(&ana, &names[0], &["--image-login=login"]).await.stdout, "classified\n");
    set_secret(&cluster, &bo, "login", "alice:guess");
    for name in &names {
        for (flags, why) in
            [(&[][..], "needs a login"), (&["--image-login=login"], "was refused for it")]
        {
            let refused = run(&bo, name, flags).await;
            assert_eq!((refused.code, &*refused.stdout), (Some(1), ""));
            assert_contains(&refused.stderr, why);
        }
    }
    assert_contains(run(&bo, &names[0], &["--image-login=none"]).await.stderr, "no secret bo/none");
    if is_root() {
        let script = format!("ls {}", cluster.path("agent-1/images").display());
        assert_contains(
            cli_with_token(&cluster, &bo, &["run", "sh", "-c", &script]).await.stderr,
            "Permission denied",
        );
    }

    // The default secret is never sent to a registry that it does not name.
    set_secret(&cluster, &ana, "docker-config", "alice:sesame");
    assert_contains(run(&ana, &names[0], &[]).await.stderr, "it must be Docker's config.json");
    let config = json!({ "auths": { &registry.address: { "auth": "YWxpY2U6c2VzYW1l" } } });
    set_secret(&cluster, &ana, "docker-config", &format!("\u{feff}{config}\r\n"));
    assert_eq!(
        run(&ana, &names[0], &["--entrypoint=echo", "--", "argument-in-clear"]).await.code,
        Some(0)
    );
    let leaks = "grep -rlaE 'sesame|YWxpY2U6c2VzYW1l' server-1 agent-1 || true";
    assert_eq!(cluster.run_locally(leaks), "");
    assert_eq!(cluster.run_locally("grep -rla argument-in-clear server-1/log || true"), "");
}

#[tokio::test]
async fn a_task_in_an_image_has_its_owners_rights_and_mounts_only_what_the_admin_allows() {
    let (Some(images), true) = (Images::new(), has_prerequisite("root", is_root())) else { return };
    let mut cluster = secure_cluster(1, 0).await;
    let image = images.version("one").write_layout(&cluster.path("layout")).to_string();
    cluster.run_locally("chmod 755 .; mkdir -m 777 open other; echo public >open/note; ln -s ../other open/link; mkdir -m 700 open/closed; touch open/closed/x");
    add_default_agent(&mut cluster, 1).await;
    let usual = cluster.agent_command(2);
    let mut allowing = heddle(usual.get_args().filter(|&flag| flag != "--run-as-agent"));
    allowing.arg("--log-mb=1").arg(format!("--allow-mount={}:ro", cluster.path("open").display()));
    cluster.agents.insert(2, Daemon::start(&mut allowing));
    let ana = issue_token(&cluster, &["ana"]).await;
    let run = async |flags: &[&str], script: &str| {
        cli_with_token(
            &cluster,
            &ana,
            &[&["run", "--image", &image], flags, &["sh", "-c", script]].concat(),
        )
        .await
    };

    let script = "id -un; grep -E '^(CapEff|NoNewPrivs)' /proc/self/status | tr -d '\\t'; touch own /etc/own; \
        [ -s $HEDDLE_CA ] && echo direct >>$LOG_DIRS/stdout";
    let own = run(&["--nodes=n1", "--env=LD_PRELOAD=/x.so"], script).await;
    let mut lines = Vec::from_iter(own.stdout.lines());
    lines.sort();
    assert_eq!(lines, ["CapEff:0000000000000000", "NoNewPrivs:1", "ana", "direct"], "{own:?}");
    assert!(!own.stderr.contains("x.so"), "the helper has had the task's variables: {own:?}");

    let rotating = "yes | head -c 2000000; echo last";
    run(&["--nodes=n2"], rotating).await;
    assert!(cli_with_token(&cluster, &ana, &["logs", "0002"]).await.stdout.ends_with("y\nlast\n"));

    let mount = async |node: &str, source: &str, mode: &str| {
        let flags = [
            format!("--nodes={node}"),
            format!("--mount={}:/data:{mode}", cluster.path(source).display()),
        ];
        run(&[&flags[0], &flags[1]], "cat /data/note").await
    };
    assert_eq!(mount("n2", "open", "ro").await.stdout, "public\n");
    for (node, source, mode, why) in [
        ("n1", "open", "ro", "is not among the paths that may be mounted"),
        ("n2", "open", "rw", "only with :ro"),
        ("n2", "open/link", "ro", "is not among the paths that may be mounted"),
        ("n2", "open/closed/x", "ro", "Permission denied"),
    ] {
        assert_contains(mount(node, source, mode).await.stderr, why);
    }
}
