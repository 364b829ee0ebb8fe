//! The built-in authorization server, and the accounts that users connect.
