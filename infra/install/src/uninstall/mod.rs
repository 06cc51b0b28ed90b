//! `purser uninstall`. With nobody to act on them, finalizers would keep namespaces from ending,
//! and the webhook would refuse every edit.

mod finalizers;

use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use k8s_openapi::api::admissionregistration::v1::ValidatingWebhookConfiguration;
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::api::{Api, DeleteParams, ListParams};
use kube::{Client, ResourceExt};
use purser_backup_api::names::HOOKS_LABEL;
use purser_watcher::LEASE_NAME as LEASE;
use purser_webhook::CONFIGURATION_NAME as WEBHOOK;
use tokio::time::{Instant, sleep};

use crate::Job;

const LOOK_EVERY: Duration = Duration::from_millis(500);

#[derive(clap::Args)]
#[group(id = "uninstall")]
pub struct Args {
    /// Change nothing, while purser still runs: only wait until no backup owes its after-hooks.
    #[arg(long)]
    check: bool,
    /// How many seconds to wait for that, or for purser to stop.
    #[arg(long, value_name = "SECONDS", default_value_t = 120, value_parser = clap::value_parser!(u64).range(..=86_400))]
    wait: u64,
    /// The namespace that purser ran with.
    #[arg(long, env = "PURSER_NAMESPACE", default_value = "purser-system")]
    namespace: String,
    /// The jobs that it ran without. Their objects are left as they are.
    #[arg(long, env = "PURSER_WITHOUT", value_name = "JOB", value_delimiter = ',')]
    without: Vec<Job>,
    /// The namespaces of a team's install. Nothing beyond their inventories is touched.
    #[arg(long, env = "PURSER_WATCH_NAMESPACES", value_name = "NAMESPACE", value_delimiter = ',')]
    watch_namespaces: Vec<String>,
    /// The namespaces whose inventories another install keeps.
    #[arg(long, env = "PURSER_EXCEPT_NAMESPACES", value_name = "NAMESPACE", value_delimiter = ',')]
    except_namespaces: Vec<String>,
}

impl Args {
    /// Empty unless this is a team's install. A variable that is set to nothing gives one empty entry.
    fn team(&self) -> Vec<&str> {
        self.watch_namespaces.iter().map(|it| it.trim()).filter(|it| !it.is_empty()).collect()
    }

    fn has_backups(&self) -> bool {
        self.team().is_empty() && !self.without.contains(&Job::Backup)
    }
}

pub async fn run(args: &Args, client: Client) -> Result<ExitCode> {
    let deadline = Instant::now() + Duration::from_secs(args.wait);
    let mut problems = Vec::new();
    if !args.check {
        if let Err(error) = wait_for_stop(&client, &args.namespace, deadline).await {
            eprintln!("purser: {error:#}");
            return Ok(ExitCode::FAILURE);
        }
        if args.team().is_empty() {
            problems.extend(remove_webhook(&client).await.err());
        }
        problems.extend(finalizers::remove(&client, args).await);
    }
    if args.has_backups() {
        let until = if args.check { deadline } else { Instant::now() };
        problems.extend(wait_for_hooks(&client, until).await.err());
    }
    for problem in &problems {
        eprintln!("purser: {problem:#}");
    }
    Ok(u8::from(!problems.is_empty()).into())
}

/// A watcher that lost its permissions before it stopped could not give up its Lease.
async fn wait_for_stop(client: &Client, namespace: &str, deadline: Instant) -> Result<()> {
    let api = Api::<Lease>::namespaced(client.clone(), namespace);
    let (mut version, mut since) = (None, Instant::now());
    loop {
        let Some(lease) = api.get_opt(LEASE).await? else { return Ok(()) };
        if version != lease.resource_version() {
            (version, since) = (lease.resource_version(), Instant::now());
        }
        let spec = lease.spec.unwrap_or_default();
        let Some(holder) = spec.holder_identity else { return Ok(()) };
        if since.elapsed().as_secs_f64() > spec.lease_duration_seconds.unwrap_or_default().into() {
            return Ok(());
        }
        ensure!(
            Instant::now() < deadline,
            "{holder} holds the Lease {namespace}/{LEASE}; stop purser first. Nothing was changed"
        );
        sleep(LOOK_EVERY).await;
    }
}

async fn remove_webhook(client: &Client) -> Result<()> {
    let api = Api::<ValidatingWebhookConfiguration>::all(client.clone());
    match api.delete(WEBHOOK, &DeleteParams::default()).await {
        Ok(_) => println!("deleted ValidatingWebhookConfiguration {WEBHOOK}"),
        Err(kube::Error::Api(status)) if status.code == 404 => {}
        Err(error) => bail!("cannot delete ValidatingWebhookConfiguration {WEBHOOK}: {error}"),
    }
    Ok(())
}

async fn wait_for_hooks(client: &Client, deadline: Instant) -> Result<()> {
    let api = Api::<ConfigMap>::all(client.clone());
    loop {
        let records = api.list(&ListParams::default().labels(HOOKS_LABEL)).await?;
        let snapshot = |record: &ConfigMap| {
            let name = record.data.as_ref().and_then(|it| it.get("snapshot")).cloned();
            format!("{}/{}", record.namespace().unwrap_or_default(), name.unwrap_or_default())
        };
        let owing = Vec::from_iter(records.iter().map(snapshot));
        if owing.is_empty() {
            return Ok(());
        }
        ensure!(
            Instant::now() < deadline,
            "the after-hooks of these Snapshots have not run, so their applications may be frozen: {owing:?}; \
             let purser finish them, or run the hooks by hand"
        );
        sleep(LOOK_EVERY).await;
    }
}
