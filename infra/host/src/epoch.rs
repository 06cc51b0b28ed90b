//! Numbers each life of the bus. The last number is kept in Kubernetes, which outlives the bus.

use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::{Api, api::PostParams};
use purser_bus::{BusError, streams::next_epoch};

const CONFIG_MAP: &str = "purser-bus";
const KEY: &str = "epoch";
const TIMEOUT: Duration = Duration::from_secs(10);

/// Records and gives a new epoch.
pub async fn claim_next(client: kube::Client, namespace: &str) -> Result<u64, BusError> {
    let api = Api::<ConfigMap>::namespaced(client, namespace);
    let claim = async {
        let mut record = api.get_opt(CONFIG_MAP).await?.unwrap_or_default();
        let data = record.data.get_or_insert_default();
        let epoch = next_epoch(data.get(KEY).and_then(|last| last.parse().ok()), Timestamp::now());
        data.insert(KEY.into(), epoch.to_string());
        if record.metadata.name.replace(CONFIG_MAP.into()).is_some() {
            api.replace(CONFIG_MAP, &PostParams::default(), &record).await?;
        } else {
            api.create(&PostParams::default(), &record).await?;
        }
        Ok(epoch)
    };
    let cause = match tokio::time::timeout(TIMEOUT, claim).await {
        Ok(Ok(epoch)) => return Ok(epoch),
        Ok(Err(kube::Error::Api(status))) => status.message,
        Ok(Err(error)) => error.to_string(),
        Err(_) => "the API server does not answer".into(),
    };
    Err(BusError::Invalid(format!("cannot write the ConfigMap {namespace}/{CONFIG_MAP}: {cause}")))
}
