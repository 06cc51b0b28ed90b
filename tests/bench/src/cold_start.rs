//! From the start of a Lambda's process to its first reply, against a function that does nothing.

use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use purser_events::{Event, Gvk, ObjectKey, ObjectRef, watch::ResourceChanged};
use purser_stack::{Lambda, Part, Stack};
use serde_json::{Value, json};

const ROUNDS: usize = 15;

pub async fn run(purser: &Path) -> Result<()> {
    let stack = Stack::start(&[Part::Crds, Part::Nats, Part::Postgres]).await?;
    // It makes the streams.
    stack.purser(&["triggers"])?.start().await?;
    let mut rows: Value = serde_json::from_str(include_str!(
        "../../../events/samples/dev.purser.sink.invoked.v1.json"
    ))?;
    rows["data"]["connection"]["backend"]["dsn"] = stack.postgres()?.dsn().into();
    let key = ObjectKey::new(
        Gvk::new("kopiur.home-operations.com", "v1alpha1", "Snapshot"),
        "default",
        "gone",
    );
    let object = ObjectRef { key, uid: "1".into(), resource_version: "1".into() };
    let change = serde_json::from_slice(
        &Event::new("bench", ResourceChanged::bare(object, true)).encode()?,
    )?;
    let mut contenders = [
        (
            "an empty function",
            stack.emulator_of(&purser.with_file_name("purser-empty-lambda"))?,
            json!({}),
            vec![],
        ),
        ("sink-writers, a row for Postgres", stack.lambda("sink-writers")?, rows, vec![]),
        ("mover-launcher, a deleted Snapshot", stack.lambda("mover-launcher")?, change, vec![]),
    ];
    // The first write makes the table.
    let [_, (_, writer, rows, _), _] = &contenders;
    writer.restart().await?;
    writer.invoke(rows).await?;
    for _ in 0..ROUNDS {
        for (_, lambda, payload, rounds) in &mut contenders {
            rounds.push(first_reply(lambda, payload).await?);
        }
    }
    println!(
        "Cold start under the Lambda emulator, the median of {ROUNDS} rounds and the most memory:"
    );
    let mut baseline = None;
    for (name, _, _, mut rounds) in contenders {
        rounds.sort();
        let (took, most) = (rounds[ROUNDS / 2].0, rounds.iter().map(|it| it.1).fold(0, u64::max));
        let baseline = *baseline.get_or_insert(took);
        let (more, ratio) = (took.saturating_sub(baseline), took.div_duration_f64(baseline));
        println!(
            "  {name:<36}{took:>8.1?}  {more:>8.1?} more  ratio {ratio:.1}  {:.1} MiB",
            most as f64 / 1024.0
        );
    }
    println!("  the targets are 50 ms more, and 30 MiB");
    Ok(())
}

/// With the peak of resident memory in KiB.
async fn first_reply(lambda: &Lambda, payload: &Value) -> Result<(Duration, u64)> {
    lambda.restart().await?;
    let start = Instant::now();
    let reply = lambda.invoke(payload).await?;
    let took = start.elapsed();
    ensure!(reply == "done" || reply["outcome"] == "done", "{reply}");
    Ok((took, crate::usage::Usage::of(Some(lambda.process_id()?))?.peak_resident >> 10))
}
