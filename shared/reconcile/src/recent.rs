//! What has been listed for the batch in hand.

use std::any::{Any, TypeId};
use std::collections::HashMap;
use std::sync::Arc;

use futures::future::BoxFuture;
use purser_function::Failure;
use tokio::sync::{Mutex, OnceCell};

type Slot = Arc<OnceCell<Arc<dyn Any + Send + Sync>>>;

/// By the type of the items, the collection and the label selector.
#[derive(Default)]
pub(crate) struct Recent(Mutex<HashMap<(TypeId, String, String), Slot>>);

impl Recent {
    /// Only the first caller's `list` is run, or the next one's if that fails.
    pub(crate) async fn once<T: Send + Sync + 'static>(
        &self,
        (collection, labels): (&str, &str),
        list: BoxFuture<'_, Result<Vec<T>, Failure>>,
    ) -> Result<Arc<Vec<T>>, Failure> {
        let key = (TypeId::of::<T>(), collection.to_owned(), labels.to_owned());
        let slot = self.0.lock().await.entry(key).or_default().clone();
        let fill =
            || async { list.await.map(|items| Arc::new(items) as Arc<dyn Any + Send + Sync>) };
        let items = slot.get_or_try_init(fill).await?.clone();
        items.downcast().map_err(|_| Failure::permanent("a list was kept as another type"))
    }
}
