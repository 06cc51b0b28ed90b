//! A first backup and a restore of a volume, against plain `kopia` with the same settings.
//!
//! Each round has new repositories, in folders. A mover's time runs from its first look at its
//! ConfigMap to its result, as it reports them. All that was written before is flushed first.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use purser_stack::{Kopia, Part, Stack, folders};
use serde_json::{Value, json};

use super::api::{Changes, api};
use super::tenant::{DATA, PASSWORD, Tenant};
use crate::figures::{self, mebibytes, percentile, scaled, time};

const FILES: usize = 50_000;
const BYTES: usize = 2 << 30;
const ROUNDS: usize = 3;
const MOST: f64 = 1.1;
/// What a mover passes to each command.
const QUIETLY: [&str; 3] =
    ["--no-auto-maintenance", "--disable-file-logging", "--disable-content-log"];

pub async fn run() -> Result<()> {
    let stack = Stack::start(&[Part::Crds, Part::Nats, Part::Node]).await?;
    let purser = stack.purser(&[])?;
    purser.start().await?;
    let tenant = Tenant::create(&stack, "shop").await?;
    let source = stack.node()?.volume(tenant.namespace, DATA).canonicalize()?;
    fs::remove_file(source.join("note"))?;
    let (files, bytes) = (scaled(FILES), scaled(BYTES));
    write_tree(&source, files, bytes)?;

    let (mut ours, mut plain) = (Vec::new(), Vec::new());
    for round in 0..scaled(ROUNDS) {
        plain.push(plain_round(&stack, &source).await?);
        ours.push(pursers_round(tenant, &source, &format!("round-{round}")).await?);
    }
    let size = format!("{} in {files} files", mebibytes(bytes as u64));
    let row = |work: &str, part: fn(&Round) -> Duration| {
        let [ours, plain] =
            [&ours, &plain].map(|it| percentile(&Vec::from_iter(it.iter().map(part)), 50));
        figures::ratio(work, ours, plain, MOST);
    };
    figures::heading();
    row(&format!("Backup of {size}"), |it| it.backup);
    row(&format!("Restore of {size}"), |it| it.restore);
    row("The same until the files are on disk, for which plain `kopia` does not wait", |it| {
        it.restore + it.flush
    });
    Ok(())
}

struct Round {
    backup: Duration,
    restore: Duration,
    /// After the restore.
    flush: Duration,
}

/// Random bytes in folders of a hundred files. One file in a thousand is large, and those hold
/// half of all. Each folder has a link.
fn write_tree(root: &Path, files: usize, bytes: usize) -> Result<()> {
    let (mut random, large) = (fastrand::Rng::with_seed(1), files.div_ceil(1000));
    let small_size = bytes / 2 / files;
    let large_size = (bytes - small_size * (files - large)) / large;
    for number in 0..files {
        let folder = root.join(format!("{}/{}", number / 2000, number / 100));
        if number % 100 == 0 {
            fs::create_dir_all(&folder)?;
            std::os::unix::fs::symlink(format!("file-{number}"), folder.join("first"))?;
        }
        let mut content = vec![0; if number % 1000 == 0 { large_size } else { small_size }];
        random.fill(&mut content);
        fs::write(folder.join(format!("file-{number}")), content)?;
    }
    Ok(())
}

fn flush(folder: &Path) -> Result<Duration> {
    let start = Instant::now();
    nix::unistd::syncfs(File::open(folder)?)?;
    Ok(start.elapsed())
}

/// Compares what was restored with its source, and frees the disk.
fn finish(who: &str, round: Round, source: &Path, [restored, store]: [&Path; 2]) -> Result<Round> {
    let [backup, restore, flush] = [round.backup, round.restore, round.flush].map(time);
    eprintln!("{who}: backup {backup}, restore {restore}, flush {flush}");
    let differences = folders::differences(source, restored)?;
    ensure!(differences.is_empty(), "{who} restored something else: {:?}", differences.first());
    for entry in restored.read_dir()?.chain(store.read_dir()?) {
        let path = entry?.path();
        if path.is_dir() {
            folders::remove(&path)?;
        }
    }
    Ok(round)
}

async fn pursers_round(tenant: Tenant<'_>, source: &Path, name: &str) -> Result<Round> {
    let store = tenant.repository(name).await?;
    tenant.policies(&[name.into()], name).await?;
    flush(source)?;
    let backup = mover(tenant, "Snapshot", name, json!({"policyRef": {"name": name}})).await?;
    tenant.cluster.wait_phase("Snapshot", tenant.namespace, name, "Succeeded").await?;

    flush(source)?;
    let claim = format!("{name}-restored");
    let target = json!({"pvc": {"name": claim, "capacity": "8Gi"}});
    let spec = json!({"source": {"snapshotRef": {"name": name}}, "target": target});
    let restore = mover(tenant, "Restore", name, spec).await?;
    let round = Round { backup, restore, flush: flush(source)? };
    tenant.cluster.wait_condition("Restore", tenant.namespace, name, "Ready", "True").await?;
    finish(
        "purser",
        round,
        source,
        [&tenant.stack.node()?.volume(tenant.namespace, &claim), &store],
    )
}

/// Declares an object, and gives the time of the mover that saves or restores for it.
async fn mover(tenant: Tenant<'_>, kind: &str, name: &str, spec: Value) -> Result<Duration> {
    let mailboxes = api(tenant.stack, "v1", "ConfigMap", tenant.namespace)?;
    let mut mailboxes = Changes::from_now(mailboxes).await?;
    let owner = tenant.declare(kind, name, spec).await?;
    let mut took = Duration::ZERO;
    let mut counted = Vec::new();
    loop {
        let report = mailboxes.until("a mover's result", |change| {
            let (metadata, data) = (&change.object["metadata"], change.object["data"].as_object()?);
            let report: Value = serde_json::from_str(data.values().next()?.as_str()?).ok()?;
            let is_result = metadata["ownerReferences"][0]["uid"] == owner["metadata"]["uid"]
                && report["endedAt"].is_string()
                && !counted.contains(&metadata["uid"]);
            is_result.then(|| (metadata["uid"].clone(), report))
        });
        let (uid, report) = report.await?;
        counted.push(uid);
        ensure!(report["attempts"] == 1 && report["failure"].is_null(), "{report}");
        let at = |field: &str| {
            anyhow::Ok(report[field].as_str().context("no time")?.parse::<Timestamp>()?)
        };
        took += Duration::try_from(at("endedAt")?.duration_since(at("startedAt")?))?;
        // Any earlier mover of the object counts too.
        if ["saved", "restored"].iter().any(|it| report["outcome"][it].is_object()) {
            return Ok(took);
        }
    }
}

async fn plain_round(stack: &Stack, source: &Path) -> Result<Round> {
    let (store, restored) = (stack.new_folder("store")?, stack.new_folder("restored")?);
    stack.kopia(PASSWORD)?.create_folder(&store).await?;
    let connect = async |flags: &[&str]| {
        let kopia = stack.kopia(PASSWORD)?;
        let words = ["repository", "connect", "filesystem", "--max-list-cache-duration=1ns"];
        command(&kopia, &[&words, flags, &["--path"]].concat(), &store).await?;
        anyhow::Ok(kopia)
    };

    flush(source)?;
    let start = Instant::now();
    let saver = connect(&[]).await?;
    let policy = ["policy", "set", "--compression=none", "--metadata-compression=zstd-fastest"];
    command(&saver, &policy, source).await?;
    let saved = command(&saver, &["snapshot", "create", "--progress", "--json"], source).await?;
    let backup = start.elapsed();
    let saved: Value = serde_json::from_str(&saved)?;
    let id = saved["id"].as_str().context("kopia gave no id")?;

    flush(source)?;
    let start = Instant::now();
    let reader = connect(&["--readonly"]).await?;
    let words = ["snapshot", "restore", "--progress", "--write-sparse-files", id];
    command(&reader, &words, &restored).await?;
    let round = Round { backup, restore: start.elapsed(), flush: flush(source)? };
    // It removes the cache.
    reader.run(["repository", "disconnect"]).await?;
    finish("baseline", round, source, [&restored, &store])
}

async fn command(kopia: &Kopia, words: &[&str], path: &Path) -> Result<String> {
    kopia.run(QUIETLY.iter().chain(words).map(OsStr::new).chain([path.as_os_str()])).await
}
