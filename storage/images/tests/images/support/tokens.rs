//! A token server for the registry. Everyone may read `public/*`, and Alice may do anything.

use std::sync::Arc;

use base64::Engine;
use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD};
use ring::rand::SystemRandom;
use ring::signature::{ECDSA_P256_SHA256_FIXED_SIGNING, EcdsaKeyPair};
use serde_json::json;

use super::server::{Server, reply};

pub struct TokenIssuer {
    pub certificate: rcgen::Certificate,
    key: EcdsaKeyPair,
}

impl TokenIssuer {
    pub fn new() -> Arc<Self> {
        let pair = rcgen::KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256).unwrap();
        let certificate = rcgen::CertificateParams::default().self_signed(&pair).unwrap();
        let (algorithm, random) = (&ECDSA_P256_SHA256_FIXED_SIGNING, SystemRandom::new());
        let key = EcdsaKeyPair::from_pkcs8(algorithm, &pair.serialize_der(), &random).unwrap();
        Arc::new(Self { certificate, key })
    }

    pub fn serve(self: Arc<Self>) -> Server {
        Server::start(move |request| {
            let query = request.split(['?', ' ']).nth(2).unwrap();
            let mut pairs = form_urlencoded::parse(query.as_bytes());
            assert_eq!(pairs.next().unwrap().1, "registry");
            let scope = pairs.next().unwrap().1;
            let repository = scope.split(':').nth(1).unwrap();
            let is = |user| request.contains(&BASE64_STANDARD.encode(format!("{user}:sesame")));
            if request.contains("authorization") && !is("alice") && !is("bob") {
                return reply(401, "", br#"{"errors":[{"message":"wrong password"}]}"#);
            }
            let may_read = is("alice")
                || repository.starts_with("public/")
                || is("bob") && repository.starts_with("bob/");
            let token = self.token(repository, if may_read { &["pull"] } else { &[] });
            reply(200, "", json!({ "access_token": token }).to_string().as_bytes())
        })
    }

    pub fn token(&self, repository: &str, actions: &[&str]) -> String {
        let chain = [BASE64_STANDARD.encode(self.certificate.der())];
        let header = json!({ "typ": "JWT", "alg": "ES256", "x5c": chain });
        let access = [json!({ "type": "repository", "name": repository, "actions": actions })];
        let claims =
            json!({ "iss": "issuer", "aud": "registry", "exp": 1_u64 << 33, "access": access });
        let signed =
            [header, claims].map(|it| BASE64_URL_SAFE_NO_PAD.encode(it.to_string())).join(".");
        let signature = self.key.sign(&SystemRandom::new(), signed.as_bytes()).unwrap();
        format!("{signed}.{}", BASE64_URL_SAFE_NO_PAD.encode(signature))
    }
}
