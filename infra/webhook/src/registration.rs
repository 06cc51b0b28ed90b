//! The ValidatingWebhookConfiguration.

use anyhow::Result;
use k8s_openapi::ByteString;
use k8s_openapi::api::admissionregistration::v1::ValidatingWebhookConfiguration;
use kube::Api;
use kube::api::PostParams;
use purser_admission::GROUP;
use serde_json::json;
use url::{Host, Url};

use crate::PATH;

pub const CONFIGURATION_NAME: &str = "purser";

/// A schedule's Snapshots and writes of metadata never wait for the webhook, so that an outage
/// stops no backup, and finalizers can be removed once purser is gone.
const CONDITIONS: [(&str, &str); 2] = [
    (
        "not-a-snapshot-that-purser-makes",
        "request.operation != 'CREATE' || request.kind.kind != 'Snapshot' || !has(object.metadata.ownerReferences)",
    ),
    (
        "spec-or-run-request-changed",
        "request.operation == 'CREATE' || object.spec != oldObject.spec || \
         ['run-requested', 'run-mode'].map(name, request.kind.group + '/' + name).exists(key, \
         object.metadata.?annotations[?key] != oldObject.metadata.?annotations[?key])",
    ),
];

/// Where the API server finds the webhook.
pub(crate) enum Endpoint {
    Service { namespace: String, name: String, port: u16 },
    Url(Url),
}

impl Endpoint {
    /// What the certificate must name.
    pub(crate) fn host(&self) -> String {
        match self {
            Self::Service { namespace, name, .. } => format!("{name}.{namespace}.svc"),
            Self::Url(url) => match url.host() {
                Some(Host::Ipv6(address)) => address.to_string(),
                _ => url.host_str().unwrap_or_default().into(),
            },
        }
    }
}

/// Writes only a difference. The defaults are spelled out, or there would always be one.
pub(crate) async fn keep(
    client: &kube::Client,
    endpoint: &Endpoint,
    groups: &[&str],
    bundle: &str,
) -> Result<()> {
    let bundle = ByteString(bundle.into());
    let client_config = match endpoint {
        Endpoint::Service { namespace, name, port } => {
            json!({ "caBundle": bundle, "service": { "namespace": namespace, "name": name, "path": PATH, "port": port } })
        }
        Endpoint::Url(url) => json!({ "caBundle": bundle, "url": url.join(PATH)?.as_str() }),
    };
    let mut wanted: ValidatingWebhookConfiguration = serde_json::from_value(json!({
        "metadata": { "name": CONFIGURATION_NAME },
        "webhooks": [{
            "name": format!("validate.{GROUP}"),
            "clientConfig": client_config,
            "rules": [{
                "apiGroups": groups, "apiVersions": ["*"], "resources": ["*"], "scope": "*",
                "operations": ["CREATE", "UPDATE"],
            }],
            "matchConditions": CONDITIONS.map(|(name, expression)| json!({ "name": name, "expression": expression })),
            "admissionReviewVersions": ["v1"],
            "failurePolicy": "Fail",
            "matchPolicy": "Equivalent",
            "sideEffects": "None",
            "timeoutSeconds": 15,
        }],
    }))?;
    let (api, params) =
        (Api::<ValidatingWebhookConfiguration>::all(client.clone()), PostParams::default());
    let Some(present) = api.get_opt(CONFIGURATION_NAME).await? else {
        api.create(&params, &wanted).await?;
        return Ok(());
    };
    // Some clouds add selectors of their own, and would add them again.
    for (ours, theirs) in
        wanted.webhooks.iter_mut().flatten().zip(present.webhooks.iter().flatten())
    {
        ours.namespace_selector.clone_from(&theirs.namespace_selector);
        ours.object_selector.clone_from(&theirs.object_selector);
    }
    if wanted.webhooks != present.webhooks {
        api.replace(
            CONFIGURATION_NAME,
            &params,
            &ValidatingWebhookConfiguration { metadata: present.metadata, ..wanted },
        )
        .await?;
    }
    Ok(())
}
