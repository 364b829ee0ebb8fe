//! Finds secrets in text, and replaces them. Nothing here does I/O.
//!
//! [`text`] and [`json`] make short copies for logs. A [`Sieve`] applies the configured [`Mask`]s
//! to messages on their way.

mod detect;
mod json;
mod pattern;
mod personal;
mod rule;
mod sieve;

pub use detect::text;
pub use json::{Altered, compact, json};
pub use rule::{Detector, Mask};
pub use sieve::{Reach, Sieve};
