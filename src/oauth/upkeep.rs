//! What the server does unasked: it follows the accounts in the store, and forgets suspended users.

use super::Server;
use crate::identity::Time;
use crate::telemetry::Printable;
use crate::upstream::Account;

impl Server {
    /// Keeps this replica's copy of the accounts current. It never ends.
    pub async fn keep_up(&self) {
        let mut changes = self.accounts.changes();
        loop {
            changes.next().await;
            let Ok(stored) = self.accounts.stored(None).await else {
                changes.retry().await;
                continue;
            };
            // This also finds the users who were suspended while no gateway ran.
            let (standing, void): (Vec<_>, _) = stored.into_iter().partition(|it| self.stands(it));
            self.accounts.publish(standing, |account, is_another| {
                self.gateway.catalog.follow_account(&account.upstream, &account.user, is_another);
            });
            if self.disconnect_suspended(void).await.is_err() {
                changes.retry().await;
            }
        }
    }

    /// Removes what a suspension has made void.
    pub async fn forget(&self, user: &str) {
        let forget = async {
            let mut accounts = self.accounts.stored(Some(user)).await?;
            accounts.retain(|account| !self.stands(account));
            self.disconnect_suspended(accounts).await?;
            for grant in self.grants_of(user).await? {
                if self.identity.recognise(&grant.person).is_err() {
                    self.revoke(&grant, "suspended").await?;
                }
            }
            self.forget_at_provider(user).await
        };
        if let Err(error) = forget.await {
            tracing::error!(
                "cannot remove the grants and accounts of {}: {error:#}",
                Printable(user)
            );
        }
    }

    async fn disconnect_suspended(&self, accounts: Vec<Account>) -> anyhow::Result<()> {
        for account in accounts {
            self.accounts
                .disconnect(&account, self.upstream(&account.upstream).as_ref(), "suspended")
                .await?;
        }
        Ok(())
    }

    fn stands(&self, account: &Account) -> bool {
        self.identity.stands_since(&account.user, Time(account.connected))
    }
}
