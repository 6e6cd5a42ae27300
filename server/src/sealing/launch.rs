//! Seals and opens the fields of a job or a launch in which people put passwords.

use std::collections::BTreeMap;
use std::mem::take;

use heddle_api::{Base64, Code, JobRequest, LaunchSpec, LocalFile, Sealed, ServiceName, UserName};
use heddle_statemachine::State;
use serde::{Deserialize, Serialize};

use super::{Sealer, open};
use crate::{Error, Result, Server};

/// Borrows the fields from either kind of spec.
pub(crate) struct PrivateFields<'a> {
    command: &'a mut Vec<String>,
    /// How many words of the command stay readable. In an image even the first may be an argument.
    readable_words: usize,
    env: &'a mut BTreeMap<String, String>,
    service_data: &'a mut BTreeMap<ServiceName, Base64>,
    files: &'a mut [LocalFile],
    /// These are sealed apart from the rest, since history does not keep them.
    credentials: &'a mut Option<Base64>,
    notify: Option<&'a mut Option<String>>,
    sealed: &'a mut Option<Sealed>,
}

/// What is sealed, as JSON. It is stored, so a new field needs a default.
#[derive(Serialize, Deserialize)]
struct Contents {
    /// The command without its program. YARN's clients have their environment in here too.
    arguments: Vec<String>,
    env: BTreeMap<String, String>,
    service_data: BTreeMap<ServiceName, Base64>,
    /// The URLs that have a password or a query, by the names of their files.
    urls: BTreeMap<String, String>,
    notify: Option<String>,
}

impl<'a> From<&'a mut JobRequest> for PrivateFields<'a> {
    fn from(job: &'a mut JobRequest) -> Self {
        let readable_words = job.image.is_none().into();
        let JobRequest { command, env, service_data, files, credentials, notify, sealed, .. } = job;
        Self {
            command,
            readable_words,
            env,
            service_data,
            files,
            credentials,
            notify: Some(notify),
            sealed,
        }
    }
}

impl<'a> From<&'a mut LaunchSpec> for PrivateFields<'a> {
    fn from(launch: &'a mut LaunchSpec) -> Self {
        let readable_words = launch.image.is_none().into();
        let LaunchSpec { command, env, service_data, files, credentials, sealed, .. } = launch;
        Self {
            command,
            readable_words,
            env,
            service_data,
            files,
            credentials,
            notify: None,
            sealed,
        }
    }
}

impl PrivateFields<'_> {
    pub fn seal(self, sealer: &Sealer, owner: &UserName) {
        let take_url = |file: &mut LocalFile| {
            // The scheme stays, since it decides which nodes can fetch the file.
            let (scheme, _) =
                file.url.as_ref().filter(|url| url.contains(['@', '?']))?.split_once(":/")?;
            let kept = format!("{scheme}:/");
            Some((file.name.clone(), file.url.replace(kept)?))
        };
        let contents = Contents {
            arguments: self.command.split_off(self.command.len().min(self.readable_words)),
            env: take(self.env),
            service_data: take(self.service_data),
            urls: self.files.iter_mut().filter_map(take_url).collect(),
            notify: self.notify.and_then(take),
        };
        let json = serde_json::to_vec(&contents).expect("it is plain data");
        *self.sealed = Some(sealer.seal(&job_purpose(owner), &json));
        if let Some(credentials) = self.credentials {
            *credentials = sealer.seal(&credentials_purpose(owner), &credentials.0).bytes;
        }
    }

    /// Does nothing if the spec is not sealed.
    pub fn open(self, server: &Server, state: &State, owner: &UserName) -> Result<()> {
        let Some(sealed) = self.sealed.take() else { return Ok(()) };
        let json = open(server, state, &job_purpose(owner), &sealed)?;
        // The parser's error could quote the text.
        let Contents { arguments, env, service_data, mut urls, notify } =
            serde_json::from_slice(&json)
                .map_err(|_| Error::new(Code::Internal, "a sealed spec is malformed"))?;
        self.command.extend(arguments);
        // A schedule has added its variables since the spec was sealed.
        *self.env = env.into_iter().chain(take(self.env)).collect();
        *self.service_data = service_data;
        self.files
            .iter_mut()
            .for_each(|file| file.url = urls.remove(&file.name).or(file.url.take()));
        if let Some(field) = self.notify {
            *field = notify;
        }
        if let Some(credentials) = self.credentials {
            let sealed = Sealed { bytes: take(credentials), ..sealed };
            *credentials = Base64(open(server, state, &credentials_purpose(owner), &sealed)?);
        }
        Ok(())
    }
}

fn job_purpose(owner: &UserName) -> String {
    format!("a job of {owner}")
}

fn credentials_purpose(owner: &UserName) -> String {
    format!("the credentials of {owner}")
}
