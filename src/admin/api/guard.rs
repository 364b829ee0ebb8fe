//! The routes of pins and approvals.

use super::Nothing;
use super::table::{Table, Visit};
use crate::admin::access::Access::{Approve, Change};
use crate::admin::access::Role;
use crate::admin::guard::Approver;

pub fn declare(api: &mut Table) {
    api.get("/pins", "List the pins, and the changes to them", async |visit: Visit, input| {
        visit.office.pins(input).await
    });
    api.get("/pins/export", "Export the approved hashes", async |visit: Visit, Nothing {}| {
        visit.office.export_pins().await
    });
    api.post(
        "/pins/approve",
        Change,
        "Approve changed definitions",
        async |visit: Visit, input| {
            visit.office.decide_pins(input, true, Some(&visit.edge.gateway)).await
        },
    );
    api.post("/pins/deny", Change, "Deny changed definitions", async |visit: Visit, input| {
        visit.office.decide_pins(input, false, Some(&visit.edge.gateway)).await
    });
    api.get_as(
        "/approvals",
        Approve,
        "List the requests for approval",
        async |visit: Visit, input| visit.office.approvals(&approver(&visit), input).await,
    );
    api.post("/approvals/approve", Approve, "Approve a request", async |visit: Visit, input| {
        visit.office.approve(&approver(&visit), input).await
    });
    api.post("/approvals/deny", Approve, "Deny a request", async |visit: Visit, input| {
        visit.office.deny(&approver(&visit), input).await
    });
}

fn approver(Visit { operator, .. }: &Visit) -> Approver {
    let caller = operator.caller.as_deref();
    Approver {
        user: caller.map(|caller| caller.id.to_string()),
        groups: caller.map(|caller| caller.groups.clone()).unwrap_or_default(),
        is_auditor: operator.role >= Role::Auditor,
        is_admin: operator.role == Role::Admin,
    }
}
