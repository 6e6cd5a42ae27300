//! A Yarnfile's fields, as they are written.

use std::collections::BTreeMap;

use heddle_api::{Base64, RestartPolicy, ServiceState, Visibility, quoted, words};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::yarnfile::Warnings;
use crate::yarnfile::lenient::{Flag, Number, Text};

/// The fields that a GET response adds. They cause no warning, so that a response can be sent back
/// as a spec.
const READ_ONLY: [&str; 6] =
    ["id", "state", "containers", "launch_time", "number_of_running_containers", "diagnostics"];

pub type Map = BTreeMap<String, Text>;
type UnknownFields = BTreeMap<String, Value>;

/// A service's spec, in YARN's JSON. A field that has no effect here is taken with a warning.
#[derive(Deserialize, JsonSchema)]
#[schemars(rename = "Yarnfile", example = example())]
pub struct Document(#[schemars(with = "Service")] pub Value);

fn example() -> Value {
    json!({ "name": "shop", "version": "1", "components": [{
        "name": "web",
        "number_of_containers": 2,
        "launch_command": "python3 -m http.server $HEDDLE_PORT_HTTP",
        "ports": ["http"],
        "resource": { "cpus": 1, "memory": "64" },
    }]})
}

macro_rules! fields {
    ($($name:ident { $($(#[$attribute:meta])* $field:ident: $type:ty,)+ })+) => {$(
        #[derive(Clone, Default, Serialize, Deserialize, JsonSchema)]
        #[serde(default, expecting = "an object")]
        #[schemars(inline)]
        pub struct $name {
            $($(#[$attribute])* pub $field: $type,)+
            #[serde(flatten, skip_serializing)]
            #[schemars(skip)]
            pub rest: UnknownFields,
        }
    )+};
}

fields! {
    Service {
        name: Option<Text>,
        version: Option<Text>,
        description: Option<Text>,
        queue: Option<Text>,
        lifetime: Option<Number>,
        state: Option<ServiceState>,
        dependencies: Vec<Text>,
        quicklinks: Map,
        artifact: Option<Artifact>,
        resource: Option<Resource>,
        configuration: Configuration,
        components: Vec<Component>,
        // The remaining fields are Heddle's extensions.
        #[serde(skip_serializing_if = "Vec::is_empty")]
        view_acl: Vec<String>,
        #[serde(skip_serializing_if = "Vec::is_empty")]
        modify_acl: Vec<String>,
    }
    Component {
        name: Option<Text>,
        number_of_containers: Option<Number>,
        launch_command: Option<Text>,
        restart_policy: Option<RestartPolicy>,
        dependencies: Vec<Text>,
        quicklinks: Vec<Text>,
        decommissioned_instances: Vec<Text>,
        artifact: Option<Artifact>,
        resource: Option<Resource>,
        configuration: Configuration,
        readiness_check: Option<ReadinessCheck>,
        placement_policy: Option<PlacementPolicy>,
        run_privileged_container: Flag,
        // The remaining fields are Heddle's extensions.
        ports: Option<Ports>,
        on_every_node: Option<Flag>,
        exclusive: Option<Flag>,
        #[serde(skip_serializing_if = "Vec::is_empty")]
        volumes: Vec<Volume>,
        liveness_check: Option<ReadinessCheck>,
        #[serde(skip_serializing_if = "Vec::is_empty")]
        secrets: Vec<heddle_api::SecretUse>,
        #[serde(skip_serializing_if = "Option::is_none")]
        image_login: Option<heddle_api::SecretReference>,
        #[serde(skip_serializing_if = "Vec::is_empty")]
        mounts: Vec<heddle_api::Mount>,
    }
    Volume {
        name: Option<Text>,
        size_mb: Option<Number>,
        /// Where the volume is in the component's image.
        #[serde(skip_serializing_if = "Option::is_none")]
        mount_path: Option<Text>,
    }
    Artifact {
        id: Option<Text>,
        uri: Option<Text>,
        r#type: Option<ArtifactKind>,
        /// The content of the file that `id` names, if it is sent with the spec.
        content: Option<Base64>,
    }
    Resource {
        cpus: Option<Number>,
        memory: Option<Text>,
        profile: Option<Text>,
        additional: BTreeMap<String, Amount>,
    }
    Amount {
        value: Option<Number>,
        unit: Option<Text>,
    }
    Configuration {
        properties: Map,
        env: Map,
        files: Vec<File>,
    }
    File {
        r#type: Option<FileKind>,
        dest_file: Option<Text>,
        src_file: Option<Text>,
        content: Option<Base64>,
        visibility: Option<Visibility>,
        #[serde(alias = "props")]
        properties: Map,
    }
    ReadinessCheck {
        r#type: Option<CheckKind>,
        #[serde(alias = "props")]
        properties: Map,
    }
    PlacementPolicy {
        constraints: Vec<Constraint>,
    }
    Constraint {
        name: Option<Text>,
        r#type: Option<ConstraintKind>,
        scope: Option<ConstraintScope>,
        target_tags: Vec<Text>,
        min_cardinality: Option<Number>,
        max_cardinality: Option<Number>,
        node_attributes: BTreeMap<String, Vec<Text>>,
        node_partitions: Vec<Text>,
    }
}

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
#[serde(untagged, expecting = "it must be a list of names, or names with numbers")]
pub enum Ports {
    Names(Vec<Text>),
    /// 0 leaves the number to the node.
    Numbers(BTreeMap<String, Number>),
}

words! {
    ArtifactKind, "a type of artifact" {
        Docker = "DOCKER",
        Tarball = "TARBALL",
        Service = "SERVICE",
    }
}

words! {
    FileKind, "a type of file" {
        Xml = "XML",
        HadoopXml = "HADOOP_XML",
        Properties = "PROPERTIES",
        Json = "JSON",
        Yaml = "YAML",
        Template = "TEMPLATE",
        Static = "STATIC",
        Archive = "ARCHIVE",
    }
}

words! {
    CheckKind, "a type of check" {
        Default = "DEFAULT",
        Http = "HTTP",
        Port = "PORT",
    }
}

words! {
    ConstraintKind, "a type of constraint" {
        Affinity = "AFFINITY",
        AntiAffinity = "ANTI_AFFINITY",
        Cardinality = "AFFINITY_WITH_CARDINALITY",
    }
}

words! {
    ConstraintScope, "a scope" {
        Node = "NODE",
        Rack = "RACK",
    }
}

impl Service {
    pub fn warn_of_unused_fields(&self, warnings: &mut Warnings) {
        warnings.add_unused_fields("", &self.rest);
        warnings.add_unused_nested_fields("", &self.artifact, &self.resource, &self.configuration);
        for (index, component) in self.components.iter().enumerate() {
            let path = format!("components[{index}].");
            warnings.add_unused_fields(&path, &component.rest);
            warnings.add_unused_nested_fields(
                &path,
                &component.artifact,
                &component.resource,
                &component.configuration,
            );
            for (field, check) in [
                ("readiness_check", &component.readiness_check),
                ("liveness_check", &component.liveness_check),
            ] {
                check.iter().for_each(|it| {
                    warnings.add_unused_fields(&format!("{path}{field}."), &it.rest)
                });
            }
            for (index, volume) in component.volumes.iter().enumerate() {
                warnings.add_unused_fields(&format!("{path}volumes[{index}]."), &volume.rest);
            }
            let path = format!("{path}placement_policy.");
            component
                .placement_policy
                .iter()
                .for_each(|it| warnings.add_unused_fields(&path, &it.rest));
            for (index, it) in
                component.placement_policy.iter().flat_map(|it| &it.constraints).enumerate()
            {
                warnings.add_unused_fields(&format!("{path}constraints[{index}]."), &it.rest);
            }
        }
    }
}

impl Warnings {
    fn add_unused_nested_fields(
        &mut self,
        path: &str,
        artifact: &Option<Artifact>,
        resource: &Option<Resource>,
        configuration: &Configuration,
    ) {
        artifact
            .iter()
            .for_each(|it| self.add_unused_fields(&format!("{path}artifact."), &it.rest));
        resource
            .iter()
            .for_each(|it| self.add_unused_fields(&format!("{path}resource."), &it.rest));
        for (name, amount) in resource.iter().flat_map(|it| &it.additional) {
            self.add_unused_fields(&format!("{path}resource.additional.{name}."), &amount.rest);
        }
        self.add_unused_fields(&format!("{path}configuration."), &configuration.rest);
        for (index, file) in configuration.files.iter().enumerate() {
            self.add_unused_fields(&format!("{path}configuration.files[{index}]."), &file.rest);
        }
    }

    fn add_unused_fields(&mut self, path: &str, rest: &UnknownFields) {
        let has_content = |value: &Value| value.as_object().is_none_or(|it| !it.is_empty());
        for (field, _) in rest
            .iter()
            .filter(|(field, it)| has_content(it) && !READ_ONLY.contains(&field.as_str()))
        {
            self.add(format!("the field {} has no effect", quoted(&format!("{path}{field}"))));
        }
    }
}
