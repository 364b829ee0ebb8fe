//! `kubernetes`.

use schemars::JsonSchema;
use serde::Deserialize;

use super::Config;
use super::file::Findings;

#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub struct KubernetesConfig {}

pub(super) fn check(_config: &Config, _findings: &mut Findings) {}
