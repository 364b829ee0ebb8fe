//! The admin listener, and what operators can do. A command and the API run the same code: the
//! request types here are both a command's arguments and an operation's input.

mod access;
mod api;
mod backup;
mod calls;
mod catalog;
mod chains;
mod connect;
mod console;
pub mod court;
mod entries;
mod explain;
mod forget;
pub mod guard;
mod history;
mod keys;
mod last_words;
mod listener;
mod metrics;
mod office;
mod overview;
mod persona;
mod rejection;
mod routes;
mod search;
mod suspended;
mod traffic;
mod trial;
mod upstreams;
mod users;

pub use access::{generated_token, generated_token_path};
pub use api::BASE as API_BASE;
pub use catalog::{CatalogReport, EntryReport, WhoseCatalog, viewer};
pub use explain::{Explanation, Question};
pub use forget::Chain;
pub use keys::{KeyId, KeyList, KeyReport, MadeKey, NewKey, WhoseKeys};
pub use listener::AdminListener;
pub use office::Office;
pub use persona::Persona;
pub use rejection::Rejection;
pub use search::{AuditSearch, FOLLOW_INTERVAL, Terms};
pub use upstreams::{Disable, DisabledReport, Enable, Switched, UpstreamList, UpstreamReport};
pub use users::{Suspension, User, UserReport};
