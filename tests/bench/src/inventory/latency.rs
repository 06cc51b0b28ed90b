//! From the sending of an API write to the commit of its row, at a steady rate.

use std::{
    collections::HashMap,
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
use futures::{StreamExt, TryStreamExt, stream};
use purser_stack::wait;
use tokio::sync::mpsc;
use tokio_postgres::{AsyncMessage, NoTls};

use super::site::Site;

const BETWEEN_CHANGES: Duration = Duration::from_millis(10);

/// Makes `changes` changes to Deployments from all over the list, and times each until `table` has it.
pub async fn measure(site: &Site, table: &str, changes: usize) -> Result<Vec<Duration>> {
    let (listener, mut connection) =
        tokio_postgres::connect(&site.stack.postgres()?.dsn(), NoTls).await?;
    let (arrive, mut arrivals) = mpsc::unbounded_channel();
    tokio::spawn(async move {
        let mut messages = stream::poll_fn(|context| connection.poll_message(context));
        while let Some(Ok(message)) = messages.next().await {
            if let AsyncMessage::Notification(it) = message {
                _ = arrive.send((it.payload().to_owned(), Instant::now()));
            }
        }
    });
    let sql = format!(
        "CREATE OR REPLACE FUNCTION tell() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
             PERFORM pg_notify('released', NEW.payload->'attributes'->>'release'); RETURN NULL; END $$;
         CREATE OR REPLACE TRIGGER tell AFTER UPDATE ON {table} FOR EACH ROW EXECUTE FUNCTION tell();
         LISTEN released"
    );
    listener.batch_execute(&sql).await?;

    // A Deployment's turn comes again only after all others', so no change overtakes another.
    let mut numbers = Vec::from_iter(0..site.count);
    fastrand::shuffle(&mut numbers);
    let start = tokio::time::Instant::now();
    let due = stream::iter((0..).zip(numbers.into_iter().cycle()).take(changes)).then(
        async |(turn, number)| {
            tokio::time::sleep_until(start + BETWEEN_CHANGES * turn).await;
            number
        },
    );
    let change = async |number| {
        let (release, sent) = (format!("r{:015x}", fastrand::u64(..1 << 60)), Instant::now());
        site.release(number, &release).await.map(|()| (release, sent))
    };
    let mut sent: HashMap<_, _> = due.map(change).buffer_unordered(changes).try_collect().await?;
    let mut latencies = Vec::new();
    while !sent.is_empty() {
        let arrival = tokio::time::timeout(wait::patience(), arrivals.recv()).await.ok().flatten();
        let (release, at) =
            arrival.with_context(|| format!("{} changes never came", sent.len()))?;
        latencies.extend(sent.remove(&release).map(|sent| at - sent));
    }
    Ok(latencies)
}
