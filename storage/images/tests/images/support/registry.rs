//! A real registry on loopback, and pushing to it.

use std::fs;
use std::io::{self, BufRead, BufReader};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::sync::Arc;

use heddle_images::{Digest, Reference};
use reqwest::{Method, Response};
use serde_json::{Value, json};
use tempfile::TempDir;

use super::builder::TestImage;
use super::prerequisites::find_program;
use super::server::{Reply, Server};
use super::tokens::TokenIssuer;

/// The password `sesame`, hashed with bcrypt.
const PASSWORD_HASH: &str = "$2b$04$.4jbDS3J9rrXQSrg6ZmT5e3R7nlRtMhFyED.CTjobN9eP6NyXBroO";

pub struct Registry {
    pub address: String,
    scheme: &'static str,
    issuer: Option<Arc<TokenIssuer>>,
    process: Child,
    _folder: TempDir,
}

impl Registry {
    pub fn open() -> Option<Self> {
        Self::start(|_, _| {})
    }

    /// Lets in only `alice`, by HTTP's Basic scheme.
    pub fn with_password() -> Option<Self> {
        Self::start(|folder, config| {
            let path = folder.join("htpasswd");
            fs::write(&path, format!("alice:{PASSWORD_HASH}\n")).unwrap();
            config["auth"] = json!({ "htpasswd": { "realm": "test", "path": path } });
        })
    }

    pub fn with_tokens() -> Option<Self> {
        let issuer = TokenIssuer::new();
        let realm = format!("http://{}/token", issuer.clone().serve().address);
        let mut registry = Self::start(|folder, config| {
            let path = folder.join("issuer.pem");
            fs::write(&path, issuer.certificate.pem()).unwrap();
            config["auth"]["token"] = json!({
                "realm": realm, "service": "registry", "issuer": "issuer", "rootcertbundle": path,
            });
        })?;
        registry.issuer = Some(issuer);
        Some(registry)
    }

    /// `folder` has the files `certificate.pem` and `key.pem`.
    pub fn with_tls(folder: &Path) -> Option<Self> {
        let [certificate, key] = ["certificate.pem", "key.pem"].map(|name| folder.join(name));
        Self::start(|_, config| {
            config["http"]["tls"] = json!({ "certificate": certificate, "key": key })
        })
    }

    fn start(configure: impl FnOnce(&Path, &mut Value)) -> Option<Self> {
        let (program, folder) = (find_program("docker-registry")?, TempDir::new().unwrap());
        let mut config = json!({
            "version": "0.1",
            "storage": { "filesystem": { "rootdirectory": folder.path().join("data") } },
            "http": { "addr": "127.0.0.1:0", "secret": "test" },
        });
        configure(folder.path(), &mut config);
        let path = folder.path().join("config.yml");
        fs::write(&path, config.to_string()).unwrap();
        let mut command = Command::new(program);
        command.arg("serve").arg(path).stdout(Stdio::null()).stderr(Stdio::piped());
        let mut process = command.spawn().unwrap();

        let (mut log, mut text) = (BufReader::new(process.stderr.take().unwrap()), String::new());
        while !text.contains("listening on ") {
            assert!(log.read_line(&mut text).unwrap() > 0, "the registry has ended: {text}");
        }
        std::thread::spawn(move || io::copy(&mut log, &mut io::sink()));
        let rest = text.split_once("listening on ").unwrap().1;
        let address = rest.split(['"', ',']).next().unwrap().to_owned();
        let scheme = if config["http"]["tls"].is_null() { "http" } else { "https" };
        Some(Self { address, scheme, issuer: None, process, _folder: folder })
    }

    /// Starts a server that passes each request on to the registry, unless `intercept` answers it.
    pub fn behind(
        &self,
        intercept: impl Fn(&str) -> Option<Reply> + Send + Sync + 'static,
    ) -> Server {
        let address = self.address.clone();
        Server::start(move |it| intercept(it).unwrap_or_else(|| Reply::Forward(address.clone())))
    }

    /// `name` is `REPOSITORY:TAG`.
    pub async fn push(&self, name: &str, image: &TestImage) -> Reference {
        let (repository, tag) = name.split_once(':').unwrap();
        for child in &image.children {
            self.push_one(repository, &child.digest().to_string(), child).await;
        }
        self.push_one(repository, tag, image).await;
        format!("{}/{name}", self.address).parse().unwrap()
    }

    async fn push_one(&self, repository: &str, tag: &str, image: &TestImage) {
        let base = format!("{}://{}/v2/{repository}", self.scheme, self.address);
        for blob in &image.blobs {
            let url = format!("{base}/blobs/uploads/");
            let started = self.send(Method::POST, &url, repository, "text/plain", b"").await;
            let location = started.headers()["location"].to_str().unwrap();
            let url = format!("{location}&digest={}", Digest::sha256_of(blob));
            self.send(Method::PUT, &url, repository, "application/octet-stream", blob).await;
        }
        let (url, media_type) = (format!("{base}/manifests/{tag}"), &image.document["mediaType"]);
        self.send(Method::PUT, &url, repository, media_type.as_str().unwrap(), &image.json()).await;
    }

    async fn send(
        &self,
        method: Method,
        url: &str,
        scope: &str,
        kind: &str,
        body: &[u8],
    ) -> Response {
        let tls = heddle_host::tls::config_with_system_roots(false).unwrap();
        let client = reqwest::Client::builder().tls_backend_preconfigured(tls).no_proxy();
        let request = client.build().unwrap().request(method, url).header("content-type", kind);
        let request = match &self.issuer {
            Some(issuer) => request.bearer_auth(issuer.token(scope, &["pull", "push"])),
            None => request.basic_auth("alice", Some("sesame")),
        };
        let response = request.body(body.to_vec()).send().await.unwrap();
        assert!(response.status().is_success(), "{url}: {}", response.text().await.unwrap());
        response
    }
}

impl Drop for Registry {
    fn drop(&mut self) {
        self.process.kill().and_then(|()| self.process.wait()).unwrap();
    }
}
