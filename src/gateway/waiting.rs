//! Bounds the calls that wait for a person. Limits are charged only after approval, so they do not.

use std::collections::HashMap;

use parking_lot::Mutex;

use crate::identity::UserId;

const MOST_PER_USER: usize = 20;

#[derive(Default)]
pub(super) struct Waiting(Mutex<HashMap<UserId, usize>>);

/// The call counts until this is dropped.
pub(super) struct Seat<'a>(&'a Waiting, UserId);

impl Waiting {
    pub fn seat(&self, user: &UserId) -> Option<Seat<'_>> {
        let mut users = self.0.lock();
        let calls =
            Some(users.entry(user.clone()).or_default()).filter(|it| **it < MOST_PER_USER)?;
        *calls += 1;
        Some(Seat(self, user.clone()))
    }
}

impl Drop for Seat<'_> {
    fn drop(&mut self) {
        let mut users = self.0.0.lock();
        match users.get_mut(&self.1) {
            Some(calls @ 2..) => *calls -= 1,
            _ => drop(users.remove(&self.1)),
        }
    }
}
