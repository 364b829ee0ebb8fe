//! What must hold of each parser, whatever it is given. Each `check` panics where it does not.
//!
//! The targets in `fuzz/` call these with what libFuzzer makes up, and `cargo test` calls them with
//! the files in `fuzz/seeds/`.

pub mod audit;
pub mod client_file;
pub mod envelope;
pub mod http;
mod input;
pub mod seal;
pub mod sse;
pub mod uri;

#[cfg(test)]
mod tests {
    use std::path::Path;
    use std::{fs, panic};

    use super::*;

    fn replay(target: &str, check: fn(&[u8])) {
        let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("fuzz/seeds").join(target);
        let seeds: Vec<_> = fs::read_dir(folder).unwrap().map(|it| it.unwrap().path()).collect();
        assert!(!seeds.is_empty());
        let fails = |seed: &&_| panic::catch_unwind(|| check(&fs::read(seed).unwrap())).is_err();
        let failed: Vec<_> = seeds.iter().filter(fails).collect();
        assert!(failed.is_empty(), "{failed:#?}");
    }

    #[test]
    fn an_envelope_means_what_it_means_to_serde_json() {
        replay("envelope", envelope::check);
    }

    #[test]
    fn a_stream_gives_the_same_events_however_it_is_split() {
        replay("sse", sse::check);
    }

    #[test]
    fn a_response_ends_in_one_place_however_it_is_split() {
        replay("http", http::check);
    }

    #[test]
    fn a_uri_leads_back_to_its_upstream_and_is_judged_as_it_is_read() {
        replay("uri", uri::check);
    }

    #[test]
    fn a_token_opens_only_as_it_was_sealed() {
        replay("seal", seal::check);
    }

    #[test]
    fn a_log_verifies_only_as_it_was_written() {
        replay("audit", audit::check);
    }

    #[test]
    fn a_client_file_keeps_its_values_however_it_is_saved() {
        replay("client_file", client_file::check);
    }
}
