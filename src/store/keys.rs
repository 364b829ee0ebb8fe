//! Every key that the gateway uses, derived from its secret.

use aws_lc_rs::hkdf::{HKDF_SHA256, Prk, Salt};

use super::StateDir;
use crate::config::{Config, Secret};

const GENERATED_SECRET: &str = "secret-v1";

/// The current secret, then those that it replaced.
pub struct Keys(Vec<Prk>);

impl Keys {
    pub fn of(config: &Config) -> anyhow::Result<Self> {
        Self::load(&config.secret, &StateDir::open(config.state_dir()?)?)
    }

    /// Uses the configured secrets, or with none, one generated into the state folder.
    pub fn load(configured: &[Secret], state: &StateDir) -> anyhow::Result<Self> {
        Ok(if configured.is_empty() {
            Self::new(&[generated_secret(state)?])
        } else {
            Self::new(configured)
        })
    }

    pub fn new(secrets: &[Secret]) -> Self {
        let salt = Salt::new(HKDF_SHA256, b"tollhouse");
        Self(secrets.iter().map(|secret| salt.extract(secret.expose().as_bytes())).collect())
    }

    /// A name for each secret, which says nothing about it.
    pub fn ids(&self) -> Vec<String> {
        self.derive("key id").map(|id| hex::encode(&id[..8])).collect()
    }

    /// The key for one use under each secret, the current one first.
    pub fn derive(&self, label: &str) -> impl Iterator<Item = [u8; 32]> {
        self.0.iter().map(move |secret| {
            let (info, mut key) = ([label.as_bytes()], [0; 32]);
            let filled =
                secret.expand(&info, HKDF_SHA256).and_then(|material| material.fill(&mut key));
            filled.expect("32 bytes is the length of one HKDF-SHA256 block");
            key
        })
    }
}

pub fn random<const N: usize>() -> [u8; N] {
    let mut bytes = [0; N];
    aws_lc_rs::rand::fill(&mut bytes).expect("the system has a source of randomness");
    bytes
}

/// Beside the secret of a later release, another would open nothing that the folder holds.
fn generated_secret(state: &StateDir) -> anyhow::Result<Secret> {
    for entry in std::fs::read_dir(state.path()).into_iter().flatten().flatten() {
        let name = entry.file_name();
        let version =
            name.to_str().and_then(|name| name.strip_prefix("secret-v")?.parse::<u32>().ok());
        anyhow::ensure!(
            version.is_none_or(|version| version <= 1),
            "{} is from a newer Tollhouse; run that version",
            entry.path().display()
        );
    }
    state.secret(GENERATED_SECRET)
}
