//! Which rule decides a request, and why.

use anyhow::Context;
use chrono::Utc;
use clap::Args;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::Persona;
use super::court::{Case, Court, Finding, parse_time};
use crate::mcp::{Json, Kind};
use crate::policy::Step;

/// A request to put to the policy.
#[derive(Args, Deserialize, Serialize, JsonSchema)]
pub struct Question {
    /// A tool, as upstream/original-name
    target: String,
    /// The target is a prompt
    #[arg(long)]
    #[serde(default)]
    prompt: bool,
    /// The target is a resource, as upstream/original-uri
    #[arg(long, conflicts_with_all = ["prompt", "args"])]
    #[serde(default)]
    resource: bool,
    /// The arguments, as a JSON object
    #[arg(long, value_name = "JSON", value_parser = |text: &str| RawValue::from_string(text.into()).context(NO_OBJECT))]
    #[schemars(with = "Option<serde_json::Map<String, serde_json::Value>>")]
    args: Option<Box<RawValue>>,
    /// The time of the request, such as 2026-03-02T09:00:00Z; default: now
    #[arg(long, value_name = "TIME")]
    at: Option<String>,
    /// A mark that the user has; may be repeated
    #[arg(long, value_name = "LABEL")]
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    marked: Vec<String>,
    #[command(flatten)]
    #[serde(default)]
    caller: Persona,
    /// Judge as if nothing were in shadow mode.
    #[arg(skip)]
    #[serde(default)]
    pub enforce_shadow: bool,
}

#[derive(Deserialize, Serialize, JsonSchema)]
pub struct Explanation {
    #[serde(flatten)]
    pub finding: Finding,
    /// The caller who was judged.
    pub user: String,
    pub groups: Vec<String>,
    pub scopes: Vec<String>,
    pub rules: Vec<Step>,
}

const NO_OBJECT: &str = r#"expected a JSON object, such as {"branch": "main"}"#;

impl Question {
    pub fn put_to(self, court: &Court) -> anyhow::Result<Explanation> {
        let kind = match (self.prompt, self.resource) {
            (false, false) => Kind::Tool,
            (true, false) => Kind::Prompt,
            (false, true) => Kind::Resource,
            (true, true) => anyhow::bail!("the target is a prompt or a resource, not both"),
        };
        let text = self.args.as_deref().map_or("{}", RawValue::get);
        let arguments = Json::parse(text.to_owned().into()).ok().filter(Json::is_object);
        let case = Case {
            caller: self.caller.caller(&court.config),
            knows_claims: true,
            kind,
            target: self.target,
            is_listed: false,
            annotations: None,
            marked: self.marked,
            arguments: Some(arguments.context(NO_OBJECT)?),
            at: self.at.as_deref().map_or_else(|| Ok(Utc::now()), parse_time)?,
        };
        Ok(Explanation {
            finding: court.judge(&case)?,
            rules: court.explain(&case)?,
            user: case.caller.id.to_string(),
            groups: case.caller.groups,
            scopes: case.caller.scopes,
        })
    }
}
