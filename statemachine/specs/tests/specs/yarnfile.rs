//! Tests of valid and invalid Yarnfiles.

use heddle_api::{Ability, Invalid, Probe};
use heddle_specs::yarnfile::{embed_local_files, json, parse, qualify_paths};
use heddle_statemachine::ServiceSpec;
use serde_json::{Value, json};

fn valid_yarnfile() -> Value {
    json!({
        "name": "shop", "version": "7", "lifetime": 900,
        "resource": { "cpus": 2, "memory": "256" },
        "configuration": {
            "properties": { "yarn.service.container-failure.retry.max": "2" },
            "env": { "LEVEL": "3", "MODE": "slow" },
            "files": [{ "type": "PROPERTIES", "dest_file": "a", "properties": { "on": "true" } }],
        },
        "components": [
            {
                "name": "web", "number_of_containers": 3, "dependencies": ["db"],
                "launch_command": "./web ${DB-0_HOST}", "restart_policy": "ON_FAILURE",
                "artifact": { "type": "TARBALL", "id": "/apps/web 1.tgz" },
                "configuration": { "env": { "MODE": "fast" } },
                "placement_policy": { "constraints": [{ "type": "ANTI_AFFINITY", "scope": "NODE", "target_tags": ["web"] }] },
            },
            {
                "name": "db", "number_of_containers": 1, "launch_command": "./db", "ports": { "sql": 7100 },
                "readiness_check": { "type": "PORT", "properties": { "port": "sql", "timeout": "50" } },
            },
        ],
    })
}

fn read(document: Value) -> Result<ServiceSpec, String> {
    parse(document, &|_| None).map(|file| (*file.spec).clone()).map_err(|Invalid(why)| why)
}

/// Returns the `valid_yarnfile` Yarnfile with the field at each JSON pointer set to the given value.
fn yarnfile_with(changes: &[(&str, Value)]) -> Value {
    let mut document = valid_yarnfile();
    for (pointer, value) in changes {
        let (parent, field) = pointer.rsplit_once('/').unwrap();
        document.pointer_mut(parent).unwrap()[field] = value.clone();
    }
    document
}

#[test]
fn components_get_the_services_defaults_and_follow_their_dependencies() {
    let spec = read(valid_yarnfile()).unwrap();
    let [db, web] = &spec.components[..] else { panic!("{spec:?}") };
    assert_eq!(
        (db.name.as_str(), spec.lifetime_ms, &spec.warnings[..]),
        ("db", Some(900_000), &[][..])
    );
    assert_eq!(db.recipe.readiness.probe, Probe::Connect { port: "7100".into() });
    assert_eq!((web.recipe.resources.vcores, web.tolerance.retries), (2, Some(2)));
    assert_eq!((&*web.recipe.env["LEVEL"], &*web.recipe.env["MODE"]), ("3", "fast"));
    assert_eq!(web.recipe.configs[0].name, "conf/a");
    assert_eq!(web.recipe.launch.files[0].url.as_deref(), Some("file:/apps/web%201.tgz"));
    assert_eq!(web.recipe.mentions.first().unwrap().instance.to_string(), "db-0");
}

#[test]
fn paths_move_to_the_default_file_system_and_only_then_need_an_ability() {
    let plain = read(valid_yarnfile()).unwrap();
    assert!(plain.components.iter().all(|it| it.recipe.selector.abilities.is_empty()));

    let mut document = valid_yarnfile();
    document["configuration"]["files"] = json!([
        { "type": "STATIC", "dest_file": "a", "src_file": "conf/a" },
        { "type": "STATIC", "dest_file": "b", "src_file": "b", "content": "AA==" },
        { "type": "STATIC", "dest_file": "c", "src_file": "file:///c" },
    ]);
    qualify_paths(&mut document, "hdfs://pair", &"ann".parse().unwrap());
    let spec = read(document).unwrap();
    let web = &spec.components[1].recipe;
    let urls = Vec::from_iter(web.launch.files.iter().filter_map(|file| file.url.as_deref()));
    assert_eq!(urls, ["hdfs://pair/user/ann/conf/a", "file:///c", "hdfs://pair/apps/web%201.tgz"]);
    assert_eq!(web.selector.abilities, [Ability::hadoop_files()].into());
}

#[test]
fn a_spec_as_people_really_save_it_reads_like_a_clean_one() {
    let sloppy = yarnfile_with(&[
        ("/version", json!(7)),
        ("/lifetime", json!(" 900")),
        ("/queue", Value::Null),
        ("/kerberos_principal", json!({})),
        ("/id", json!("application_1_0001")),
        ("/resource", json!({ "cpus": "2", "memory": 256 })),
        ("/configuration/env/LEVEL", json!(3)),
        ("/configuration/properties/yarn.service.container-failure.retry.max", json!(2)),
        (
            "/configuration/files",
            json!([{ "type": "properties", "dest_file": "a", "props": { "on": true } }]),
        ),
        ("/components/0/number_of_containers", json!("3")),
        ("/components/0/restart_policy", json!("On_Failure")),
        ("/components/0/run_privileged_container", json!("False")),
        ("/components/0/artifact/type", json!("tarball")),
        ("/components/0/placement_policy/constraints/0/scope", json!("node")),
        ("/components/1/ports/sql", json!("7100")),
        (
            "/components/1/readiness_check",
            json!({ "type": "port", "properties": { "port": "sql", "timeout": 50 } }),
        ),
    ]);
    let text = format!("{sloppy:#}\n\n").replace('\n', "\r\n");
    assert_eq!(read(json(&text).unwrap()), read(valid_yarnfile()));
}

#[test]
fn a_refusal_begins_with_the_path_of_the_field() {
    let file = |file| json!([{ "type": "JSON", "dest_file": "ok" }, file]);
    let check = |url| json!({ "type": "HTTP", "properties": { "url": url } });
    for (pointer, value, expected) in [
        ("/name", json!("My_Shop"), "name: \"My_Shop\" must be lower-case"),
        ("/version", Value::Null, "version: it is missing"),
        ("/state", json!("asleep"), "state: \"asleep\" is not a service state"),
        ("/components", json!([]), "components: their number must be from 1"),
        ("/components", json!([[]]), "components[0]: invalid type: sequence, expected an object"),
        ("/resource", Value::Null, "components[1].resource: it is missing"),
        (
            "/resource/memory",
            json!("1g"),
            "resource.memory: \"1g\" is not a whole number of megabytes",
        ),
        ("/resource/profile", json!("large"), "resource.profile: there are no profiles"),
        (
            "/artifact",
            json!({ "id": "Cent OS" }),
            "artifact.id: \"Cent OS\" is not the name of an image",
        ),
        (
            "/configuration/properties/heddle.lease-ms",
            json!(5),
            "configuration.properties.heddle.lease-ms: it must be from 3000",
        ),
        ("/configuration/env/A=B", json!(""), "components[1].configuration.env: \"A=B\" is not"),
        (
            "/configuration/files",
            file(json!({ "type": "JSON", "dest_file": "/etc/x" })),
            "components[1].configuration.files[1].dest_file: \"/etc/x\" must be a bare name",
        ),
        (
            "/configuration/files",
            file(json!({ "type": "JSON", "dest_file": ".." })),
            "configuration.files[1].dest_file: its name must be",
        ),
        (
            "/configuration/files",
            file(json!({ "type": "STATIC", "dest_file": "x", "src_file": "ftp://a/b" })),
            "configuration.files[1].src_file: \"ftp://a/b\" is not a file:",
        ),
        (
            "/components/0/number_of_containers",
            json!(10_000),
            "components: their instances must be from 0 to 10000, not 10001",
        ),
        (
            "/components/0/dependencies",
            json!(vec!["db"; 300]),
            "components[0].dependencies: their number must be",
        ),
        (
            "/components/0/placement_policy/constraints/0/node_attributes",
            json!({ "os": Vec::from_iter((0..20).map(|it| format!("{it:250}"))) }),
            "components[0].placement_policy.constraints: the bytes of",
        ),
        ("/components/0/name", json!("db"), "components[1].name: two components are called db"),
        (
            "/components/0/number_of_containers",
            json!(-1),
            "components[0].number_of_containers: it must be from 0",
        ),
        (
            "/components/0/number_of_containers",
            json!("two"),
            "components[0].number_of_containers: \"two\" is not",
        ),
        ("/components/0/launch_command", json!(" "), "components[0].launch_command: it is missing"),
        (
            "/components/0/artifact/type",
            json!("docker"),
            "components[0].artifact.id: \"/apps/web 1.tgz\" is not the name of an image",
        ),
        (
            "/components/0/artifact",
            json!({ "type": "SERVICE", "id": "gone" }),
            "components[0].artifact.id: its owner has no service gone",
        ),
        (
            "/components/0/dependencies",
            json!(["cache"]),
            "components[0].dependencies: there is no component cache",
        ),
        (
            "/components/1/dependencies",
            json!(["web"]),
            "components[0].dependencies: there is a cycle among web, db",
        ),
        (
            "/components/0/placement_policy/constraints/0/target_tags",
            json!(["x"]),
            "components[0].placement_policy.constraints[0].target_tags: there is no",
        ),
        (
            "/components/1/readiness_check/properties/port",
            json!("http"),
            "components[1].readiness_check.properties.port: \"http\" is neither",
        ),
        (
            "/components/1/readiness_check",
            check("http://${HOST}/"),
            "components[1].readiness_check.properties.url: \"HOST\" is neither",
        ),
        (
            "/components/1/readiness_check",
            check("localhost"),
            "components[1].readiness_check.properties.url: \"localhost\" is not a URL",
        ),
        ("/components/1/ports", json!([80]), "components[1].ports: 80 is a number"),
        (
            "/components/1/volumes",
            json!([{ "name": "wal", "size_mb": 9 }, { "name": "data" }]),
            "components[1].volumes: data needs a size_mb",
        ),
    ] {
        let refusal = read(yarnfile_with(&[(pointer, value)])).unwrap_err();
        assert!(refusal.starts_with(expected), "{pointer}: {refusal}");
    }
}

#[test]
fn fields_with_no_effect_are_accepted_with_a_warning() {
    let spec = read(yarnfile_with(&[
        ("/kerberos_principal", json!({ "keytab": "x" })),
        ("/components/1/launch_command", json!("./db ${WEB-0_HOST}")),
        ("/components/0/readyness_check", json!({ "type": "PORT" })),
        ("/configuration/properties/yarn.service.am-resource.memory", json!(1024)),
    ]));
    let expected = [
        "the field \"kerberos_principal\" has no effect",
        "the field \"components[0].readyness_check\" has no effect",
        "the property \"yarn.service.am-resource.memory\" has no effect",
        "the variable \"WEB-0_HOST\" is not filled in for db, which web waits for",
    ];
    assert_eq!(spec.unwrap().warnings, expected);
}

#[test]
fn a_saved_service_takes_the_place_of_the_component_that_names_it() {
    let shop = parse(valid_yarnfile(), &|_| None).unwrap().spec;
    let mall = json!({ "name": "mall", "version": "1", "resource": { "memory": 64 }, "components": [
        { "name": "door", "number_of_containers": 1, "launch_command": "x", "dependencies": ["inner"] },
        { "name": "inner", "artifact": { "type": "SERVICE", "id": "shop" }, "dependencies": ["power"] },
        { "name": "power", "number_of_containers": 1, "launch_command": "x" },
    ]});
    let mall = parse(mall, &|name| (name.as_str() == "shop").then(|| shop.clone())).unwrap().spec;
    let names =
        Vec::from_iter(mall.components.iter().map(|it| (it.name.as_str(), it.dependencies.len())));
    assert_eq!(names, [("power", 0), ("db", 1), ("web", 2), ("door", 3)]);
    assert_eq!(mall.components[2].recipe, shop.components[1].recipe);
}

#[test]
fn files_with_relative_paths_are_embedded() {
    let mut document = yarnfile_with(&[("/components/0/artifact/id", json!("web.tgz"))]);
    assert!(read(document.clone()).unwrap_err().contains("relative path"));
    let missing = embed_local_files(&mut document, &|_| Err(Invalid("it is gone".into())));
    assert_eq!(missing.unwrap_err().0, "components[0].artifact.id: it is gone");
    embed_local_files(&mut document, &|path| Ok(path.into())).unwrap();
    let file = read(document).unwrap().components[1].recipe.launch.files[0].clone();
    assert_eq!((file.url, file.content.unwrap().0), (None, b"web.tgz".into()));
}

#[test]
fn a_docker_artifact_is_an_image_and_what_needs_one_is_refused_without() {
    let image = ("/components/0/artifact", json!({ "id": "nginx" }));
    let volume = ("/components/0/volumes", json!([{ "name": "data", "mount_path": "/srv" }]));
    let file = (
        "/components/0/configuration/files",
        json!([{ "type": "STATIC", "dest_file": "/etc/x", "src_file": "/x" }]),
    );
    let spec = read(yarnfile_with(&[image.clone(), volume.clone(), file])).unwrap();
    let recipe = &spec.components[1].recipe;
    assert_eq!(recipe.launch.image, "docker.io/library/nginx:latest".parse().ok());
    let mounts = Vec::from_iter(recipe.launch.mounts.iter().map(ToString::to_string));
    assert_eq!(mounts, ["resources/x:/etc/x:ro", "${HEDDLE_VOLUME_DATA}:/srv"]);
    assert!(recipe.selector.abilities.contains(&Ability::images()));

    let privileged = ("/components/0/run_privileged_container", json!(true));
    for (changes, error) in [
        (
            vec![image, privileged],
            "components[0].run_privileged_container: Heddle runs no privileged containers",
        ),
        (vec![volume], "components[0].volumes[0].mount_path: it needs a DOCKER artifact"),
        (vec![("/components/0/mounts", json!(["/a:/b"]))], "components[0].mounts needs an image"),
    ] {
        assert_eq!(read(yarnfile_with(&changes)).unwrap_err(), error);
    }
}

#[test]
fn any_arguments_reach_an_entry_point_whichever_way_they_are_separated() {
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..300 {
        let (mut arguments, mut line) = (Vec::new(), String::new());
        for _ in 0..random.usize(1..5) {
            let word = String::from_iter(
                (0..random.usize(..4))
                    .map(|_| random.choice(['a', 'é', '$', '\'', ',', ' ']).unwrap()),
            );
            let quote = if word.is_empty() || word.contains([',', ' ']) || random.bool() {
                "\""
            } else {
                ""
            };
            line +=
                &format!("{quote}{word}{quote}{}", random.choice([",", " ", ", ", "\n"]).unwrap());
            arguments.push(word);
        }
        let spec = read(yarnfile_with(&[
            ("/components/0/artifact", json!({ "id": "nginx" })),
            ("/components/0/launch_command", json!(line)),
            (
                "/configuration/env/YARN_CONTAINER_RUNTIME_DOCKER_RUN_OVERRIDE_DISABLE",
                json!("true"),
            ),
        ]));
        assert_eq!(spec.unwrap().components[1].recipe.launch.command, arguments, "{line}");
    }
}
