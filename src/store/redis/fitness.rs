//! Whether a server is set up to be a system of record.

use serde::Serialize;

use super::Redis;
use super::connection::plainly;

#[derive(Default, Serialize)]
pub struct Fitness {
    pub server: Option<String>,
    pub errors: Vec<String>,
    pub warnings: Vec<String>,
}

impl Redis {
    /// It asks `INFO`, since hosted servers forbid `CONFIG`.
    pub async fn fitness(&self) -> Fitness {
        let info = match self.info().await {
            Ok(info) => info,
            Err(error) => {
                return Fitness { errors: vec![format!("{error:#}")], ..Fitness::default() };
            }
        };
        let mut fitness = Fitness::from_info(&info);
        if self.emptied_at().is_some() {
            fitness
                .warnings
                .push("it has lost its data; `tollhouse store restore` a backup".into());
        }
        fitness
    }

    /// On a connection apart, since a server that refuses this is not away.
    async fn info(&self) -> anyhow::Result<String> {
        self.check_standing().await?;
        let ask = async {
            let mut pipe = self.connections.open(drop).await?;
            redis::cmd("INFO").query_async(&mut pipe).await.map_err(plainly)
        };
        self.connections.in_time(ask).await
    }
}

impl Fitness {
    fn from_info(info: &str) -> Self {
        let field =
            |name: &str| info.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(':'));
        let valkey = field("valkey_version").map(|version| format!("Valkey {version}"));
        let server = valkey.or(field("redis_version").map(|version| format!("Redis {version}")));
        let (mut errors, mut warnings) = (Vec::new(), Vec::new());
        match field("maxmemory_policy") {
            Some("noeviction") => {}
            Some(policy) => errors.push(format!(
                "its maxmemory-policy is {policy}, so it may drop revocations and quotas; set noeviction"
            )),
            None => warnings.push("it does not say whether it evicts keys; it must not".into()),
        }
        if field("aof_enabled") != Some("1") {
            let loss =
                "a restart loses keys, suspensions and quotas back to its last snapshot, if any";
            warnings.push(format!("it has no append-only persistence: {loss}; set appendonly yes"));
        }
        if field("role") == Some("slave") {
            errors.push("it is a read-only replica; give the address of the primary".into());
        }
        if field("cluster_enabled") == Some("1") {
            errors.push("it is in cluster mode; use a single primary".into());
        }
        Self { server, errors, warnings }
    }
}
