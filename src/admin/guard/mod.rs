//! What operators do with pins and approvals.

mod approvals;
mod pins;

pub use approvals::{ApprovalId, ApprovalList, ApprovalReport, Approver, Denial, WhichApprovals};
pub use pins::{Decided, PinChoice, PinList, WhichPins};
