//! The files in a component's working folder: its artifact in `lib`, its configuration in `conf`,
//! and other files in `resources`.

use std::collections::BTreeSet;

use heddle_api::limits::FILES_MAX;
use heddle_api::{
    Base64, ConfigFile, ConfigFormat, ImageReference, Invalid, LocalFile, Mount, UserName, quoted,
    within,
};
use serde_json::Value;

use crate::yarnfile::document::{Artifact, ArtifactKind, File, FileKind};
use crate::yarnfile::{ErrorPath, missing_field};

/// What a component's artifact comes to.
pub enum Software {
    Tarball(LocalFile),
    Image(ImageReference),
}

#[derive(Default)]
pub struct ComponentFiles {
    /// The files that the node fetches.
    pub fetched: Vec<LocalFile>,
    /// The configuration files that the node generates.
    pub generated: Vec<ConfigFile>,
    /// Shows each file with an absolute `dest_file` at that path in the image.
    pub mounts: Vec<Mount>,
}

pub fn artifact(artifact: &Artifact) -> Result<Software, Invalid> {
    let id = artifact.id.as_deref().ok_or_else(missing_field).at("id")?;
    match artifact.r#type {
        Some(ArtifactKind::Docker) | None => id.trim().parse().map(Software::Image),
        Some(ArtifactKind::Tarball | ArtifactKind::Service) => {
            local_file("lib".into(), id, &artifact.content, true).map(Software::Tarball)
        }
    }
    .at("id")
}

pub fn configuration(files: &[File], has_image: bool) -> Result<ComponentFiles, Invalid> {
    within("their number", files.len(), 0..=FILES_MAX - 1).at("files")?;
    let (mut all, mut names) = (ComponentFiles::default(), BTreeSet::new());
    for (index, file) in files.iter().enumerate() {
        let mut add = || {
            let (name, target) = destination(file, has_image, &mut names).at("dest_file")?;
            let (fetched, generated) = convert_file(file, name)?;
            let source =
                generated.iter().map(|it| &it.name).chain(fetched.iter().map(|it| &it.name));
            for (source, target) in source.zip(target) {
                all.mounts.push(format!("{source}:{target}:ro").parse().at("dest_file")?);
            }
            all.fetched.extend(fetched);
            all.generated.extend(generated);
            Ok(())
        };
        add().under(format!("files[{index}]"))?;
    }
    Ok(all)
}

fn convert_file(
    file: &File,
    name: &str,
) -> Result<(Option<LocalFile>, Option<ConfigFile>), Invalid> {
    let kind = file.r#type.ok_or_else(missing_field).at("type")?;
    let source = file.src_file.as_deref().map(str::trim).filter(|it| !it.is_empty());

    let fetch = |name: String, source, archive| {
        let fetched = local_file(name, source, &file.content, archive).at("src_file")?;
        Ok::<_, Invalid>(LocalFile { visibility: file.visibility, ..fetched })
    };
    let format = match kind {
        FileKind::Static | FileKind::Archive => {
            let source = source.ok_or_else(missing_field).at("src_file")?;
            return Ok((
                Some(fetch(format!("resources/{name}"), source, kind == FileKind::Archive)?),
                None,
            ));
        }
        FileKind::Template if source.is_none() && !file.properties.contains_key("content") => {
            return Err(Invalid("a TEMPLATE needs it, or a property called content".into()))
                .at("src_file");
        }
        FileKind::Properties | FileKind::Json | FileKind::Yaml if source.is_some() => {
            return Err(Invalid(format!("{kind} is written from properties alone. Use TEMPLATE")))
                .at("src_file");
        }
        FileKind::Template => ConfigFormat::Template,
        FileKind::Xml | FileKind::HadoopXml => ConfigFormat::Xml,
        FileKind::Properties => ConfigFormat::Properties,
        FileKind::Json => ConfigFormat::Json,
        FileKind::Yaml => ConfigFormat::Yaml,
    };
    let source =
        source.map(|source| fetch(format!(".templates/{name}"), source, false)).transpose()?;
    let config = ConfigFile {
        name: format!("conf/{name}"),
        format,
        source: source.as_ref().map(|it| it.name.clone()),
        properties: file
            .properties
            .iter()
            .map(|(key, value)| (key.clone(), value.0.clone()))
            .collect(),
    };
    Ok((source, Some(config)))
}

/// Returns the file's name in the component's folder, and its path in the image if it has one.
fn destination<'a>(
    file: &'a File,
    has_image: bool,
    taken: &mut BTreeSet<String>,
) -> Result<(&'a str, Option<&'a str>), Invalid> {
    let path = file.dest_file.as_deref().ok_or_else(missing_field)?.trim();
    let (name, target) = match path.rsplit_once('/') {
        None => (path, None),
        Some((_, name)) if has_image && path.starts_with('/') => (name, Some(path)),
        Some(_) => {
            return Err(Invalid(format!(
                "{} must be a bare name, or in a DOCKER artifact an absolute path",
                quoted(path)
            )));
        }
    };
    let content = Some(Default::default());
    LocalFile { name: format!(".templates/{name}"), content, ..LocalFile::default() }.validate()?;
    Invalid::unless(taken.insert(name.into()), || {
        format!("two files are called {}", quoted(name))
    })?;
    Ok((name, target))
}

/// Describes a file for the node to fetch. A path that [`qualify_paths`] has left is on every node.
fn local_file(
    name: String,
    source: &str,
    content: &Option<Base64>,
    archive: bool,
) -> Result<LocalFile, Invalid> {
    let url = match source.trim() {
        _ if content.is_some() => None,
        path if is_relative(path) => {
            return Err(Invalid(format!(
                "{} is a relative path, which only the heddle command can send along",
                quoted(path)
            )));
        }
        path if path.starts_with('/') => Some(format!("file:{}", escape(path))),
        url => Some(url.into()),
    };
    // YARN makes every file executable.
    let file = LocalFile {
        name,
        url,
        content: content.clone(),
        archive,
        executable: !archive,
        ..LocalFile::default()
    };
    file.validate().map(|()| file)
}

fn escape(path: &str) -> String {
    path.replace('%', "%25").replace('#', "%23").replace('?', "%3F").replace(' ', "%20")
}

fn is_relative(source: &str) -> bool {
    !source.is_empty() && !source.starts_with('/') && !source.contains(":/")
}

/// Embeds the files that `document` names by relative paths, so that no node needs to have them.
pub fn embed_local_files(
    document: &mut Value,
    read: &dyn Fn(&str) -> Result<Vec<u8>, Invalid>,
) -> Result<(), Invalid> {
    visit_sources(document, &|file, field| {
        if let Some(path) = unsent_source(file, field).filter(|it| is_relative(it)) {
            file["content"] = Base64(read(path).at(field)?).to_string().into();
        }
        Ok(())
    })
}

/// Replaces the paths in `document` with URLs on `file_system`, such as `hdfs://warehouse`. As in
/// YARN, a relative path starts from the owner's home folder.
pub fn qualify_paths(document: &mut Value, file_system: &str, owner: &UserName) {
    let qualify = |file: &mut Value, field: &str| {
        let path = match unsent_source(file, field) {
            Some(path) if path.starts_with('/') => escape(path),
            Some(path) if is_relative(path) => escape(&format!("/user/{owner}/{path}")),
            _ => return Ok(()),
        };
        file[field] = format!("{file_system}{path}").into();
        Ok(())
    };
    visit_sources(document, &qualify).expect("qualifying a path cannot fail");
}

/// Returns the source that `field` names, unless the file's content has been sent along.
fn unsent_source<'a>(file: &'a Value, field: &str) -> Option<&'a str> {
    file[field].as_str().map(str::trim).filter(|_| file["content"].is_null())
}

type SourceVisitor<'a> = &'a dyn Fn(&mut Value, &str) -> Result<(), Invalid>;

/// Calls `visit` with each tarball and file, and with the name of the field that has its source.
fn visit_sources(document: &mut Value, visit: SourceVisitor<'_>) -> Result<(), Invalid> {
    let is_tarball =
        |it: &&mut Value| it["type"].as_str().is_some_and(|it| it.eq_ignore_ascii_case("TARBALL"));
    document
        .get_mut("artifact")
        .filter(is_tarball)
        .map(|it| visit(it, "id"))
        .transpose()
        .under("artifact")?;
    for (index, file) in array_items(document, "/configuration/files") {
        visit(file, "src_file").under(format!("configuration.files[{index}]"))?;
    }
    array_items(document, "/components")
        .try_for_each(|(index, it)| visit_sources(it, visit).under(format!("components[{index}]")))
}

fn array_items<'a>(
    parent: &'a mut Value,
    path: &str,
) -> impl Iterator<Item = (usize, &'a mut Value)> {
    parent.pointer_mut(path).and_then(Value::as_array_mut).into_iter().flatten().enumerate()
}
