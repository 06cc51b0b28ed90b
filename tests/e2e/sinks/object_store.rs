mod access;

use FailureClass::{Forbidden, Terminal, Transient};
use parquet::basic::Repetition;
use parquet::file::reader::{FileReader, SerializedFileReader};
use parquet::record::Field;
use purser_events::row::bucket;
use purser_events::sink::{Backend, Compression, Login, ObjectStore, Parquet, Sensitive, Tls};
use purser_tests::*;

use super::object_store_server::{Bucket, Tap};
use super::*;

const WHOLE: &str = "json/inventory/shop/apps.json";

struct Bench {
    stack: TestStack,
    bucket: Bucket,
    tap: Tap,
}

impl Bench {
    async fn start() -> Self {
        let stack = TestStack::start(&[Part::Minio]).await;
        let (bucket, tap) = (Bucket::of(stack.minio()), Tap::before(stack.minio()).await);
        Self { stack, bucket, tap }
    }

    /// Under the prefix `parquet`, it writes Parquet.
    fn sink(&self, prefix: &str) -> Sink {
        sink_of(self.stack.minio(), prefix)
            .edited(|store| store.endpoint = Some(self.tap.url.clone()))
    }

    /// Each item under the prefix as `name=image`, sorted.
    async fn images(&self, prefix: &str) -> Vec<String> {
        let mut images = Vec::new();
        for key in self.bucket.keys(prefix).await {
            let body = self.bucket.get(&key).await.body;
            let items = if key.ends_with(".parquet") {
                let decode = |row: &Value| {
                    let attributes = row["attributes"].as_str().unwrap().parse::<Value>().must();
                    json!({"name": row["name"], "attributes": attributes})
                };
                decoded(body)["rows"].as_array().unwrap().iter().map(decode).collect()
            } else {
                serde_json::from_slice::<Value>(&body).must()["items"].take()
            };
            images.extend(items.as_array().unwrap().iter().map(|item| {
                format!("{}={}", item["name"], item["attributes"]["image"]).replace('"', "")
            }));
        }
        images.sort();
        images
    }
}

fn sink_of(minio: &Minio, prefix: &str) -> Sink {
    let keys = Login {
        username: minio.access_key().into(),
        password: Sensitive(minio.secret_key().into()),
    };
    let hot_attributes = vec!["image".into(), "version".into()];
    let parquet = Parquet { hot_attributes, compression: Compression::None };
    let backend = Backend::ObjectStore(ObjectStore {
        endpoint: Some(minio.url()),
        region: "us-east-1".into(),
        bucket: Minio::BUCKET.into(),
        prefix: prefix.into(),
        keys: Some(keys),
        is_gcs: false,
        path_template: "inventory/{namespace}/{name}{extension}".into(),
        parquet: prefix.starts_with("parquet").then_some(parquet),
        storage_class: None,
    });
    let cluster = "prod-eu".into();
    Sink::with(Connection { cluster, tls: Tls::default(), may_create: true, backend }, true)
}

trait Edit {
    fn edited(&self, edit: impl FnOnce(&mut ObjectStore)) -> Self;
}

impl Edit for Sink {
    fn edited(&self, edit: impl FnOnce(&mut ObjectStore)) -> Self {
        let mut sink = self.restarted();
        let Backend::ObjectStore(store) = &mut sink.connection.backend else { panic!() };
        edit(store);
        sink
    }
}

/// A Parquet file's codec, columns and rows, as the recorded `parquet-decoded.json` has them.
fn decoded(file: Vec<u8>) -> Value {
    let reader = SerializedFileReader::new(bytes::Bytes::from(file)).must();
    let columns = reader.metadata().file_metadata().schema_descr().columns().iter().map(|column| {
        let logical = match column.logical_type_ref() {
            None => "None".into(),
            Some(parquet::basic::LogicalType::Timestamp(it)) => format!(
                "Timestamp(isAdjustedToUTC={}, timeUnit={}econds)",
                it.is_adjusted_to_u_t_c,
                format!("{:?}", it.unit).to_lowercase()
            ),
            Some(other) => format!("{other:?}"),
        };
        let optional = column.self_type().get_basic_info().repetition() == Repetition::OPTIONAL;
        let repetition = if optional { "optional" } else { "required" };
        format!("{} {} {logical} {repetition}", column.name(), column.physical_type())
    });
    let cell = |(name, field)| match field {
        Field::Str(text) => (name, json!(text)),
        Field::Bytes(bytes) => (name, json!(bytes.as_utf8().must())),
        Field::TimestampMicros(_) => (name, json!("time")),
        Field::Null => (name, Value::Null),
        other => panic!("{other:?}"),
    };
    let rows = (reader.get_row_iter(None).must())
        .map(|row| Value::from_iter(row.must().into_columns().into_iter().map(cell)));
    let codec = format!("{:?}", reader.metadata().row_group(0).column(0).compression());
    json!({
        "compression": codec.split('(').next(),
        "columns": Vec::from_iter(columns),
        "rows": Vec::from_iter(rows),
    })
}

fn rows(count: usize, image: &str) -> Vec<SinkRow> {
    (0..count).map(|n| row(&format!("o{n}"), image, 1)).collect()
}

fn images_of(rows: &[SinkRow]) -> Vec<String> {
    let image = |it: &Item| format!("{}={}", it.name, it.attributes["image"].as_str().unwrap());
    Vec::from_iter(BTreeSet::from_iter(rows.iter().flat_map(|row| &row.items).map(image)))
}

/// Parts of about ten items.
fn small() -> Inventory {
    Inventory { max_part_bytes: 2000, ..inventory() }
}

fn whole(sequence: u64, rows: &[SinkRow]) -> Operation {
    replace_in(small(), at(sequence), rows, &[])
}

/// The operation, cut down to the part of `count` that holds the object `name`.
fn around(name: &str, count: usize, mut operation: Operation) -> Operation {
    let Operation::Replace { buckets, rows, .. } = &mut operation else { panic!() };
    *buckets = Buckets::around(bucket("shop", name), count);
    rows.retain(|row| Buckets::around(bucket("shop", &row.object.name), count) == *buckets);
    operation
}

async fn parts(sink: &Sink, operation: Operation) -> Vec<String> {
    match sink.invoke(operation).await {
        SinkAnswered::Done { parts, .. } => parts,
        other => panic!("{other:?}"),
    }
}

#[tokio::test]
async fn one_change_among_20000_rows_writes_one_part_and_no_change_writes_none() {
    let bench = Bench::start().await;
    let (sink, tap, mut rows) = (bench.sink("json"), &bench.tap, rows(20_000, "1"));
    let inventory = Inventory { max_part_bytes: 150_000, ..inventory() };
    let export =
        |sequence, rows: &[SinkRow]| replace_in(inventory.clone(), at(sequence), rows, &[]);
    let mut checksums = parts(&sink, export(1, &rows)).await;
    assert_eq!((checksums.len(), tap.writes()), (32, 32));

    rows[7] = row("o7", "2", 2);
    let change = around("o7", 32, export(2, &rows));
    let [checksum] = parts(&sink.restarted(), change.clone()).await.try_into().unwrap();
    assert_eq!(tap.methods(), ["GET", "GET", "PUT", "GET"]);
    assert!(!sink.restarted().changes(change).await);
    assert_eq!(tap.methods(), ["GET", "GET"]);

    checksums[usize::from(bucket("shop", "o7")) / 8] = checksum;
    let wiped = replace_in(inventory.clone(), Fence { epoch: 2, sequence: 1 }, &rows, &[]);
    let unchanged = SinkAnswered::Done { changed: false, parts: checksums };
    assert_eq!(sink.restarted().invoke(wiped).await, unchanged);
    assert!(!sink.changes(Operation::Remove { inventory: inventory.clone(), as_of: at(9) }).await);
    assert_eq!(tap.writes(), 0);
    assert_eq!(bench.images("json").await, images_of(&rows));
}

#[tokio::test]
async fn parts_only_grow_and_drift_is_repaired_in_both_formats() {
    let bench = Bench::start().await;
    let Bench { bucket, tap, .. } = &bench;
    for prefix in ["json", "parquet"] {
        let (sink, few, many) = (bench.sink(prefix), rows(12, "1"), rows(60, "1"));
        assert_eq!(sink.invoke(around("o1", 2, whole(1, &few))).await, SinkAnswered::Again);
        assert_eq!(parts(&sink, whole(1, &few[..1])).await.len(), 1);
        let count = parts(&sink, whole(2, &few)).await.len();
        assert_eq!((count, bucket.keys(prefix).await.len()), (2, 2));
        tap.requests();
        for too_little in [around("o1", 2, whole(3, &many)), around("o1", 4, whole(3, &few))] {
            assert_eq!(sink.invoke(too_little).await, SinkAnswered::Again);
        }
        assert_eq!(tap.writes(), 0);

        let count = parts(&sink, whole(3, &many)).await.len();
        assert_eq!(bench.images(prefix).await, images_of(&many));
        assert_eq!(parts(&sink.restarted(), whole(4, &few[..1])).await.len(), count);
        assert_eq!(bench.images(prefix).await, ["o0=1"]);
        sink.changes(whole(5, &many)).await;

        let keys = bucket.keys(prefix).await;
        let edited = bucket.get(&keys[1]).await;
        let kept = (edited.headers.iter().map(|(name, value)| (name.as_str(), value.as_str())))
            .filter(|(name, _)| name.starts_with("x-amz-meta-") || *name == "content-type");
        bucket.delete(&keys[0]).await;
        bucket.put(&keys[1], &Vec::from_iter(kept), &[&edited.body[..], b" "].concat()).await;
        bucket.put(&keys[2], &[], b"").await;
        tap.requests();
        assert!(sink.changes(whole(5, &many)).await);
        assert_eq!((tap.writes(), bench.images(prefix).await), (3, images_of(&many)));
        assert!(!sink.changes(whole(5, &many)).await);
    }

    // Beyond 256 parts, one bucket is several of them.
    let (sink, mut rows) = (bench.sink("deep"), rows(2, "1"));
    let stray = r#"{"schemaVersion":"kollect.dev/v1alpha1","partIndex":1,"partTotal":512}"#;
    bucket.put("deep/inventory/shop/apps.part-0001-of-0512.json", &[], stray.as_bytes()).await;
    assert_eq!(parts(&sink, whole(1, &rows)).await.len(), 512);
    tap.requests();
    rows[0] = row("o0", "2", 2);
    assert_eq!(parts(&sink, around("o0", 512, whole(2, &rows))).await.len(), 2);
    assert_eq!(tap.methods(), ["GET", "GET", "GET", "PUT", "GET"]);
}

#[tokio::test]
async fn held_items_survive_a_change_a_split_and_a_new_generation() {
    let bench = Bench::start().await;
    for prefix in ["json", "parquet"] {
        let (sink, mut held) = (bench.sink(prefix), rows(12, "old"));
        held.iter_mut().for_each(|row| row.items[0].target_name = "db".into());
        let keep = |generation, sequence, rows: &[SinkRow]| {
            replace_in(Inventory { generation, ..small() }, at(sequence), rows, &["db"])
        };
        let count = parts(&sink, whole(1, &held)).await.len();
        assert!(!sink.changes(keep(1, 2, &[])).await);
        assert!(!sink.changes(replace_in(small(), at(2), &[], &["db/shop"])).await);
        assert!(sink.changes(around("a", count, keep(1, 3, &[row("a", "1", 3)]))).await);
        let expected = images_of(&[&held[..], &[row("a", "1", 3)]].concat());
        assert_eq!(bench.images(prefix).await, expected);

        let fresh = rows(40, "new");
        assert!(parts(&sink, keep(1, 4, &fresh)).await.len() > count);
        let (all, first) =
            (images_of(&[&held[..], &fresh].concat()), bench.bucket.keys(prefix).await);
        assert_eq!(bench.images(prefix).await, all);

        // Only one object's item is held now.
        let one = SinkRow { held: ["db".into()].into(), ..removed("o3", 5) };
        let next = replace_in(Inventory { generation: 2, ..small() }, at(5), &[one], &[]);
        assert_eq!(parts(&sink, next).await.len(), first.len());
        let mut expected = if prefix == "parquet" { all } else { Vec::new() };
        expected.push("o3=old".into());
        expected.sort();
        assert_eq!(bench.images(prefix).await, expected);
        for late in [keep(1, 4, &[]), around("o3", first.len(), keep(1, 4, &[]))] {
            assert!(!sink.restarted().changes(late).await);
        }
        assert_eq!(bench.images(prefix).await, expected);

        let last = bench.bucket.keys(prefix).await.pop().unwrap();
        bench.bucket.put(&last, &[], b"PAR1 nonsense PAR1").await;
        sink.fails(keep(2, 6, &[]), Transient, &format!("{last} is not a readable export")).await;
    }
}

#[tokio::test]
async fn a_late_writer_changes_nothing() {
    let bench = Bench::start().await;
    let (sink, tap) = (bench.sink("json"), &bench.tap);
    let state = |sequence, image| replace(sequence, &[row("a", image, sequence)]);
    // First over no object, then over one.
    for (late, next) in [(1, 2), (3, 4)] {
        let (stalled, image) = (sink.restarted(), next.to_string());
        let newer = async { assert!(sink.changes(replace(next, &[row("a", &image, next)])).await) };
        let answer = tap.overtake(stalled.invoke(state(late, "late")), newer).await;
        assert_eq!(answer, SinkAnswered::Again);
        assert_eq!(bench.images("json").await, [format!("a={next}")]);
    }
    let (stalled, older) = (sink.restarted(), async { assert!(sink.changes(state(5, "5")).await) });
    assert!(tap.overtake(stalled.changes(state(6, "6")), older).await);
    assert_eq!(sink.restarted().invoke(state(5, "5")).await, SinkAnswered::Again);
    assert!(!sink.changes(state(8, "6")).await);
    assert_eq!(sink.invoke(state(7, "7")).await, SinkAnswered::Again);
    assert_eq!(bench.images("json").await, ["a=6"]);

    // A split must not remove a part that has become newer than it.
    let (stalled, many) = (sink.restarted(), rows(30, "1"));
    let newer = async { assert!(sink.changes(state(10, "10")).await) };
    assert_eq!(tap.overtake(stalled.invoke(whole(9, &many)), newer).await, SinkAnswered::Again);
    assert!(bench.images("json").await.contains(&"a=10".into()));
    let count = parts(&sink, whole(11, &many)).await.len();
    assert_eq!(bench.images("json").await, images_of(&many));

    // Nor may a write to a part that a split has removed count as done.
    let (stalled, more) = (sink.restarted(), rows(90, "1"));
    let change = around("o1", count, whole(13, &[row("o1", "2", 13)]));
    let split = async { assert!(sink.changes(whole(12, &more)).await) };
    assert_eq!(tap.overtake(stalled.invoke(change), split).await, SinkAnswered::Again);
    let wiped = replace_in(small(), Fence { epoch: 2, sequence: 1 }, &many, &[]);
    assert!(sink.changes(wiped).await);
    sink.restarted().fails(whole(99, &more), Transient, "spec.cluster").await;
    assert_eq!(bench.images("json").await, images_of(&many));
}

#[tokio::test]
async fn three_clusters_share_a_bucket_and_nobody_elses_object_is_touched() {
    let bench = Bench::start().await;
    let in_cluster = |cluster: &str, template: &str| {
        let mut sink = bench.sink("fleet").edited(|store| store.path_template = template.into());
        sink.connection.cluster = cluster.into();
        sink
    };
    let clusters = ["eu", "eu-2", "süd ost"];
    futures::future::join_all(clusters.map(async |cluster| {
        let sink = in_cluster(cluster, "{namespace}/{name}-{cluster}{extension}");
        assert!(sink.changes(whole(1, &rows(1, cluster))).await);
        assert!(sink.changes(whole(2, &rows(20, cluster))).await);
        assert!(!sink.changes(whole(3, &rows(20, cluster))).await);
    }))
    .await;
    let keys = bench.bucket.keys("fleet").await;
    assert!(keys.iter().all(|key| key.contains(".part-")), "{keys:?}");
    for key in keys.iter().filter(|key| key.contains("süd")) {
        bench.bucket.delete(&key.replace("ü", "%C3%BC").replace(' ', "%20")).await;
    }
    assert_eq!(
        bench.images("fleet").await,
        images_of(&[rows(20, "eu"), rows(20, "eu-2")].concat())
    );

    let [first, second] = ["eu", "us"].map(|it| in_cluster(it, "one/{namespace}/{name}.json"));
    first.changes(whole(1, &rows(1, "eu"))).await;
    for count in [1, 30] {
        let cause = "shop/apps of the cluster eu; put {cluster} in spec.pathTemplate";
        second.fails(whole(9, &rows(count, "us")), Terminal, cause).await;
    }
    assert_eq!(bench.images("fleet/one").await, ["o0=eu"]);
    bench.bucket.delete("fleet/one/shop/apps.json").await;
    assert!(second.changes(whole(9, &rows(1, "us"))).await);

    // Kollect's three parts go. An Inventory named like a part stays, whoever wrote it.
    let (sink, held) = (bench.sink("json"), rows(3, "kollect"));
    let key = |name: &str| format!("json/inventory/shop/{name}.json");
    for (n, row) in held.iter().enumerate() {
        let part = json!({"schemaVersion": "kollect.dev/v1alpha1", "partIndex": n + 1, "partTotal": 3, "items": row.items});
        let name = format!("apps.part-000{}-of-0003", n + 1);
        bench.bucket.put(&key(&name), &[], part.to_string().as_bytes()).await;
    }
    let others = ["apps.part-0001-of-0008", "apps.part-0002-of-0016", "apps2"];
    for name in &others[1..] {
        let theirs = br#"{"schemaVersion":"kollect.dev/v1alpha1","items":[]}"#;
        bench.bucket.put(&key(name), &[], theirs).await;
    }
    sink.changes(replace_in(Inventory { name: others[0].into(), ..small() }, at(9), &[], &[]))
        .await;
    assert_eq!(parts(&sink, replace_in(small(), at(1), &[], &["web"])).await.len(), 4);
    assert_eq!(bench.images("json").await, images_of(&held));
    let mut left = bench.bucket.keys("json").await;
    left.retain(|key| !key.ends_with("-of-0004.json"));
    assert_eq!(left, others.map(key));
    let cause = "belongs to the Inventory shop/apps.part-0001-of-0008";
    sink.fails(whole(2, &rows(45, "1")), Terminal, cause).await;
}

#[tokio::test]
async fn parquet_has_each_codec_and_exact_values() {
    let bench = Bench::start().await;
    let key = "parquet/inventory/cluster=prod-eu/ns=shop/name=apps/generation=1.parquet";
    let mut rows = rows(2, "1");
    let attributes = json!({"Big": 9007199254740993_i64, "list": [1, "<"], "none": null});
    rows[0].items[0].attributes = serde_json::from_value(attributes).must();
    rows[0].items[0].group.clear();
    for (compression, codec) in [
        (Compression::None, "UNCOMPRESSED"),
        (Compression::Gzip, "GZIP"),
        (Compression::Snappy, "SNAPPY"),
        (Compression::Zstd, "ZSTD"),
    ] {
        let hot_attributes = ["list", "big", "Big", "none", "image"].map(Into::into).into();
        let sink = bench.sink("parquet").edited(|store| {
            store.parquet = Some(Parquet { hot_attributes, compression });
        });
        assert!(sink.changes(replace(1, &rows)).await);
        assert!(!sink.changes(replace_in(inventory(), at(1), &[], &["web"])).await);
        let object = bench.bucket.get(key).await;
        assert_eq!(object.headers["content-type"], "application/vnd.apache.parquet");
        let file = decoded(object.body);
        let cells = |n: usize| {
            let columns = ["attr_big", "attr_list", "attr_none", "attr_image", "group"];
            json!(columns.map(|column| &file["rows"][n][column]))
        };
        assert_eq!(file["compression"], codec);
        assert_eq!(cells(0), json!(["9007199254740993", r#"[1,"\u003c"]"#, null, null, null]));
        assert_eq!(cells(1), json!([null, null, null, "1", "apps"]));
    }
    let template = "g{generation}0/{namespace}/{name}{extension}";
    let sink = bench.sink("parquet-own").edited(|store| store.path_template = template.into());
    sink.changes(replace(1, &rows[1..])).await;
    sink.changes(replace_in(Inventory { generation: 12, ..inventory() }, at(1), &[], &["web"]))
        .await;
    assert_eq!(bench.images("parquet-own/g120/shop/apps.parquet").await, ["o1=1"]);
}

#[tokio::test]
#[ignore = "needs PURSER_FIXTURES"]
async fn fixtures_objects_equal_the_recorded_ones_and_kollects_are_taken_over() {
    let bench = Bench::start().await;
    let read =
        |file: &str| std::fs::read(fixtures().join("inventory/golden/recorded").join(file)).must();
    let parse = |file: &[u8]| serde_json::from_slice::<Value>(file).must();
    let export = |envelope: &Value, namespace: &str, name: &str| {
        let items: Vec<Item> = serde_json::from_value(envelope["items"].clone()).must();
        let rows = Vec::from_iter(items.into_iter().rev().map(|item| {
            let gvk = Gvk::new(&item.group, &item.version, &item.kind);
            let object = ObjectKey::new(gvk, &item.namespace, &item.name);
            SinkRow { object, items: vec![item], ..removed("", 1) }
        }));
        let (namespace, name) = (namespace.into(), name.into());
        let generation = envelope["generation"].as_i64().unwrap();
        replace_in(Inventory { namespace, name, generation, ..inventory() }, at(1), &rows, &[])
    };
    for (case, prefix, namespace, name) in
        [("attributes", "json", "shop", "apps"), ("cluster", "fleet", "cluster", "all")]
    {
        let key = format!("{prefix}/inventory/{namespace}/{name}.json");
        let theirs = read(&format!("{case}/s3/{key}"));
        bench.bucket.put(&key, &[], &theirs).await;
        assert!(bench.sink(prefix).changes(export(&parse(&theirs), namespace, name)).await);
        assert_eq!(bench.bucket.keys(prefix).await, [key.as_str()]);
        let [ours, theirs] = [bench.bucket.get(&key).await.body, theirs].map(|file| {
            let time = parse(&file)["exportedAt"].to_string();
            String::from_utf8(file).must().replace(&time, "")
        });
        assert_eq!(ours, theirs);
    }

    let apps = export(&parse(&read(&format!("attributes/s3/{WHOLE}"))), "shop", "apps");
    let key = "parquet/inventory/cluster=prod-eu/ns=shop/name=apps/generation=2.parquet";
    let sink = bench.sink("parquet").edited(|store| {
        let names = ["image", "version", "images", "hasSidecar", "bytes", "share"];
        store.parquet.as_mut().unwrap().hot_attributes = names.map(Into::into).into();
    });
    let recorded = String::from_utf8(read("attributes/parquet-decoded.json")).must();
    let expected = |exact: &str| {
        let mended = recorded.replace("4.02653184e+08", "402653184");
        let mut file = parse(mended.replace("9007199254740992", exact).as_bytes());
        let rows = file["rows"].as_array_mut().unwrap();
        rows.iter_mut().for_each(|row| row["exported_at"] = json!("time"));
        file
    };
    // With every Target held, all that is written was read from Kollect's own file.
    bench.bucket.put(key, &[], &read(&format!("attributes/s3/{key}"))).await;
    let Operation::Replace { inventory, rows, .. } = apps.clone() else { panic!() };
    let targets = Vec::from_iter(rows.iter().map(|row| row.items[0].target_name.as_str()));
    assert!(sink.changes(replace_in(inventory, at(1), &[], &targets)).await);
    assert_eq!(decoded(bench.bucket.get(key).await.body), expected("9007199254740992"));
    assert!(sink.changes(apps.clone()).await);
    assert_eq!(decoded(bench.bucket.get(key).await.body), expected("9007199254740993"));

    for n in 1..=3 {
        let key = format!("parts/inventory/shop/apps.part-000{n}-of-0003.json");
        bench.bucket.put(&key, &[], &read(&format!("parts/s3/{key}"))).await;
    }
    let before = bench.images("parts").await;
    assert!(bench.sink("parts").changes(apps).await);
    assert_eq!(bench.bucket.keys("parts").await, ["parts/inventory/shop/apps.json"]);
    assert_eq!(bench.images("parts").await, before);
}
