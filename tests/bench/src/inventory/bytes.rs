//! What one change writes to each sink, counted at the sink.

use std::{collections::BTreeMap, path::Path};

use anyhow::{Context, Result, ensure};
use purser_stack::{Minio, Part, wait};
use serde_json::json;

use super::site::{NAMESPACE, Site};
use crate::{
    figures::{self, scaled},
    population::declare,
};

const TOPIC: &str = "changes";

/// Rows, messages, objects or files, and their bytes.
#[derive(Clone, Copy, PartialEq)]
struct Written(usize, usize);

pub async fn run() -> Result<()> {
    let (small, large) = (measure(1000).await?, measure(scaled(100_000)).await?);
    figures::heading();
    let sinks = [("Postgres", "rows"), ("Kafka", "messages"), ("S3", "parts"), ("Git", "files")];
    for ((sink, unit), (small, large)) in sinks.into_iter().zip(small.into_iter().zip(large)) {
        let show = |Written(count, bytes)| format!("{unit}: {count}, {bytes} bytes");
        let (target, is_met) = match sink {
            "Postgres" | "Kafka" => ("the same", small == large),
            _ => ("one", large.0 == 1),
        };
        let work = format!("One change in {sink}, against 1,000 rows");
        figures::row(&work, &show(large), &show(small), "", target, is_met);
    }
    Ok(())
}

async fn measure(count: usize) -> Result<[Written; 4]> {
    let site = Site::filled(count, &[Part::Minio, Part::Kafka]).await?;
    let (stack, repository) = (&site.stack, site.stack.new_folder("repository")?);
    site.sync().await?;
    add_sinks(&site, &repository).await?;
    let git =
        async |args: &[&str]| anyhow::Ok(stack.git(&repository, args).await?.trim().to_owned());
    let (kafka, bucket) = (stack.kafka()?, stack.dir().join("minio/data").join(Minio::BUCKET));
    let (since, offsets) =
        (site.transaction_id().await?, kafka.tool("GetOffsetShell", &["--topic", TOPIC]).await?);
    let (sent, stored, tip) =
        (kafka.count(TOPIC).await?, objects_in(&bucket), git(&["rev-parse", "main"]).await?);
    ensure!(usize::try_from(sent)? >= count, "Kafka has only {sent} messages");

    site.release(7, "r000000000000007").await?;
    wait::until("the change", async || {
        ensure!(site.written_after(since).await?.0 > 0, "Postgres lacks it");
        Ok(())
    })
    .await?;
    site.wait_until_idle().await?;

    let (rows, row_bytes) = site.written_after(since).await?;
    let mut parts = objects_in(&bucket);
    parts.retain(|key, now| stored.get(key) != Some(now));
    let files = git(&["log", "--format=", "--name-only", &format!("{tip}..main")]).await?;
    let mut file_bytes = 0;
    for file in files.lines() {
        file_bytes += git(&["cat-file", "-s", &format!("main:{file}")]).await?.parse::<usize>()?;
    }
    Ok([
        Written(rows.try_into()?, row_bytes.try_into()?),
        messages_after(&site, &offsets).await?,
        Written(parts.len(), parts.values().map(|(_, bytes)| bytes).sum()),
        Written(files.lines().count(), file_bytes),
    ])
}

async fn add_sinks(site: &Site, repository: &Path) -> Result<()> {
    let (stack, cluster, minio) = (&site.stack, site.stack.cluster()?, site.stack.minio()?);
    stack.git(repository, &["init", "--bare"]).await?;
    let keys = [("accessKeyID", minio.access_key()), ("secretAccessKey", minio.secret_key())];
    cluster.apply_secret(NAMESPACE, "keys", &keys).await?;
    let (tree, lake) =
        (format!("file://{}", repository.display()), format!("{}/{}", minio.url(), Minio::BUCKET));
    let kafka = json!({"brokers": [stack.kafka()?.broker()], "topic": TOPIC});
    let inventory = json!({"databaseSinkRefs": ["database"], "snapshotSinkRefs": ["tree", "lake"], "eventSinkRefs": ["topic"]});
    for (kind, name, spec) in [
        (
            "KollectSnapshotSink",
            "tree",
            json!({"type": "git", "endpoint": tree, "layout": {"mode": "perResource"}}),
        ),
        (
            "KollectSnapshotSink",
            "lake",
            json!({"type": "s3", "endpoint": lake, "secretRef": {"name": "keys"}}),
        ),
        (
            "KollectEventSink",
            "topic",
            json!({"type": "kafka", "delivery": "Changes", "kafka": kafka}),
        ),
        ("KollectInventory", "workloads", inventory),
    ] {
        declare(stack, kind, (NAMESPACE, name), spec).await?;
    }
    cluster.wait_condition("KollectInventory", NAMESPACE, "workloads", "Synced", "True").await?;
    site.wait_until_idle().await
}

/// When each object was written, and its size. MinIO keeps an object as a folder with an `xl.meta`,
/// which holds the data of a small one.
fn objects_in(bucket: &Path) -> BTreeMap<String, (Option<std::time::SystemTime>, usize)> {
    let entries = || walkdir::WalkDir::new(bucket).into_iter().flatten();
    let objects = entries().filter(|it| it.file_name() == "xl.meta");
    let describe = |meta: walkdir::DirEntry| {
        let folder = meta.path().parent()?;
        let files =
            entries().filter(|it| it.file_type().is_file() && it.path().starts_with(folder));
        let bytes: u64 = files.filter_map(|it| Some(it.metadata().ok()?.len())).sum();
        Some((
            folder.display().to_string(),
            (meta.metadata().ok()?.modified().ok(), bytes.try_into().ok()?),
        ))
    };
    objects.filter_map(describe).collect()
}

/// The keys and values after these ends of the partitions, as `GetOffsetShell` prints them.
async fn messages_after(site: &Site, before: &str) -> Result<Written> {
    let (kafka, mut written) = (site.stack.kafka()?, Written(0, 0));
    let after = kafka.tool("GetOffsetShell", &["--topic", TOPIC]).await?;
    for (before, after) in before.lines().zip(after.lines()) {
        let (partition, first) = before
            .strip_prefix(TOPIC)
            .and_then(|it| it.trim_start_matches(':').split_once(':'))
            .context("no offset")?;
        let count = after.rsplit(':').next().context("no offset")?.parse::<usize>()?
            - first.parse::<usize>()?;
        if count > 0 {
            let options = format!(
                "--topic={TOPIC} --partition={partition} --offset={first} --max-messages={count} --formatter-property=print.key=true"
            );
            let text =
                kafka.tool("consumer.ConsoleConsumer", &Vec::from_iter(options.split(' '))).await?;
            written = Written(written.0 + count, written.1 + text.len());
        }
    }
    Ok(written)
}
