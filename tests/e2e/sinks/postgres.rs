use std::os::unix::fs::{MetadataExt, PermissionsExt, chown};

use FailureClass::{Forbidden, Terminal, Transient};
use purser_events::row::bucket;
use purser_events::sink::Backend;
use purser_tests::*;

use super::*;

fn sink_at(dsn: &str, table: &str, tls: Value) -> Sink {
    let postgres = json!({"databaseRef": {"name": "s"}, "table": table});
    Sink::new(
        json!({"type": "postgres", "cluster": "prod-eu", "postgres": postgres, "tls": tls}),
        json!({"dsn": dsn}),
    )
}

async fn start() -> (TestStack, Sink) {
    let stack = TestStack::start(&[Part::Postgres]).await;
    let sink = sink_at(&stack.postgres().dsn(), "items", Value::Null);
    (stack, sink)
}

fn apply(rows: &[SinkRow]) -> Operation {
    Operation::Apply { inventory: inventory(), rows: rows.into() }
}

async fn images(stack: &TestStack) -> Vec<String> {
    let sql = "SELECT concat(payload->>'name', '=', payload#>>'{attributes,image}') FROM items ORDER BY 1";
    stack.sql(sql).await.concat()
}

/// Changes for a row whenever Postgres writes or even locks it.
async fn versions(stack: &TestStack, table: &str) -> BTreeSet<Vec<String>> {
    stack.sql(&format!("SELECT ctid, xmin, xmax, * FROM {table}")).await.into_iter().collect()
}

#[tokio::test]
async fn one_change_writes_one_row_and_no_change_writes_none() {
    let (stack, sink) = start().await;
    let mut rows = vec![row("a", "1", 1), row("b", "1", 2), row("c", "1", 3)];
    assert!(sink.changes(replace(3, &rows)).await);
    let before = versions(&stack, "items").await;

    rows[0] = row("a", "2", 4);
    assert!(sink.changes(apply(&rows)).await);
    assert_eq!(versions(&stack, "items").await.difference(&before).count(), 1);
    rows[1] = removed("b", 5);
    assert!(sink.changes(apply(&rows[1..2])).await);
    assert_eq!(images(&stack).await, ["a=2", "c=1"]);

    let items = versions(&stack, "items").await;
    let fences = versions(&stack, "items_purser_fences").await;
    assert!(!sink.restarted().changes(replace(9, &rows)).await);
    assert!(!sink.changes(apply(&[row("a", "1", 1), row("b", "1", 2)])).await);
    assert!(
        !sink.changes(replace(3, &[row("a", "1", 1), row("b", "1", 2), rows[2].clone()])).await
    );
    assert_eq!(versions(&stack, "items_purser_fences").await, fences);

    let wiped = Fence { epoch: 2, sequence: 1 };
    rows.iter_mut().for_each(|row| row.fence = wiped);
    assert!(!sink.changes(replace_in(inventory(), wiped, &rows, &[])).await);
    sink.fails(apply(&[row("a", "late", 99)]), Transient, "spec.cluster").await;
    assert_eq!(versions(&stack, "items").await, items);
}

#[tokio::test]
async fn a_replace_repairs_its_own_buckets_and_spares_held_targets_and_other_inventories() {
    let (stack, sink) = start().await;
    let rows = [row("a", "1", 1), row("b", "1", 2), row("é", "1", 3)];
    let other = Inventory { name: "other".into(), ..inventory() };
    sink.changes(replace_in(other, at(3), &[row("z", "1", 1)], &[])).await;
    sink.changes(replace(3, &rows)).await;
    stack
        .sql(
            "DELETE FROM items WHERE source_uid = 'uid-a';
        UPDATE items SET payload = '7' WHERE source_uid = 'uid-b';
        INSERT INTO items VALUES ('shop', 'apps', 'web', 'stray', 'prod-eu', '', '{}', now()),
            ('shop', 'apps', 'web', 'theirs', 'prod-us', '', '{\"name\": \"us\"}', now())",
        )
        .await;
    assert!(sink.changes(replace(3, &rows)).await);
    assert_eq!(images(&stack).await, ["a=1", "b=1", "us=", "z=1", "é=1"]);

    assert!(!sink.changes(replace_in(inventory(), at(4), &[], &["web"])).await);
    assert!(!sink.changes(replace_in(inventory(), at(4), &[], &["web/shop"])).await);
    let buckets = Buckets { first: bucket("shop", "é"), last: bucket("shop", "é") };
    let (rows, held) = Default::default();
    sink.changes(Operation::Replace { inventory: inventory(), as_of: at(5), buckets, rows, held })
        .await;
    assert_eq!(images(&stack).await, ["a=1", "b=1", "us=", "z=1"]);

    assert!(sink.changes(Operation::Remove { inventory: inventory(), as_of: at(7) }).await);
    assert!(!sink.changes(apply(&[row("late", "1", 6)])).await);
    assert_eq!(images(&stack).await, ["us=", "z=1"]);
}

#[tokio::test]
async fn a_comparison_in_slices_finds_rows_that_have_no_record() {
    let (stack, sink) = start().await;
    let names = (0..100).map(|n| format!("app-{n}")).chain(["long".repeat(101)]);
    let rows = Vec::from_iter(names.map(|name| row(&name, "1", 1)));
    let compare = async |sequence| {
        let mut changed = false;
        for first in (0..=u8::MAX).step_by(16) {
            let (buckets, held) = (Buckets { first, last: first + 15 }, BTreeSet::new());
            let is_within = |it: &&SinkRow| bucket("shop", &it.object.name) / 16 == first / 16;
            let (as_of, rows) = (at(sequence), rows.iter().filter(is_within).cloned().collect());
            let slice = Operation::Replace { inventory: inventory(), as_of, buckets, rows, held };
            changed |= sink.changes(slice).await;
        }
        changed
    };
    assert!(compare(2).await);
    let (right, fences) =
        (versions(&stack, "items").await, versions(&stack, "items_purser_fences").await);
    assert!(!compare(3).await);
    assert_eq!(versions(&stack, "items_purser_fences").await, fences);

    // Each row gets a twin under its name, and another under a name that no object has.
    let strays = "INSERT INTO items SELECT inventory_namespace, inventory_name, target_name, source_uid || mark,
        cluster, resource_namespace, jsonb_set(payload, '{name}', to_jsonb(payload->>'name' || suffix)), now()
        FROM items, (VALUES ('-twin', ''), ('-other', '-gone')) AS strays(mark, suffix)";
    for (sequence, loss) in [(4, ""), (5, "; TRUNCATE items_purser_fences")] {
        stack.sql(&format!("{strays}{loss}")).await;
        assert!(compare(sequence).await);
        assert_eq!(versions(&stack, "items").await, right);
    }
}

#[tokio::test]
async fn three_clusters_share_a_table() {
    let (stack, sink) = start().await;
    let names = ["ap", "eu", "us"];
    let of = |it: &str| Connection { cluster: it.into(), ..sink.connection.clone() };
    let clusters = names.map(|name| Sink::with(of(name), true));
    // Each cluster has its own bus, so their fences are unrelated, and its own UIDs.
    let own = |cluster: &str, sequence| {
        let mut row = row("a", cluster, sequence);
        row.items[0].uid = cluster.into();
        [row]
    };
    for ((sink, name), sequence) in clusters.iter().zip(names).zip([90, 5, 1]) {
        assert!(sink.changes(replace(sequence, &own(name, sequence))).await);
    }
    assert_eq!(images(&stack).await, ["a=ap", "a=eu", "a=us"]);
    let [ap, eu, us] = &clusters;
    assert!(!us.changes(replace(2, &own("us", 1))).await);
    assert!(eu.changes(replace_in(inventory(), at(6), &[], &["web/lab"])).await);
    assert_eq!(images(&stack).await, ["a=ap", "a=us"]);
    assert!(ap.changes(Operation::Remove { inventory: inventory(), as_of: at(91) }).await);
    assert_eq!(images(&stack).await, ["a=us"]);
}

#[tokio::test]
async fn a_sink_that_may_not_create_names_the_sql_to_run() {
    let (stack, mut sink) = start().await;
    sink.connection.may_create = false;
    let export = replace(1, &[row("a", "1", 1)]);
    for made in ["0", "1"] {
        let message = sink.fails(export.clone(), Terminal, "spec.provisioning.mode").await;
        let tables = stack.sql("SELECT count(*) FROM pg_tables WHERE schemaname = 'public'").await;
        assert_eq!(tables, [[made]]);
        stack.sql(message.split_once("; run ").unwrap().1).await;
    }
    assert!(sink.changes(export).await);
    assert_eq!(images(&stack).await, ["a=1"]);
}

#[tokio::test]
async fn the_statement_timeout_ends_a_slow_write() {
    let (stack, mut sink) = start().await;
    sink.changes(replace(1, &[row("a", "1", 1)])).await;
    // Slower than the sink's limit, and faster than the default.
    stack
        .sql(
            "CREATE FUNCTION slow() RETURNS trigger LANGUAGE plpgsql
            AS 'BEGIN PERFORM pg_sleep(20); RETURN NEW; END';
        CREATE TRIGGER slow BEFORE UPDATE ON items FOR EACH ROW EXECUTE FUNCTION slow()",
        )
        .await;
    let Backend::Postgres(postgres) = &mut sink.connection.backend else { panic!() };
    postgres.statement_timeout_ms = Some(300);
    sink.fails(apply(&[row("a", "2", 2)]), Transient, "statement timeout").await;
    assert_eq!(images(&stack).await, ["a=1"]);
}

#[tokio::test]
async fn racing_writers_end_with_the_newest_state() {
    let (stack, sink) = start().await;
    let writers: Vec<_> = (1..=12).map(|n| (n, sink.restarted())).collect();
    futures::future::join_all(writers.iter().rev().map(async |(n, sink)| {
        let own = Inventory { name: format!("own-{n}"), ..inventory() };
        sink.changes(replace_in(own, at(0), &[], &[])).await;
        let rows = [row("a", &n.to_string(), *n)];
        sink.changes(if n % 3 == 1 { replace(*n, &rows) } else { apply(&rows) }).await;
    }))
    .await;
    assert_eq!(images(&stack).await, ["a=12"]);
}

#[tokio::test]
async fn a_change_reads_a_few_rows_of_a_large_table_that_has_no_statistics() {
    let (stack, sink) = start().await;
    let rows: Vec<_> = (0..5000).map(|n| row(&format!("o{n}"), "1", 1)).collect();
    sink.changes(replace(1, &rows)).await;
    // A server process reports its counts at the latest when it ends.
    let rows_read = async || {
        stack.sql("SELECT pg_terminate_backend(pid, 60000) FROM pg_stat_activity WHERE application_name = 'purser'").await;
        let sql = "SELECT sum(seq_tup_read + idx_tup_fetch) FROM pg_stat_user_tables";
        stack.sql(sql).await[0][0].parse::<u64>().must()
    };
    let before = rows_read().await;
    assert!(sink.changes(apply(&[row("o1", "2", 2), removed("o2", 3)])).await);
    let read = rows_read().await - before;
    assert!((1..30).contains(&read), "{read} rows were read");
    assert_eq!(images(&stack).await.len(), 4999);

    // A comparison finds each record by its whole key, and not by a search of its bucket.
    let before = rows_read().await;
    sink.restarted().changes(replace(4, &rows)).await;
    let read = rows_read().await - before;
    assert!((5000..50_000).contains(&read), "{read} rows were read");
}

#[tokio::test]
async fn odd_text_stays_text() {
    let (stack, _) = start().await;
    let table = format!("a\"; DROP TABLE b; --$1{}", "é".repeat(20));
    let sink = sink_at(&stack.postgres().dsn(), &table, Value::Null);
    let mut odd = row("it's", "nul\0 \\u0000 \\\0 ' 🚀", 1);
    odd.items[0].attributes.insert("key\0".into(), json!(9007199254740993_i64));
    assert!(sink.changes(replace(1, &[odd.clone()])).await);
    assert!(!sink.changes(replace(1, &[odd])).await);
    let stored = stack
        .sql(&format!("SELECT payload->'attributes' FROM \"{}\"", table.replace('"', "\"\"")))
        .await;
    let expected = json!({"image": "nul\u{fffd} \\u0000 \\\u{fffd} ' 🚀", "key\u{fffd}": 9007199254740993_i64});
    assert_eq!(serde_json::from_str::<Value>(&stored[0][0]).must(), expected);
}

#[tokio::test]
async fn faults_are_named_and_pass() {
    let (stack, sink) = start().await;
    let postgres = stack.postgres();
    let rows = [row("a", "1", 1), row("b", "1", 2)];
    assert!(!sink.changes(Operation::Probe).await);
    assert!(stack.sql("SELECT relname FROM pg_stat_user_tables").await.is_empty());
    Sink::with(sink.connection.clone(), false)
        .fails(Operation::Probe, Terminal, "--allow-local-sinks")
        .await;
    let wrong = sink_at(&postgres.dsn_for("purser", "hunter2", "purser"), "items", Value::Null);
    let message = wrong.fails(Operation::Probe, Forbidden, "password authentication failed").await;
    assert!(!message.contains("hunter2"));

    sink.changes(replace(1, &rows[..1])).await;
    postgres.stop();
    postgres.start().await.must();
    assert!(sink.changes(apply(&rows)).await);
    postgres.stop();
    sink.fails(apply(&rows), Transient, "refused").await;
    postgres.start().await.must();

    stack.sql("DROP TABLE items").await;
    sink.fails(apply(&rows), Transient, "awaits a full export").await;
    assert!(sink.changes(replace(2, &rows)).await);
    assert_eq!(images(&stack).await, ["a=1", "b=1"]);

    stack.sql("DROP TABLE items_purser_fences").await;
    assert!(!sink.changes(replace(2, &rows)).await);
    assert!(sink.changes(apply(&[removed("b", 3)])).await);

    stack.sql("CREATE USER writer PASSWORD 'pw'").await;
    let writer = sink_at(&postgres.dsn_for("writer", "pw", "purser"), "items", Value::Null);
    writer.fails(replace(3, &[]), Forbidden, "permission denied").await;
    stack.sql("GRANT SELECT, INSERT, UPDATE, DELETE ON items, items_purser_fences TO writer").await;
    assert!(writer.changes(replace(3, &[])).await);

    stack.sql("DROP SCHEMA public CASCADE").await;
    sink.fails(Operation::Probe, Terminal, "\"public\" does not exist").await;
    sink.fails(replace(4, &rows), Terminal, "\"public\" does not exist").await;
}

#[tokio::test]
async fn tls_is_verified_as_the_sink_asks() {
    let (stack, _) = start().await;
    let postgres = stack.postgres();
    let (ours, unrelated) = (Certificates::new(&stack), Certificates::new(&stack));
    let sink = |host: &str, mode: &str, tls: Value| {
        let dsn = format!("{}&hostaddr=127.0.0.1", postgres.dsn().replace("127.0.0.1", host));
        sink_at(&dsn.replace("=disable", &format!("={mode}")), "items", tls)
    };
    sink("localhost", "prefer", ours.trusted())
        .fails(Operation::Probe, Transient, "does not support TLS")
        .await;

    let data = PathBuf::from(&stack.sql("SHOW data_directory").await[0][0]);
    for name in ["server.crt", "server.key"] {
        std::fs::write(data.join(name), ours.read(name)).must();
        std::fs::set_permissions(data.join(name), PermissionsExt::from_mode(0o600)).must();
        chown(data.join(name), Some(data.metadata().must().uid()), None).must();
    }
    stack.sql("ALTER SYSTEM SET ssl = on").await;
    postgres.stop();
    postgres.start().await.must();

    for (host, mode, tls, failure) in [
        ("localhost", "verify-full", ours.trusted(), None),
        ("other", "verify-ca", ours.trusted(), None),
        ("other", "require", Value::Null, None),
        ("other", "verify-full", json!({"insecureSkipVerify": true}), None),
        ("other", "require", ours.trusted(), Some("not valid for name")),
        ("localhost", "verify-ca", unrelated.trusted(), Some("invalid peer certificate")),
        ("localhost", "verify-full", Value::Null, Some("invalid peer certificate")),
    ] {
        let sink = sink(host, mode, tls);
        match failure {
            None => assert!(!sink.changes(Operation::Probe).await),
            Some(cause) => drop(sink.fails(Operation::Probe, Transient, cause).await),
        }
    }
}

#[tokio::test]
#[ignore = "needs PURSER_FIXTURES"]
async fn fixtures_rows_equal_the_recorded_ones() {
    let (stack, sink) = start().await;
    let recorded = std::fs::read_to_string(
        fixtures().join("inventory/golden/recorded/attributes/postgres.json"),
    )
    .must();
    let rows = serde_json::from_str::<Vec<Value>>(&recorded).must().into_iter().map(|recorded| {
        let item: Item = serde_json::from_value(recorded["payload"].clone()).must();
        let object = ObjectKey::new(
            Gvk::new(&item.group, &item.version, &item.kind),
            &item.namespace,
            &item.name,
        );
        SinkRow { object, fence: at(1), items: vec![item], ..removed("", 1) }
    });
    sink.changes(replace(1, &rows.collect::<Vec<_>>())).await;
    let ours = stack.sql("SELECT to_jsonb(items) - 'exported_at' FROM items ORDER BY 1").await;
    let sql = format!(
        "SELECT value - 'exported_at' FROM jsonb_array_elements($json${recorded}$json$) ORDER BY 1"
    );
    assert_eq!((ours.len(), ours), (4, stack.sql(&sql).await));
}
