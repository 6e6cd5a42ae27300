//! What users and admins write: names, logins, and the lists of registries.

use heddle_images::{Digest, Login, Mirror, Reference, RegistryPattern, RegistrySettings};
use proptest::prelude::*;

use crate::support::*;

fn parse(text: &str) -> Reference {
    text.parse().unwrap()
}

#[test]
fn names_get_the_defaults_of_docker_run() {
    let digest = Digest::sha256_of(b"");
    for (written, meant) in [
        ("python", "docker.io/library/python:latest"),
        ("python:3.13-slim", "docker.io/library/python:3.13-slim"),
        ("alice/app", "docker.io/alice/app:latest"),
        ("index.docker.io/python", "docker.io/library/python:latest"),
        ("localhost/app", "localhost/app:latest"),
        ("localhost:5000", "docker.io/library/localhost:5000"),
        ("Host.Example:5000/a/b__c/d--e:V_1", "host.example:5000/a/b__c/d--e:V_1"),
        ("Host/app", "host:443/app:latest"),
        ("[::1]:5000/app", "[::1]:5000/app:latest"),
        (&format!("app@{digest}"), &format!("docker.io/library/app@{digest}")),
        (&format!("app:1@{digest}"), &format!("docker.io/library/app:1@{digest}")),
        ("oci:/srv/a@b/app", "oci:/srv/a@b/app"),
        ("oci:/srv/app:example.com/app:1", "oci:/srv/app:example.com/app:1"),
    ] {
        assert_eq!(parse(written).to_string(), meant);
    }
}

#[test]
fn a_bad_name_is_refused_with_the_rule_that_it_breaks() {
    for (written, why) in [
        ("", "a repository has"),
        ("Python", "lower-case"),
        ("OCI/app", "marks a layout"),
        ("Oci:5000/app", "marks a layout"),
        ("a/../b", "a repository has"),
        ("a..b", "a repository has"),
        ("app:", "a tag has"),
        ("app:-1", "a tag has"),
        ("app:a?b", "a tag has"),
        ("app@sha256:abc", "is not a digest"),
        ("https://example.com/app", "scheme"),
        ("user@example.com/app", "is not a host"),
        ("example.com:99999/app", "is not a host"),
        ("oci:images/app:1", "must be absolute"),
        (&"a".repeat(250), "longer than 255"),
    ] {
        let error = written.parse::<Reference>().unwrap_err().to_string();
        assert!(error.contains(why), "{error}");
    }
}

#[test]
fn only_listed_registries_are_allowed() {
    let patterns = ["docker.io/library", "*.corp.example", "lab:5000", "oci:"];
    let allowed = patterns.map(|it| it.parse().unwrap()).into();
    let settings = RegistrySettings { allowed, ..RegistrySettings::default() };
    let is_allowed = |name| settings.check(parse(name).location()).is_ok();
    for name in ["python", "a.corp.example/b", "lab:5000/app", "oci:/srv/app"] {
        assert!(is_allowed(name), "{name}");
    }
    for name in ["library2/a", "acorp.example/b", "a.corp.example.net/b", "lab:5001/app"] {
        assert!(!is_allowed(name), "{name}");
    }
    assert!("https://lab".parse::<RegistryPattern>().is_err());
    for mirror in ["docker.io", "docker.io=cache", "docker.io=https://a:b@cache"] {
        assert!(mirror.parse::<Mirror>().is_err(), "{mirror}");
    }
}

#[test]
fn a_login_is_read_from_a_pair_or_from_dockers_config() {
    let config = r#"{"auths": {
        "https://index.docker.io/v1/": {"auth": "YWxpY2U6YTpi"},
        "lab:5000": {"username": "bob", "password": "c"},
        "helped.example": {}
    }, "credsStore": "desktop"}"#;
    let find = |secret, image| {
        let login = Login::from_secret(secret, &parse(image)).map_err(|it| it.to_string())?;
        Ok::<_, String>(login.map(|it| format!("{} {}", it.username, it.password)))
    };
    assert_eq!(find("carol:x:y\n", "python"), Ok(Some("carol x:y".into())));
    assert_eq!(find(config, "python"), Ok(Some("alice a:b".into())));
    assert_eq!(find(config, "lab:5000/app"), Ok(Some("bob c".into())));
    assert_eq!(find(config, "other.example/app"), Ok(None));
    assert!(find(config, "helped.example/app").unwrap_err().contains("credential helpers"));
    for secret in ["sesame", r#"{"auths": "sesame"}"#] {
        assert!(!find(secret, "python").unwrap_err().contains("sesame"));
    }
    assert!(!format!("{:?}", logged_in("alice", "sesame")).contains("sesame"));
}

proptest! {
    #![proptest_config(seeded(1000))]

    #[test]
    fn a_name_that_parses_is_displayed_in_a_form_that_means_the_same(
        text in "(oci:/|localhost|\\[::1\\]|docker.io/)?[ab1A/:._@é-]{0,7}(@sha256:[0-9a-f]{64})?",
    ) {
        match text.parse::<Reference>() {
            Ok(image) => {
                prop_assert_eq!(parse(&image.to_string()), image.clone());
                let pinned = image.with_digest(Digest::sha256_of(b""));
                prop_assert_eq!(parse(&pinned.to_string()), pinned);
            }
            Err(error) => prop_assert!(error.to_string().contains("is not the name of an image")),
        }
    }

    #[test]
    fn any_password_survives_a_secret(user in "[a-z]{1,8}", password in "[ -~]{1,20}") {
        let entry = serde_json::json!({ "username": user, "password": password });
        let config = serde_json::json!({ "auths": { "docker.io": entry } }).to_string();
        let expected = Ok(Some(Login { username: user.clone(), password: password.clone() }));
        for secret in [config, format!("{user}:{password}\n")] {
            prop_assert_eq!(&Login::from_secret(&secret, &parse("app")), &expected);
        }
    }
}
