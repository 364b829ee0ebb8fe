//! `guard`.

use schemars::JsonSchema;
use serde::Deserialize;

use super::Config;
use super::file::Findings;

#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub struct GuardConfig {}

pub(super) fn check(_config: &Config, _findings: &mut Findings) {}
