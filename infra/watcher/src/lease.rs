//! Lets one watcher run at a time. Two would publish the same changes, and the slower one could
//! die with an old state as the newest on the bus.

use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::{
    api::coordination::v1::{self as coordination, LeaseSpec},
    apimachinery::pkg::apis::meta::v1::MicroTime,
};
use kube::{Api, api::PostParams};
use tokio::time::{Instant, sleep, timeout};

pub const LEASE_NAME: &str = "purser-watcher";
/// A rival waits this long for a lease that is not renewed.
const DURATION_SECONDS: u8 = 20;
/// The holder stops well before that.
const GIVE_UP_AFTER: Duration = Duration::from_secs(14);
const RENEW_EVERY: Duration = Duration::from_secs(5);
const RETRY_EVERY: Duration = Duration::from_secs(1);
const REQUEST_TIMEOUT: Duration = Duration::from_secs(3);

pub struct Lease {
    api: Api<coordination::Lease>,
    identity: String,
}

/// The version of a rival's lease, and when we first saw it. Only our own clock is trusted.
type Sighting = Option<(Option<String>, Instant)>;

impl Lease {
    /// No two live processes may share an identity. A process that restarts should keep its own,
    /// so that it need not wait for its own lease.
    pub fn new(client: kube::Client, namespace: &str, identity: String) -> Self {
        Self { api: Api::namespaced(client, namespace), identity }
    }

    /// Runs `work` while this process holds the lease, and starts it anew after any loss.
    pub async fn while_held<T, F: Future<Output = T>>(&self, work: impl Fn() -> F) -> T {
        loop {
            let mut sighting = None;
            while !self.claim(&mut sighting).await {
                sleep(RETRY_EVERY).await;
            }
            tracing::info!(identity = self.identity, "this process is the watcher");
            tokio::select! {
                // After a long pause, the loss must be noticed before anything is published.
                biased;
                () = self.keep() => tracing::warn!("lost the watcher's lease"),
                result = work() => return result,
            }
        }
    }

    /// Lets another process take over at once. If this fails, the lease runs out.
    pub async fn release(&self) {
        let release = async {
            let mut lease = self.api.get(LEASE_NAME).await?;
            let holder = &mut lease.spec.get_or_insert_default().holder_identity;
            if holder.take_if(|holder| *holder == self.identity).is_some() {
                self.api.replace(LEASE_NAME, &PostParams::default(), &lease).await?;
            }
            kube::Result::<()>::Ok(())
        };
        _ = timeout(REQUEST_TIMEOUT, release).await;
    }

    async fn keep(&self) {
        let mut renewed_at = Instant::now();
        loop {
            let renewal = async {
                sleep(RENEW_EVERY).await;
                while !self.claim(&mut None).await {
                    sleep(RETRY_EVERY).await;
                }
            };
            tokio::select! {
                biased;
                () = tokio::time::sleep_until(renewed_at + GIVE_UP_AFTER) => return,
                () = renewal => renewed_at = Instant::now(),
            }
        }
    }

    async fn claim(&self, sighting: &mut Sighting) -> bool {
        let error = match timeout(REQUEST_TIMEOUT, self.try_claim(sighting)).await {
            Ok(Ok(held)) => return held,
            Ok(Err(kube::Error::Api(status))) => status.message,
            Ok(Err(error)) => error.to_string(),
            Err(_) => "no answer in time".into(),
        };
        tracing::warn!(error, "cannot write the Lease {LEASE_NAME}");
        false
    }

    async fn try_claim(&self, sighting: &mut Sighting) -> kube::Result<bool> {
        let ours = LeaseSpec {
            holder_identity: Some(self.identity.clone()),
            lease_duration_seconds: Some(DURATION_SECONDS.into()),
            renew_time: Some(MicroTime(Timestamp::now())),
            ..Default::default()
        };
        let Some(mut lease) = self.api.get_opt(LEASE_NAME).await? else {
            let mut lease = coordination::Lease { spec: Some(ours), ..Default::default() };
            lease.metadata.name = Some(LEASE_NAME.into());
            return self.api.create(&PostParams::default(), &lease).await.map(|_| true);
        };
        let holder = lease.spec.as_ref().and_then(|spec| spec.holder_identity.as_ref());
        if holder.is_some_and(|holder| *holder != self.identity) {
            let version = lease.metadata.resource_version.clone();
            sighting.take_if(|(seen, _)| *seen != version);
            let (_, since) = sighting.get_or_insert((version, Instant::now()));
            if since.elapsed().as_secs() < DURATION_SECONDS.into() {
                return Ok(false);
            }
        }
        lease.spec = Some(ours);
        self.api.replace(LEASE_NAME, &PostParams::default(), &lease).await.map(|_| true)
    }
}
