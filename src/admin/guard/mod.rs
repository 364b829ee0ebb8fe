//! What operators do with pins and approvals.
