//! The parameters of a query or a form.

use url::form_urlencoded::parse;

/// RFC 6749, 3.1: an empty one counts as absent, and none may come twice.
pub struct Parameters(Vec<(String, String)>);

impl Parameters {
    /// `None` if one is repeated with another value, or if there are absurdly many.
    pub fn read(encoded: &[u8]) -> Option<Self> {
        let mut all = Self(Vec::new());
        for (name, value) in parse(encoded).into_owned().filter(|(_, value)| !value.is_empty()) {
            if all.0.len() == 64 || all.get(&name).is_some_and(|first| first != value) {
                return None;
            }
            all.0.push((name, value));
        }
        Some(all)
    }

    pub fn get(&self, name: &str) -> Option<&str> {
        self.0.iter().find(|(known, _)| known == name).map(|(_, value)| value.as_str())
    }

    /// The members of `scope`.
    pub fn scopes(&self) -> Option<Vec<String>> {
        Some(self.get("scope")?.split_whitespace().map(String::from).collect())
    }
}
