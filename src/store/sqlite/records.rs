//! Tables of JSON, as rows of one table. Times are milliseconds since 1970.

use std::time::Duration;

use async_trait::async_trait;
use rusqlite::{Connection, OptionalExtension, Row, TransactionBehavior, params};

use super::Sqlite;
use crate::store::Time;
use crate::store::backend::{Backend, Expected, Revisions, Stored};

#[async_trait]
impl Backend for Sqlite {
    async fn read(&self, table: &str, key: &str) -> anyhow::Result<Option<String>> {
        let (table, key) = (table.to_owned(), key.to_owned());
        self.run(move |connection| read(connection, &table, &key)).await
    }

    async fn swap(
        &self,
        table: &str,
        key: &str,
        expected: Expected<'_>,
        new: Option<Stored>,
    ) -> anyhow::Result<Option<String>> {
        let (table, key) = (table.to_owned(), key.to_owned());
        let expected = match expected {
            Expected::Anything => None,
            Expected::Exactly(value) => Some(value.map(str::to_owned)),
        };
        self.run(move |connection| {
            let transaction =
                connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
            let held = read(&transaction, &table, &key)?;
            if expected.is_some_and(|it| it != held) || held.is_none() && new.is_none() {
                return Ok(held);
            }
            match new {
                Some(new) => transaction.execute(
                    "REPLACE INTO records VALUES (?1, ?2, ?3, ?4)",
                    params![table, key, new.value, new.milliseconds().map(|left| Time::now().0 + left)],
                ),
                None => transaction
                    .execute("DELETE FROM records WHERE name = ?1 AND key = ?2", [&table, &key]),
            }?;
            transaction.execute(
                "INSERT INTO revisions VALUES (?1, 1) ON CONFLICT DO UPDATE SET number = number + 1",
                [&table],
            )?;
            transaction.commit().map(|()| held)
        })
        .await
    }

    async fn scan(&self, table: &str, prefix: &str) -> anyhow::Result<Vec<(String, Stored)>> {
        let (table, prefix) = (table.to_owned(), prefix.to_owned());
        // No UTF-8 holds the byte FF.
        let sql = "SELECT key, value, expires - ?3 FROM records
            WHERE name = ?1 AND key >= ?2 AND key < ?2 || x'FF' AND coalesce(expires > ?3, true)
            ORDER BY key";
        let entry = |row: &Row| {
            let left: Option<i64> = row.get(2)?;
            let lifetime = left.map(|left| Duration::from_millis(left.unsigned_abs()));
            Ok((row.get(0)?, Stored { value: row.get(1)?, lifetime }))
        };
        self.run(move |connection| {
            connection
                .prepare_cached(sql)?
                .query_map((table, prefix, Time::now().0), entry)?
                .collect()
        })
        .await
    }

    async fn count(&self, table: &str) -> anyhow::Result<u64> {
        let table = table.to_owned();
        let sql = "SELECT count(*) FROM records WHERE name = ?1 AND coalesce(expires > ?2, true)";
        let count =
            self.run(move |it| it.query_row(sql, (table, Time::now().0), |row| row.get(0))).await;
        count.map(i64::unsigned_abs)
    }

    async fn revisions(&self) -> anyhow::Result<Revisions> {
        self.run(|connection| {
            let mut all = connection.prepare_cached("SELECT name, number FROM revisions")?;
            all.query_map((), |row| Ok((row.get(0)?, row.get(1)?)))?.collect()
        })
        .await
    }

    async fn sweep(&self, table: &str, most: u32) -> anyhow::Result<()> {
        let table = table.to_owned();
        let sql = "DELETE FROM records WHERE name = ?1 AND expires <= max(?2, coalesce((
            SELECT expires FROM records WHERE name = ?1 AND expires IS NOT NULL
            ORDER BY expires DESC LIMIT 1 OFFSET ?3
        ), 0))";
        self.run(move |connection| connection.execute(sql, (table, Time::now().0, most)))
            .await
            .map(drop)
    }
}

fn read(connection: &Connection, table: &str, key: &str) -> rusqlite::Result<Option<String>> {
    let sql =
        "SELECT value FROM records WHERE name = ?1 AND key = ?2 AND coalesce(expires > ?3, true)";
    connection
        .prepare_cached(sql)?
        .query_row((table, key, Time::now().0), |row| row.get(0))
        .optional()
}
