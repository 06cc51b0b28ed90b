//! Live reads from the API server.

mod request;

use std::{
    fmt::{Debug, Display},
    sync::Arc,
};

use futures::future::BoxFuture;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::APIResourceList;
use kube::{
    Client, Resource,
    api::{GetParams, ListParams},
    core::Request,
};
use purser_bus::Tape;
use purser_events::{Gvk, ObjectKey};
use purser_function::Failure;
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::value::RawValue;

pub(crate) use self::request::{ApiError, decode};
use crate::{Address, Custom, Stored, Variant, recent::Recent};

const PAGE_SIZE: u32 = 500;

/// A Kubernetes kind that is known at compile time.
pub trait Kind: Resource<DynamicType = ()> + DeserializeOwned + Debug + Send + Sync {}
impl<K: Resource<DynamicType = ()> + DeserializeOwned + Debug + Send + Sync> Kind for K {}

pub fn gvk_of<K: Kind>() -> Gvk {
    Gvk::new(&K::group(&()), &K::version(&()), &K::kind(&()))
}

pub fn key_of<K: Kind>(namespace: &str, name: &str) -> ObjectKey {
    ObjectKey::new(gvk_of::<K>(), namespace, name)
}

type Listing = Arc<Vec<Box<RawValue>>>;

/// The API server. An empty namespace means a cluster-scoped object, or a list of all namespaces.
/// `None` and an empty list are proof of absence; every error asks for a retry.
#[derive(Clone)]
pub struct Cluster {
    /// `None` if there is only a tape.
    client: Option<Client>,
    tape: Option<Arc<Tape>>,
    /// The lists of the batch in hand.
    recent: Option<Arc<Recent>>,
    use_recent: bool,
    variant: Option<Variant>,
}

#[derive(Deserialize)]
struct Page {
    metadata: kube::core::ListMeta,
    items: Option<Vec<Box<RawValue>>>,
}

impl Cluster {
    pub fn new(client: Client) -> Self {
        Self { client: Some(client), tape: None, recent: None, use_recent: false, variant: None }
    }

    /// Reads through a tape, and writes nothing.
    pub fn taped(client: Option<Client>, tape: Arc<Tape>) -> Self {
        Self { client, tape: Some(tape), recent: None, use_recent: false, variant: None }
    }

    /// The time that goes with what is read here.
    pub fn now(&self) -> jiff::Timestamp {
        self.tape.as_ref().map_or_else(purser_events::clock::now, |tape| tape.now())
    }

    pub(crate) fn for_one_batch(&self) -> Self {
        Self { recent: Some(Arc::default()), use_recent: false, variant: None, ..self.clone() }
    }

    /// A view that asks for each list once in a batch. Such a list is as new as the batch's
    /// events, but may be older than other reads and than the batch's own writes.
    #[must_use]
    pub fn recent(&self) -> Self {
        Self { use_recent: true, ..self.clone() }
    }

    /// A view in which [`Self::load`] and [`Self::load_all`] read this kind.
    #[must_use]
    pub fn of(&self, variant: Variant) -> Self {
        Self { variant: Some(variant), ..self.clone() }
    }

    /// Reads an object of a built-in kind.
    pub async fn get<K: Kind>(&self, namespace: &str, name: &str) -> Result<Option<K>, Failure> {
        self.get_text::<K>(namespace, name).await?.map(|text| decode(&text)).transpose()
    }

    /// Lists a built-in kind. `labels` is a selector, or empty.
    pub async fn list<K: Kind>(&self, namespace: &str, labels: &str) -> Result<Vec<K>, Failure> {
        self.list_text::<K>(namespace, labels).await?.iter().map(|raw| decode(raw.get())).collect()
    }

    /// Reads an object of one of our kinds, even if its spec does not decode.
    pub async fn load<K: Custom>(
        &self,
        namespace: &str,
        name: &str,
    ) -> Result<Option<Stored<K>>, Failure> {
        let text = self.unless_undefined::<K, _>(self.get_text::<K>(namespace, name).await).await?;
        text.map(|text| self.stored(&text)).transpose()
    }

    /// Lists one of our kinds. An object whose spec does not decode fails no other.
    pub async fn load_all<K: Custom>(
        &self,
        namespace: &str,
        labels: &str,
    ) -> Result<Vec<Stored<K>>, Failure> {
        let listing = self.list_text::<K>(namespace, labels).await;
        let listing = self.unless_undefined::<K, _>(listing).await?;
        listing.iter().map(|raw| self.stored(raw.get())).collect()
    }

    /// [`Self::load_all`], which in a [`Self::recent`] view is also decoded only once.
    pub async fn load_shared<K: Custom + 'static>(
        &self,
        namespace: &str,
        labels: &str,
    ) -> Result<Arc<Vec<Stored<K>>>, Failure> {
        let collection = Address::of_variant::<K>(self.variant, namespace, "").collection;
        self.once((&collection, labels), Box::pin(self.load_all(namespace, labels))).await
    }

    /// [`Self::list`], which in a [`Self::recent`] view is also decoded only once.
    pub async fn list_shared<K: Kind + 'static>(
        &self,
        namespace: &str,
        labels: &str,
    ) -> Result<Arc<Vec<K>>, Failure> {
        let collection = Address::of_variant::<K>(self.variant, namespace, "").collection;
        self.once((&collection, labels), Box::pin(self.list(namespace, labels))).await
    }

    async fn once<T: Send + Sync + 'static>(
        &self,
        what: (&str, &str),
        list: BoxFuture<'_, Result<Vec<T>, Failure>>,
    ) -> Result<Arc<Vec<T>>, Failure> {
        match self.recent.as_ref().filter(|_| self.use_recent) {
            Some(recent) => recent.once(what, list).await,
            None => list.await.map(Arc::new),
        }
    }

    /// Shows `visit` each object of the built-in kind `K`, read as a `T`, and holds one page at a time.
    pub async fn visit<K: Kind, T: DeserializeOwned>(
        &self,
        namespace: Option<&str>,
        mut visit: impl FnMut(T) + Send,
    ) -> Result<(), Failure> {
        let take = |raw: Box<RawValue>| decode(raw.get()).map(&mut visit);
        self.list_each(&K::url_path(&(), namespace), "", take).await
    }

    /// Shows `visit` each object of one of our kinds in all namespaces, and holds one page at a time.
    pub async fn visit_all<K: Custom>(
        &self,
        mut visit: impl FnMut(Stored<K>) + Send,
    ) -> Result<(), Failure> {
        let collection = Address::of_variant::<K>(self.variant, "", "").collection;
        let take = |raw: Box<RawValue>| self.stored(raw.get()).map(&mut visit);
        let listed = self.list_each(&collection, "", take).await;
        self.unless_undefined::<K, _>(listed).await
    }

    fn stored<K: Custom>(&self, text: &str) -> Result<Stored<K>, Failure> {
        Ok(Stored { variant: self.variant, ..Stored::decode(text)? })
    }

    /// Whether purser has no right to read a namespace, as after it was deleted with its Roles.
    pub async fn is_shut_out_of(&self, namespace: &str) -> bool {
        matches!(self.read_if_allowed(&format!("/api/v1/namespaces/{namespace}")).await, Ok(Err(_)))
    }

    /// Tries to list a kind that is known only at run time, and tells why that is not possible.
    pub async fn why_not_listable(
        &self,
        kind: &Gvk,
        namespace: &str,
    ) -> Result<Option<String>, Failure> {
        let get = async |path: String| {
            let request = http::Request::get(path).body(Vec::new()).map_err(Failure::permanent)?;
            match self.send(request).await {
                Err(ApiError::Refused(it)) if matches!(it.code, 403..=405) => Ok(Err(it.message)),
                answer => answer.map(Ok).map_err(Failure::retry),
            }
        };
        let root = format!(
            "/{}/{}",
            if kind.group.is_empty() { "api" } else { "apis" },
            kind.api_version()
        );
        let served = get(root.clone())
            .await?
            .ok()
            .map(|text| decode::<APIResourceList>(&text))
            .transpose()?;
        let mut resources = served.into_iter().flat_map(|list| list.resources);
        let Some(found) = resources.find(|it| it.kind == kind.kind && !it.name.contains('/'))
        else {
            return Ok(Some(format!("the cluster has no kind {kind}")));
        };
        let within =
            if found.namespaced { format!("/namespaces/{namespace}") } else { String::new() };
        Ok(get(format!("{root}{within}/{}?limit=1", found.name)).await?.err())
    }

    /// A kind whose CRD is provably gone has no objects. Without this, deleting our CRDs would
    /// hang: the finalizers of one kind read others.
    async fn unless_undefined<K: Custom, T: Default>(
        &self,
        read: Result<T, Failure>,
    ) -> Result<T, Failure> {
        const CRDS: &str = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions";
        let plural = self.variant.map_or(K::plural(&()), |it| it.plural.into());
        let path = format!("{CRDS}/{plural}.{}", K::group(&()));
        match read {
            Err(_) if matches!(self.read_path(&path).await, Ok(None)) => Ok(T::default()),
            read => read,
        }
    }

    /// The JSON text of the object at a path of the API server.
    pub async fn read_path(&self, path: &str) -> Result<Option<String>, Failure> {
        self.read_if_allowed(path).await?.map_err(Failure::retry)
    }

    /// Like [`Self::read_path`], for a caller that can go on without the right to read.
    pub async fn read_if_allowed(
        &self,
        path: &str,
    ) -> Result<Result<Option<String>, Forbidden>, Failure> {
        let request = http::Request::get(path).body(Vec::new()).map_err(Failure::permanent)?;
        self.read(request, path).await
    }

    async fn get_text<K: Kind>(
        &self,
        namespace: &str,
        name: &str,
    ) -> Result<Option<String>, Failure> {
        // Names come from users' specs. One that no object can have must not reach the URL.
        if !is_name(name) || !(namespace.is_empty() || is_name(namespace)) {
            return Ok(None);
        }
        let request =
            Request::new(Address::of_variant::<K>(self.variant, namespace, name).collection)
                .get(name, &GetParams::default())
                .map_err(Failure::permanent)?;
        self.read(request, key_of::<K>(namespace, name)).await?.map_err(Failure::retry)
    }

    async fn read(
        &self,
        request: http::Request<Vec<u8>>,
        what: impl Display,
    ) -> Result<Result<Option<String>, Forbidden>, Failure> {
        match self.send(request).await {
            Ok(text) => Ok(Ok(Some(text))),
            Err(error) if error.names_missing_object() => Ok(Ok(None)),
            Err(ApiError::Refused(status)) if status.code == 403 => {
                Ok(Err(Forbidden(format!("cannot read {what}: {}", status.message))))
            }
            Err(error) => Err(Failure::retry(format!("cannot read {what}: {error}"))),
        }
    }

    async fn list_text<K: Kind>(&self, namespace: &str, labels: &str) -> Result<Listing, Failure> {
        if !(namespace.is_empty() || is_name(namespace)) {
            return Ok(Listing::default());
        }
        let collection = Address::of_variant::<K>(self.variant, namespace, "").collection;
        let list = async {
            let mut items = Vec::new();
            let take = |item| {
                items.push(item);
                Ok(())
            };
            self.list_each(&collection, labels, take).await?;
            Ok(items)
        };
        self.once((&collection, labels), Box::pin(list)).await
    }

    async fn list_each(
        &self,
        collection: &str,
        labels: &str,
        mut take: impl FnMut(Box<RawValue>) -> Result<(), Failure> + Send,
    ) -> Result<(), Failure> {
        let mut params = ListParams::default().limit(PAGE_SIZE);
        params.label_selector = (!labels.is_empty()).then(|| labels.to_owned());
        loop {
            let request = Request::new(collection).list(&params).map_err(Failure::permanent)?;
            let text = self
                .send(request)
                .await
                .map_err(|error| Failure::retry(format!("cannot list {collection}: {error}")))?;
            let page: Page = decode(&text)?;
            page.items.into_iter().flatten().try_for_each(&mut take)?;
            params.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
            if params.continue_token.is_none() {
                return Ok(());
            }
        }
    }
}

/// The API server denies purser a read.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Forbidden(String);

/// Whether an object of the kinds that functions read could have this name.
fn is_name(name: &str) -> bool {
    name.starts_with(|first: char| first.is_ascii_alphanumeric())
        && name.len() <= 253
        && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-._:".contains(&byte))
}

#[cfg(test)]
mod tests {
    use super::is_name;

    #[test]
    fn text_that_would_change_the_url_is_no_name() {
        for text in ["", ".", "..", "../secrets/x", "a/b", "a?watch=1", "a#b", "a%2Fb", "a b"] {
            assert!(!is_name(text), "{text:?}");
        }
        assert!(is_name("db-1.shop") && is_name("system:mover"));
    }
}
