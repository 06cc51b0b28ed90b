//! A stack whose Deployments purser collects.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use k8s_openapi::api::apps::v1::Deployment;
use kube::api::{Api, Patch, PatchParams};
use purser_stack::{Part, Purser, Stack, require_idle, wait};
use serde_json::json;
use tokio_postgres::Client;

use crate::{deployment, population};

pub const NAMESPACE: &str = "shop";
const LONGEST_WAIT: Duration = Duration::from_secs(3600);

pub struct Site {
    pub purser: Purser,
    pub database: Client,
    /// For the server that has the Deployments.
    pub deployments: kube::Client,
    pub table: String,
    pub count: usize,
    pub stack: Stack,
}

impl Site {
    /// With `count` Deployments and no Target. purser is not started.
    pub async fn filled(count: usize, more: &[Part]) -> Result<Self> {
        let site = Self::empty(count, more).await?;
        site.fill().await?;
        Ok(site)
    }

    pub async fn fill(&self) -> Result<()> {
        population::fill(&self.stack, NAMESPACE, self.count).await
    }

    /// For `count` Deployments that come from elsewhere.
    pub async fn empty(count: usize, more: &[Part]) -> Result<Self> {
        let parts = [&[Part::Crds, Part::Nats, Part::Postgres], more].concat();
        let stack = Box::pin(Stack::start(&parts)).await?;
        stack.cluster()?.create_namespace(NAMESPACE).await?;
        population::declare_postgres(&stack, NAMESPACE).await?;
        let (purser, database) = (stack.purser(&[])?, stack.postgres()?.connect().await?);
        let (deployments, table) = (stack.cluster()?.client(), population::table(NAMESPACE));
        Ok(Self { purser, database, deployments, table, count, stack })
    }

    pub async fn sync(&self) -> Result<Duration> {
        self.purser.start().await?;
        self.collect().await
    }

    /// Gives the time from the Target's creation until Postgres has every row.
    pub async fn collect(&self) -> Result<Duration> {
        let cluster = self.stack.cluster()?;
        cluster
            .wait_condition("KollectInventory", NAMESPACE, "workloads", "Synced", "True")
            .await?;
        let (sql, start) = (format!("SELECT count(*) FROM {}", self.table), Instant::now());
        population::declare_target(&self.stack, NAMESPACE).await?;
        wait::within(LONGEST_WAIT, "every row", async || {
            let rows: i64 = self.database.query_one(&sql, &[]).await?.try_get(0)?;
            ensure!(usize::try_from(rows)? == self.count, "there are {rows}");
            Ok(())
        })
        .await?;
        let took = start.elapsed();
        self.wait_until_idle().await?;
        Ok(took)
    }

    /// Kills purser, and gives the time from its next start until it has listed the Deployments,
    /// checked every row against them, and has nothing left to do.
    pub async fn restart(&self) -> Result<Duration> {
        self.purser.kill();
        let start = Instant::now();
        self.purser.start().await?;
        for (metric, labels) in [
            ("purser_watcher_lists_total", [("kind", "apps/v1/Deployment")].as_slice()),
            ("purser_events_total", &[("lane", "sweeps"), ("outcome", "done")]),
        ] {
            let counted = async || self.purser.metric(metric, labels).await?.context("none yet");
            wait::within(LONGEST_WAIT, metric, counted).await?;
        }
        self.wait_until_idle().await?;
        Ok(start.elapsed())
    }

    /// Has every row compared with the sink.
    pub async fn compare(&self) -> Result<()> {
        let calls = async || {
            let calls = self.purser.metric("kollect_export_duration_seconds_count", &[]).await?;
            anyhow::Ok(calls.unwrap_or_default())
        };
        let (before, now) = (calls().await?, jiff::Timestamp::now());
        let request = json!({"metadata": {"annotations": {"kollect.dev/requestedAt": now}}});
        self.stack.cluster()?.patch("KollectInventory", NAMESPACE, "workloads", request).await?;
        wait::until("the comparison to begin", async || {
            ensure!(calls().await? > before, "the sink writer was not called");
            Ok(())
        })
        .await?;
        self.wait_until_idle().await
    }

    pub async fn wait_until_idle(&self) -> Result<()> {
        let jetstream =
            async_nats::jetstream::new(async_nats::connect(self.stack.nats()?.url()).await?);
        wait::within(LONGEST_WAIT, "an idle bus", async || require_idle(&jetstream).await).await
    }

    /// Changes one extracted attribute of one Deployment.
    pub async fn release(&self, number: usize, release: &str) -> Result<()> {
        let api = Api::<Deployment>::namespaced(self.deployments.clone(), NAMESPACE);
        let patch = Patch::Merge(json!({"metadata": {"labels": {"release": release}}}));
        api.patch_metadata(&deployment::name(number), &PatchParams::default(), &patch).await?;
        Ok(())
    }

    /// The rows of both of purser's tables that a transaction after `since` wrote: how many, and their bytes.
    pub async fn written_after(&self, since: i64) -> Result<(i64, i64)> {
        let new = |table: &str| {
            format!(
                "SELECT pg_column_size(it) AS size FROM {table} AS it WHERE xmin::text::bigint > $1"
            )
        };
        let (rows, fences) = (new(&self.table), new(&format!("{}_purser_fences", self.table)));
        let sql = format!(
            "SELECT count(*), coalesce(sum(size), 0) FROM ({rows} UNION ALL {fences}) AS new"
        );
        let found = self.database.query_one(&sql, &[&since]).await?;
        Ok((found.try_get(0)?, found.try_get(1)?))
    }

    /// For [`Self::written_after`].
    pub async fn transaction_id(&self) -> Result<i64> {
        Ok(self.database.query_one("SELECT txid_current()", &[]).await?.try_get(0)?)
    }

    /// Rows that were inserted or updated after `since`, and rows that are missing.
    pub async fn writes_after(&self, since: i64) -> Result<i64> {
        let sql = format!("SELECT count(*) FROM {}", self.table);
        let rows: i64 = self.database.query_one(&sql, &[]).await?.try_get(0)?;
        Ok(self.written_after(since).await?.0 + (i64::try_from(self.count)? - rows).abs())
    }
}
