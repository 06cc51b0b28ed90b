//! The Postgres writer. Each write is one transaction under its Inventory's advisory lock: read
//! the fences (`tables`), decide (`plan`), write rows and fences together.

mod connect;
pub mod plan;
#[cfg(test)]
mod plan_tests;
mod schema;
mod tables;

use std::{collections::BTreeSet, error::Error as _, time::Duration};

use purser_events::sink::{
    Buckets, Connection, Inventory, Operation, Postgres, SinkAnswered, SinkInvoked, SinkRow,
};
use tokio_postgres::{Client, IsolationLevel, error::SqlState, types::Type};

use self::{connect::Pool, plan::Replacement, tables::Tables};
use crate::{
    Settings,
    error::{Error, Result, excerpt, within},
};

const PROBE_TIMEOUT: Duration = Duration::from_secs(10);
const WRITE_TIMEOUT: Duration = Duration::from_secs(120);
/// A large Inventory is removed in several transactions, so that each is small.
const BUCKETS_PER_REMOVAL: u8 = 8;
/// Rows are found through their records, and a search for those that have none reads the whole
/// Inventory. A comparison comes in slices, in order, so the first of each quarter searches for all of it.
const BUCKETS_PER_SEARCH: u8 = 64;

pub(crate) struct Writer {
    pool: Pool,
}

impl Writer {
    pub(crate) fn new(settings: Settings) -> Self {
        Self { pool: Pool::new(settings) }
    }

    pub(crate) async fn run(&self, sink: &Postgres, invoked: &SinkInvoked) -> Result<SinkAnswered> {
        let tls = &invoked.connection.tls;
        let none = BTreeSet::new();
        let (inventory, rows, replacements) = match &invoked.operation {
            Operation::Probe => {
                // An open connection would outlive a change of password on the server.
                let session = self.pool.open(&sink.dsn, tls).await?;
                within(PROBE_TIMEOUT, "the Postgres test", probe(&session.client, sink)).await?;
                return Ok(SinkAnswered::UNCHANGED);
            }
            Operation::Apply { inventory, rows } => (inventory, rows.as_slice(), vec![None]),
            Operation::Replace { inventory, as_of, buckets, rows, held } => {
                let replacement =
                    Replacement { as_of: *as_of, buckets: *buckets, held, is_final: false };
                (inventory, rows.as_slice(), vec![Some(replacement)])
            }
            Operation::Remove { inventory, as_of } => {
                let slice = |first: u8| {
                    let buckets = Buckets { first, last: first + (BUCKETS_PER_REMOVAL - 1) };
                    Some(Replacement { as_of: *as_of, buckets, held: &none, is_final: true })
                };
                let firsts = (0..=u8::MAX).step_by(BUCKETS_PER_REMOVAL.into());
                (inventory, [].as_slice(), firsts.map(slice).collect())
            }
        };
        let mut session = self.pool.take(&sink.dsn, tls).await?;
        let mut changed = false;
        for replacement in replacements {
            let work =
                write(&mut session.client, sink, &invoked.connection, inventory, rows, replacement);
            changed |= within(WRITE_TIMEOUT, "the write to Postgres", work).await?;
        }
        self.pool.put_back(session);
        Ok(SinkAnswered::Done { changed, parts: Vec::new() })
    }
}

async fn probe(client: &Client, sink: &Postgres) -> Result<()> {
    let sql = "SELECT FROM pg_catalog.pg_namespace WHERE nspname = $1";
    if client.query_typed(sql, &[(&sink.schema, Type::TEXT)]).await?.is_empty() {
        let problem = "does not exist; create it, or correct spec.postgres.schema";
        return Err(Error::Terminal(format!("the schema {:?} {problem}", sink.schema)));
    }
    Ok(())
}

/// Returns whether the user's table changed.
async fn write(
    client: &mut Client,
    sink: &Postgres,
    connection: &Connection,
    inventory: &Inventory,
    rows: &[SinkRow],
    replacement: Option<Replacement<'_>>,
) -> Result<bool> {
    // Each statement must see what the lock's last holder wrote, whatever the server's default.
    let transaction = client.build_transaction().isolation_level(IsolationLevel::ReadCommitted);
    let transaction = transaction.start().await?;
    let tables = Tables::new(&transaction, sink, &connection.cluster, inventory);
    tables.lock(sink.statement_timeout_ms.unwrap_or(60_000)).await?;
    let was_missing = tables.create_missing(connection.may_create).await?;
    let plan = match &replacement {
        None => plan::apply(rows, &tables.fences_of(rows).await?)?,
        Some(replacement) => {
            let Buckets { first, last } = replacement.buckets;
            if first % BUCKETS_PER_SEARCH == 0 {
                tables
                    .record_strays(Buckets { first, last: last | (BUCKETS_PER_SEARCH - 1) })
                    .await?;
            }
            let fences = tables.fences_in(replacement.buckets).await?;
            plan::replace(replacement, rows, &fences, &tables.rows_in(replacement.buckets).await?)?
        }
    };
    let changed = tables.execute(&plan).await?;
    transaction.commit().await?;
    // Unless this write begins a full export, rows written before it went with the table.
    if was_missing && replacement.is_none_or(|it| it.buckets.first > 0 && !it.is_final) {
        let problem = "was missing; it has been made again and awaits a full export";
        return Err(Error::Transient(format!("the table {:?} {problem}", sink.table)));
    }
    Ok(changed)
}

impl From<tokio_postgres::Error> for Error {
    fn from(error: tokio_postgres::Error) -> Self {
        let Some(refusal) = error.as_db_error() else {
            let cause = error.source().map(|cause| format!(": {cause}")).unwrap_or_default();
            return Self::Transient(excerpt(&format!("cannot talk to Postgres: {error}{cause}")));
        };
        // The error's detail is left out: it can quote a row.
        let message = excerpt(&format!("Postgres says: {}", refusal.message()));
        match refusal.code().code().get(..2) {
            _ if *refusal.code() == SqlState::INSUFFICIENT_PRIVILEGE => Self::Forbidden(message),
            Some("28") => Self::Forbidden(message),
            // Bad data, a constraint, no such database or schema, a table of another shape.
            Some("22" | "23" | "3D" | "3F" | "42") => Self::Terminal(message),
            _ => Self::Transient(message),
        }
    }
}
