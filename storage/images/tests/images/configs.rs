//! Manifests and configurations.

use heddle_files::Fault;
use heddle_images::{ErrorKind, ImageConfig};
use proptest::prelude::*;
use serde_json::{Value, json};

use crate::support::*;

async fn config_of(config: Value) -> ImageConfig {
    Node::new().load(&TestImage::with_config(&[], config)).await.unwrap().config
}

#[tokio::test]
async fn the_command_line_is_built_as_docker_builds_it() {
    let config = config_of(json!({
        "Entrypoint": ["python", "-u"], "Cmd": ["main.py"], "Env": ["A=1=2", "PATH=/opt", "B"],
        "WorkingDir": "app", "User": "app:staff", "Labels": null,
    }))
    .await;
    let words = |text: &str| Vec::from_iter(text.split_whitespace().map(String::from));
    let line = |entrypoint: Option<&str>, arguments| {
        config
            .command_line(entrypoint.map(words).as_deref(), &words(arguments))
            .map(|it| it.join(" "))
    };
    assert_eq!(line(None, "").unwrap(), "python -u main.py");
    assert_eq!(line(None, "other.py").unwrap(), "python -u other.py");
    assert_eq!(line(Some("sh"), "").unwrap(), "sh");
    assert_eq!(line(Some(""), "ls /").unwrap(), "ls /");
    assert!(line(Some(""), "").unwrap_err().to_string().contains("has no command"));
    assert_eq!(json!(config.env), json!({ "A": "1=2", "PATH": "/opt" }));
    assert_eq!(config.working_directory.unwrap().to_str(), Some("/app"));
    assert_eq!(config.user.unwrap(), "app:staff");
}

#[tokio::test]
async fn null_and_empty_fields_mean_that_nothing_is_set() {
    let empty =
        json!({ "Entrypoint": [""], "Cmd": null, "Env": null, "WorkingDir": "", "User": "" });
    for config in [config_of(empty).await, config_of(Value::Null).await] {
        assert!(config.env["PATH"].ends_with(":/bin"));
        assert_eq!(config, ImageConfig { env: config.env.clone(), ..ImageConfig::default() });
    }
}

#[tokio::test]
async fn what_cannot_run_is_refused_by_name() {
    let node = Node::new();
    let changed = |pointer: &str, value: Value| {
        let mut image = TestImage::new(&[small_layer("a")]);
        *image.document.pointer_mut(pointer).unwrap() = value;
        image
    };
    let mut ambiguous = TestImage::new(&[]);
    ambiguous.document["manifests"] = json!([]);
    let built_for = |os, architecture| {
        TestImage::with_whole_config(&[], json!({ "os": os, "architecture": architecture }))
    };
    for (image, why) in [
        (changed("/schemaVersion", json!(1)), "schema 1"),
        (changed("/config/mediaType", json!("application/vnd.cncf.helm.config.v1+json")), "helm"),
        (changed("/layers/0/mediaType", json!("application/x.tar+gzip+encrypted")), "encrypted"),
        (changed("/layers/0/digest", json!("sha256:../../index.json")), "is not a digest"),
        (changed("/layers/0/size", json!(10)), "larger than its stated 10 bytes"),
        (changed("/layers/0/size", json!(9999)), "not its stated 9999"),
        (changed("/config/size", json!(1 << 30)), "its configuration: it is over"),
        (ambiguous, "neither"),
        (TestImage::new(&vec![small_layer("a"); 129]), "129 layers"),
        (built_for("windows", "amd64"), "windows/amd64"),
        (built_for("linux", "mips"), "linux/mips"),
    ] {
        assert_fails(node.load(&image).await, ErrorKind::Unusable, why);
    }
}

proptest! {
    #![proptest_config(seeded(100))]

    #[test]
    fn a_manifest_with_any_field_changed_gives_the_same_files_or_is_the_tasks_fault(
        pointer in "/schemaVersion|/mediaType|/(config|layers/0)(/size|/digest|/mediaType)?",
        value in "null|-1|2|18446744073709551615|1e99|\\[\\]|\\{\\}|\"[a-z.:/]{0,9}\"",
    ) {
        let mut image = TestImage::new(&[small_layer("a")]);
        *image.document.pointer_mut(&pointer).unwrap() = value.parse().unwrap();
        let (node, runtime) = (Node::new(), tokio::runtime::Runtime::new().unwrap());
        match runtime.block_on(node.load(&image)) {
            Ok(image) => prop_assert_eq!(contents(&image), ["a=a"]),
            Err(error) => prop_assert_eq!(error.fault(), Fault::Task),
        }
    }
}
