//! The names and columns of the two tables.

pub const ROW_COLUMNS: &str = "
    inventory_namespace TEXT NOT NULL, inventory_name TEXT NOT NULL,
    target_name TEXT NOT NULL, source_uid TEXT NOT NULL,
    cluster TEXT NOT NULL DEFAULT '', resource_namespace TEXT NOT NULL DEFAULT '',
    payload JSONB NOT NULL, exported_at TIMESTAMPTZ NOT NULL,
    PRIMARY KEY (inventory_namespace, inventory_name, target_name, source_uid)";

/// A bucket's floor is the entry whose `object` and `kind` are empty.
pub const FENCE_COLUMNS: &str = "
    inventory_namespace TEXT NOT NULL, inventory_name TEXT NOT NULL, cluster TEXT NOT NULL,
    bucket SMALLINT NOT NULL, object TEXT NOT NULL, kind TEXT NOT NULL,
    epoch BIGINT NOT NULL, sequence BIGINT NOT NULL, targets TEXT[] NOT NULL, uids TEXT[] NOT NULL,
    PRIMARY KEY (inventory_namespace, inventory_name, cluster, bucket, object, kind)";

pub fn quoted(identifier: &str) -> String {
    format!("\"{}\"", identifier.replace('"', "\"\""))
}

/// Postgres cuts names at 63 bytes, so a long one is shortened here, where it can stay distinct.
pub fn fence_table(table: &str) -> String {
    const SUFFIX: &str = "_purser_fences";
    if table.len() + SUFFIX.len() <= 63 {
        return format!("{table}{SUFFIX}");
    }
    let start = table.get(..table.floor_char_boundary(40)).unwrap_or_default();
    let digest = purser_events::short_digest(table, 8);
    format!("{start}_{digest}{SUFFIX}")
}
