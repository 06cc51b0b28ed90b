//! Lists a kind, and publishes how the list differs from the bus.

use futures::{StreamExt, TryStreamExt, stream};
use purser_bus::Stamps;
use purser_events::{ObjectRef, watch::DELETED};
use tokio::task::JoinSet;

use crate::{
    api::{Error, Page, Query},
    discovery::Served,
    object::Listed,
    source::{Mode, Source},
};

const PUBLISHES_IN_FLIGHT: usize = 64;

/// Gives the version to watch from. `served` is `None` for a kind that is proved absent.
pub async fn relist(
    source: &Source,
    served: Option<&Served>,
    namespace: Option<&str>,
) -> Result<String, Error> {
    let (version, unlisted) = match served {
        Some(served) => list(source, served, namespace).await?,
        None => (String::new(), live_on_bus(source, namespace).await?),
    };
    // Only now is the list complete, so that absence from it proves a deletion.
    if !unlisted.is_empty() {
        publish_deletions(source, namespace, unlisted).await?;
    }
    source.watcher.metrics.count_list(&source.kind);
    Ok(version)
}

/// The stamps of the objects that the bus believes to exist, by subject.
async fn live_on_bus(source: &Source, namespace: Option<&str>) -> Result<Stamps, Error> {
    let mut live = Stamps::default();
    let mut scan = source.watcher.bus.scan_stamps(vec![source.filter(namespace)]).await?;
    while let Some(page) = scan.next_page().await? {
        for message in page {
            match message.stamp.as_deref() {
                Some(DELETED) => _ = live.remove(&message.subject),
                stamp => live.insert(&message.subject, stamp),
            }
        }
    }
    Ok(live)
}

/// Publishes what has changed. Gives the list's version, and what only the bus has.
///
/// After a page without news, the next is asked for as metadata alone, which costs the API server
/// a fraction. If that shows a change, the same token brings the same page again, whole.
async fn list(
    source: &Source,
    served: &Served,
    namespace: Option<&str>,
) -> Result<(String, Stamps), Error> {
    let (api, whole) = (&source.watcher.api, source.query(served, namespace));
    // A kind that cannot be listed should cost one request, not a scan as well.
    let mut page = api.list(&whole, None).await?;
    let mut unlisted = live_on_bus(source, namespace).await?;
    let mut brief_from = None;
    loop {
        let Compared { changes, subjects } = compare(source, &page, &unlisted);
        if let Some(token) = brief_from.take().filter(|_| !changes.is_empty()) {
            drop(changes);
            page = api.list(&whole, Some(token)).await?;
            continue;
        }
        for subject in subjects {
            unlisted.remove(&subject);
        }
        // The API server makes the next page while this one is published.
        let mut ahead = JoinSet::new();
        if let Some(token) = page.metadata.continue_.clone() {
            // After a failure only whole pages are asked for, in case the server has no others.
            let is_brief = changes.is_empty() && !whole.metadata_only && !source.has_just_failed();
            brief_from = is_brief.then(|| token.clone());
            let query = Query { metadata_only: whole.metadata_only || is_brief, ..whole.clone() };
            let api = api.clone();
            ahead.spawn(async move { api.list(&query, Some(token)).await });
        }
        let mut publishes = Vec::new();
        for (listed, object) in changes {
            publishes.push(async move {
                source.publish(source.event(&listed, object, false, served)).await
            });
        }
        run_all(publishes).await?;
        page.items = None;
        match ahead.join_next().await {
            Some(next) => page = next.map_err(Error::unreachable)??,
            None => {
                return Ok((page.metadata.resource_version.unwrap_or_default(), unlisted));
            }
        }
    }
}

#[derive(Default)]
struct Compared<'p> {
    /// The objects that the bus lacks in this state.
    changes: Vec<(Listed<'p>, ObjectRef)>,
    /// Of all objects.
    subjects: Vec<String>,
}

fn compare<'p>(source: &Source, page: &'p Page, on_bus: &Stamps) -> Compared<'p> {
    let is_resync = matches!(source.mode, Mode::Announce { resync: true, .. });
    let mut compared = Compared::default();
    for listed in page.items.iter().flatten().filter_map(|raw| source.read(raw)) {
        let object = listed.reference(&source.kind);
        let subject = source.subject_of(&object.key);
        if is_resync || !on_bus.has(&subject, &object.stamp(false)) {
            compared.changes.push((listed, object));
        }
        compared.subjects.push(subject);
    }
    compared
}

async fn publish_deletions(
    source: &Source,
    namespace: Option<&str>,
    mut unlisted: Stamps,
) -> Result<(), Error> {
    let mut scan = source.watcher.bus.scan_stamps(vec![source.filter(namespace)]).await?;
    while let Some(mut page) = scan.next_page().await? {
        page.retain(|message| unlisted.remove(&message.subject));
        run_all(page.iter().map(|message| source.publish_deletion(&message.subject)).collect())
            .await?;
    }
    Ok(())
}

async fn run_all(publishes: Vec<impl Future<Output = Result<(), Error>>>) -> Result<(), Error> {
    stream::iter(publishes).buffer_unordered(PUBLISHES_IN_FLIGHT).try_collect().await
}
