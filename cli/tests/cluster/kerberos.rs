//! Tests of signing in by SPNEGO, using MIT's KDC and `curl --negotiate`.

use std::fs;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use serde_json::{Value, json};

use crate::runbooks::{daemons_folder, search_path_with};
use crate::support::*;

pub const REALM: &str = "HEDDLE.TEST";
/// `REALM` trusts this realm, so its tickets are valid, but it is not in the server's
/// `--kerberos-realms`.
const PARTNER_REALM: &str = "PARTNER.TEST";

pub struct KerberosSetup {
    pub cluster: Cluster,
    search_path: String,
    _kdc: Daemon,
}

impl KerberosSetup {
    pub async fn start() -> Option<Self> {
        let path = search_path_with(&["curl", "kadmin.local", "kdb5_util", "kinit", "krb5kdc"])?;
        let cluster = Cluster::unstarted(1, &[]);
        fs::write(cluster.path("krb5.conf"), krb5_conf(&cluster)).unwrap();
        let (ip, heddle) = (&cluster.ip, env!("CARGO_BIN_EXE_heddle"));
        let set_up = format!(
            "for realm in {REALM} {PARTNER_REALM}; do
                kdb5_util -r $realm -P master-password create -s
                for name in ana@$realm ana/admin@$realm krbtgt/{REALM}@{PARTNER_REALM}; do
                    kadmin.local -r $realm addprinc -pw password $name
                done
            done
            kadmin.local addprinc -randkey HTTP/{ip}
            kadmin.local ktadd -k keytab HTTP/{ip}
            '{heddle}' admin secrets init secrets --hosts {ip}"
        );
        stdout_of(&mut kerberos_shell(&cluster, &path, &set_up)).await;
        let kdc = format!("exec krb5kdc -n -r {REALM} -r {PARTNER_REALM}");
        let kdc = Daemon::start(&mut kerberos_shell(&cluster, &path, &kdc));
        kdc.until_output_contains("commencing operation").await;
        Some(Self { cluster, search_path: path, _kdc: kdc })
    }

    pub async fn start_server(&mut self) {
        let (ip, heddle) = (&self.cluster.ip, env!("CARGO_BIN_EXE_heddle"));
        let server = format!(
            "KRB5_KTNAME=keytab exec '{heddle}' server --stop-with-parent --id 1 --data-dir server \
             --listen {ip}:7001 --peers 1=https://{ip}:7001 \
             --secrets secrets/server --kerberos-realms {REALM}"
        );
        let server = Daemon::start(&mut kerberos_shell(&self.cluster, &self.search_path, &server));
        self.cluster.servers.insert(1, server);
        until("the server is ready", async || self.curl("", "/readyz").await.0 == 200).await;
    }

    /// The variables with which a client finds this KDC, and the tickets from [`Self::kinit`].
    pub fn client_variables(&self) -> [(&'static str, PathBuf); 2] {
        client_variables(&self.cluster)
    }

    async fn sh(&self, script: &str) -> String {
        stdout_of(&mut kerberos_shell(&self.cluster, &self.search_path, script)).await
    }

    pub async fn kinit(&self, principal: &str) {
        self.sh(&format!("echo password | kinit {principal}")).await;
    }

    /// Returns the response's status, which is 0 if there was no response, and its body.
    async fn curl(&self, flags: &str, target: &str) -> (u16, Value) {
        let url = format!("https://{}:7001{target}", self.cluster.ip);
        let curl =
            format!("curl -s --cacert secrets/ca.crt -w '\\n%{{http_code}}' {flags} '{url}'");
        let text = self.sh(&format!("{curl} || true")).await;
        let (body, status) = text.rsplit_once('\n').unwrap();
        (status.parse().unwrap(), serde_json::from_str(body).unwrap_or_default())
    }

    pub async fn negotiate(&self, flags: &str, target: &str) -> (u16, Value) {
        self.curl(&format!("--negotiate -u : {flags}"), target).await
    }
}

/// Returns a `krb5.conf` for both the KDC and its clients. The file keeps their data in the test's
/// folder, and turns DNS lookups off.
fn krb5_conf(cluster: &Cluster) -> String {
    let (ip, folder, modules) = (&cluster.ip, cluster.path(""), daemons_folder().join("kdb"));
    let (folder, modules) = (folder.display(), modules.display());
    let realm = |name| {
        format!(
            "{name} = {{
                kdc = {ip}:7088
                database_name = {folder}{name}.db
                key_stash_file = {folder}{name}.stash
            }}"
        )
    };
    let (own, partner) = (realm(REALM), realm(PARTNER_REALM));
    let text = format!(
        "[libdefaults]
        default_realm = {REALM}
        dns_lookup_kdc = false
        dns_lookup_realm = false
        dns_canonicalize_hostname = false
        rdns = false
        qualify_shortname = \"\"
        [domain_realm]
        {ip} = {REALM}
        [realms]
        {own}
        {partner}
        [kdcdefaults]
        kdc_listen = {ip}:7088
        kdc_tcp_listen = {ip}:7088
        [dbmodules]
        db_module_dir = {modules}
        [logging]
        kdc = STDERR"
    );
    text.lines().map(|line| format!("{}\n", line.trim())).collect()
}

fn client_variables(cluster: &Cluster) -> [(&'static str, PathBuf); 2] {
    [("KRB5_CONFIG", cluster.path("krb5.conf")), ("KRB5CCNAME", cluster.path("tickets"))]
}

fn kerberos_shell(cluster: &Cluster, path: &str, script: &str) -> Command {
    let mut shell = Command::new("sh");
    shell.args(["-ec", script]).current_dir(cluster.path("")).stdin(Stdio::null());
    shell.env_clear().env("PATH", path).env("KRB5RCACHEDIR", cluster.path(""));
    shell.env("KRB5_KDC_PROFILE", cluster.path("krb5.conf")).envs(client_variables(cluster));
    shell
}

#[tokio::test]
async fn only_a_users_ticket_from_a_configured_realm_authenticates() {
    let Some(mut realms) = KerberosSetup::start().await else { return };
    realms.start_server().await;
    assert_eq!(realms.negotiate("", "/v1/whoami").await.0, 401);
    assert_eq!(realms.curl("-H 'Authorization: Negotiate AAAA'", "/v1/whoami").await.0, 401);

    realms.kinit(&format!("ana@{REALM}")).await;
    let ana = json!({ "kind": "user", "name": "ana" });
    assert_has_fields(&realms.negotiate("", "/v1/whoami").await.1, ana.clone());
    let (status, job) = realms.negotiate(r#"-d '{"command": ["true"]}'"#, "/v1/jobs").await;
    assert_eq!(status, 201, "{job}");
    let application = format!("/ws/v1/cluster/apps/{}", job["id"].as_str().unwrap());
    assert_eq!(realms.negotiate("", &application).await.1["app"]["user"], "ana");
    assert_eq!(realms.negotiate("-X POST", "/v1/queues/default/stop").await.0, 403);

    let (_, signed_in) = realms.negotiate("-X POST", "/v1/sign-in").await;
    let bearer = format!("-H 'Authorization: Bearer {}'", signed_in["token"].as_str().unwrap());
    assert_has_fields(&realms.curl(&bearer, "/v1/whoami").await.1, ana);

    for principal in [format!("ana/admin@{REALM}"), format!("ana@{PARTNER_REALM}")] {
        realms.kinit(&principal).await;
        for (flags, target) in [("", "/v1/whoami"), ("-X POST", "/v1/sign-in")] {
            let (status, problem) = realms.negotiate(flags, target).await;
            assert_eq!(status, 401, "{principal}: {problem}");
            // The error names the principal, which proves that the server received and read the
            // ticket.
            assert_contains(problem["detail"].as_str().unwrap(), &principal);
        }
    }
}
