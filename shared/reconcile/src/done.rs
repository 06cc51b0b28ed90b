//! What a plan has brought about. The API server takes each of these writes once, so counters that
//! follow them count nothing twice, however often an event comes.

use std::collections::BTreeMap;

use purser_function::Failure;

use crate::{Address, Custom, Kind, Stored, cluster::decode};

#[derive(Clone, Debug, Default)]
pub struct Done {
    pub(crate) created: Vec<Address>,
    pub(crate) deleted_uids: Vec<String>,
    pub(crate) with_new_finalizers: Vec<Address>,
    pub(crate) announced: Vec<String>,
    /// The objects that it created or patched, as the API server last gave them back.
    pub(crate) answers: BTreeMap<Address, String>,
}

impl Done {
    pub fn created(&self, kind: &str) -> usize {
        self.created.iter().filter(|it| it.kind == kind).count()
    }

    pub fn has_deleted(&self, uid: &str) -> bool {
        self.deleted_uids.iter().any(|it| it == uid)
    }

    pub fn has_changed_finalizers<K: Custom>(&self, object: &Stored<K>) -> bool {
        self.with_new_finalizers.contains(&object.address())
    }

    /// The object as the plan has left it, if it wrote its status or its metadata.
    pub fn latest<K: Custom>(&self, object: &Stored<K>) -> Result<Option<Stored<K>>, Failure> {
        let latest = self.answers.get(&object.address()).map(|text| Stored::decode(text));
        Ok(latest.transpose()?.map(|it| Stored { variant: object.variant, ..it }))
    }

    /// The objects of a built-in kind that it created or patched, as it has left them.
    pub fn written<K: Kind>(&self) -> Result<Vec<K>, Failure> {
        let of_kind = self.answers.iter().filter(|(object, _)| object.kind == K::kind(&()));
        of_kind.map(|(_, text)| decode(text)).collect()
    }

    /// The reasons of its Kubernetes Events.
    pub fn announced(&self) -> impl Iterator<Item = &str> {
        self.announced.iter().map(String::as_str)
    }
}
