//! A repository as one namespace sees it: all that decides whether a mover may start there.

use std::collections::BTreeSet;

use futures::future::{OptionFuture, try_join_all};
use futures::try_join;
use k8s_openapi::api::core::v1::{
    ConfigMap, Namespace, PersistentVolumeClaim, Pod, Secret, ServiceAccount,
};
use purser_backup_api::names::ALLOWED_NAMESPACES;
use purser_backup_api::repository::Store;
use purser_backup_api::{AnyRepository, Consumer, Obstacle, RepositoryKey};
use purser_function::Failure;
use purser_mover_task::Storage;
use purser_reconcile::Cluster;

use crate::Access;
use crate::credentials::{Secrets, Variable, beside};
use crate::rights::SERVICE_ACCOUNT;
use crate::security::{PodSettings, inherited, require_privilege};

/// It travels in the mover's environment.
const MAX_CA_BYTES: usize = 64 * 1024;

#[derive(Clone, Debug)]
pub struct Site {
    pub repository: AnyRepository,
    pub consumer: Consumer,
    /// Where the mover runs.
    pub namespace_name: String,
    pub namespace: Option<Namespace>,
    /// The claim that holds a filesystem repository.
    pub claim: Option<PersistentVolumeClaim>,
    pub service_account: Option<ServiceAccount>,
    pub ca_bundle: Option<ConfigMap>,
    /// Read only if a security context is to be inherited.
    pub pods: Vec<Pod>,
    pub(crate) secrets: Secrets,
    /// The mover works for the repository itself, so no gate of its owner applies.
    is_own: bool,
}

impl Site {
    /// For a mover of a Snapshot or a Restore.
    pub fn new(repository: AnyRepository, namespace: &str, consumer: Consumer) -> Self {
        Self {
            repository,
            consumer,
            namespace_name: namespace.into(),
            namespace: None,
            claim: None,
            service_account: None,
            ca_bundle: None,
            pods: Vec::new(),
            secrets: Secrets::default(),
            is_own: false,
        }
    }

    /// For the repository's own movers, which run beside its password.
    pub fn home(repository: AnyRepository) -> Self {
        let secret = repository.spec().ok().map(|spec| &spec.encryption.password_secret_ref.secret);
        let namespace = repository.key().namespace.or(secret.and_then(|it| it.namespace.clone()));
        let site = Self::new(repository, &namespace.unwrap_or_default(), Consumer::default());
        Self { is_own: true, ..site }
    }

    /// `None` if there is no such repository.
    pub async fn observe(
        cluster: &Cluster,
        repository: &RepositoryKey,
        namespace: &str,
        consumer: &Consumer,
    ) -> Result<Option<Self>, Failure> {
        let Some(repository) = AnyRepository::load(cluster, repository).await? else {
            return Ok(None);
        };
        Self::new(repository, namespace, consumer.clone()).read(cluster).await.map(Some)
    }

    /// Reads what surrounds the repository.
    pub async fn read(mut self, cluster: &Cluster) -> Result<Self, Failure> {
        let Ok(store) = self.repository.store() else { return Ok(self) };
        let namespace = &self.namespace_name.clone();
        let names = store.secrets().flat_map(|it| [it.clone(), beside(it, namespace)]);
        let names: BTreeSet<_> = names.collect();
        let secrets = names.iter().map(|it| cluster.get::<Secret>(&it.namespace, &it.name));
        let claim = OptionFuture::from(store.claim().map(|claim| cluster.get(namespace, claim)));
        let account = store.service_account.as_deref().unwrap_or(SERVICE_ACCOUNT);
        let (secrets, claim, home, account) = try_join!(
            try_join_all(Vec::from_iter(secrets)),
            async { claim.await.unwrap_or(Ok(None)) },
            cluster.get("", namespace),
            cluster.get(namespace, account),
        )?;
        (self.claim, self.namespace, self.service_account) = (claim, home, account);
        secrets.into_iter().flatten().for_each(|secret| self.note_secret(secret));
        if let Some(name) = store.ca_bundle.as_ref().map(|bundle| &bundle.config_map_name) {
            self.ca_bundle = match cluster.get(store.home(), name).await? {
                None if namespace != store.home() => cluster.get(namespace, name).await?,
                found => found,
            };
        }
        if self.consumer.mover.inherit_security_context_from.is_some() {
            self.pods = cluster.list(namespace, "").await?;
        }
        Ok(self)
    }

    pub fn note_secret(&mut self, secret: Secret) {
        self.secrets.note(secret);
    }

    /// For the mover that connects: everything is checked but the repository's own readiness.
    pub fn access_to_connect(&self) -> Result<Access<'_>, Obstacle> {
        self.check(self.repository.store()?)
    }

    /// For any other mover. `key` is what the site was observed by.
    pub fn access<'a>(site: Option<&'a Self>, key: &RepositoryKey) -> Result<Access<'a>, Obstacle> {
        let Some(site) = site.filter(|site| !site.repository.is_deleting()) else {
            return Err(Obstacle::waiting("RepositoryNotFound", format!("{key} does not exist")));
        };
        let access = site.repository.store().ok().map(|store| site.check(store)).transpose()?;
        let status = AnyRepository::require_ready(Some(&site.repository), key)?.status();
        // A Secret may have changed a moment ago, and a mover that fails on it fails for good.
        let is_checked = |access: &Access| {
            status.unique_id.is_some()
                && status.resolved_credential_version.as_ref() == Some(&access.credential_version)
        };
        let unchecked =
            || Obstacle::waiting("RepositoryNotReady", format!("{key} is being checked"));
        access.filter(is_checked).ok_or_else(unchecked)
    }

    fn check(&self, mut store: Store) -> Result<Access<'_>, Obstacle> {
        let namespace = &self.namespace_name;
        if !self.is_own {
            self.repository.require_open_to(self.namespace.as_ref())?;
        }
        let variables = self.variables(&store)?;
        if let Some(name) =
            store.service_account.as_ref().filter(|_| self.service_account.is_none())
        {
            let message = format!("ServiceAccount {namespace}/{name} does not exist; create it");
            return Err(Obstacle::waiting(Obstacle::MISSING_ACCOUNT, message));
        }
        if let Some(claim) = store.claim().filter(|_| self.claim.is_none()) {
            let message = format!(
                "PersistentVolumeClaim {namespace}/{claim}, the repository's, does not exist"
            );
            return Err(Obstacle::waiting("VolumeNotFound", message));
        }
        let root_ca = self.root_ca(&store)?;
        if let Storage::S3(s3) = &mut store.storage {
            s3.root_ca = root_ca;
        }
        let mover = &self.consumer.mover;
        let top = inherited(mover.inherit_security_context_from.as_ref(), &self.pods)?;
        let settings = PodSettings::merged(&[&store.mover.overrides, mover, &top]);
        if let Some(setting) = settings.privilege() {
            require_privilege(self.namespace.as_ref(), &format!("a mover with {setting}"))?;
        }
        let credential_version = self.secrets.version(&store);
        let (scratch, mirror, owner) = (None, None, self.repository.maintenance_owner());
        Ok(Access {
            site: self,
            store,
            credential_version,
            settings,
            variables,
            scratch,
            mirror,
            owner,
        })
    }

    fn variables(&self, store: &Store) -> Result<Vec<Variable>, Obstacle> {
        let (namespace, is_asked) = (&self.namespace_name, self.consumer.projection);
        let is_allowed = self.repository.allows_projection_to(namespace);
        let is_here = store.secrets().all(|secret| secret.namespace == *namespace);
        if self.is_own || is_here || is_asked && is_allowed {
            return self.secrets.originals(store);
        }
        self.secrets.namesakes(store, namespace).map_err(|obstacle| {
            let leave = match &self.repository {
                AnyRepository::Cluster(_) => "spec.credentialProjection.allowed".into(),
                AnyRepository::Namespaced(_) => {
                    format!("{namespace} in the annotation {ALLOWED_NAMESPACES}")
                }
            };
            let lacking = [
                (!is_asked).then(|| "spec.credentialProjection.enabled here".to_owned()),
                (!is_allowed).then(|| format!("{leave} on {}", self.repository.key())),
            ];
            let lacking = lacking.into_iter().flatten().collect::<Vec<_>>().join(" and ");
            let message = format!("{}; or, to have it copied, set {lacking}", obstacle.message);
            Obstacle { message, ..obstacle }
        })
    }

    fn root_ca(&self, store: &Store) -> Result<Option<String>, Obstacle> {
        let Some(reference) = &store.ca_bundle else { return Ok(None) };
        let key = reference.key.as_deref().unwrap_or("ca.crt");
        let text = self.ca_bundle.as_ref().and_then(|bundle| bundle.data.as_ref()?.get(key));
        let problem = match text {
            None => "does not exist; create it".into(),
            Some(text) if text.len() > MAX_CA_BYTES => {
                format!("is over {MAX_CA_BYTES} bytes; keep only the store's CA")
            }
            Some(text) if !text.contains("-----BEGIN CERTIFICATE-----") => {
                "holds no PEM certificate".into()
            }
            // Whatever else the key holds is none of a tenant's business.
            Some(text) => return Ok(Some(certificates_in(text))),
        };
        let (home, name) = (store.home(), &reference.config_map_name);
        let message = format!("key {key} of ConfigMap {home}/{name} {problem}");
        Err(Obstacle::waiting("CaBundleUnusable", message))
    }
}

fn certificates_in(text: &str) -> String {
    const BEGIN: &str = "-----BEGIN CERTIFICATE-----";
    const END: &str = "-----END CERTIFICATE-----";
    let bodies = text.split(BEGIN).skip(1).filter_map(|rest| rest.split_once(END));
    bodies.map(|(body, _)| [BEGIN, body, END, "\n"].concat()).collect()
}
