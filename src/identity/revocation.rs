//! Reaches the calls and streams of a credential that is taken back while they run.

use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use tokio::sync::SetOnce;

use super::credential::Basis;
use super::{Caller, Credential, Time};

/// The taking back of a caller's credential. The default one never happens.
#[derive(Clone, Debug, Default)]
pub struct Revocation(Option<Arc<SetOnce<()>>>);

impl Revocation {
    pub(super) fn possible() -> Self {
        Self(Some(Arc::default()))
    }

    pub async fn happened(&self) {
        match &self.0 {
            Some(taken_back) => *taken_back.wait().await,
            None => std::future::pending().await,
        }
    }

    pub fn has_happened(&self) -> bool {
        self.0.as_ref().is_some_and(|taken_back| taken_back.initialized())
    }
}

/// Every caller that the cache, a call or a stream still holds.
#[derive(Default)]
pub(super) struct Admitted(Mutex<Vec<Admission>>);

#[derive(Clone)]
struct Admission {
    caller: Weak<Caller>,
    basis: Basis,
    issued: Option<Time>,
}

impl Admitted {
    pub fn add(&self, credential: &Credential) {
        let mut all = self.0.lock();
        if all.len() == all.capacity() {
            all.retain(|admission| admission.caller.strong_count() > 0);
            let held = all.len();
            all.shrink_to(2 * held);
            all.reserve(held);
        }
        all.push(Admission {
            caller: Arc::downgrade(&credential.caller),
            basis: credential.basis.clone(),
            issued: credential.issued,
        });
    }

    /// Looks at a copy of the list, so that nobody waits to sign in meanwhile.
    pub fn revoke_unless(&self, holds: impl Fn(&Caller, &Basis, Option<Time>) -> bool) {
        let all = self.0.lock().clone();
        for Admission { caller, basis, issued } in all {
            if let Some(caller) = caller.upgrade().filter(|caller| !holds(caller, &basis, issued)) {
                caller.revocation.0.iter().for_each(|taken_back| _ = taken_back.set(()));
            }
        }
    }
}
