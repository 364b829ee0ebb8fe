//! The schema. Its version is the number of steps that have run. A released step never changes.

use anyhow::ensure;
use rusqlite::{Connection, TransactionBehavior};

const STEPS: &[&str] = &[CREDENTIALS, QUOTAS, SWITCHES, RECORDS];

const CREDENTIALS: &str = "
    CREATE TABLE api_keys (
        digest BLOB PRIMARY KEY,
        user TEXT NOT NULL,
        label TEXT,
        groups TEXT NOT NULL,
        scopes TEXT NOT NULL,
        client TEXT,
        created INTEGER NOT NULL,
        expires INTEGER,
        revoked INTEGER
    ) STRICT;
    CREATE TABLE configured_keys (digest BLOB PRIMARY KEY, seen INTEGER NOT NULL) STRICT;
    CREATE TABLE suspensions (
        user TEXT PRIMARY KEY,
        suspended INTEGER NOT NULL,
        resumed INTEGER,
        reason TEXT
    ) STRICT;
    CREATE TABLE credentials_revision (number INTEGER NOT NULL) STRICT;
    INSERT INTO credentials_revision VALUES (0);
";

const QUOTAS: &str = "
    CREATE TABLE quotas (
        key TEXT PRIMARY KEY,
        spent INTEGER NOT NULL,
        expires INTEGER NOT NULL
    ) WITHOUT ROWID;
    CREATE INDEX quotas_by_expiry ON quotas (expires);
";

const SWITCHES: &str = "
    CREATE TABLE disabled (
        target TEXT PRIMARY KEY,
        reason TEXT NOT NULL,
        actor TEXT NOT NULL,
        since INTEGER NOT NULL
    ) WITHOUT ROWID;
";

/// All but quotas moves into the tables of JSON that Redis has too.
const RECORDS: &str = "
    CREATE TABLE records (
        name TEXT NOT NULL,
        key TEXT NOT NULL,
        value TEXT NOT NULL,
        expires INTEGER,
        PRIMARY KEY (name, key)
    ) STRICT;
    CREATE INDEX records_by_expiry ON records (name, expires) WHERE expires IS NOT NULL;
    CREATE TABLE revisions (name TEXT PRIMARY KEY, number INTEGER NOT NULL) STRICT;

    CREATE TABLE store (id TEXT NOT NULL) STRICT;
    INSERT INTO store VALUES (lower(hex(randomblob(16))));

    INSERT INTO records SELECT 'api_keys', lower(hex(digest)), json_object(
        'user', user, 'label', label, 'groups', json(groups), 'scopes', json(scopes),
        'client', client, 'created', created, 'expires', expires, 'revoked', revoked
    ), NULL FROM api_keys;
    INSERT INTO records SELECT 'configured_keys', lower(hex(digest)), json_quote(seen), NULL
        FROM configured_keys;
    INSERT INTO records SELECT 'suspensions', user, json_object(
        'suspended', suspended, 'resumed', resumed, 'reason', reason
    ), NULL FROM suspensions;
    INSERT INTO records SELECT 'disabled', target, json_object(
        'reason', reason, 'actor', actor, 'since', since
    ), NULL FROM disabled;
    INSERT INTO revisions SELECT DISTINCT name, 1 FROM records;

    DROP TABLE api_keys;
    DROP TABLE configured_keys;
    DROP TABLE suspensions;
    DROP TABLE credentials_revision;
    DROP TABLE disabled;
";

/// Whether an earlier release made it. It fails if a later one did.
pub(super) fn is_older(connection: &Connection) -> anyhow::Result<bool> {
    Ok((1..STEPS.len()).contains(&(version_of(connection)? as usize)))
}

pub(super) fn run(connection: &mut Connection) -> anyhow::Result<()> {
    let transaction = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
    let version = version_of(&transaction)?;
    for (step, version) in STEPS[version as usize..].iter().zip(version + 1..) {
        transaction.execute_batch(step)?;
        transaction.pragma_update(None, "user_version", version)?;
    }
    Ok(transaction.commit()?)
}

fn version_of(connection: &Connection) -> anyhow::Result<u32> {
    let version: u32 = connection.pragma_query_value(None, "user_version", |row| row.get(0))?;
    ensure!(
        version as usize <= STEPS.len(),
        "it has schema version {version}, from a newer Tollhouse; run that version"
    );
    Ok(version)
}
