//! Creates system services from the files in a folder, which the leader reads regularly.
//!
//! A file only creates its service. From then on the cluster has the spec, and changing or deleting
//! the file has no effect.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use heddle_api::{Invalid, ServiceId, UserName, quoted};
use heddle_host::SharedHost;
use heddle_raft::{Error, Replica};
use heddle_specs::yarnfile::Yarnfile;
use heddle_statemachine::{Caller, Command, ServiceCommand, ServiceOrigin};
use serde_json::Value;

use super::service_folder::{FolderEntry, ServiceFolder};
use crate::Server;
use crate::services::qualify_paths;

const RETRY_PAUSE: Duration = Duration::from_millis(100);
const LOCAL_SCAN_INTERVAL: Duration = Duration::from_secs(2);
/// For a folder in HDFS or S3, which may also come up later than the servers do.
const REMOTE_SCAN_INTERVAL: Duration = Duration::from_secs(10);
/// The list of bad files is part of the replicated state, so it needs a limit.
const BAD_FILES_MAX: usize = 1000;

struct SystemServiceFolder {
    path: PathBuf,
    server: Server,
}

/// A file that is valid JSON, and whose owner may own a system service.
pub struct SystemServiceFile {
    path: PathBuf,
    pub owner: UserName,
    groups: Vec<String>,
    pub document: Value,
}

type FileErrors = BTreeMap<PathBuf, anyhow::Error>;

/// Each file's document, or why the file could not be read.
type FolderContents = BTreeMap<PathBuf, Result<Value, String>>;

pub(super) async fn install(server: &Server) -> Infallible {
    let Some(path) = server.settings.system_services.clone() else {
        return std::future::pending().await;
    };
    let is_remote = ServiceFolder::new(server, path.clone()).is_remote();
    let interval = if is_remote { REMOTE_SCAN_INTERVAL } else { LOCAL_SCAN_INTERVAL };
    let (folder, mut handled) =
        (Arc::new(SystemServiceFolder { path, server: server.clone() }), None);
    loop {
        // A scan fails only while there is no quorum.
        let scan = folder.scan(&server.host, &server.replica, &mut handled).await;
        tokio::time::sleep(if scan.is_ok() { interval } else { RETRY_PAUSE }).await;
    }
}

impl Server {
    /// Reads the file in the folder of system services whose path ends with `name`.
    pub async fn read_system_service_file(&self, name: &str) -> Result<SystemServiceFile, Invalid> {
        let no_folder = || Invalid("the leader has no --system-services folder to look in".into());
        let path = self.settings.system_services.clone().ok_or_else(no_folder)?;
        let (folder, this) = (
            ServiceFolder::new(self, path.clone()),
            SystemServiceFolder { path: path.clone(), server: self.clone() },
        );
        let (files, failures) = self.host.unblock(move || this.read(&folder)).await;
        let is_named = |file: &Path| !name.is_empty() && file.ends_with(name);
        if let Some((file, error)) =
            failures.iter().find(|(file, _)| is_named(file) || **file == path)
        {
            return Err(Invalid(format!("{}: {error:#}", file.display())));
        }
        let mut named = files.into_iter().filter(|file| is_named(&file.path));
        match (named.next(), named.next()) {
            (Some(file), None) => Ok(file),
            (None, _) => Err(Invalid(format!("{} has no file {}", path.display(), quoted(name)))),
            (Some(first), Some(second)) => Err(Invalid(format!(
                "{} may be {} or {}",
                quoted(name),
                first.path.display(),
                second.path.display()
            ))),
        }
    }
}

impl SystemServiceFolder {
    /// Installs the folder's files and reports the bad ones, unless the folder is as it was when
    /// `handled` was last set.
    async fn scan(
        self: &Arc<Self>,
        host: &SharedHost,
        replica: &Replica,
        handled: &mut Option<FolderContents>,
    ) -> Result<(), Error> {
        let (this, folder) = (self.clone(), ServiceFolder::new(&self.server, self.path.clone()));
        let (mut files, mut failures) = host.unblock(move || this.read(&folder)).await;
        let documents = files.iter().map(|file| (file.path.clone(), Ok(file.document.clone())));
        let errors = failures.iter().map(|(path, error)| (path.clone(), Err(format!("{error:#}"))));
        let contents = Some(documents.chain(errors).collect());
        if contents == *handled {
            return Ok(());
        }
        let mut installed = BTreeMap::new();
        // A service may be composed of another, so the failed files are retried as long as each
        // pass installs at least one.
        loop {
            let mut failed = Vec::new();
            for file in &files {
                failures.remove(&file.path);
                match self.install_file(file, &installed, replica).await? {
                    Ok(id) => drop(installed.insert(id, file.path.clone())),
                    Err(error) => failed.push((file.path.clone(), error)),
                }
            }
            let made_no_progress = failed.len() == files.len();
            files.retain(|file| failed.iter().any(|(path, _)| *path == file.path));
            failures.extend(failed);
            if made_no_progress {
                break;
            }
        }

        let described =
            failures.iter().map(|(path, error)| (path.display().to_string(), format!("{error:#}")));
        let bad_files: BTreeMap<_, _> = described.take(BAD_FILES_MAX).collect();
        bad_files.iter().for_each(|(file, why)| {
            tracing::error!(?file, ?why, "cannot use a system service's file")
        });
        let state = replica.read_stale();
        for service in installed.keys().filter_map(|id| state.service(id)) {
            if let Some(why) = state.admission_rejection(service) {
                tracing::error!("the system service {} cannot start: {why}", service.id);
            }
        }
        if *state.bad_service_files() != bad_files {
            replica.propose(Command::ReportSystemServiceScan { bad_files }).await?;
        }
        *handled = contents;
        Ok(())
    }

    async fn install_file(
        &self,
        file: &SystemServiceFile,
        installed: &BTreeMap<ServiceId, PathBuf>,
        replica: &Replica,
    ) -> Result<Result<ServiceId>, Error> {
        let state = replica.read_stale();
        let parsed = heddle_specs::yarnfile::parse(file.document.clone(), &|name| {
            Some(state.referenced_service(&file.owner, true, name)?.spec.clone())
        });
        let Yarnfile { spec, is_stopped } = match parsed {
            Ok(parsed) => parsed,
            Err(invalid) => return Ok(Err(invalid.into())),
        };
        let service = ServiceId { user: file.owner.clone(), name: spec.name.clone() };
        if let Some(other) = installed.get(&service) {
            return Ok(Err(anyhow::anyhow!(
                "{} has the service {service} already",
                other.display()
            )));
        }
        if let Some(known) = state.service(&service).filter(|known| known.is_system) {
            if known.spec != spec {
                let file = &file.path;
                tracing::warn!(
                    ?file,
                    "{service} keeps its current spec. `heddle admin service upgrade` applies \
                     the file"
                );
            }
            return Ok(Ok(service));
        }
        let caller = Caller {
            user: self.server.accounts.admin.clone(),
            groups: Vec::new(),
            admin: true,
            master_of: None,
        };
        let origin = ServiceOrigin::File { groups: file.groups.clone() };
        let order = Box::new(ServiceCommand::Create { spec, origin, start: !is_stopped });
        match replica
            .propose(Command::Service { service: service.clone(), caller, command: order })
            .await
        {
            Ok(_) => Ok(Ok(service)),
            Err(Error::Rejected(rejection)) => Ok(Err(rejection.into())),
            Err(other) => Err(other),
        }
    }

    /// Reads `sync/<user>/*.yarnfile`, then `*.json`, then `async/<user>/*.yarnfile`.
    fn read(&self, folder: &ServiceFolder) -> (Vec<SystemServiceFile>, FileErrors) {
        let mut failures = FileErrors::new();
        let mut list = |path: &Path| {
            let listed = folder.list(path).context("cannot list it");
            listed.map_err(|error| failures.insert(path.to_owned(), error)).unwrap_or_default()
        };
        let top = list(&self.path);
        let mut user_files = |mode: &str| {
            let modes = top.iter().filter(|entry| entry.path.ends_with(mode) && entry.is_folder);
            let users =
                Vec::from_iter(modes.flat_map(|mode| list(&mode.path)).filter(|it| it.is_folder));
            spec_files(&Vec::from_iter(users.iter().flat_map(|user| list(&user.path))))
        };
        let paths = [user_files("sync"), spec_files(&top), user_files("async")].concat();
        let files = paths.into_iter().filter_map(|path| {
            self.read_file(folder, &path).map_err(|error| failures.insert(path, error)).ok()
        });
        (files.collect(), failures)
    }

    fn read_file(&self, folder: &ServiceFolder, path: &Path) -> Result<SystemServiceFile> {
        let owner =
            match path.parent().filter(|&folder| folder != self.path).and_then(Path::file_name) {
                Some(user) if has_extension(path, "yarnfile") => user.to_string_lossy().parse()?,
                Some(_) => bail!("in a user's folder it must end in .yarnfile"),
                None if has_extension(path, "json") => UserName::system_apps(),
                None => {
                    bail!("it belongs in sync/<user> or async/<user>, or else must end in .json")
                }
            };
        let groups = self.server.accounts.check_system_owner(&owner)?;
        let mut document = folder.read_yarnfile(path)?;
        qualify_paths(&self.server, &mut document, &owner);
        Ok(SystemServiceFile { path: path.to_owned(), owner, groups, document })
    }
}

fn spec_files(entries: &[FolderEntry]) -> Vec<PathBuf> {
    let paths = entries.iter().map(|entry| entry.path.clone());
    paths.filter(|path| has_extension(path, "json") || has_extension(path, "yarnfile")).collect()
}

fn has_extension(path: &Path, wanted: &str) -> bool {
    path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case(wanted))
}
