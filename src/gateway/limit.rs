//! Charges a request to the limits, and words their refusal.

use std::time::Duration;

use chrono::Utc;

use super::input::Round;
use super::outcome::Refusal;
use super::subject::Subject;
use super::{Client, Gateway, Outcome, Stop};
use crate::limits::{Cause, Charge, Exceeded, Permit, Tickets};
use crate::mcp::Json;
use crate::policy::Facts;

impl Gateway {
    pub(super) async fn limit(
        &self,
        client: &Client,
        subject: &Subject,
        arguments: Option<&Json>,
        round: &Round,
    ) -> Result<Permit, Stop> {
        if self.limits.is_empty() {
            return Ok(Permit::default());
        }
        let tickets = &self.limits.tickets;
        let (charge, ticket) = match *round {
            // The parked call still holds the permit of its first round.
            Round::Parked(_) => return Ok(Permit::default()),
            Round::Later(ticket, _) if Box::pin(tickets.redeem(ticket)).await => {
                (Charge::Nothing, Some(ticket))
            }
            _ if subject.task.is_some() => (Charge::RateOnly, None),
            _ => (Charge::Full, None),
        };
        let party = &client.viewer.party;
        let about = Facts::about(&party.caller, subject.entry.as_target());
        let facts = Facts { arguments, now: Some(Utc::now()), ..about };
        let admitted = self.limits.admit(&facts, party.address, charge).await;
        if let (Err(_), Some(unused)) = (&admitted, ticket) {
            tickets.issue(unused);
            Box::pin(tickets.share(unused)).await;
        }
        Ok(admitted?)
    }

    /// Ends the charge for a round. In a cluster, the next may come to any replica at once.
    pub(super) async fn settle(&self, permit: Permit, outcome: &Outcome) {
        if outcome.as_ref().is_err_and(Stop::is_before_the_upstream) {
            permit.refund();
        }
        if self.database.is_shared() && !self.limits.is_empty() {
            Box::pin(permit.end()).await;
            if let Some(state) = outcome.as_ref().ok().and_then(|result| result.str("requestState"))
            {
                Box::pin(self.limits.tickets.share(Tickets::of(&state))).await;
            }
        }
    }
}

impl From<Exceeded> for Stop {
    fn from(Exceeded { limit, status, cause, retry_after }: Exceeded) -> Self {
        let (reason, what) = match cause {
            Cause::Rate(rate) => ("rate_limited", format!("is reached ({rate})")),
            Cause::Concurrent(most) => ("too_many_calls", format!("is reached ({most} at a time)")),
            Cause::Quota(quota) => ("quota_exceeded", format!("is used up ({quota})")),
            Cause::Uncountable => ("limit_unavailable", "cannot be checked at present".into()),
        };
        let seconds = retry_after.as_secs() + u64::from(retry_after.subsec_nanos() > 0);
        let wait = humantime::format_duration(Duration::from_secs(seconds.max(1)));
        let sentence = format!(
            "The limit \"{limit}\" {what}, so the request did not run. Try again in {wait}."
        );
        Self::Refused(Refusal {
            rule: Some(limit),
            retry_after: Some(retry_after),
            limit_status: Some(status),
            ..Refusal::new(reason, sentence)
        })
    }
}
