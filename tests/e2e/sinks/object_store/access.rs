//! Buckets, logins and certificates.

use super::*;

#[tokio::test]
async fn buckets_are_made_only_by_a_write_that_may_and_refusals_name_the_fix() {
    let bench = Bench::start().await;
    let (good, tap, export) = (bench.sink("json"), &bench.tap, || replace(1, &rows(1, "1")));
    let missing = good.edited(|store| store.bucket = "missing".into());
    let mut existing = missing.restarted();
    existing.connection.may_create = false;
    assert!(!good.changes(Operation::Probe).await && !missing.changes(Operation::Probe).await);
    assert_eq!(tap.methods(), ["HEAD", "HEAD"]);
    for operation in [Operation::Probe, export()] {
        existing.fails(operation, Terminal, "spec.provisioning.mode").await;
    }
    assert_eq!(tap.writes(), 0);
    assert!(missing.changes(export()).await);
    assert!(!existing.changes(Operation::Probe).await && !existing.changes(export()).await);

    let class = |class: &str| good.edited(|store| store.storage_class = Some(class.into()));
    good.changes(export()).await;
    assert!(class("REDUCED_REDUNDANCY").changes(export()).await);
    let headers = bench.bucket.get(WHOLE).await.headers;
    assert_eq!(headers["x-amz-storage-class"], "REDUCED_REDUNDANCY");
    assert_eq!(headers["content-type"], "application/json");
    for unknown in ["CELLAR", "a\nb"] {
        class(unknown).fails(export(), Terminal, "spec.options.storageClass").await;
    }
    let climbing = good.edited(|store| store.prefix = "../missing".into());
    climbing.fails(export(), Terminal, "`..` segment").await;

    let wrong = good.edited(|store| store.keys.as_mut().unwrap().password.0 = "hunter2".into());
    for operation in [Operation::Probe, export()] {
        assert!(!wrong.fails(operation, Forbidden, "spec.secretRef").await.contains("hunter2"));
    }

    tap.requests();
    for url in [tap.url.clone(), tap.url.replace("127.0.0.1", "localhost")] {
        let local = good.edited(|store| store.endpoint = Some(url));
        let guarded = Sink::with(local.connection.clone(), false);
        guarded.fails(Operation::Probe, Terminal, "--allow-local-sinks").await;
        assert!(tap.requests().is_empty());
        assert!(!local.changes(Operation::Probe).await && !tap.requests().is_empty());
    }

    let elsewhere = format!("{}/elsewhere", tap.url);
    tap.answer(307, &[("location", &elsewhere)]);
    good.fails(export(), Terminal, "follows no redirect").await;
    assert_eq!(tap.methods(), ["GET"]);
    tap.answer(301, &[("x-amz-bucket-region", "eu-west-1")]);
    for operation in [Operation::Probe, export()] {
        good.fails(operation, Terminal, "set spec.options.region to eu-west-1").await;
    }
    for (status, cause) in [(503, "HTTP 503"), (200, "not that of an S3 store")] {
        tap.answer(status, &[]);
        good.fails(export(), Transient, cause).await;
    }
    bench.stack.minio().stop();
    sink_of(bench.stack.minio(), "json").fails(export(), Transient, "refused").await;
}

#[tokio::test]
async fn a_private_ca_is_trusted_only_if_given() {
    let stack = TestStack::start(&[Part::TlsMinio]).await;
    let with = |ca_pem, insecure_skip_verify| {
        let mut sink = sink_of(stack.tls_minio(), "json");
        sink.connection.tls = Tls { ca_pem, insecure_skip_verify };
        sink
    };
    for unrelated in [None, Some(Certificates::new(&stack).read("ca.crt"))] {
        with(unrelated, false).fails(Operation::Probe, Transient, "invalid peer certificate").await;
    }
    let export = replace(1, &rows(1, "1"));
    assert!(with(Some(stack.tls_minio().ca_pem()), false).changes(export.clone()).await);
    assert!(!with(None, true).changes(export).await);
}

#[tokio::test]
async fn a_gcs_sink_uses_generations_with_google_and_etags_with_a_stand_in() {
    let bench = Bench::start().await;
    for prefix in ["json", "parquet"] {
        if prefix == "parquet" {
            bench.tap.play_google();
        }
        let sink = bench.sink(prefix).edited(|store| store.is_gcs = true);
        for (late, next) in [(1, 2), (3, 4)] {
            let (stalled, rows) = (sink.restarted(), rows(1, &next.to_string()));
            let newer = async { assert!(sink.changes(replace(next, &rows)).await) };
            let answer = bench.tap.overtake(stalled.invoke(replace(late, &[])), newer).await;
            assert_eq!(
                (answer, bench.images(prefix).await),
                (SinkAnswered::Again, images_of(&rows))
            );
        }
        assert!(!sink.changes(replace(5, &rows(1, "4"))).await);
    }
    let names = bench.tap.requests().into_iter().flat_map(|it| it.headers.into_keys());
    assert_eq!(Vec::from_iter(names.filter(|name| name.contains("checksum"))), [""; 0]);
}
