//! The routes of pins and approvals.

use super::table::Table;

pub fn declare(_api: &mut Table) {}
