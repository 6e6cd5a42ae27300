//! Drives headless Chromium through WebDriver.

use std::fs;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::time::Instant;

use heddle_api::BaseUrl;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::support::*;

pub const TAB: &str = "\u{e004}";
pub const ENTER: &str = "\u{e007}";
pub const ESCAPE: &str = "\u{e00c}";

const CHROMIUM_FLAGS: [&str; 9] = [
    "--headless",
    "--window-size=1280,900",
    // Chromium's sandbox does not work for root, or in most containers.
    "--no-sandbox",
    "--disable-dev-shm-usage",
    "--disable-gpu",
    // With a pipe in place of a port, Chromium exits when chromedriver does.
    "--remote-debugging-pipe",
    // The remaining flags keep Chromium from reaching anything but loopback.
    "--no-proxy-server",
    "--disable-background-networking",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.*",
];

pub struct Browser {
    http: HttpClient,
    session: String,
    _driver: Daemon,
    profile: TempDir,
}

impl Browser {
    /// Starts a browser, or returns `None` if Chromium is missing and the test must be skipped.
    pub async fn start() -> Option<Self> {
        Self::start_with(&[], &[]).await
    }

    /// Like [`Self::start`], with more flags for Chromium, and with variables in its environment.
    pub async fn start_with(flags: &[&str], variables: &[(&str, PathBuf)]) -> Option<Self> {
        let version = Command::new("chromedriver").arg("--version").output();
        if !has_prerequisite(
            "Chromium and chromedriver",
            version.is_ok_and(|output| output.status.success()),
        ) {
            return None;
        }
        let profile = tempfile::tempdir().unwrap();
        let mut command = Command::new("chromedriver");
        command.arg("--port=0").stdin(Stdio::null());
        command.env("HOME", profile.path()).env("TMPDIR", profile.path());
        let driver = Daemon::start(command.envs(variables.iter().cloned()));
        let url = eventually("chromedriver listens", async || {
            let output = driver.stdout();
            let (port, _) = output.split_once("successfully on port ")?.1.split_once('.')?;
            format!("127.0.0.1:{port}").parse().ok()
        });
        let web = HttpClient::new(url.await);
        let flags = [&CHROMIUM_FLAGS, flags].concat();
        let preferences = json!({ "download.default_directory": profile.path().join("downloads") });
        let wanted = json!({ "capabilities": { "alwaysMatch": {
            "acceptInsecureCerts": true,
            "goog:chromeOptions": { "args": flags, "prefs": preferences },
            "goog:loggingPrefs": { "browser": "SEVERE" },
        }}});
        let reply = web.post("/session", wanted).await;
        let session = reply.json["value"]["sessionId"].as_str().expect(&reply.text).to_owned();
        Some(Self { http: web, session, _driver: driver, profile })
    }

    pub async fn open(&self, server: &BaseUrl, target: &str) {
        self.command("url", json!({ "url": format!("{server}{target}") })).await;
    }

    pub async fn reload(&self) {
        self.command("refresh", json!({})).await;
    }

    pub async fn back(&self) {
        self.command("back", json!({})).await;
    }

    /// Gives the page a viewport of this width, with scroll bars that take no room, as on a phone.
    pub async fn set_width(&self, width: u32) {
        let metrics =
            json!({ "width": width, "height": 800, "deviceScaleFactor": 1, "mobile": true });
        self.devtools("Emulation.setDeviceMetricsOverride", metrics).await;
    }

    /// Runs `source` in every page that is opened from now on, before the page's own scripts.
    pub async fn run_before_pages(&self, source: &str) {
        self.devtools("Page.addScriptToEvaluateOnNewDocument", json!({ "source": source })).await;
    }

    /// Waits until the browser has saved the file `name`, and returns the file's bytes.
    pub async fn downloaded(&self, name: &str) -> Vec<u8> {
        let file = self.profile.path().join("downloads").join(name);
        // Chromium may first reserve the name with an empty file.
        let read = async || fs::read(&file).ok().filter(|bytes| !bytes.is_empty());
        eventually(&format!("{name} is downloaded"), read).await
    }

    /// Types a token into the form that asks for one.
    pub async fn sign_in(&self, token: &str) {
        self.until_count(1, "[name=token]:focus").await;
        self.press(&format!("{}{ENTER}", token.trim())).await;
    }

    /// Types `keys` into the element that has the focus.
    pub async fn press(&self, keys: &str) {
        let stroke = |key| ["keyDown", "keyUp"].map(|kind| json!({ "type": kind, "value": key }));
        let actions = Vec::from_iter(keys.chars().flat_map(stroke));
        let keyboard = json!({ "type": "key", "id": "keyboard", "actions": actions });
        self.command("actions", json!({ "actions": [keyboard] })).await;
    }

    /// Waits for a link or a button with exactly this text, and clicks it. While a dialog is open,
    /// only the dialog is searched.
    pub async fn click(&self, text: &str) {
        let path =
            format!("(//dialog|/html[not(//dialog)])//*[self::a or self::button][.={text:?}]");
        let query = json!({ "using": "xpath", "value": path });
        eventually(&format!("{text:?} can be clicked"), async || {
            let found = self.try_command("element", query.clone()).await.ok()?;
            let id = found.as_object()?.values().next()?.as_str()?;
            self.try_command(&format!("element/{id}/click"), json!({})).await.ok()
        })
        .await;
    }

    pub async fn evaluate(&self, expression: &str) -> Value {
        self.command("execute/sync", execute_request(expression)).await
    }

    /// Waits until the text of the elements that match `selector` contains all of `parts`. Each run
    /// of whitespace counts as one space.
    pub async fn until_text(&self, selector: &str, parts: &[&str]) {
        let texts = format!("[...document.querySelectorAll({selector:?})].map(it => it.innerText)");
        let text = format!(r"{texts}.join(' ').replace(/\s+/g, ' ')");
        self.until_true(&format!("{}.every(part => {text}.includes(part))", json!(parts))).await;
    }

    /// Waits until the page for the present address has been drawn, and all its parts have loaded.
    pub async fn until_loaded(&self) {
        self.until_count(1, "main:has(h1):not(:has([aria-busy]))").await;
    }

    pub async fn until_count(&self, count: usize, selector: &str) {
        self.until_true(&format!("document.querySelectorAll({selector:?}).length === {count}"))
            .await;
    }

    pub async fn until_true(&self, expression: &str) {
        let start = Instant::now();
        while self.try_command("execute/sync", execute_request(expression)).await != Ok(json!(true))
        {
            if start.elapsed() > WAIT_TIMEOUT {
                let page = self.evaluate("location.hash + document.body.innerText").await;
                panic!("gave up on {expression}\nin {page}\nwith {:?}", self.errors().await);
            }
            tokio::time::sleep(std::time::Duration::from_millis(100)).await;
        }
    }

    /// Checks that no script has failed and that the content security policy has blocked nothing,
    /// and then closes the browser.
    pub async fn finish(self) {
        assert_eq!(self.errors().await, [""; 0]);
        self.http.send("DELETE", &format!("/session/{}", self.session), "").await;
    }

    /// Returns the errors that the browser has logged since the last call. Failed requests are left
    /// out, because the pages are expected to handle them.
    pub async fn errors(&self) -> Vec<String> {
        let log = self.command("se/log", json!({ "type": "browser" })).await;
        let errors = log.as_array().unwrap().iter().filter(|entry| entry["source"] != "network");
        errors.map(|entry| entry["message"].to_string()).collect()
    }

    async fn devtools(&self, method: &str, parameters: Value) {
        self.command("goog/cdp/execute", json!({ "cmd": method, "params": parameters })).await;
    }

    async fn command(&self, command: &str, body: Value) -> Value {
        self.try_command(command, body).await.unwrap()
    }

    async fn try_command(&self, command: &str, body: Value) -> Result<Value, String> {
        let mut reply = self.http.post(&format!("/session/{}/{command}", self.session), body).await;
        if reply.status == 200 { Ok(reply.json["value"].take()) } else { Err(reply.text) }
    }
}

fn execute_request(expression: &str) -> Value {
    json!({ "script": format!("return {expression}"), "args": [] })
}
