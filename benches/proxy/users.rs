//! An issuer of tokens.

use aws_lc_rs::rand::SystemRandom;
use aws_lc_rs::rsa::{self, KeySize, PublicKeyComponents};
use aws_lc_rs::signature::{Ed25519KeyPair, KeyPair, RSA_PKCS1_SHA256};
use base64::prelude::{BASE64_URL_SAFE_NO_PAD as BASE64, Engine};
use serde_json::{Value, json};

pub const ISSUER: &str = "https://login.example.com";
pub const AUDIENCE: &str = "https://mcp.example.com/mcp";
pub const TEAMS: usize = 10;

/// RSA signs too slowly for more users than this, so the rest get EdDSA tokens of the same length.
/// A token that the gateway has seen costs a digest and a look-up, whatever signed it.
const RSA_USERS: usize = 32;
/// The bytes by which an Ed25519 signature is shorter than one of RSA-2048.
const PADDING: usize = 256 - 64;

pub struct Issuer {
    rsa: rsa::KeyPair,
    ed25519: Ed25519KeyPair,
    ed25519_id: String,
}

impl Issuer {
    pub fn new() -> anyhow::Result<Self> {
        Ok(Self {
            rsa: rsa::KeyPair::generate(KeySize::Rsa2048)?,
            ed25519: Ed25519KeyPair::generate()?,
            ed25519_id: "2".repeat(1 + PADDING),
        })
    }

    pub fn key_set(&self) -> Value {
        let PublicKeyComponents::<Vec<u8>> { n, e } = self.rsa.public_key().into();
        let x = BASE64.encode(self.ed25519.public_key());
        json!({"keys": [
            {"kty": "RSA", "kid": "1", "n": BASE64.encode(n), "e": BASE64.encode(e)},
            {"kty": "OKP", "kid": self.ed25519_id, "crv": "Ed25519", "x": x},
        ]})
    }

    pub fn token(&self, user: usize) -> anyhow::Result<String> {
        let is_rsa = user < RSA_USERS;
        let (algorithm, key) = if is_rsa { ("RS256", "1") } else { ("EdDSA", &*self.ed25519_id) };
        let claims = json!({
            "iss": ISSUER,
            "aud": AUDIENCE,
            "sub": format!("user-{user}"),
            "groups": [format!("team-{}", user % TEAMS)],
            "exp": chrono::Utc::now().timestamp() + 3600,
        });
        let parts = [json!({"alg": algorithm, "kid": key}), claims];
        let signed = parts.map(|part| BASE64.encode(part.to_string())).join(".");
        let signature = if is_rsa {
            let (mut signature, random) = ([0; 256], SystemRandom::new());
            self.rsa.sign(&RSA_PKCS1_SHA256, &random, signed.as_bytes(), &mut signature)?;
            BASE64.encode(signature)
        } else {
            BASE64.encode(self.ed25519.sign(signed.as_bytes()))
        };
        Ok(format!("{signed}.{signature}"))
    }
}
