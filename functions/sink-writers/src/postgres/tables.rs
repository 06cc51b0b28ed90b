//! The SQL for one Inventory's rows and fences.
//!
//! A freshly filled table has no statistics, and the planner then takes a whole Inventory for one
//! row. So look-ups are subqueries with `OFFSET 0`, which it must run once for each full key.

use std::collections::BTreeSet;

use purser_events::go_json;
use purser_events::sink::{Buckets, Fence, Inventory, Postgres, SinkRow};
use sha2::{Digest, Sha256};
use tokio_postgres::{
    Row, Transaction,
    types::{ToSql, Type},
};

use super::plan::{Fences, Key, MAX_OBJECT_BYTES, Plan, Record, RowId};
use super::schema::{FENCE_COLUMNS, ROW_COLUMNS, fence_table, quoted};
use crate::error::{Error, Result};

const ROWS_PER_STATEMENT: usize = 1000;

/// Every statement's first three parameters say whose rows these are.
const OURS: &str = "inventory_namespace = $1 AND inventory_name = $2 AND cluster = $3";
const FENCE: &str = "bucket, object, kind, epoch, sequence, targets, uids";
const PAYLOAD_KIND: &str =
    "concat(payload->>'group', '/', payload->>'version', '/', payload->>'kind')";
const PAYLOAD_OBJECT: &str =
    "convert_to(concat(payload->>'namespace', '/', payload->>'name'), 'UTF8')";
const PAYLOAD_BUCKET: &str =
    "get_byte(sha256(convert_to(concat(payload->>'namespace', '/', payload->>'name'), 'UTF8')), 0)";

type Parameter<'a> = (&'a (dyn ToSql + Sync), Type);

pub(super) struct Tables<'a> {
    transaction: &'a Transaction<'a>,
    rows: String,
    fences: String,
    cluster: &'a str,
    inventory: &'a Inventory,
}

impl<'a> Tables<'a> {
    pub(super) fn new(
        transaction: &'a Transaction<'a>,
        sink: &Postgres,
        cluster: &'a str,
        inventory: &'a Inventory,
    ) -> Self {
        let qualified = |table: &str| format!("{}.{}", quoted(&sink.schema), quoted(table));
        let (rows, fences) = (qualified(&sink.table), qualified(&fence_table(&sink.table)));
        Self { transaction, rows, fences, cluster, inventory }
    }

    /// Waits for other writers of this Inventory. One that froze is cut off by the server.
    pub(super) async fn lock(&self, statement_timeout_ms: u32) -> Result<()> {
        let limits = format!(
            "SET LOCAL lock_timeout = '30s'; SET LOCAL statement_timeout = {statement_timeout_ms};
             SET LOCAL idle_in_transaction_session_timeout = '20s'"
        );
        let lock = self.lock_on(&format!("{}/{}", self.inventory.namespace, self.inventory.name));
        Ok(self.transaction.batch_execute(&format!("{limits}; {lock}")).await?)
    }

    /// Returns whether a table was missing. With both in place no right to create is needed.
    pub(super) async fn create_missing(&self, may_create: bool) -> Result<bool> {
        let sql = "SELECT name FROM unnest($4) AS name WHERE to_regclass(name) IS NULL";
        let missing =
            self.query(sql, &[(&vec![&self.rows, &self.fences], Type::TEXT_ARRAY)]).await?;
        for row in &missing {
            let table: &str = row.try_get(0)?;
            let columns = if table == self.rows { ROW_COLUMNS } else { FENCE_COLUMNS };
            if !may_create {
                let columns = Vec::from_iter(columns.split_whitespace()).join(" ");
                return Err(Error::Terminal(format!(
                    "a table is missing and spec.provisioning.mode is `existing`; run CREATE TABLE {table} ({columns})"
                )));
            }
            // `IF NOT EXISTS` alone fails when two Inventories get here at once.
            let sql =
                format!("{}; CREATE TABLE IF NOT EXISTS {table} ({columns})", self.lock_on(""));
            self.transaction.batch_execute(&sql).await?;
        }
        Ok(!missing.is_empty())
    }

    /// The floors of these rows' buckets, and the records of all kinds under their names.
    pub(super) async fn fences_of(&self, rows: &[SinkRow]) -> Result<Fences> {
        let keys = rows.iter().map(|row| Key::of(&row.object));
        let keys = keys.flat_map(|key| {
            [(i16::from(key.bucket), String::new()), (key.bucket.into(), key.object)]
        });
        let (buckets, objects): (Vec<_>, Vec<_>) =
            keys.collect::<BTreeSet<_>>().into_iter().unzip();
        let sql = format!(
            "SELECT found.* FROM unnest($4, $5) AS wanted(b, o), LATERAL
             (SELECT {FENCE} FROM {} WHERE {OURS} AND bucket = b AND object = o OFFSET 0) AS found",
            self.fences
        );
        fences(
            &self
                .query(&sql, &[(&buckets, Type::INT2_ARRAY), (&objects, Type::TEXT_ARRAY)])
                .await?,
        )
    }

    pub(super) async fn fences_in(&self, buckets: Buckets) -> Result<Fences> {
        let sql = format!(
            "SELECT {FENCE} FROM {} WHERE {OURS} AND bucket BETWEEN $4 AND $5",
            self.fences
        );
        fences(&self.query_buckets(&sql, buckets).await?)
    }

    /// Enters each row of these buckets in its object's record, unless it is there: a row that
    /// someone else wrote or edited, or whose record was lost. It is a pass over the whole Inventory.
    pub(super) async fn record_strays(&self, buckets: Buckets) -> Result<()> {
        // `convert_from` gives the collation "C", with which the index cannot find an object.
        let sql = format!(
            "INSERT INTO {fences} AS stored (inventory_namespace, inventory_name, cluster, {FENCE})
             SELECT $1, $2, $3, b, o, k, 0, 0, array_agg(t), array_agg(u) FROM (
                 SELECT target_name AS t, source_uid AS u, {PAYLOAD_BUCKET} AS b, left({PAYLOAD_KIND}, {MAX_OBJECT_BYTES}) AS k,
                     CASE WHEN octet_length({PAYLOAD_OBJECT}) > {MAX_OBJECT_BYTES}
                     THEN encode(sha256({PAYLOAD_OBJECT}), 'hex') ELSE convert_from({PAYLOAD_OBJECT}, 'UTF8') END COLLATE \"default\" AS o
                 FROM {rows} WHERE {OURS} AND {PAYLOAD_BUCKET} BETWEEN $4 AND $5 OFFSET 0) AS present
             WHERE NOT EXISTS (SELECT FROM {fences} WHERE {OURS} AND bucket = b AND object = o AND kind = k
                 AND array_positions(targets, t) && array_positions(uids, u) OFFSET 0)
             GROUP BY b, o, k
             ON CONFLICT (inventory_namespace, inventory_name, cluster, bucket, object, kind) DO UPDATE
             SET targets = stored.targets || excluded.targets, uids = stored.uids || excluded.uids",
            fences = self.fences,
            rows = self.rows
        );
        self.query_buckets(&sql, buckets).await.map(drop)
    }

    /// The rows that the records of these buckets name, and that belong in them.
    pub(super) async fn rows_in(&self, buckets: Buckets) -> Result<Vec<(RowId, Key)>> {
        let sql = format!(
            "SELECT t, u, concat(payload->>'namespace'), concat(payload->>'name'), {PAYLOAD_KIND}
             FROM (SELECT targets, uids FROM {} WHERE {OURS} AND bucket BETWEEN $4 AND $5 OFFSET 0) AS records,
             unnest(targets, uids) AS named(t, u), LATERAL
             (SELECT payload FROM {} WHERE {OURS} AND target_name = t AND source_uid = u OFFSET 0) AS found
             WHERE {PAYLOAD_BUCKET} BETWEEN $4 AND $5",
            self.fences, self.rows
        );
        let read = |row: &Row| {
            let id = RowId { target: row.try_get(0)?, uid: row.try_get(1)? };
            Ok((id, Key::new(row.try_get(2)?, row.try_get(3)?, row.try_get(4)?)))
        };
        self.query_buckets(&sql, buckets).await?.iter().map(read).collect()
    }

    /// Returns whether the user's table changed.
    pub(super) async fn execute(&self, plan: &Plan<'_>) -> Result<bool> {
        let deleted = self.delete_rows(plan).await?;
        let written = self.ensure_rows(plan).await?;
        self.forget(&plan.forget).await?;
        self.write_fences(&plan.write).await?;
        Ok(deleted || written)
    }

    async fn delete_rows(&self, plan: &Plan<'_>) -> Result<bool> {
        let key = format!("target_name = a AND source_uid = b AND {PAYLOAD_KIND} = c");
        let sql = delete_each(&self.rows, &key);
        let rows =
            plan.delete.iter().map(|(id, kind)| [id.target.clone(), id.uid.clone(), kind.clone()]);
        self.for_all(&sql, rows.collect()).await
    }

    async fn ensure_rows(&self, plan: &Plan<'_>) -> Result<bool> {
        // Equal rows are left out beforehand: `ON CONFLICT … WHERE` would still lock, and so write, them.
        let sql = format!(
            "INSERT INTO {rows} (inventory_namespace, inventory_name, cluster, target_name,
                 source_uid, resource_namespace, payload, exported_at)
             SELECT $1, $2, $3, t, u, n, p::jsonb, now() FROM unnest($4, $5, $6, $7) AS wanted(t, u, n, p)
             WHERE NOT EXISTS (SELECT FROM {rows} WHERE {OURS} AND target_name = t
                 AND source_uid = u AND resource_namespace = n AND payload = p::jsonb OFFSET 0)
             ON CONFLICT (inventory_namespace, inventory_name, target_name, source_uid) DO UPDATE
             SET cluster = excluded.cluster, resource_namespace = excluded.resource_namespace,
                 payload = excluded.payload, exported_at = excluded.exported_at
             RETURNING 1",
            rows = self.rows
        );
        let rows = plan.ensure.iter().map(|(id, item)| {
            let namespace =
                if item.namespace.is_empty() { &self.inventory.namespace } else { &item.namespace };
            [
                id.target.clone(),
                id.uid.clone(),
                namespace.clone(),
                without_nul(&go_json::item(item)),
            ]
        });
        self.for_all(&sql, rows.collect()).await
    }

    async fn forget(&self, keys: &[Key]) -> Result<()> {
        let sql = delete_each(&self.fences, "bucket = a::smallint AND object = b AND kind = c");
        let keys =
            keys.iter().map(|key| [key.bucket.to_string(), key.object.clone(), key.kind.clone()]);
        self.for_all(&sql, keys.collect()).await.map(drop)
    }

    async fn write_fences(&self, fences: &Fences) -> Result<()> {
        let sql = format!(
            "INSERT INTO {} (inventory_namespace, inventory_name, cluster, {FENCE})
             SELECT $1, $2, $3, b::smallint, o, k, e::bigint, s::bigint,
                 ARRAY(SELECT json_array_elements_text(t::json)), ARRAY(SELECT json_array_elements_text(u::json))
             FROM unnest($4, $5, $6, $7, $8, $9, $10) AS entry(b, o, k, e, s, t, u)
             ON CONFLICT (inventory_namespace, inventory_name, cluster, bucket, object, kind) DO UPDATE
             SET epoch = excluded.epoch, sequence = excluded.sequence,
                 targets = excluded.targets, uids = excluded.uids",
            self.fences
        );
        let entry = |bucket: u8, object: &str, kind: &str, fence: Fence, rows: &BTreeSet<RowId>| {
            let list = |part: fn(&RowId) -> &str| {
                serde_json::Value::from_iter(rows.iter().map(part)).to_string()
            };
            let [epoch, sequence] =
                [fence.epoch, fence.sequence].map(|n| n.cast_signed().to_string());
            [
                bucket.to_string(),
                object.into(),
                kind.into(),
                epoch,
                sequence,
                list(|id| &id.target),
                list(|id| &id.uid),
            ]
        };
        let mut entries = Vec::new();
        for (bucket, fence) in &fences.floors {
            entries.push(entry(*bucket, "", "", *fence, &BTreeSet::new()));
        }
        for (key, record) in &fences.records {
            entries.push(entry(key.bucket, &key.object, &key.kind, record.fence, &record.rows));
        }
        self.for_all(&sql, entries).await.map(drop)
    }

    fn lock_on(&self, scope: &str) -> String {
        let digest: [u8; 32] = Sha256::digest(format!("purser {} {scope}", self.rows)).into();
        let key = i64::from_be_bytes(digest.first_chunk().copied().unwrap_or_default());
        format!("SELECT pg_advisory_xact_lock('{key}'::bigint)")
    }

    /// Runs `sql` with each column of `rows` as a text array. Returns whether it returned a row.
    async fn for_all<const N: usize>(&self, sql: &str, rows: Vec<[String; N]>) -> Result<bool> {
        let mut rows = rows.into_iter().peekable();
        let mut returned = false;
        while rows.peek().is_some() {
            let mut columns = [const { Vec::new() }; N];
            for row in rows.by_ref().take(ROWS_PER_STATEMENT) {
                columns.iter_mut().zip(row).for_each(|(column, value)| column.push(value));
            }
            let parameters =
                columns.each_ref().map(|column| -> Parameter<'_> { (column, Type::TEXT_ARRAY) });
            returned |= !self.query(sql, &parameters).await?.is_empty();
        }
        Ok(returned)
    }

    async fn query_buckets(&self, sql: &str, buckets: Buckets) -> Result<Vec<Row>> {
        let [first, last] = [buckets.first, buckets.last].map(i16::from);
        self.query(sql, &[(&first, Type::INT2), (&last, Type::INT2)]).await
    }

    /// Statements are not prepared, so they pass through a transaction pooler.
    async fn query(&self, sql: &str, more: &[Parameter<'_>]) -> Result<Vec<Row>> {
        let ours: [Parameter<'_>; 3] = [
            (&self.inventory.namespace, Type::TEXT),
            (&self.inventory.name, Type::TEXT),
            (&self.cluster, Type::TEXT),
        ];
        Ok(self.transaction.query_typed(sql, &[&ours, more].concat()).await?)
    }
}

/// Deletes the row that `key` finds for each (a, b, c) of three arrays.
fn delete_each(table: &str, key: &str) -> String {
    format!(
        "DELETE FROM {table} AS doomed USING unnest($4, $5, $6) AS wanted(a, b, c), LATERAL
         (SELECT tableoid AS part, ctid AS place FROM {table} WHERE {OURS} AND {key} OFFSET 0) AS found
         WHERE doomed.tableoid = found.part AND doomed.ctid = found.place RETURNING 1"
    )
}

fn fences(entries: &[Row]) -> Result<Fences> {
    let mut fences = Fences::default();
    for entry in entries {
        let Ok(bucket) = u8::try_from(entry.try_get::<_, i16>(0)?) else { continue };
        let key = Key { bucket, object: entry.try_get(1)?, kind: entry.try_get(2)? };
        let number = |column| entry.try_get::<usize, i64>(column).map(i64::cast_unsigned);
        let fence = Fence { epoch: number(3)?, sequence: number(4)? };
        if key.object.is_empty() {
            fences.floors.insert(bucket, fence);
        } else {
            let (targets, uids): (Vec<String>, Vec<String>) =
                (entry.try_get(5)?, entry.try_get(6)?);
            let rows = targets.into_iter().zip(uids).map(|(target, uid)| RowId { target, uid });
            fences.records.insert(key, Record { fence, rows: rows.collect() });
        }
    }
    Ok(fences)
}

/// JSONB cannot hold NUL. Splitting at escaped backslashes leaves only real escapes to match.
fn without_nul(json: &str) -> String {
    let pieces: Vec<_> =
        json.split(r"\\").map(|piece| piece.replace(r"\u0000", "\u{fffd}")).collect();
    pieces.join(r"\\")
}
